"""What annotation tools say of a record: that it was rejected, repeated, or not done yet."""

from typing import Any

from chaincrf.corpus.containers.records import Record
from chaincrf.corpus.containers.source import Source

_MARKS = frozenset({"answer", "status", "was_cancelled", "skipped", "metadata"})


def is_rejected(item: Record) -> bool:
    """Whether its tool has marked a record, an annotation or a span as not to be used."""
    # doccano marks nothing, and puts the user's own keys beside its `Comments`.
    if _MARKS.isdisjoint(item) or "Comments" in item:
        return False
    dataturks = item.get("metadata") if "annotation" in item else None
    return (
        item.get("answer") in ("reject", "ignore")  # Prodigy
        or str(item.get("status")).lower() == "discarded"  # Argilla
        or any(str(item.get(key)).lower() == "true" for key in ("was_cancelled", "skipped"))
        or (isinstance(dataturks, dict) and dataturks.get("status") in ("skipped", "deleted"))
    )


def task_of(record: Record) -> Any:
    """The id of a task that Prodigy or Label Studio gives once for each annotator, or None."""
    return record.get("_task_hash", record.get("id") if "annotation_id" in record else None)


def is_done(record: Record) -> bool:
    """Whether Label Studio or Prodigy marks the record as done. Both omit an empty span list."""
    return bool(record.get("annotation_id")) or record.get("answer") == "accept"


def is_to_do(record: Record) -> bool:
    """Whether no spans mean, as in Label Studio, that nobody has opened the task."""
    return isinstance(record.get("data"), dict) or record.get("annotation_id") == ""


def are_label_studios(annotations: list[Any]) -> bool:
    return all(isinstance(x, dict) and isinstance(x.get("result"), list) for x in annotations)


def label_studio_spans(record: Record, key: str, field: str, source: Source, line: int) -> Any:
    """The spans on one `field` of a task's data, or None if nobody has annotated it."""
    done = [annotation for annotation in record[key] if not is_rejected(annotation)]
    if not done:
        return None
    if len(done) > 1:
        message = "tasks with several annotations, read from the ground truth or else the first"
        source.log.add("annotators", message, line)
    fields = [*data] if isinstance(data := record.get("data"), dict) else []
    spans = []
    for result in max(done, key=lambda annotation: bool(annotation.get("ground_truth")))["result"]:
        value = result.get("value") if isinstance(result, dict) else None
        if not isinstance(value, dict) or not value.get("labels"):
            source.log.add("relation", "results that are no labelled spans, not read", line)
        elif result.get("to_name") != field and result.get("to_name") in fields:
            source.log.add("partial", f"spans on other fields than {field!r}, not read", line)
        else:
            spans.append({"score": result.get("score"), **value})
    return spans
