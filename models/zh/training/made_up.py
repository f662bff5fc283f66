"""Made-up texts of the kinds that no open source has: queries, product titles and lists of names.

They are strung together from words, so their labels are known.
"""

import random
import string
from collections.abc import Iterator, Sequence
from itertools import accumulate

from entity_rules import outside_entities
from word_rules import NOUNS, Listed

from chaincrf.corpus import Entity, Sentence

_PREFIXES = "防抗免耐超加速显"
"""Sellers coin words from these, as in 防滑 and 加厚."""
_UNITS = ["g", "ml", "cm", "G", "GB", "L", "kg", "W", "Hz"]


def titles(sentences: Sequence[Sentence], listed: Listed, count: int) -> Iterator[Sentence]:
    """Runs of content words and codes, with no punctuation. Their entities are unknown."""
    rng, content = random.Random(0), {*NOUNS, "v", "a"}
    words = [x for x, (_, tag) in listed.items() if 1 < len(x) < 4 and tag in content]
    weights = list(accumulate(listed[word][0] ** 0.6 for word in words))
    met = {s.text[a:b] for s in sentences for a, b in outside_entities(s)}
    unlisted = sorted(x for x in met if 1 < len(x) < 4 and x not in listed and _is_han(x))
    short = sorted(x for x in met if len(x) == 1 and listed.get(x, (0, ""))[1] in ("n", "ng"))
    stems = sorted(x for x in met if len(x) == 1 and listed.get(x, (0, ""))[1] in ("v", "a"))
    for _ in range(count):
        tokens: list[str] = []
        for _ in range(rng.randint(1, 9)):
            draw, last = rng.random(), tokens[-1] if tokens else ""
            if draw < 0.08 and not last.isascii():
                tokens.append(_code(rng))
            elif draw < 0.15:
                tokens.append(rng.choice(unlisted))
            elif draw < 0.20:
                tokens.append(rng.choice(_PREFIXES) + rng.choice(stems))
            elif draw < 0.30 and len(last) > 1 and last + (word := rng.choice(short)) not in listed:
                tokens.append(word)
            else:
                tokens += rng.choices(words, cum_weights=weights)
        yield _joined(tokens, [rng.choice(["", "", "", "", "", " "]) for _ in tokens], None)


def with_codes(sentences: Sequence[Sentence], listed: Listed, count: int) -> Iterator[Sentence]:
    """Sentences with a serial number or an address in a noun's place. It is no entity."""
    rng = random.Random(0)
    for sentence in rng.sample(sentences, count):
        text = sentence.text
        nouns = [
            (a, b)
            for a, b in outside_entities(sentence)
            if listed.get(text[a:b], (0, ""))[1] == "n"
        ]
        if not nouns:
            continue
        start, stop = rng.choice(nouns)
        a, b, number = _letters(rng), _letters(rng), rng.randrange(10 ** rng.randint(2, 5))
        forms = [f"{a}@{b}.com", f"www.{a}.cn/{b}", f"{a.upper()}-{number}", f"{a.upper()}{number}"]
        code = rng.choice(forms)
        moved = [at + (len(code) - (stop - start)) * (at >= stop) for at in range(len(text) + 1)]
        text = text[:start] + code + text[stop:]
        words = tuple((moved[a], moved[b]) for a, b in sentence.offsets)
        entities = tuple(Entity(moved[e.start], moved[e.stop], e.type) for e in sentence.entities)
        yield Sentence(text, tuple(text[a:b] for a, b in words), words, entities)


def name_lists(sentences: Sequence[Sentence], count: int) -> Iterator[Sentence]:
    """Lists of new Chinese names, each of one known name's surname and another's given name."""
    rng = random.Random(0)
    people = {s.text[e.start : e.stop] for s in sentences for e in s.entities if e.type == "PER"}
    names = sorted(x for x in people if 1 < len(x) < 4 and _is_han(x) and x[0] in _SURNAMES)
    for _ in range(count):
        tokens = [rng.choice(names)[0] + rng.choice(names)[1:] for _ in range(rng.randint(1, 6))]
        if (gap := rng.choice(["", " ", " ", "、", "、", ","])).strip():
            tokens, gap = [x for name in tokens for x in (gap, name)][1:], ""
        yield _joined(tokens, [gap] * len(tokens), "PER")


_SURNAMES = (
    "王李张刘陈杨黄赵吴周徐孙马朱胡郭何林高罗郑梁谢宋唐许邓韩冯曹彭曾肖田董潘袁蔡蒋余于杜叶程魏苏吕丁任卢姚"
    "沈钟姜崔谭陆范汪廖石金韦贾夏付方邹熊白孟秦邱侯江尹薛闫雷龙黎史陶贺毛段郝顾龚邵万覃武钱戴严莫孔常汤"
)


def _is_han(word: str) -> bool:
    return all("一" <= character <= "鿿" for character in word)


def _letters(rng: random.Random) -> str:
    return "".join(rng.choices(string.ascii_lowercase, k=rng.randint(1, 7)))


def _code(rng: random.Random) -> str:
    name, number = rng.choice([str.upper, str.title, str.lower])(_letters(rng)), rng.randint(1, 600)
    return rng.choice([name, name, f"{name}{number}", f"{number}{rng.choice(_UNITS)}"])


def _joined(tokens: list[str], gaps: list[str], type_: str | None) -> Sentence:
    """The sentence, in which each token of over one character is an entity of `type_`."""
    text, offsets = "", []
    for token, gap in zip(tokens, gaps, strict=True):
        offsets.append((len(text), len(text) + len(token)))
        text += token + gap
    entities = type_ and tuple(Entity(a, b, type_) for a, b in offsets if b - a > 1)
    return Sentence(text.rstrip(), tuple(tokens), tuple(offsets), entities)
