"""A file's format, and all else that its reader needs to know."""

import os
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise

from chaincrf.corpus.containers import cells
from chaincrf.corpus.containers.json_values import looks_like_json
from chaincrf.corpus.containers.records import partners
from chaincrf.corpus.containers.source import Source
from chaincrf.corpus.formats import brat, conllu, offset_lines, webanno
from chaincrf.corpus.formats.tags import (
    NEARLY_ALL,
    NO_LABEL,
    count_known,
    is_typed_or_outside,
    share,
)
from chaincrf.corpus.formats.token_rows import column_index
from chaincrf.corpus.guess import lines as by_line
from chaincrf.corpus.guess.delimiters import Shape, best_shape, is_double_spaced, rows_of
from chaincrf.corpus.guess.keys import guess_lists_in_cells, guess_records
from chaincrf.corpus.guess.kinds import kind_of_lists
from chaincrf.corpus.guess.sample import first_lines, later_lines
from chaincrf.corpus.guess.tables import guess_delimited
from chaincrf.corpus.notices import quote_first
from chaincrf.corpus.roles import LABEL_ROLES
from chaincrf.corpus.sentence import QUESTION_MARKS
from chaincrf.corpus.spec import TWO_BLANKS, Spec
from chaincrf.corpus.text_files import load_list
from chaincrf.errors import argument
from chaincrf.text.tokens import is_unspaced

Lines = Sequence[str]

_DELIMITERS = {
    "conll": (cells.TAB, cells.SPACES, cells.WIDE_SPACE),
    "tsv": (cells.TAB,),
    "xlsx": (cells.TAB,),
    "csv": (*cells.CSV_DELIMITERS, cells.TAB),
    None: (cells.TAB, *cells.CSV_DELIMITERS, cells.SPACES, cells.WIDE_SPACE),
}


def format_of_raw_text(source: Source) -> str | None:
    """brat or bars, whose offsets count characters that are cleaned from any other text."""
    first = re.search(r"^T[0-9]+\s[^\r\n]*", source.text[:10_000], re.MULTILINE)
    # Neither the text nor an empty .ann shows what it is: only the file beside it does.
    other = {".txt": ".ann", ".ann": ".txt"}.get(source.name.lower().removesuffix(".gz")[-4:])
    has_partner = other and brat.partner(source.name, other)
    if (
        os.path.isdir(source.name)
        or has_partner
        or (first and brat.SPAN_LINE.fullmatch(first[0].strip()))
    ):
        return "brat"
    if "|||" not in (head := source.text[:100_000]):
        return None
    lines = [line for line in re.split("[\r\n]", head) if line.strip()]
    barred = [line.partition("|||")[2] for line in lines if "|||" in line]
    return (
        "bars"
        if 2 * len(barred) > len(lines) and any(map(offset_lines.BAR_SPAN.match, barred))
        else None
    )


def guess_layout(source: Source, spec: Spec) -> Spec:
    """The spec, with what its reader needs. No format is the fallback: each takes evidence."""
    if source.records is not None:
        return guess_records(source, spec)
    if spec.format in ("json", "jsonl") or (spec.format is None and looks_like_json(source.text)):
        one_a_line = re.match(r"\s*\{[^\n]*\}[ \t]*(?:\n|$)", source.text)
        return guess_records(source, replace(spec, format="jsonl" if one_a_line else "json"))
    if not (lines := first_lines(source, spec.skip_lines)):
        raise source.error(None, "there are no sentences in it. Give a file of labelled text")
    if spec.format is None and "TEXT" in (spec.spans or ""):
        spec = replace(spec, format="markup")
    if spec.format is None:
        signed = (name for name, (shows, _) in _SIGNED.items() if shows(source, lines))
        spec = replace(spec, format=next(signed, None))
    if spec.format in _SIGNED:
        return _SIGNED[spec.format][1](source, spec, lines)
    if spec.format is None:
        _refuse_other_files(lines, source)
    elif spec.format in ("segmented", "bars"):
        return spec if spec.format == "bars" else by_line.guess_segmented(source, spec, lines)
    elif spec.format == "tagged":
        return by_line.guess_tagged(
            source, spec, lines, spec.delimiter or by_line.tag_separator(lines) or "/"
        )
    return _guess_by_shape(source, spec, lines)


