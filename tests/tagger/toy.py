"""Toy corpora from a few templates, and small models that learn them in a second or two."""

import random
from dataclasses import replace

from chaincrf.corpus import Sentence
from chaincrf.tagger import Tagger

# A slot's fillers. An entity may have several words, set apart by spaces.
_CHINESE = {
    "PER": ["王小明", "李华", "张伟", "陈静"],
    "LOC": ["北京", "上海", "南京 大桥", "杭州"],
    "VERB": ["喜欢", "访问", "去", "离开"],
    "NOUN": ["朋友", "老师", "书", "图书馆"],
    "NUM": ["2008", "15"],
}
_ENGLISH = {
    "PER": ["Ada Lovelace", "Grace", "Alan Turing", "Edsger"],
    "LOC": ["Paris", "New York", "Oslo", "Cape Town"],
    "VERB": ["likes", "visits", "leaves", "sees"],
    "NOUN": ["friend", "teacher", "book", "library"],
    "NUM": ["2008", "15"],
}
_TEMPLATES = [
    "PER VERB LOC",
    "NOUN VERB PER",
    "PER VERB NUM NOUN",
    "LOC NOUN VERB PER NOUN",
    "NOUN VERB NOUN",
    "NUM NOUN VERB LOC NOUN VERB PER",
]

QUICK = {"epochs": 3, "batch_size": 8, "encoder": "cnn", "device": "cpu"}


def sentences(language, count, seed=0):
    """Sentences with entities, words and POS tags, in "zh" or "en"."""
    rng = random.Random(seed)
    fillers, stop = (_CHINESE, "。") if language == "zh" else (_ENGLISH, ".")
    made = []
    for _ in range(count):
        tokens, pos, spans = [], [], []
        for slot in rng.choice(_TEMPLATES).split():
            words = rng.choice(fillers[slot]).split()
            if slot in ("PER", "LOC"):
                spans.append((len(tokens), len(tokens) + len(words), slot))
            tokens += words
            pos += ["PROPN" if slot in ("PER", "LOC") else slot] * len(words)
        made.append(Sentence.from_tokens([*tokens, stop], spans, [*pos, "PUNCT"]))
    return made


def nested(language, count, seed=0):
    """`sentences` in which a place and the noun after it are an ORG, and a number is a TIME too.

    A number is first of all a YEAR, but some sentences list its two types in the other order.
    """
    made = []
    for index, sentence in enumerate(sentences(language, count, seed)):
        spans, pos = sentence.spans(), sentence.pos
        spans += [(a, b + 1, "ORG") for a, b, x in spans if x == "LOC" and pos[b] == "NOUN"]
        types = ("YEAR", "TIME") if index % 3 else ("TIME", "YEAR")
        spans += [(at, at + 1, x) for at, tag in enumerate(pos) if tag == "NUM" for x in types]
        made.append(Sentence.from_tokens(sentence.tokens, spans, pos))
    return made


def without(made, *layers):
    return [replace(sentence, **dict.fromkeys(layers)) for sentence in made]


def write_entities(path, made, *, by_character=False):
    """Two columns, with BIO tags."""
    blocks = []
    for sentence in made:
        units = sentence.offsets
        if by_character:
            units = [(i, i + 1) for i in range(len(sentence.text))]
        tags = ["O"] * len(units)
        for start, stop, label in sentence.spans(units):
            tags[start:stop] = [f"B-{label}"] + [f"I-{label}"] * (stop - start - 1)
        rows = zip(units, tags, strict=True)
        blocks.append("".join(f"{sentence.text[a:b]}\t{tag}\n" for (a, b), tag in rows))
    path.write_text("\n".join(blocks), encoding="utf-8")
    return path


def write_pos(path, made):
    """CoNLL-U."""
    blocks = []
    for sentence in made:
        rows = enumerate(zip(sentence.tokens, sentence.pos, strict=True), 1)
        lines = [f"{i}\t{word}\t_\t{tag}\t_\t_\t_\t_\t_\t_\n" for i, (word, tag) in rows]
        blocks.append(f"# text = {sentence.text}\n{''.join(lines)}\n")
    path.write_text("".join(blocks), encoding="utf-8")
    return path


_folders = {}


def model_folder(tmp_path_factory, language, corpus=sentences):
    """A model with every head that the language has, trained once for all tests. Do not change."""
    if (language, corpus) not in _folders:
        folder = tmp_path_factory.mktemp(f"model-{language}")
        train, dev = corpus(language, 120), corpus(language, 20, seed=1)
        Tagger.train(train, folder, dev=dev, epochs=6, batch_size=8, dropout=0.1, device="cpu")
        _folders[language, corpus] = folder
    return _folders[language, corpus]
