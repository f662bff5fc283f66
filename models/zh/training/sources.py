"""The open texts that the model learns from, read from their repositories at fixed commits."""

import csv
import io
import json
import random
import re
import subprocess
import tarfile
import zipfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from chaincrf.tagger.text.rules import TextRules

normal = TextRules(chinese=True).normal
"""A text as the model reads it: in simplified characters, with plain punctuation."""

_HAN = re.compile("[一-鿿]")
_SENTENCE = re.compile(r"[^。！？!?\n]+[。！？!?]*[”’」』）]*")
_LONGEST, _OVERLAP = 160, 12


class Source(NamedTuple):
    repository: str
    commit: str
    paths: list[str]
    read: Callable[[bytes], Iterator[str]]
    most: int = 10**9
    """The most characters to take, so that no one kind of text outweighs the others."""


def files(source: Source, clones: Path) -> Iterator[bytes]:
    clone = clones / source.repository
    if not clone.exists():
        url = f"https://github.com/{source.repository}"
        subprocess.run(["git", "clone", "--bare", url, clone], check=True)
    command = ["git", "-C", clone, "archive", source.commit, *source.paths]
    with tarfile.open(fileobj=io.BytesIO(subprocess.check_output(command))) as archive:
        yield from (archive.extractfile(x).read() for x in archive if x.isfile())


def _under(value: Any, keys: set[str], is_wanted: bool = False) -> Iterator[str]:
    """The strings of a JSON value that lie anywhere under one of these keys."""
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _under(inner, keys, is_wanted or key in keys)
    elif isinstance(value, list):
        for inner in value:
            yield from _under(inner, keys, is_wanted)
    elif is_wanted and isinstance(value, str):
        yield value


def _json(*keys: str) -> Callable[[bytes], Iterator[str]]:
    return lambda data: _under(json.loads(data), {*keys})


def _zipped_dialogues(data: bytes) -> Iterator[str]:
    archive = zipfile.ZipFile(io.BytesIO(data))
    return _json("content")(archive.read(archive.namelist()[0]))


def _lines(data: bytes) -> Iterator[str]:
    return iter(data.decode().splitlines())


def _markdown(data: bytes) -> Iterator[str]:
    return (re.sub(r"^[-#>*\s\d.]+|[*`]", "", x) for x in _lines(data) if "](" not in x)


def _abstracts(data: bytes) -> Iterator[str]:
    for line in _lines(data):
        _, abstract, title = line.split("\t")
        yield from (re.sub(r"\.(?![0-9A-Za-z])", "。", abstract), title)


def _report(data: bytes) -> Iterator[str]:
    return (row["full_text"] for row in csv.DictReader(io.StringIO(data.decode("utf-8-sig"))))


def _story(data: bytes) -> Iterator[str]:
    """The paragraphs, without the editors' notes, which are not in the public domain."""
    text = re.split(r"\n\s*(?:[〔⑴①※]|注释|【注|□注)", data.decode())[0]
    text = re.sub(r"〔\w+〕|[①-⒇]|```", "", text)
    return (re.sub(r"\s", "", paragraph) for paragraph in re.split(r"\n(?=\s)", text))