def _guess_by_shape(source: Source, spec: Spec, lines: Lines) -> Spec:
    """Choose among the formats that only the shape of the lines can tell apart."""
    format = spec.format
    delimiters = [spec.delimiter] if spec.delimiter else _DELIMITERS.get(format, _DELIMITERS[None])
    by_csv = [
        x for x in delimiters if x not in (cells.SPACES, cells.WIDE_SPACE) and format != "conll"
    ]
    if found := guess_lists_in_cells(source, spec, by_csv):
        return found
    shape, tokens = best_shape(lines, delimiters), lines
    if spec.named("feature") and shape.width > 1 and shape.regularity >= 0.9:
        # Values such as `case_upper` look like word_TAG, but the tokens beside them do not.
        shape = shape._replace(labelled=True)
        tokens = [cells.split(line, shape.delimiter)[0] for line in lines]
    only_tags = _holds_only_tags(lines, shape)
    if format == "paired" or (format is None and (only_tags or not shape.labelled)):  # noqa: SIM102
        if found := _guess_paired(source, spec, lines):
            return found
    if format == "markup" or (format is None and not shape.labelled):  # noqa: SIM102
        if template := spec.spans or by_line.markup_template(lines):
            return replace(spec, format="markup", spans=template)
    if format in ("paired", "markup"):
        raise source.error(None, f"this is not the format {format}. See what chaincrf check says")
    if format is None:
        mark = by_line.tag_separator(tokens)
        if mark and spec.delimiter in (None, mark) and _is_tagged(mark, shape, lines):
            return by_line.guess_tagged(source, spec, lines, mark)
        # Rows such as `? O` are tokens with their tags.
        only_tags &= not (
            shape.labelled and any(x in QUESTION_MARKS for y in lines for x in y.split())
        )
        if only_tags or not _is_table(shape, lines, spec, source):
            return by_line.guess_segmented(source, spec, lines)
    return guess_delimited(source, spec, shape, lines)


def _holds_only_tags(lines: Lines, shape: Shape) -> bool:
    """Whether each line is a list of tags, with no sentence beside it."""
    if kind_of_lists([" ".join(line.split()) for line in lines]) != "span":
        return False
    # A sentence with no spaces is a single item among its many tags, so look at the cells too.
    rows = [row for row in rows_of(lines, shape.delimiter) if len(row) == shape.width]
    return shape.width == 1 or not shape.labelled or "span" not in map(kind_of_lists, zip(*rows))  # noqa: B905


def _is_tagged(mark: str, shape: Shape, lines: Lines) -> bool:
    """Whether items such as `word/TAG` are that, and not the cells of a table."""
    if mark == "|" and 2 * sum(bool(re.search(r"\|\S+ \S+\|", x)) for x in lines) <= len(lines):
        return False
    return not shape.labelled or shape.delimiter in (cells.SPACES, mark)


def _is_table(shape: Shape, lines: Lines, spec: Spec, source: Source) -> bool:
    """Whether the file shows tags, or else is too regular to be running text."""
    if shape.labelled or spec.columns or spec.labels or spec.delimiter or spec.sentence_end:
        return True
    plain = by_line.without_numbers(lines)
    is_numbered_text = plain is not lines and all(" " in line for line in plain[:3])
    wide = [line for line in plain if len(cells.split(line, shape.delimiter)) > 1]
    # Lines that hold only a marker word do not count against the others.
    is_marked = (
        len({*plain} - {*wide}) == 1 < len(plain) - len(wide) and shape.delimiter == cells.TAB
    )
    if shape.width > 1 and (shape.regularity >= 0.9 or is_marked) and not is_numbered_text:
        numbered = len(lines) > 1 and _nearly_all(r"[ \t,][0-9]{1,3}$", plain)
        by_spaces = shape.delimiter == cells.WIDE_SPACE or any(" " in line for line in plain)
        # A few lines of segmented Chinese may have the same number of words by chance.
        enough = 8 if is_unspaced(" ".join(plain[:9])) else 3
        return numbered or len(lines) >= enough or shape.delimiter == cells.TAB or not by_spaces
    # One token a line, with blank lines between the sentences and no labels.
    single = _nearly_all(r"^\s*[^ \t\u3000]+\s*$", plain)
    short = sum(map(len, plain)) < 8 * len(plain)
    return single and short and bool(re.search(r"\S\n\S[^\n]{0,99}\n[ \t]*\n", source.text))


def _nearly_all(pattern: str, lines: Lines) -> bool:
    return share(Counter(lines), re.compile(pattern).search) > NEARLY_ALL


def _refuse_other_files(lines: Lines, source: Source) -> None:
    if lines[0].startswith("version https://git-lfs"):
        raise source.error(1, "this is a Git LFS pointer. Get the real file with: git lfs pull")
    if any(looks_like_json("\n".join(lines[i : i + 9])) for i in range(min(4, len(lines)))):
        raise source.error(
            1, "JSON follows, but the file does not start with it. Remove what is above"
        )


def _guess_paired(source: Source, spec: Spec, lines: Lines) -> Spec | None:
    """The spec of a file of sentences or of their tags, if the other lies beside it."""
    for path in partners(source.name)[:1]:
        other = load_list(str(path), spec.encoding).text[:20_000].split("\n")
        kinds = (
            kind_of_lists([" ".join(x.split()) for x in part if x.strip()])
            for part in (lines, other)
        )
        ours, theirs = ([None, "unknown", "span"].index(kind) for kind in kinds)
        if ours != theirs:
            role = next((role for role in LABEL_ROLES if spec.named(role)), "tag")
            tokens, tags = "21" if ours > theirs else "12"
            return replace(spec, format="paired", columns=(("token", tokens), (role, tags)))
    return None


