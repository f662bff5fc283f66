"""`chaincrf split`"""

import json
from pathlib import Path

import pytest

from chaincrf.corpus import read
from tests.cli.running import run

NAMES = ("train", "dev", "test")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def conll(word, type_="PER"):
    return f"{word} B-{type_}\nsleeps O\n\n"


def save(name, parts):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text("".join(parts), encoding="utf-8")
    return name


def texts(path):
    return [sentence.text for sentence in read(path)]


def test_the_parts_hold_each_sentence_once_in_its_order_and_follow_the_seed(capsys):
    save("all.bio", [conll(f"w{n:03}") for n in range(200)])
    for out, seed in [("a", "0"), ("b", "0"), ("c", "1")]:
        shown = run(capsys, "split", "all.bio", "--out", out, "--seed", seed).out
    assert "dev.bio: 20 sentences" in shown
    parts = [read(f"a/{name}.bio") for name in NAMES]
    assert [len(part) for part in parts] == [160, 20, 20]
    assert sorted((s for part in parts for s in part), key=lambda s: s.text) == [*read("all.bio")]
    assert texts("a/dev.bio") == sorted(texts("b/dev.bio")) != texts("c/dev.bio")


@pytest.mark.parametrize("seed", "0123")
def test_rare_types_are_spread_and_a_lone_one_is_trained_on(capsys, seed):
    types = ["PER"] * 190 + ["RARE"] * 3 + ["LONE"] + ["SOME"] * 20
    save("all.conll", [conll(f"w{n}", type_) for n, type_ in enumerate(types)])
    run(capsys, "split", "all.conll", "--out", "a", "--seed", seed)
    found = [[s.entities[0].type for s in read(f"a/{name}.conll")] for name in NAMES]
    counts = [[part.count(type_) for part in found] for type_ in ("LONE", "RARE", "SOME")]
    assert counts == [[1, 0, 0], [1, 1, 1], [16, 2, 2]]


def word_row(word):
    return f"1\t{word}\t_\tNOUN\t_\t_\t_\t_\t_\t_\n\n"


def record(word, document):
    return json.dumps({"text": word, "label": [[0, 2, "X"]], "doc_id": document}) + "\n"


def brat_folder(documents):
    for number, words in enumerate(documents):
        save(f"all/{number}.txt", [f"{word}\n" for word in words])
        save(f"all/{number}.ann", [f"T1\tX 0 {len(words[0])}\t{words[0]}\n"])
    return "all"


DOCUMENTS = {
    "conll": lambda all_: save(
        "all.conll", ["-DOCSTART- O\n\n" + "".join(map(conll, words)) for words in all_]
    ),
    "conllu": lambda all_: save(
        "all.conllu", ["# newdoc\n" + "".join(map(word_row, words)) for words in all_]
    ),
    "csv": lambda all_: save(
        "all.csv",
        ["doc_id,sentence,word,tag\n"]
        + [f"{d},{n},{x},B-X\n" for d, words in enumerate(all_) for n, x in enumerate(words)],
    ),
    "jsonl": lambda all_: save(
        "all.jsonl", [record(words[n], d) for n in range(3) for d, words in enumerate(all_)]
    ),
    "txt": brat_folder,
}


@pytest.mark.parametrize("suffix", DOCUMENTS)
def test_a_document_and_the_copies_of_a_text_stay_on_one_side(capsys, suffix):
    documents = [[f"d{d:02}x{n}" for n in range(3)] for d in range(40)]
    for number in range(0, 20, 2):
        documents[number][2] = documents[number + 1][2]
    run(capsys, "split", DOCUMENTS[suffix](documents), "--out", "a")
    parts = [[text.split()[0] for text in texts(f"a/{name}.{suffix}")] for name in NAMES]
    assert all(abs(len(x) - size) <= 3 for x, size in zip(parts, [96, 12, 12], strict=True))
    for words in documents:
        assert sorted(len({*words} & {*part}) for part in parts) == [0, 0, 3]


def test_each_sentence_is_tested_in_one_fold_and_trained_on_in_the_others(capsys):
    save("all.conll", [conll(f"w{n}") for n in range(10)])
    run(capsys, "split", "all.conll", "--out", "a", "--folds", "3")
    tests = [texts(f"a/fold-{n}/test.conll") for n in (1, 2, 3)]
    assert sorted(map(len, tests)) == [3, 3, 4]
    assert sorted(text for test in tests for text in test) == texts("all.conll")
    assert sorted(texts("a/fold-1/train.conll")) == sorted(tests[1] + tests[2])


def test_a_format_that_is_only_read_becomes_json_lines_with_the_same_spans(capsys):
    save("all.txt", [f"{n}去{{{{LOC:北京}}}}了\n" for n in range(3)])
    run(capsys, "split", "all.txt", "--out", "a")
    found = [s for name in NAMES for s in read(f"a/{name}.jsonl")]
    assert sorted(found, key=lambda s: s.text) == [*read("all.txt")]


def test_it_refuses_too_few_texts_and_overwrites_nothing(capsys):
    save("few.conll", [conll("a"), conll("a"), conll("b")])
    assert "too few separate" in run(capsys, "split", "few.conll", "--out", "a", status=2).err
    save("all.conll", map(conll, "abc"))
    save("a/test.conll", ["mine"])
    assert "exists already" in run(capsys, "split", "all.conll", "--out", "a", status=2).err
    assert [path.read_text() for path in Path("a").iterdir()] == ["mine"]