_QUESTIONS = _json("context", "question")
RAW = {
    "wikipedia": Source(
        "ymcui/cmrc2018",
        "c0eb1b6ba219847457e6af3180da722bbeb656af",
        ["squad-style-data/cmrc2018_dev.json", "squad-style-data/cmrc2018_trial.json"],
        _QUESTIONS,
        350_000,
    ),
    "wikipedia-traditional": Source(
        "DRCKnowledgeTeam/DRCD",
        "b944790de5af02c5fbb7cd9cb1473d27d169eebf",
        ["DRCD_dev.json", "DRCD_test.json"],
        _QUESTIONS,
        250_000,
    ),
    "wikipedia-translated": Source(
        "google-deepmind/xquad",
        "7d30520c717524000f0d9d2f9c10a069acd9d285",
        ["xquad.zh.json"],
        _QUESTIONS,
    ),
    "news": Source(
        "MicrosoftTranslator/NTREX",
        "8561f6a622db9edad1217683e5c83daefd8bb2bf",
        ["NTREX-128/newstest2019-ref.zho-*.txt"],
        _lines,
    ),
    "talk": Source(
        "thu-coai/KdConv",
        "653db76432de09a004ba708a68f8bbd5500e6bec",
        ["data/*/dev.json", "data/*/test.json"],
        _json("message"),
        170_000,
    ),
    "requests": Source(
        "thu-coai/CrossWOZ",
        "df82c9fdff91b9b130f2d6b89110d3870ba6260e",
        ["data/crosswoz/val.json.zip", "data/crosswoz/test.json.zip"],
        _zipped_dialogues,
        50_000,
    ),
    "places-and-dishes": Source(
        "thu-coai/CrossWOZ",
        "df82c9fdff91b9b130f2d6b89110d3870ba6260e",
        [
            f"data/crosswoz/database/{kind}_db.json"
            for kind in ("attraction", "hotel", "restaurant")
        ],
        _json("名称", "地址", "推荐菜"),
        60_000,
    ),
    "chat": Source(
        "gunthercox/chatterbot-corpus",
        "a01efece26661309b870af0251d96f94ee09fb19",
        ["chatterbot_corpus/data/chinese"],
        _markdown,
    ),
    "science": Source(
        "ydli-ai/CSL",
        "0f1ac0626d584cd3c72f8be26d329eb4f967cfd0",
        ["benchmark/ts/dev.tsv", "benchmark/ts/test.tsv"],
        _abstracts,
        130_000,
    ),
    "recipes": Source(
        "Anduin2017/HowToCook",
        "cbeb536760320efe24f9a61fe354a318d5887e30",
        ["dishes/*.md", "tips/*.md"],
        _markdown,
        70_000,
    ),
    "fiction": Source(
        "Ac-heron/luxun",
        "b859e5043211b9ead7417ba3f5776e81eaf9213c",
        [
            f"全集/{book}"
            for book in ("呐喊", "彷徨", "故事新编", "朝花夕拾", "野草", "华盖集", "而已集")
        ],
        _story,
        250_000,
    ),
    "reports": Source(
        "johncodes404/china-provincial-gov-reports-2026",
        "ad4c815c4acefe47240a3afaece74e1eb2011dd3",
        ["output/2026_raw_text/*_政府工作报告.csv"],
        _report,
        220_000,
    ),
    "laws": Source(
        "LawRefBook/Laws",
        "2f4c5c23716267af9dbebbbbd6cbbf732b101981",
        ["民法典", "宪法相关法", "行政法", "司法解释"],
        _markdown,
        50_000,
    ),
}


def sentences(source: Source, clones: Path, held_out: Sequence[str]) -> list[str]:
    """The distinct Chinese sentences, less any that shares a long stretch with a held-out text."""
    stretches = {stretch for text in held_out for stretch in _stretches(normal(text))}
    texts = (text for data in files(source, clones) for text in source.read(data))
    found = sorted({normal(x).strip() for text in texts for x in _SENTENCE.findall(text)})
    random.Random(0).shuffle(found)
    kept, room = [], source.most
    for text in found:
        is_chinese = 3 * len(_HAN.findall(text)) > len(text) > 1
        has_telephone_number = re.search(r"\d{7}", text)
        is_usable = is_chinese and text.isprintable() and not has_telephone_number
        if (
            is_usable
            and len(text) <= min(_LONGEST, room)
            and stretches.isdisjoint(_stretches(text))
        ):
            kept.append(text)
            room -= len(text)
    return kept


def _stretches(text: str) -> Iterator[str]:
    return (text[at : at + _OVERLAP] for at in range(len(text) - _OVERLAP + 1))
