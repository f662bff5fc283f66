"""`fetch` against a server on loopback, which stands in for the corpora's source."""

import hashlib
import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from chaincrf.corpus import fetching
from chaincrf.corpus.fetching import OpenCorpus, RemoteFile, catalogue
from tests.cli.running import run

FILES = {"train": b"Ann\tB-PER\nleft\tO\n", "dev": b"Bo\tB-PER\n"}
CORPUS = OpenCorpus(
    "Test NER",
    "The test's credit",
    "CC BY-NC 4.0",
    "owner/repo",
    "abc123",
    ["ner"],
    [RemoteFile(f"data/{x}.conll", x, hashlib.sha256(y).hexdigest()) for x, y in FILES.items()],
)


@pytest.fixture
def served(monkeypatch):
    """What the server gives, by path. It is the only source that `fetch` can reach."""
    pages = {f"/owner/repo/abc123/data/{role}.conll": data for role, data in FILES.items()}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200 if self.path in pages else 404)
            self.end_headers()
            self.wfile.write(pages.get(self.path, b""))

        def log_message(self, *_):
            pass

    server = HTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr(fetching, "SOURCE", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setattr(fetching, "catalogue", lambda: {"tiny": CORPUS})
    yield pages
    server.shutdown()
    server.server_close()


def test_fetch_saves_the_files_and_prints_credit_licence_and_next_command(
    served, capsys, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    text = run(capsys, "fetch", "tiny", "--out", "my data").out
    assert {x.stem: x.read_bytes() for x in (tmp_path / "my data").iterdir()} == FILES
    assert "The test's credit" in text and "CC BY-NC 4.0 (no commercial use)" in text
    assert "chaincrf train 'my data/train.conll' --dev 'my data/dev.conll' --task ner" in text
    served.clear()
    assert run(capsys, "fetch", "tiny", "--out", "my data").out.count("already there") == 2


def test_a_mirror_takes_the_place_of_the_source(served, capsys, tmp_path):
    served |= {"/mirror" + path: served.pop(path) for path in list(served)}
    run(capsys, "fetch", "tiny", "--out", str(tmp_path), "--mirror", fetching.SOURCE + "/mirror/")
    assert (tmp_path / "dev.conll").read_bytes() == FILES["dev"]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"Bo\tB-LOC\n", "SHA-256"),
        (b"Bo", "SHA-256"),
        (FILES["dev"] + b"\n", "SHA-256"),
        (None, "Not Found"),
    ],
)
def test_a_file_that_is_not_the_pinned_one_is_not_saved(served, capsys, tmp_path, data, message):
    del served["/owner/repo/abc123/data/dev.conll"]
    served |= {"/owner/repo/abc123/data/dev.conll": data} if data else {}
    assert message in run(capsys, "fetch", "tiny", "--out", str(tmp_path), status=2).err
    assert [path.name for path in tmp_path.iterdir()] == ["train.conll"]


def test_a_file_of_the_user_is_not_overwritten(served, capsys, tmp_path):
    (tmp_path / "train.conll").write_text("mine")
    assert "differs" in run(capsys, "fetch", "tiny", "--out", str(tmp_path), status=2).err
    assert (tmp_path / "train.conll").read_text() == "mine"


def test_the_names_are_listed(served, capsys):
    assert "tiny" in run(capsys, "fetch").out
    assert "choose from tiny" in run(capsys, "fetch", "huge", status=2).err


def test_every_open_corpus_is_pinned():
    assert len(catalogue()) == 5
    for corpus in catalogue().values():
        assert re.fullmatch("[0-9a-f]{40}", corpus.commit)
        assert {"dev", "test"} <= {file.role for file in corpus.files}
        assert all(re.fullmatch("[0-9a-f]{64}", file.sha256) for file in corpus.files)
