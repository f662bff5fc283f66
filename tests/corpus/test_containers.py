"""Parquet, Arrow and xlsx files, and records that are in memory."""

import json
import sys

import numpy
import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

from chaincrf.corpus import read
from chaincrf.errors import InputError, MissingExtraError
from tests.corpus.sample import names

FOUND = [[("Ada Byrne", "PER")], [("Oslo", "LOC")]]
COLUMNS = {"id": [7, 8], "tokens": [["Ada", "Byrne"], ["to", "Oslo"]], "ner_tags": [[1, 2], [0, 3]]}
LABELS = ["O", "B-PER", "I-PER", "B-LOC"]
FEATURES = {"ner_tags": {"feature": {"names": LABELS, "_type": "ClassLabel"}, "_type": "List"}}


def test_a_hugging_face_file_gives_its_own_label_names(tmp_path):
    about = {"huggingface": json.dumps({"info": {"features": FEATURES}})}
    pyarrow.parquet.write_table(pyarrow.table(COLUMNS, metadata=about), tmp_path / "train")
    corpus = read(tmp_path / "train")
    assert (names(corpus), corpus.format, corpus[1].extra) == (FOUND, "parquet", {"id": 8})


def test_an_arrow_file_may_have_a_token_a_row(tmp_path):
    rows = {"sentence": [1, 1, 2], "word": ["Ada", "Byrne", "Oslo"], "tag": [1, 2, 3]}
    table = pyarrow.table(rows)
    with pyarrow.ipc.new_file(str(tmp_path / "train"), table.schema) as file:
        file.write_table(table)
    assert names(read(tmp_path / "train", labels=LABELS)) == FOUND


def test_a_workbook_is_read_from_its_longest_sheet(tmp_path, caplog):
    book = openpyxl.Workbook()
    book.active.append(["Exported on Monday"])
    sheet = book.create_sheet("data")
    for row in ("id word tag", "1 Ada B-PER", "1 Byrne I-PER", "2 Oslo B-LOC"):
        sheet.append(row.split())
    book.save(tmp_path / "train.xlsx")
    assert names(read(tmp_path / "train.xlsx")) == FOUND
    assert "only the sheet 'data' was read" in caplog.text


def test_any_iterable_of_records_may_hold_arrays_and_tuples():
    pairs = zip(COLUMNS["tokens"], COLUMNS["ner_tags"], strict=True)
    records = ({"tokens": tuple(a), "tags": numpy.array(b)} for a, b in pairs)
    assert names(read(records, labels=LABELS)) == FOUND
    assert names(read([("to Oslo", {"entities": [(3, 7, "LOC")]})])) == FOUND[1:]


def test_a_mapping_of_splits_is_refused():
    with pytest.raises(InputError, match="one split of a dataset"):
        read({"train": []})


def test_a_missing_extra_gives_its_install_command(tmp_path, monkeypatch):
    pyarrow.parquet.write_table(pyarrow.table(COLUMNS), tmp_path / "train")
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(MissingExtraError, match=r"\[tables\]"):
        read(tmp_path / "train")
