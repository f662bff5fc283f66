"""What a file's labels are: the role of each column of tags, their scheme, and their offsets."""

import re
from collections import Counter
from dataclasses import replace
from itertools import compress, count, islice, pairwise

from chaincrf.corpus.containers.cells import SPACES, TAB
from chaincrf.corpus.containers.source import Source
from chaincrf.corpus.formats import tags as spelling
from chaincrf.corpus.formats.parsed import Annotated, Rows
from chaincrf.corpus.formats.tags import NEARLY_ALL, count_known, is_known_pos, share, span_parts
from chaincrf.corpus.formats.words import are_characters, vocabulary_of
from chaincrf.corpus.guess.keys import ENTITY_KEYS, LABEL_KEYS
from chaincrf.corpus.guess.kinds import GROBID_TAG, PATH, kind_of
from chaincrf.corpus.guess.spans import guess_offsets
from chaincrf.corpus.guess.tables import RAGGED_SHARE
from chaincrf.corpus.notices import quote
from chaincrf.corpus.roles import LABEL_ROLES, TASK_ROLES
from chaincrf.corpus.spec import Spec
from chaincrf.errors import argument
from chaincrf.text.tokens import count_unspaced

_SEGMENT_TYPES = {"", "cws", "seg", "w", "word"}
_NAME_TYPES = re.compile("per(son)?|loc(ation)?|org(ani[sz]ation)?|misc|gpe", re.IGNORECASE)
_PKU_NAMES = {"nr", "ns", "nt", "nz"}
_LANGUAGE = r"^(?:[a-z]{2,3}(?:-[a-z]+){0,2}|simple):(?=.)"
_POSITION = r"(?<=.)[0-9]{1,3}$"


def guess_labels(rows: Rows, spec: Spec, given: Spec, source: Source) -> Spec:
    """The spec, with all that it still leaves open. `given` is what the user said."""
    if (texts := rows.annotated) and ((spec.spans and spec.columns) or spec.format == "bars"):
        _refuse_paths(texts, source)
        spec = replace(spec, offsets=spec.offsets or guess_offsets(texts, spec, source))
    if not rows.tokens:
        return spec
    is_stated = given.format or given.columns
    if not is_stated and share(Counter(rows.tokens[:500]), PATH.fullmatch) > 0.5:
        fault = f"the rows hold paths, such as {quote(rows.tokens[0])}, in place of tokens"
        raise source.error(None, f"{fault}. Give the texts themselves, or the folder if it is brat")
    _check_widths(rows, spec, given, source)
    columns: list[tuple[str, str]] = []
    for role, column in spec.columns:
        roles = _roles(role, column, rows, spec, given, source) if role in LABEL_ROLES else [role]
        columns += [(x, column) for x in roles]
    if spec.named("seg"):
        columns = [x for x in columns if x[0] != "seg" or x in spec.columns]
    was_ner = set(spec.named("ner"))
    ners = [column for role, column in columns if role == "ner"]
    if was_ner and set(ners) - was_ner and not given.label_columns:
        fault = f"both {quote(ners[0])} and {quote(ners[-1])} hold entity tags"
        raise source.refusal(f"{fault}. Choose", columns=f"ner={ners[0]}")
    scheme = spec.scheme or (_scheme(ners, rows, source) if ners else None)
    strip = spec.strip or _affix(rows, source)
    return replace(spec, columns=tuple(dict.fromkeys(columns)), scheme=scheme, strip=strip)


def refuse_unread_labels(rows: Rows, spec: Spec, source: Source) -> None:
    """Refuse a record that has its labels under another key than those of the sample."""
    keys = spec.named("ner", "tag")
    found = [(text.line, text.extra, text.spans is None) for text in rows.annotated if text.extra]
    for row, extra in rows.extras.items():
        is_bare = all(rows.tags[key][row] == spelling.NO_LABEL for key in keys)
        found.append((rows.lines[row], extra, is_bare))
    pos_keys = LABEL_KEYS["pos"] if spec.may_hide_keys and not spec.named("pos") else ()
    for line, extra, is_bare in found:
        for key, value in extra.items():
            if not value or not isinstance(value, list | dict):
                continue
            is_pos = key.lower() in pos_keys and is_known_pos(str(next(iter(value))))
            if is_pos or (is_bare and key.lower() in ENTITY_KEYS):
                raise source.error(
                    line,
                    f"the record has its labels under {quote(key)}, and the others under "
                    f"{quote(spec.label_columns[0])}. Give all records one shape",
                )


