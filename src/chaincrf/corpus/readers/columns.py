"""The names that columns go by, in a header and in the `columns` option."""

import re
import unicodedata
from collections.abc import Mapping, Sequence

from chaincrf.errors import InputError, argument

LAYERS = ("ner", "pos", "seg", "tag")


_NAMES = {
    "token": "(?:word|token|char|character)s?(?:text|form)?|form|[单單]?[字词詞][语語符]?",
    "text": "text|texta|文本",
    "ner": "(?:ner?|(?:named)?entity)(?:tag|label|type)?s?|entities|necoarselit|[实實][体體].{0,2}",
    "pos": "[ux]?pos(?:tag)?s?|partofspeech|[词詞]性",
    "seg": "(?:seg|cws|segmentation)(?:tag|label)?s?|分[词詞]",
    "tag": "(?:bio|iob2?|bioes|bmes)?(?:tag|label)s?|bio|iob2?|bioes|bmes|[标標][签籤注註记記]",
    "sentence": "sent(?:ence)?(?:idx?|index|no|nr|num|number)?|sid|句子?(?:.?[号號]|id)?",
    "document": "(?:doc|document|file)(?:id|name|no)?",
}
# Only the `columns` option makes a column a feature, since the model then needs it for tagging too.
_FEATURE = re.compile("feat(?:ure)?s?|特[征徵]")
_UNUSED = {"_", "-", "", "id", "index", "lemma", "chunk", "skip"}


def plain_name(name: str) -> str:
    """The name in lower case, without punctuation or spaces: `Sentence #` gives `sentence`."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name[:100]).lower())


def role_of_name(name: str) -> str | None:
    plain = plain_name(name)
    return next((role for role, names in _NAMES.items() if re.fullmatch(names, plain)), None)


def is_header(cells: Sequence[str]) -> bool:
    roles = {role_of_name(cell) for cell in cells[:100]}
    return len(roles - {None}) >= 2 and bool(roles & {"token", "text", "sentence"})


def parse_columns(spec: str) -> dict[str, str]:
    """{role: column number or name}. The role `_` keeps a column from being used.

    The features' roles are numbered in their order: feature1, feature2 and so on.
    """
    parts = [part.strip() for part in spec.split(",")]
    if len(parts) == 2 and all(part.isdecimal() for part in parts):
        return {"token": parts[0], "tag": parts[1]}
    chosen: dict[str, str] = {}
    for number, part in enumerate(parts, 1):
        name, equals, column = (piece.strip() for piece in part.partition("="))
        if not equals and name.lower() in _UNUSED:
            continue
        role = "_" if name == "_" else role_of_name(name)
        if _FEATURE.fullmatch(plain_name(name)):
            role = f"feature{len(feature_roles(chosen)) + 1}"
        if role is None or role in chosen:
            raise InputError(
                f"{argument('columns')}: {name!r} is {'named twice' if role else 'no role'}. The "
                "roles are token, ner, pos, seg, tag, feature, sentence and _, as in token,_,ner "
                "or token=1,ner=3"
            )
        chosen[role] = column if equals else str(number)
    return chosen


def feature_roles(roles: Mapping[str, object]) -> list[str]:
    return [role for role in roles if role.startswith("feature")]


def refuse_labels_as_features(roles: Mapping[str, object]) -> None:
    features = [roles[role] for role in feature_roles(roles)]
    for role in LAYERS:
        if role in roles and roles[role] in features:
            raise InputError(
                f"{argument('columns')} names one column both as feature and as {role}, so a "
                "model would read its answers. Give it one role"
            )
