import contextlib
import gzip
import pickle
import tarfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from chaincrf.errors import InputError
from chaincrf.tagger.features.vector_files import read_vectors

TOKENS = ["the", "2008", "北京", "1\u00a01/2", "\u3000", "a\u2028b\x85", ". . .", "windows 7", " "]
VALUES = np.arange(len(TOKENS) * 3, dtype=np.float32).reshape(-1, 3) / 4 - 2


def write(folder, content):
    path = folder / "vectors"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def read_all(path):
    return read_vectors(path, 0, lambda token: True)


def as_text(header, end="\n", separator=" "):
    rows = [separator.join([t, *map(str, v)]) for t, v in zip(TOKENS, VALUES, strict=True)]
    return end.join([f"{len(TOKENS)} 3"] * header + rows) + end


@pytest.mark.parametrize("header", [False, True])
@pytest.mark.parametrize(
    "save",
    [
        lambda header: as_text(header),
        lambda header: as_text(header).rstrip(),
        lambda header: as_text(header, end=" \r\n"),
        lambda header: as_text(header, separator="\t") + "\n\n",
        lambda header: "\ufeff" + as_text(header),
        lambda header: gzip.compress(as_text(header).encode()),
    ],
)
def test_every_way_of_saving_gives_the_same_vectors(tmp_path, header, save, caplog):
    vectors = read_all(write(tmp_path, save(header)))
    assert (list(vectors), caplog.messages) == (TOKENS, [])
    np.testing.assert_array_equal([*vectors.values()], VALUES, strict=True)


@pytest.mark.parametrize(
    ("first", "wanted", "rows"),
    [(2, [], [0, 1]), (0, ["北京"], [2]), (2, ["the", ". . ."], [0, 1, 6]), (0, [], [])],
)
def test_the_first_rows_and_the_wanted_ones_are_kept(tmp_path, first, wanted, rows, caplog):
    vectors = read_vectors(write(tmp_path, as_text(header=True)), first, wanted.__contains__)
    assert (list(vectors), caplog.messages) == ([TOKENS[row] for row in rows], [])
    assert [vector.tolist() for vector in vectors.values()] == VALUES[rows].tolist()


def test_a_repeated_or_broken_token_is_skipped_and_a_short_file_is_noted(tmp_path, caplog):
    rows = b"".join(b"w%d 0 0\n" % i for i in range(20))
    vectors = read_all(write(tmp_path, b"30 2\na 1 2\na 3 4\n\xe5\x8c 5 6\n" + rows))
    assert (len(vectors), vectors["a"].tolist()) == (21, [1, 2])
    assert "promises 30 vectors, but there are 23" in caplog.text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "line 1: not a token and its finite numbers"),
        ("5 300\n", "0 of 0 rows"),
        ("EU B-ORG\n", "line 1: not a token and its finite numbers"),
        ("a 1 2\n\nb 1\n", "line 3: not a token and 2 finite numbers"),
        ("a 1 2\nb 0.1 0.2 0.3\n", "line 2: not a token and 2"),
        ("a 1 2\nb 1 2,5\n", "line 2: not a token and 2"),
        ("a 1 2\nb 1 nan\n", "line 2: not a token and 2"),
        ("a 1 2\nb 1 1e60\n", "line 2: not a token and 2"),
        ("a" + " 1" * 600_000, "line 1: not a line of text"),
        ("北京 1 2\n上海 3 4\n".encode("gb18030"), "0 of 2 rows.*UTF-8"),
        ("a 1 2\n".encode("utf-16"), "line 1: .*UTF-8"),
        (b"1 3\nthe " + VALUES[0].tobytes() + b"\n", "line 2: .*UTF-8 text"),
        (pickle.dumps({"a": [1.0]}), "line 1: .*UTF-8 text"),
        (gzip.compress(tarfile.TarInfo("v.txt").tobuf() + b"a 1 2\n", mtime=0), "not a line of"),
        (gzip.compress(as_text(header=True).encode(), mtime=0)[:-12], "cannot read the vectors"),
    ],
    ids=lambda value: ascii(value[:12]),
)
def test_a_bad_file_is_refused_with_its_place_and_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read_all(write(tmp_path, content))


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match="absent: cannot read"):
        read_all(tmp_path / "absent")


@settings(derandomize=True, deadline=None)
@given(st.binary(max_size=40) | st.text("a1 .-e\n\t", max_size=30).map(str.encode))
def test_any_bytes_give_vectors_or_a_clear_error(tmp_path_factory, content):
    with contextlib.suppress(InputError):
        vectors = read_all(write(tmp_path_factory.getbasetemp(), content))
        assert np.isfinite(np.stack([*vectors.values()])).all()