def _refuse_paths(texts: list[Annotated], source: Source) -> None:
    for text in texts:
        if not text.spans or not PATH.fullmatch(text.text):
            continue
        # A real text may be an address, and then its span is all of it or quotes a part.
        span = text.spans[0]
        is_whole = len(text.text) - (span.stop - span.start) in (0, 1)  # its end may be inclusive
        if not is_whole and (span.quoted or "\0") not in text.text:
            raise source.error(
                text.line,
                f"the record holds the path {quote(text.text)} in place of its text. Put each "
                "file's text in its record; in Label Studio, import the texts as tasks",
            )


def _check_widths(rows: Rows, spec: Spec, given: Spec, source: Source) -> None:
    """Refuse a few rows of another width, whose cells may have slipped, if columns were guessed."""
    if not rows.uneven:
        return
    # Between spaces, a wider row of a narrow table may have a token with a space in it.
    may_vary = spec.format != "csv" and not (spec.delimiter == SPACES and rows.width <= 3)
    is_habit = may_vary and len(rows.uneven) >= max(2, RAGGED_SHARE * len(rows.tokens))
    is_last = spec.delimiter == TAB and rows.width > 3 and "-1" in spec.label_columns
    if is_habit or is_last or given.label_columns:
        for line in rows.uneven:
            source.log.add("width", "rows with another number of columns than most", line)
        return
    remedy = f"Remove the extra {spec.delimiter!r}, or in CSV put the token in quotes"
    if spec.delimiter == SPACES:
        remedy = "A token that holds a space needs tabs between the columns"
    remedy += f"; or if the row is right, name the columns with {argument('columns')}"
    raise source.error(rows.uneven[0], f"{rows.first_uneven}. {remedy}")


def _roles(
    role: str, column: str, rows: Rows, spec: Spec, given: Spec, source: Source
) -> list[str]:
    """The roles of a column of tags. Joint tags have two, and unnamed unknown ones have none."""
    counts, kind = count_known(rows.counts(column)), kind_of(rows.counts(column))
    was_guessed = role == "tag" or (role == "pos" and not given.columns)
    if was_guessed and counts[""] > counts["O"] and _has_gaps(counts, kind):
        return ["ner"]
    if role == "tag" and kind in ("blank", "unknown"):
        if kind == "blank" or len(spec.tasks) == 1:
            return ["ner" if kind == "blank" else TASK_ROLES[spec.tasks[0]]]
        message = f"every tag is ?, so the layer needs a name in {argument('columns')}"
        source.log.add("tags", f"{message} and was not read")
        return []
    if was_guessed and counts.total() < len(rows.tokens) and share(counts, _is_name) > NEARLY_ALL:
        return ["ner"]
    if role == "tag":
        role = _role_of(counts, kind, rows)
    if role == "pos" and kind == "span" and spelling.are_joint_tags(counts):
        return ["seg", "pos"]
    if role == "pos" and was_guessed and kind in ("pos", "text") and len(rows.tags) == 1:
        return [_role_of_plain_labels(rows.tags[column], counts, spec, source)]
    return [role]


def _is_name(tag: str) -> bool:
    """Whether a tag has a usual entity type. Partly labelled entities may have no O to go by."""
    _, type_ = span_parts(tag) or ("", tag)
    return bool(_NAME_TYPES.fullmatch(type_)) or (type_ != tag and type_.lower() in _PKU_NAMES)


def _has_gaps(counts: Counter[str], kind: str) -> bool:
    """Whether empty cells are those outside the entities, and not tags that were forgotten."""
    typed = kind == "span" and share(counts, spelling.is_bare) < 0.1
    plain = kind != "blank" and share(counts, is_known_pos) < 0.05
    return typed or (plain and counts[""] > 0.3 * counts.total())


