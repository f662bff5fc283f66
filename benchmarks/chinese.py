"""Score the ready Chinese model beside jieba, on any labelled files.

    python benchmarks/chinese.py FILE... [--model zh]

A file that has entities is scored on those, and any other on its words. jieba's entities are the
words that `posseg` tags as a person, a place or an organisation.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import jieba
import jieba.posseg

from chaincrf import Tagger
from chaincrf.corpus import Entity, Sentence, read
from chaincrf.corpus.scoring.scores import score

TYPES = {"nr": "PER", "nrt": "PER", "nrfg": "PER", "ns": "LOC", "nt": "ORG"}


def words_by_jieba(sentence: Sentence) -> Sentence:
    return Sentence.from_tokens([word for word in jieba.cut(sentence.text) if word.strip()])


def entities_by_jieba(sentence: Sentence) -> Sentence:
    entities, start = [], 0
    for word, tag in jieba.posseg.cut(sentence.text):
        if tag in TYPES:
            entities.append(Entity(start, start + len(word), TYPES[tag]))
        start += len(word)
    return replace(sentence, entities=tuple(entities))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--model", default="zh")
    arguments = parser.parse_args()
    tagger = Tagger.load(arguments.model)
    print(f"| File | Task | jieba | {arguments.model} |\n|---|---|--:|--:|")
    for path in arguments.files:
        gold = read(path)
        task = "ner" if "ner" in gold.tasks else "cws"
        by_jieba = entities_by_jieba if task == "ner" else words_by_jieba
        both = score(gold, [*map(by_jieba, gold)], [task]), tagger.evaluate(f"{path}:{task}")
        print(f"| {path.name} | {task} |", *(f"{100 * x[task]['f1']:.1f} |" for x in both))


if __name__ == "__main__":
    main()
