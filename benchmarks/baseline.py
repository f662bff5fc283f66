"""What the tagger's benchmarks share: the corpora, and CRFsuite with window features."""

import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import pycrfsuite

from chaincrf import TagSet
from chaincrf.corpus import Sentence, read
from chaincrf.text.tokens import split_characters

FILES = {
    "uner_zh_gsdsimp": "zh_gsdsimp-ud-{}.iob2",
    "ud_zh_gsd_r1.4": "zh-ud-{}.conllu",
    "ud_en_ewt": "en_ewt-ud-{}.conllu",
    "litbank": "{}.tsv",
}
WNUT = {
    "train": "wnut17train.conll",
    "dev": "emerging.dev.conll",
    "test": "emerging.test.annotated",
}


# Corpora that lack a split: the file to cut it from, and what sets that file's texts apart.
UNSPLIT = {"cmeee": ("train_data.txt", "\n"), "ncbi_disease": ("NCBItrainset_corpus.txt", "\n\n")}
_SPLITS = tempfile.TemporaryDirectory()


def corpus_file(data: Path, corpus: str, split: str) -> Path:
    """Where a split is lacking, the ninth of every ten texts is dev and the tenth is test."""
    if (corpus, split) == ("ncbi_disease", "test"):
        return data / corpus / "NCBItestset_corpus.txt"
    if corpus not in UNSPLIT:
        return data / corpus / (WNUT[split] if corpus == "wnut17" else FILES[corpus].format(split))
    name, gap = UNSPLIT[corpus]
    splits = ["train"] * 8 + ["dev", "test" if corpus == "cmeee" else "train"]
    texts = (data / corpus / name).read_text("utf-8").strip("\n").split(gap)
    path = Path(_SPLITS.name, f"{corpus}-{split}.txt")
    chosen = (text for number, text in enumerate(texts) if splits[number % 10] == split)
    path.write_text(gap + gap.join(chosen), "utf-8")
    return path


@dataclass(frozen=True)
class Job:
    corpus: str
    task: str
    by_character: bool


JOBS = {
    "zh-ner": Job("uner_zh_gsdsimp", "ner", True),
    "zh-cws": Job("uner_zh_gsdsimp", "cws", True),
    "en-pos": Job("ud_en_ewt", "pos", False),
    "en-ner": Job("wnut17", "ner", False),
    "zh-medical": Job("cmeee", "ner", True),
    "en-medical": Job("ncbi_disease", "ner", False),
}

_REPEATS = re.compile(r"(.)\1+")


# The tagger also works out a shape once for each distinct word.
@lru_cache(maxsize=100_000)
def shape(unit: str) -> str:
    classes = (
        "X"
        if c.isupper()
        else "x"
        if c.islower()
        else "d"
        if c.isdigit()
        else "c"
        if c.isalpha()
        else c
        for c in unit
    )
    return _REPEATS.sub(r"\1", "".join(classes))


def window_features(units: Sequence[str], by_character: bool) -> list[list[str]]:
    """Five units, three shapes, and bigrams; for words also affixes."""
    lower = ["<s>", "<s>", *(unit.lower() for unit in units), "</s>", "</s>"]
    shapes = ["<s>", *map(shape, units), "</s>"]
    rows = []
    for at in range(len(units)):
        a, b, c, d, e = lower[at : at + 5]
        row = ["bias", f"-2={a}", f"-1={b}", f"0={c}", f"1={d}", f"2={e}"]
        row += [f"s-1={shapes[at]}", f"s0={shapes[at + 1]}", f"s1={shapes[at + 2]}"]
        row += [f"-1,0={b}|{c}", f"0,1={c}|{d}"]
        if by_character:
            row += [f"-2,-1={a}|{b}", f"1,2={d}|{e}"]
        else:
            row += [f"p1={c[:1]}", f"p2={c[:2]}", f"p3={c[:3]}"]
            row += [f"x1={c[-1:]}", f"x2={c[-2:]}", f"x3={c[-3:]}", f"x4={c[-4:]}"]
        rows.append(row)
    return rows


def units_of(job: Job, sentence: Sentence) -> Sequence[str]:
    return "".join(sentence.text.split()) if job.by_character else sentence.tokens


def gold_tags(job: Job, sentence: Sentence) -> Sequence[str]:
    if job.task == "pos":
        return sentence.pos
    if job.task == "cws":
        lengths = [len("".join(word.split())) for word in sentence.tokens]
        return "".join("S" * n if n < 2 else "B" + "M" * (n - 2) + "E" for n in lengths)
    offsets = split_characters(sentence.text) if job.by_character else sentence.offsets
    spans = sentence.spans(offsets)
    tags = ["O"] * len(offsets)
    for start, stop, label in spans:
        tags[start:stop] = [f"B-{label}"] + [f"I-{label}"] * (stop - start - 1)
    return tags


class Crfsuite:
    """A CRFsuite model for one job: L-BFGS with light L1 and L2, entities in BIO."""

    def __init__(self, job: Job, data: Path, model: Path) -> None:
        """Train into the file `model`, unless it is there already."""
        self.job = job
        if not model.exists():
            trainer = pycrfsuite.Trainer(verbose=False)
            trainer.set_params({"c1": 0.05, "c2": 0.05, "max_iterations": 100})
            for sentence in read(corpus_file(data, job.corpus, "train")):
                features = window_features(units_of(self.job, sentence), job.by_character)
                trainer.append(features, gold_tags(job, sentence))
            trainer.train(str(model))
        self._tagger = pycrfsuite.Tagger()
        self._tagger.open(str(model))

    def tag(self, units: Sequence[str]) -> list[str]:
        return self._tagger.tag(window_features(units, self.job.by_character))

    def annotate(self, sentence: Sentence) -> Sentence:
        units = units_of(self.job, sentence)
        tags = self.tag(units)
        if self.job.task == "pos":
            return Sentence.from_tokens(units, pos=tags)
        if self.job.task == "ner":
            return Sentence.from_tokens(units, TagSet(sorted(set(tags)), "BIO").spans(tags))
        starts = [at for at, tag in enumerate(tags) if at == 0 or tag in ("B", "S")]
        words = zip(starts, [*starts[1:], len(units)], strict=True)
        return Sentence.from_tokens([units[start:stop] for start, stop in words])