def _role_of(counts: Counter[str], kind: str, rows: Rows) -> str:
    if kind != "span":
        return "ner" if kind in ("io", "brackets") else "pos"
    # Even where entities are dense, more than one token in a hundred is outside them.
    if 100 * (counts["O"] + counts["o"]) > counts.total():
        return "ner"
    types = Counter[str]()
    for tag, times in counts.items():
        if part := span_parts(tag):
            types[part[1]] += times
    if share(types, lambda type_: type_.lower() in _SEGMENT_TYPES) > NEARLY_ALL:
        return "seg"
    characters = are_characters(vocabulary_of(rows.tokens), said_to_be_words=False)
    return "pos" if characters and spelling.are_pos(count_known(types)) else "ner"


def _role_of_plain_labels(tags: list[str], counts: Counter[str], spec: Spec, source: Source) -> str:
    """The role of labels with no O: pos, or ner for fields such as those of an address."""
    if spelling.are_pos(counts):
        return "pos"
    if "ner" in spec.tasks and "pos" not in spec.tasks:
        return "ner"
    if 5 * sum(a == b and a in counts for a, b in pairwise(tags)) > counts.total():
        source.log.add(
            "tags",
            "the labels were taken for POS tags, though they often run over several tokens. To "
            "read each run as an entity, ask for the task ner, or pass "
            f"{argument('columns', 'ner=-1')}",
        )
    return "pos"


def _scheme(columns: list[str], rows: Rows, source: Source) -> str:
    counts = count_known(sum(map(rows.counts, columns), Counter[str]()))
    outside = {"O", "o", *spelling.PLACEHOLDERS}
    inside = Counter({tag: n for tag, n in counts.items() if tag not in outside})
    kind, typed = kind_of(counts), share(inside, spelling.is_typed)
    if kind == "brackets" or set(counts) == {"*"}:
        return "brackets"
    opened = share(inside, lambda tag: f"I-{tag}" in inside)
    is_grobid = min(typed, opened) > 1 - NEARLY_ALL or share(inside, GROBID_TAG.fullmatch) == 1
    if typed and is_grobid and not any(tag[:2] == "B-" for tag in inside):
        return "GROBID"
    if inside and typed < 1 - NEARLY_ALL and (typed or kind != "span"):
        if not counts.keys() & {"O", "o"} and spelling.are_pos(counts):
            fault = f"the entity tags, such as {quote(next(iter(inside)))}, look like POS tags"
            remedy = f"Name another column, or pass {argument('scheme', 'IO')}"
            raise source.error(rows.lines[0], f"{fault}. {remedy}")
        # The MSRA corpus gives each name as one word, so equal tags in a row are two names.
        is_msra = share(counts, {"o", "nr", "ns", "nt"}.__contains__) > NEARLY_ALL
        return "single" if rows.are_words and is_msra else "IO"
    if counts.total() < len(rows.tokens) * len(columns):
        counts["O"] += 1  # what is unknown may be O
    scheme = spelling.best_scheme(counts, has_outside=True)
    return "IOB1" if scheme == "BIO" and _is_iob1(rows, columns[0]) else scheme


def _is_iob1(rows: Rows, column: str) -> bool:
    """Only the sequences tell IOB1, where spans open with I, from BIO with a few mistakes."""
    tags, starts, faults = rows.tags[column], set(rows.starts), Counter[str]()
    usual = spelling.respelt(count_known(rows.counts(column)))
    inside = {tag for tag in usual if usual[tag][:1] in ("B", "I") and usual[tag][2:] != "O"}
    for row in islice(compress(count(), map(inside.__contains__, tags)), 3000):
        tag, before = usual[tags[row]], "O" if row in starts else usual.get(tags[row - 1])
        faults[tag[0]] += before is not None and (before == "O" or before[1:] != tag[1:])
    return faults["I"] > 10 * faults["B"]


def _affix(rows: Rows, source: Source) -> str | None:
    """A pattern for WikiANN's language before each token, or Weibo's position digit after it."""
    tokens = rows.tokens[:500]
    places = [int(x[0]) if (x := re.search(_POSITION, token)) else -2 for token in tokens]
    counting = sum(b in (0, a + 1) for a, b in pairwise([-1, *places]))
    if tokens[1:] and share(Counter(tokens), re.compile(_LANGUAGE).search) >= NEARLY_ALL:
        source.log.add("positions", "the language before each token was cut")
        return _LANGUAGE
    if tokens[1:] and counting >= NEARLY_ALL * len(tokens) and any(map(count_unspaced, tokens)):
        source.log.add("positions", "the digit after each character, its place in a word, was cut")
        return _POSITION
    return None
