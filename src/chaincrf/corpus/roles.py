"""The roles of columns and keys, and the names that they go by in headers and in `columns`."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache

from chaincrf.errors import InputError, argument

Columns = tuple[tuple[str, str], ...]
"""(role, column) pairs. A column is a number, a range such as `2-`, a name or a dotted key."""

LABEL_ROLES = ("ner", "pos", "seg", "tag")
TASK_ROLES = {"ner": "ner", "pos": "pos", "cws": "seg"}

_NAMES = {
    "token": "(?:word|token|char|character)s?(?:text|form)?|form|orth|[单單]?[字词詞][语語符]?",
    "text": "text|texta|文本",
    "ner": "(?:ner?|(?:named)?entity)(?:tag|label|type)?s?|entities|necoarselit|[实實][体體].{0,2}",
    "pos": "[ux]?pos(?:tag)?s?|partofspeech|[词詞]性",
    "seg": "(?:seg|cws|segmentation)(?:tag|label)?s?|分[词詞]",
    "tag": "(?:bio|iob2?|bioes|bmes)?(?:tag|label)s?|bio|iob2?|bioes|bmes|[标標][签籤注註记記]",
    "sentence": "sent(?:ence)?(?:idx?|index|no|nr|num|number)?|sid|句子?(?:.?[号號]|id)?",
    "document": "(?:doc|document|file)(?:id|name|no)?",
    "space": "spaces?(?:after)?",
}
# A header never gives these roles: a model would need such a feature for tagging too.
_ONLY_ON_REQUEST = {"feature": "feat(?:ure)?s?|特[征徵]", "position": "position"}
_UNUSED = {"_", "-", "", "id", "index", "lemma", "chunk", "skip"}
_ONLY_ONCE = ("sentence", "document", "space", "position")


def plain_name(name: str) -> str:
    """The name in lower case, without punctuation or spaces: `Sentence #` gives `sentence`."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name[:100]).lower())


@lru_cache(maxsize=1024)
def role_of_name(name: str) -> str | None:
    plain = plain_name(name)
    return next((role for role, names in _NAMES.items() if re.fullmatch(names, plain)), None)


def is_header(cells: Sequence[str]) -> bool:
    roles = {role_of_name(cell) for cell in cells[:100]} - {None, "space"}
    return len(roles) >= 2 and bool(roles & {"token", "text", "sentence"})


def parse_columns(text: str) -> Columns:
    """Parse the `columns` option. The role `_` keeps the guesser from using a column."""
    parts = [part.strip().replace("\\,", ",") for part in re.split(r"(?<!\\),", text)]
    if len(parts) == 2 and all(part.isdecimal() for part in parts):
        return ("token", parts[0]), ("tag", parts[1])
    chosen: list[tuple[str, str]] = []
    for number, part in enumerate(parts, 1):
        name, equals, column = (piece.strip() for piece in part.partition("="))
        if not equals and name.lower() in _UNUSED:
            continue
        asked = (x for x, names in _ONLY_ON_REQUEST.items() if re.fullmatch(names, name.lower()))
        role = "_" if name == "_" else next(asked, role_of_name(name))
        if role is None or (role in _ONLY_ONCE and role in dict(chosen)):
            raise InputError(
                f"{argument('columns')}: {name!r} is {'named twice' if role else 'no role'}. The "
                "roles are token, text, ner, pos, seg, tag, feature, space, sentence, document, "
                "position and _, as in token,_,ner or token=1,ner=3"
            )
        chosen.append((role, column if equals else str(number)))
    return tuple(chosen)


def show_columns(columns: Columns) -> str:
    return ",".join(f"{role}={column}".replace(",", "\\,") for role, column in columns)


def find_column(column: str, names: Sequence[str]) -> int | None:
    """The index of a column, which is negative if it counts from the right, or else None."""
    if number := re.fullmatch("(-?[1-9][0-9]{0,8})|([1-9][0-9]{0,8})-", column):
        index = int(number[1] or number[2])
        return index - 1 if index > 0 else index
    if column in names:
        return names.index(column)
    plain = plain_name(column) or None
    return next((index for index, name in enumerate(names) if plain_name(name) == plain), None)
