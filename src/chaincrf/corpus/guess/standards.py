"""The specs of formats that have a standard, and show it: CoNLL-U, WebAnno and PubTator."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from itertools import pairwise

from chaincrf.corpus.formats import conllu, standoff, webanno
from chaincrf.corpus.formats.tags import NEARLY_ALL, count_known, is_typed_or_outside, share
from chaincrf.corpus.formats.token_rows import column_index
from chaincrf.corpus.guess.sample import Sample, later_lines
from chaincrf.corpus.notices import quote_first
from chaincrf.corpus.spec import Spec
from chaincrf.errors import argument

_BUILT_IN = ("de.tudarmstadt.", "org.dkpro.")


def guess_pubtator(sample: Sample) -> Spec | None:
    has_title = any((x := standoff.PASSAGE.match(y)) and x[2] == "t" for y in sample.lines[:5])
    return replace(sample.spec, format="pubtator") if has_title or sample.spec.format else None


def guess_conllu(sample: Sample) -> Spec | None:
    source, spec = sample.source, sample.spec
    if not spec.format and not _looks_like_conllu(sample.lines):
        return None
    columns = list(spec.columns) if spec.named("token") else [("token", "form"), *spec.columns]
    taken = [conllu.NAMES[column_index(x, conllu.NAMES, 10, source)] for x in spec.named("feature")]
    if not spec.label_columns:
        rows = _word_rows([*sample.lines, *later_lines(source.text, 0, 1000)])
        upos, xpos = (sum(row[index] == "_" for row in rows) for index in (3, 4))
        pos = "xpos" if upos > NEARLY_ALL * len(rows) > xpos and "upos" not in taken else "upos"
        if pos == "xpos":
            source.log.add("columns", "UPOS is empty, so XPOS gives the POS tags")
        columns += [pair for pair in (("pos", pos), ("ner", "misc")) if pair[1] not in taken]
    end = sample.sentence_end()
    return replace(spec, format="conllu", columns=tuple(columns), sentence_end=end)


def _looks_like_conllu(lines: list[str]) -> bool:
    # Read as a table, a multiword token would pass for a word, whatever columns are missing.
    ids = [line.partition("\t")[0] for line in lines]
    is_numbered = share(Counter(ids), conllu.ID.fullmatch) > NEARLY_ALL
    if is_numbered and any(a.startswith(b + "-") for a, b in pairwise(ids)):
        return True
    rows = _word_rows(lines)
    heads = sum(row[6] == "_" or row[6].isdecimal() for row in rows)
    # Ten columns with entity tags in a column of their own are a table like any other.
    tags = (count_known(column) for column in list(zip(*rows, strict=True))[2:9])
    return 2 * heads > len(lines) and all(share(x, is_typed_or_outside) < 0.9 for x in tags)


def _word_rows(lines: Iterable[str]) -> list[list[str]]:
    rows = (conllu.cells_of(line) for line in lines if line.lstrip()[:1].isdecimal())
    return [row for row in rows if len(row) == len(conllu.NAMES) and conllu.ID.fullmatch(row[0])]


def guess_webanno(sample: Sample) -> Spec | None:
    source, spec = sample.source, sample.spec
    if not spec.format and "#FORMAT=WebAnno TSV 3" not in source.text[:300]:
        return None
    layers = webanno.columns_of(source)
    rows = [row.cells for _, block in webanno.blocks(source, len(layers)) for row in block]
    values = {name: {row[index] for row in rows} for index, name in enumerate(layers)}
    typed = [x for x in layers if {*map(webanno.first_value, values[x])} - {"_", "true", "false"}]
    marked = [name for name in layers if values[name] != {"_"}]
    names = [x for x in dict.fromkeys([*typed, *marked, *layers]) if not x.endswith(".identifier")]
    ners = [next((x for x in names if y in (x, *x.split("."))), y) for y in spec.named("ner")]
    if not ners:
        spans = [x for x in names if "Entity" in x or not layers[x].startswith(_BUILT_IN)]
        used = {layers[name]: name for name in reversed(spans) if name in marked}
        standard = [name for name in spans if name in marked and name.startswith("NamedEntity")]
        if len(used) > 1 and not standard:
            fault = f"the layers {quote_first(sorted(used.values()), 12)} all hold spans. Choose"
            raise source.refusal(fault, columns=f"ner={spans[0]}")
        ners = (standard if len(used) > 1 else spans)[:1]
        if ners and (len(layers) > 2 or len(used) > 1):
            source.log.add("columns", f"read as {argument('columns', f'ner={ners[0]}')}")
    pos = spec.named("pos") or [name for name in typed if layers[name].endswith(".POS")]
    columns = (*(("ner", name) for name in ners), *(("pos", name) for name in pos[:1]))
    return replace(spec, format="webanno", columns=columns)
