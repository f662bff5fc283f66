"""Make the model again. It takes about an hour on one core.

    python models/zh/training/make.py DATA WORK

DATA is as for benchmarks/quality.py. WORK keeps the sources' clones, the teacher and its labels. A
step whose result is there already is not done again. It needs git, jieba, and the extras hf, onnx
and serve.
"""

import argparse
import json
import subprocess
import sys
from bisect import bisect
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import jieba
import sources
from entity_rules import EntityRules
from made_up import name_lists, titles, with_codes
from word_rules import Listed, Span, WordRules

from chaincrf import Tagger
from chaincrf.corpus import Entity, Sentence, read

PACKAGE = Path(__file__).resolve().parents[1]
CORPUS = "uner_zh_gsdsimp/zh_gsdsimp-ud-{}.iob2"
FOR_SCORING = [
    CORPUS.format("dev"),
    CORPUS.format("test"),
    "uner_zh_pud/zh_pud-ud-test.iob2",
    "ud_zh_cfl/zh_cfl-ud-test.conllu",
]
KINDS = {"ns": "place", "nt": "group", "nz": "name", "j": "name", "n": "noun", "v": "verb"}
KINDS |= dict.fromkeys(["nr", "nrt", "nrfg"], "person") | {"i": "idiom", "m": "number"}
STUDENT = {"epochs": 5, "dropout": 0.1, "batch_size": 160, "miss_cost": 1.0}


def make_teacher(data: Path, work: Path) -> Tagger:
    """bert-base-chinese, fine-tuned on the corpus, and run in int8."""
    train, dev = (data / CORPUS.format(split) for split in ("train", "dev"))
    if not (work / "teacher-int8").exists():
        options = {"encoder": "google-bert/bert-base-chinese", "epochs": 3, "precision": "bfloat16"}
        teacher = Tagger.train(
            train, work / "teacher", dev=dev, tasks=["cws", "ner"], resume=True, **options
        )
        teacher.export(work / "teacher-int8", precision="int8")
    return Tagger.load(work / "teacher-int8")


def model_labelled(data: Path, work: Path) -> list[Sentence]:
    """The raw texts, with the teacher's words and entities."""
    held_out = [sentence.text for name in FOR_SCORING for sentence in read(data / name)]
    labelled = []
    for name, source in sources.RAW.items():
        if not (path := work / f"labelled-{name}.json").exists():
            texts = sources.sentences(source, work / "clones", held_out)
            print(f"the teacher reads {sum(map(len, texts)):,} characters of {name}", flush=True)
            path.write_text(json.dumps(make_teacher(data, work).tag(texts)))
        for result in json.loads(path.read_text()):
            words = [(token["start"], token["end"]) for token in result["tokens"]]
            entities = [Entity(e["start"], e["end"], e["label"]) for e in result["entities"]]
            labelled.append(sentence_of(result["text"], words, entities))
    return labelled


def sentence_of(text: str, words: Sequence[Span], entities: Sequence[Entity]) -> Sentence:
    return Sentence(text, tuple(text[a:b] for a, b in words), tuple(words), tuple(entities))


def word_list() -> Listed:
    lines = Path(jieba.__file__).with_name("dict.txt").read_text(encoding="utf-8").splitlines()
    return {word: (int(count), tag) for word, count, tag in map(str.split, lines)}


def lexicon_of(listed: Listed) -> dict[str, str]:
    """Each word with a type that tells the model its kind, and roughly how common it is."""
    bands = ["rare", "uncommon", "common", "frequent"]
    return {
        word: f"{KINDS.get(tag, 'other')}_{bands[bisect([4, 50, 1000], count)]}"
        for word, (count, tag) in listed.items()
    }


def by_our_rules(groups: list[Sequence[Sentence]], listed: Listed) -> list[list[Sentence]]:
    """Each group's sentences, with our words and entities. The last group is for scoring."""
    word_rules = WordRules(listed)

    def with_words(sentence: Sentence) -> Sentence:
        text, names = sources.normal(sentence.text), {e[:2]: e.type for e in sentence.entities}
        return sentence_of(text, word_rules.apply(text, sentence.offsets, names), sentence.entities)

    groups = [[*map(with_words, group)] for group in groups]
    entity_rules = EntityRules([sentence for group in groups[:-1] for sentence in group])
    return [[replace(s, entities=tuple(entity_rules.apply(s))) for s in group] for group in groups]


def make_student(data: Path, work: Path) -> Path:
    listed = word_list()
    train, dev = (read(data / CORPUS.format(split)) for split in ("train", "dev"))
    train, raw, dev = by_our_rules([train, model_labelled(data, work), dev], listed)
    made_up = [
        *titles(raw, listed, 15_000),
        *name_lists(raw, 2_000),
        *with_codes(raw, listed, 2_500),
    ]
    options = {"tasks": ["cws", "ner"], "lexicon": lexicon_of(listed), "dev": [dev], **STUDENT}
    Tagger.train([train, raw, made_up], work / "student", resume=True, progress=True, **options)
    return work / "student"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--out", type=Path, default=PACKAGE / "chaincrf_zh" / "model")
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    student = make_student(arguments.data, arguments.work)
    shrink = PACKAGE.parents[1] / "scripts" / "shrink.py"
    subprocess.run([sys.executable, shrink, student, arguments.out], check=True)


if __name__ == "__main__":
    main()
