"""brat's standoff format: a .txt with the text and an .ann with the spans."""

import re
from bisect import bisect_right
from dataclasses import replace
from pathlib import Path

from chaincrf.corpus.notices import quote
from chaincrf.corpus.readers.counting import Locator
from chaincrf.corpus.readers.source import Source
from chaincrf.corpus.readers.standoff import sentence_from_spans
from chaincrf.corpus.sentence import Entity, Sentence
from chaincrf.corpus.text_files import MAX_LINE, TOO_LONG, load, unify_line_ends

_RANGE = r"[0-9]{1,12}\s[0-9]{1,12}"
_SPAN_LINE = re.compile(rf"T[A-Za-z]*[0-9]\S*\s+(\S+)\s({_RANGE}(?:;{_RANGE})*)(?:\s(.*))?")
_OTHER_LINE = re.compile(r"(?:[REAMN#][A-Za-z]*[0-9]\S*|\*)\s")


def looks_like_brat(source: Source) -> bool:
    first = re.search(r"^T[0-9]+\s[^\r\n]*", source.text[:10000], re.MULTILINE)
    if first and _SPAN_LINE.fullmatch(first[0].strip()):
        return True
    # Neither the text nor an empty .ann shows what it is: only the file beside it does.
    name = source.name.lower().removesuffix(".gz")
    other = {".txt": ".ann", ".ann": ".txt"}.get(name[-4:])
    return other is not None and _partner(source.name, other) is not None


def read_pair(source: Source) -> list[Sentence]:
    """Read a .txt with its .ann. `source` may be either of them."""
    is_annotations = re.search(r"\.ann(?:\.gz)?$", source.name.lower())
    given_text = not is_annotations and _partner(source.name, ".ann")
    path = given_text or _partner(source.name, ".txt")
    if not path:
        raise source.error(
            None, "brat needs a .txt and an .ann of the same name. Put both in one folder"
        )
    loaded = load(path, source.options.encoding)
    if loaded.guess:
        source.log.add("encoding", f"{path}: {loaded.guess}")
    pair = replace(source), replace(source, name=path, text=loaded.text)
    text, annotations = pair if given_text else reversed(pair)
    annotations.text = unify_line_ends(annotations.text)
    sentences = _read_document(text, annotations)
    source.token_count += text.token_count
    return sentences


def read_folder(source: Source) -> tuple[list[Sentence], str]:
    """The sentences of every pair below the folder, and the files' encodings."""
    paths = sorted(Path(source.name).rglob("*.ann"))
    if not paths:
        raise source.error(None, "this is a folder with no brat .ann files in it. Name a file")
    sentences: list[Sentence] = []
    encodings = set()
    for path in paths:
        decoded = load(str(path), source.options.encoding)
        document = Source(str(path), decoded.text, source.options)
        sentences += read_pair(document)
        source.token_count += document.token_count
        source.log.absorb(document.log, str(path.relative_to(source.name).with_suffix("")))
        encodings.add(decoded.encoding)
    return sentences, ", ".join(sorted(encodings))


def _partner(path: str, suffix: str) -> str | None:
    """The file beside `path` that has the same stem and this suffix, gzipped or not."""
    plain = Path(path.removesuffix(".gz"))
    endings = (suffix, suffix.upper(), suffix + ".gz")
    found = (plain.parent / (plain.stem + ending) for ending in endings)
    return next((str(x) for x in found if x.is_file() and x != Path(path)), None)


def _read_document(source: Source, annotations: Source) -> list[Sentence]:
    """A sentence for each line of text. A span that crosses a line end keeps the lines together."""
    text = source.text
    entities = sorted(_read_spans(text, annotations))
    sentences = []
    line, counted, taken, start, reach = 1, 0, 0, None, 0
    for match in re.finditer(r"[^\r\n]+", text):
        start = match.start() if start is None else start
        upto = bisect_right(entities, (match.end(),))
        reach = max([reach, *(entity.stop for entity in entities[taken:upto])])
        if text[match.end() : reach].strip():
            continue
        line += len(re.findall(r"\r\n?|\n", text[counted:start]))
        counted, stop = start, max(match.end(), reach)
        if stop - start > MAX_LINE:
            raise source.error(line, TOO_LONG)
        inside = [Entity(max(0, a - start), b - start, x) for a, b, x, _ in entities[taken:upto]]
        if text[start:stop].strip():
            sentences.append(sentence_from_spans(text[start:stop], inside, source, line))
        taken, start = upto, None
    return sentences


def _read_spans(text: str, annotations: Source) -> list[Entity]:
    locator = Locator(text, annotations)
    log = annotations.log
    entities = []
    for number, line in annotations.lines():
        if not (match := _SPAN_LINE.fullmatch(line.strip())):
            if _OTHER_LINE.match(line):
                log.add("relation", "relations, events and notes in the .ann, not read", number)
            elif line.strip():
                raise annotations.error(
                    number,
                    f"{quote(line)} is not like 'T1<tab>PER 0 4<tab>John'. Mend or remove it",
                )
            continue
        pieces = [tuple(map(int, piece.split())) for piece in match[2].split(";")]
        quoted = match[3]
        if len(pieces) == 1:
            entities.append(
                Entity(*locator.find(pieces[0][0], pieces[0][1], quoted, number), match[1])
            )
            continue
        found: list[Entity] = []
        at = 0
        for start, stop in pieces:
            piece = quoted and quoted[at : at + stop - start]
            at += stop - start + 1
            start, stop = locator.find(start, stop, piece, number)
            # brat stores a span that crosses a line end as two fragments.
            if found and found[-1].stop <= start and not text[found[-1].stop : start].strip():
                start = found.pop().start
            found.append(Entity(start, stop, match[1]))
        if len(found) > 1:
            log.add("fragments", "spans with gaps in the .ann, read as one entity a piece", number)
        entities += found
    return [
        _trimmed(entity, text) for entity in entities if text[entity.start : entity.stop].strip()
    ]


def _trimmed(entity: Entity, text: str) -> Entity:
    """The entity without the line ends at its edges, which belong to no sentence."""
    held = text[entity.start : entity.stop]
    start = entity.stop - len(held.lstrip("\r\n"))
    return Entity(start, start + len(held.strip("\r\n")), entity.type)