def _looks_like_conllu(source: Source, lines: Lines) -> bool:
    # Read as a table, a multiword token would pass for a word, whatever columns are missing.
    ids = [line.partition(cells.TAB)[0] for line in lines]
    if share(Counter(ids), conllu.ID.fullmatch) > NEARLY_ALL:  # noqa: SIM102
        if any(a.startswith(b + "-") for a, b in pairwise(ids)):
            return True
    rows = _word_rows(lines)
    heads = sum(row[6] == "_" or row[6].isdecimal() for row in rows)
    # Ten columns with entity tags in a column of their own are a table like any other.
    tags = (count_known(column) for column in list(zip(*rows, strict=True))[2:9])
    return 2 * heads > len(lines) and all(share(x, is_typed_or_outside) < 0.9 for x in tags)


def _word_rows(lines: Lines) -> list[list[str]]:
    rows = (conllu.cells_of(line) for line in lines if line.lstrip()[:1].isdecimal())
    return [row for row in rows if len(row) == len(conllu.NAMES) and conllu.ID.fullmatch(row[0])]


def _guess_conllu(source: Source, spec: Spec, lines: Lines) -> Spec:
    columns = list(spec.columns) if spec.named("token") else [("token", "form"), *spec.columns]
    taken = [conllu.NAMES[column_index(x, conllu.NAMES, 10, source)] for x in spec.named("feature")]
    if not spec.label_columns:
        rows = _word_rows([*lines, *later_lines(source.text, 0, 1000)])
        upos, xpos = (sum(row[i] == NO_LABEL for row in rows) for i in (3, 4))
        pos = "xpos" if upos > NEARLY_ALL * len(rows) > xpos and "upos" not in taken else "upos"
        if pos == "xpos":
            source.log.add("columns", "UPOS is empty, so XPOS gives the POS tags")
        columns += [pair for pair in (("pos", pos), ("ner", "misc")) if pair[1] not in taken]
    ends = spec.sentence_end or (TWO_BLANKS if is_double_spaced(source.text) else None)
    return replace(spec, columns=tuple(columns), sentence_end=ends)


def _guess_webanno(source: Source, spec: Spec, lines: Lines) -> Spec:
    layers = webanno.columns_of(source)
    rows = [row.cells for _, block in webanno.blocks(source, len(layers)) for row in block]
    values = {name: {row[index] for row in rows} for index, name in enumerate(layers)}
    flags = {"_", "*", "true", "false"}
    typed = [name for name, x in values.items() if {*map(webanno.first_value, x)} - flags]
    marked = [name for name, x in values.items() if x != {"_"}]
    names = [x for x in dict.fromkeys([*typed, *marked, *layers]) if not x.endswith(".identifier")]
    ners = [next((x for x in names if y in (x, *x.split("."))), y) for y in spec.named("ner")]
    if not ners:
        built_in = ("de.tudarmstadt.", "org.dkpro.")
        spans = [x for x in names if "Entity" in x or not layers[x].startswith(built_in)]
        used = {layers[name]: name for name in reversed(spans) if name in marked}
        standard = [name for name in spans if name in marked and name.startswith("NamedEntity")]
        if len(used) > 1 and not standard:
            fault = f"the layers {quote_first(sorted(used.values()), 12)} all hold spans"
            raise source.error(
                None, f"{fault}. Choose, as in {argument('columns', f'ner={spans[0]}')}"
            )
        ners = (standard if len(used) > 1 else spans)[:1]
        if ners and (len(layers) > 2 or len(used) > 1):
            source.log.add("columns", f"read as {argument('columns', f'ner={ners[0]}')}")
    pos = spec.named("pos") or [name for name in typed if layers[name].endswith(".POS")]
    return replace(spec, columns=(*(("ner", x) for x in ners), *(("pos", x) for x in pos[:1])))


def _looks_like_pubtator(source: Source, lines: Lines) -> bool:
    return any((x := offset_lines.PASSAGE.match(line)) and x[2] == "t" for line in lines[:5])


# The formats that show by a sign of their own: the test for it, and what completes their spec.
_SIGNED: dict[
    str, tuple[Callable[[Source, Lines], bool], Callable[[Source, Spec, Lines], Spec]]
] = {
    "webanno": (lambda source, _: "#FORMAT=WebAnno TSV 3" in source.text[:300], _guess_webanno),
    "pubtator": (_looks_like_pubtator, lambda _, spec, __: spec),
    "conllu": (_looks_like_conllu, _guess_conllu),
    "xml": (
        lambda _, lines: by_line.looks_like_xml(lines),
        lambda source, spec, _: by_line.guess_xml(source, spec),
    ),
}
