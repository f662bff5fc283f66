"""The parts of a file that the guesser looks at."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, pairwise

from chaincrf.corpus.containers.cells import CSV_DELIMITERS, SPACES, TAB, WIDE_SPACE
from chaincrf.corpus.containers.source import Source
from chaincrf.corpus.formats.inline import LINE_NUMBER
from chaincrf.corpus.formats.token_rows import DOCUMENT_MARK
from chaincrf.corpus.guess.delimiters import Shape, best_shape, is_double_spaced, rows_of
from chaincrf.corpus.guess.kinds import kind_of_lines, kind_of_lists
from chaincrf.corpus.sentence import QUESTION_MARKS
from chaincrf.corpus.spec import TWO_BLANKS, Spec

_DELIMITERS = {
    "conll": (TAB, SPACES, WIDE_SPACE),
    "tsv": (TAB,),
    "xlsx": (TAB,),
    "csv": (*CSV_DELIMITERS, TAB),
    None: (TAB, *CSV_DELIMITERS, SPACES, WIDE_SPACE),
}
_ENOUGH_CHARACTERS = 20_000
_PLACES = 25


@dataclass
class Sample:
    """The first lines of a file, and what several guesses want to know about them."""

    source: Source
    spec: Spec

    @cached_property
    def lines(self) -> list[str]:
        return first_lines(self.source, self.spec.skip_lines)

    @cached_property
    def unnumbered(self) -> list[str]:
        """The lines, less the number that starts each of them, if those count up."""
        numbers = [int(x[1]) if (x := LINE_NUMBER.match(line)) else -9 for line in self.lines]
        steps = sum(a + 1 == b for a, b in pairwise(numbers))
        is_numbered = len(numbers) > 2 and steps >= 0.9 * (len(numbers) - 1)
        return [LINE_NUMBER.sub("", line, 1) for line in self.lines] if is_numbered else self.lines

    @property
    def delimiters(self) -> tuple[str, ...]:
        usual = _DELIMITERS.get(self.spec.format, _DELIMITERS[None])
        return (self.spec.delimiter,) if self.spec.delimiter else usual

    @cached_property
    def shape(self) -> Shape:
        shape = best_shape(self.lines, self.delimiters)
        has_features = self.spec.named("feature") and shape.width > 1 and shape.regularity >= 0.9
        return shape._replace(labelled=True) if has_features else shape

    @cached_property
    def holds_only_tags(self) -> bool:
        """Whether each line is a list of tags, with no sentence beside it."""
        is_tags = kind_of_lines(self.lines) == "span"
        if not is_tags or self.shape.width == 1 or not self.shape.labelled:
            return is_tags
        # A sentence with no spaces is one item among its many tags, and `? O` is a tagged token.
        rows = [x for x in rows_of(self.lines, self.shape.delimiter) if len(x) == self.shape.width]
        has_marks = any(cell in QUESTION_MARKS for row in rows for cell in row)
        return not has_marks and "span" not in map(kind_of_lists, zip(*rows, strict=True))

    def sentence_end(self) -> str | None:
        """What the spec says, or else two blank lines if an empty line follows each line."""
        if self.spec.sentence_end or not is_double_spaced(self.source.text):
            return self.spec.sentence_end
        message = "an empty line follows each line, so two or more end a sentence"
        self.source.log.add("break", message)
        return TWO_BLANKS


def first_lines(source: Source, skipped: int | None = None) -> list[str]:
    """The first lines that hold anything, without comments unless there is nothing else."""
    lines = (match[0] for match in islice(re.finditer("(?m)^.*", source.text), skipped, None))
    sample: list[str] = []
    size = 0
    for line in islice((x[:5000] for x in lines if x.strip() and DOCUMENT_MARK not in x), 1000):
        sample.append(line)
        size += 0 if line[0] == "#" else len(line)
        if size > _ENOUGH_CHARACTERS and len(sample) >= 60:
            break
    return [line for line in sample if line[0] != "#"] or sample


def later_lines(text: str, start: int, size: int) -> Iterator[str]:
    """Whole lines from several places after `start`, about `size` characters at each."""
    step = max(size, (len(text) - start) // _PLACES)
    for at in range(start, len(text), step):
        first, last = text.find("\n", at), text.find("\n", at + size)
        if first >= 0:
            yield from text[first + 1 : last if last >= 0 else None].split("\n")
