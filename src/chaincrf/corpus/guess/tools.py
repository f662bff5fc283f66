"""The exports of annotation tools, as specs."""

from typing import NamedTuple


class Tool(NamedTuple):
    """`signs` are dotted keys that this tool's records have. The first leads to the spans."""

    signs: tuple[str, ...]
    spans: str
    offsets: str | None = None  # None where it depends on the tool's version or on the browser


TOOLS = {
    "Label Studio": Tool(("annotations.result",), "start,end,labels,text"),
    "Label Studio before 1.0": Tool(("completions.result",), "start,end,labels,text"),
    "Label Studio's predictions": Tool(("predictions.result",), "start,end,labels,text,score"),
    "Prodigy": Tool(("spans.label", "_task_hash"), "start,end,label,text,score"),
    "doccano": Tool(("entities.start_offset", "relations"), "start_offset,end_offset,label"),
    "GLiNER": Tool(("ner", "tokenized_text"), "start,end,type", "tokens,inclusive"),
    "Dataturks": Tool(
        ("annotation.points",),
        "start=points.start,end=points.end,type=label,text=points.text",
        "characters,inclusive",
    ),
}
