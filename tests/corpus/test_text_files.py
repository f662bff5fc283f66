import gzip
import io
import pickle
import zipfile
import zlib

import pytest

from chaincrf.corpus import read, text_files
from chaincrf.corpus.text_files import stream_blocks
from chaincrf.errors import InputError
from tests.corpus.sample import kinds, read_text, words

SIMPLIFIED = "我们在北京大学学习自然语言处理。"
TRADITIONAL = "我們在香港大學學習自然語言處理嘅方法。"


def rows(tokens):
    return "".join(f"{token} O\n" for token in tokens)


@pytest.mark.parametrize(
    ("tokens", "encoding", "told"),
    [
        (SIMPLIFIED, "gb18030", "gb18030"),
        (SIMPLIFIED + "𠮷", "gb18030", "gb18030"),
        (TRADITIONAL, "gb18030", "gb18030"),
        (TRADITIONAL, "big5hkscs", "big5hkscs"),
        (["Müller", "Grüße"], "latin-1", "cp1252"),
        (["café", "à", "São"], "latin-1", "cp1252"),
        (["“", "Zoë", "”", "€", "it’s"], "cp1252", "cp1252"),
        (["José", "señor", "Málaga", "a\x81b"], "latin-1", "latin-1"),
        ("私は東京の大学で日本語を勉強しています", "shift_jis", "cp932"),
        ("私は東京の大学で日本語を勉強しています", "euc_jp", "euc_jis_2004"),
        (["나는", "서울", "대학교", "에서", "한국어", "를", "공부"], "euc_kr", "cp949"),
    ],
)
def test_an_older_encoding_is_guessed_and_told(tmp_path, tokens, encoding, told):
    corpus = read_text(tmp_path, rows(tokens).encode(encoding))
    assert (words(corpus), corpus.encoding) == ([list(tokens)], told)
    assert f"guessed to be {told}" in kinds(corpus)["encoding"].message


def test_the_sample_of_a_guessed_encoding_reads_as_text(tmp_path):
    content = "3 O\r\n. O\r\n" + "".join(f"{x} O\r\n" for x in SIMPLIFIED)
    message = kinds(read_text(tmp_path, content.encode("gbk")))["encoding"].message
    assert f"gives '{SIMPLIFIED[0]} O {SIMPLIFIED[1]} O " in message and "\\" not in message


def test_other_encodings_must_be_named(tmp_path):
    text, encoding = "Москва это большой город", "cp1251"
    data = rows(text.split()).encode(encoding)
    with pytest.raises(InputError, match="encoding"):
        read_text(tmp_path, data)
    assert words(read_text(tmp_path, data, encoding=encoding)) == [text.split()]


@pytest.mark.parametrize(
    "data",
    [
        rows(SIMPLIFIED).encode() + b"\xe4\xb8 O\n",
        rows(SIMPLIFIED).encode() + rows(SIMPLIFIED).encode("gb18030"),
        rows(["café", "São", *"abcdefghijklmn"]).encode() + rows(["café"]).encode("latin-1"),
    ],
)
def test_damaged_utf8_is_not_taken_for_another_encoding(tmp_path, data):
    with pytest.raises(InputError, match=r"line 17: the bytes .* are not utf-8"):
        read_text(tmp_path, data)


@pytest.mark.parametrize(
    ("text", "encoding"), [(SIMPLIFIED, "gb18030"), (TRADITIONAL, "big5hkscs")]
)
def test_half_a_character_in_a_chinese_file_is_named_at_its_line(tmp_path, text, encoding):
    good = rows(text * 3).encode(encoding)
    with pytest.raises(InputError, match="name its encoding"):
        read_text(tmp_path, good + b"\xb1 O\n" + good)
    with pytest.raises(InputError, match=f"line {3 * len(text) + 1}: the bytes b1"):
        read_text(tmp_path, good + b"\xb1 O\n" + good, encoding=encoding)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (b"a O\nb\xff O\n", {"encoding": "utf-8"}, "line 2: the bytes ff are not utf-8"),
        (b"a O\n", {"encoding": "klingon"}, "unknown encoding"),
        (b"a O\n", {"encoding": "base64"}, "unknown encoding"),
        (b"a O\n", {"format": "yaml"}, "unknown format"),
        (b"a O\n", {"format": "doccano"}, "need no .format"),
        ("a O\n".encode("utf-16"), {"encoding": "gbk"}, "marked as utf-16"),
        (zlib.compress(bytes(range(256)) * 9), {}, r"binary file is zlib data, such as a \.spacy"),
        (pickle.dumps([{"text": "a"}]), {}, "Python pickle"),
        (bytes(range(256)) * 9, {}, "this is a binary file"),
        (bytes(99), {}, "NUL bytes"),
        (b"PAR1\x15\x04\x15\0\xff" * 9, {}, "parquet"),
        (gzip.compress(b"a O\n" * 99)[:-9], {}, "gzip data is damaged"),
        (b"PK\x03\x04abc", {}, "zip data is damaged"),
        (b"<?xml version='1.0'?>\n<a/>", {}, "XML"),
        (b"a O\n" + b"b" * 1_000_001 + b" O\n", {}, "line 2: .*limit of 1,000,000"),
        (gzip.compress(b"b" * 5_000_000), {}, "line 1: .*limit of 1,000,000"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_readable_text_is_named(tmp_path, data, options, message):
    with pytest.raises(InputError, match=message):
        read_text(tmp_path, data, **options)


def zipped(data, names=("all.jsonl",)):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in names:
            archive.writestr(name, b"" if name.endswith("/") else data)
    return stream.getvalue()


@pytest.mark.parametrize(
    "names", [["all.jsonl"], ["x/", "x/.DS_Store", "x/admin.jsonl", "__MACOSX/x/._admin.jsonl"]]
)
def test_a_zip_archive_of_one_file_is_read_as_that_file(tmp_path, names):
    export = '{"id":1,"text":"去北京","label":[[1,3,"LOC"]],"Comments":[]}\n'.encode()
    corpus = read_text(tmp_path, zipped(export, names))
    assert (corpus.format, corpus[0].text) == ("jsonl", "去北京")
    assert corpus[0].entities == ((1, 3, "LOC", None),)


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["admin.jsonl", "m1.jsonl"], r"holds 2 files \('admin.jsonl', 'm1.jsonl'\)"),
        (["[Content_Types].xml", "xl/workbook.xml"], "xlsx file is damaged"),
        (["x/"], "archive is empty"),
        ([], "archive is empty"),
    ],
)
def test_any_other_zip_archive_is_named(tmp_path, names, message):
    with pytest.raises(InputError, match=message):
        read_text(tmp_path, zipped(b"a O\n", names))


def test_a_damaged_zip_archive_is_refused_or_read_right(tmp_path):
    whole, refused = zipped(b"Rome B-LOC\nfell O\n"), 0
    for at in range(4, len(whole)):
        try:
            corpus = read_text(tmp_path, whole[:at] + bytes([whole[at] ^ 0x81]) + whole[at + 1 :])
        except InputError:
            refused += 1
        else:
            assert words(corpus) == [["Rome", "fell"]]
    assert 20 < refused < len(whole) - 20


@pytest.mark.parametrize("pack", [gzip.compress, zipped])
def test_the_size_limit_counts_unpacked_bytes(tmp_path, monkeypatch, pack):
    monkeypatch.setattr(text_files, "MAX_BYTES", 1000)
    with pytest.raises(InputError, match="limit of 1,000 bytes"):
        read_text(tmp_path, pack(b"a O\n" * 300))


def test_a_missing_file_and_a_folder(tmp_path):
    with pytest.raises(InputError, match="No such file"):
        read(tmp_path / "absent")
    with pytest.raises(InputError, match="folder"):
        read(tmp_path)


class Trickle(io.RawIOBase):
    def __init__(self, *pieces):
        self.pieces = list(pieces)

    def readable(self):
        return True

    def readinto(self, buffer):
        piece = self.pieces.pop(0) if self.pieces else b""
        buffer[: len(piece)] = piece
        return len(piece)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "gb18030"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_streamed_lines(encoding, pack):
    data = pack(f"{SIMPLIFIED}\r\n\nb\u2028c\rd".encode(encoding))
    lines = [line for block in stream_blocks(io.BytesIO(data), "in") for line in block]
    assert lines == [SIMPLIFIED, "", "b\u2028c", "d"]


def test_a_streamed_line_comes_before_the_next_is_read():
    stream = Trickle(b"one\n\xe4", b"\xb8\xad\n", b"\xff\n")
    blocks = stream_blocks(stream, "in")
    assert (next(blocks), len(stream.pieces)) == (["one"], 2)
    assert next(blocks) == ["中"]
    with pytest.raises(InputError, match=r"in, line 3: .*encoding"):
        next(blocks)
