"""The files in which Inspect lists a folder's logs. Their counts repeat the logs', so they only show a lost one."""

from fullcount.formats.evidence import Evidence
from fullcount.formats.kit.documents import OBJECT, parse
from fullcount.formats.kit.fields import mapping, text
from fullcount.formats.source import UNDECODABLE, Source, decode_cause

LISTINGS = {"eval-set.json": b'"eval_set_id"', "logs.json": b'"task_id"', "listing.json": b'"task_id"'}


def is_listing(source: Source) -> bool:
    return source.name in LISTINGS and LISTINGS[source.name] in source.head


def read_listing(source: Source, evidence: Evidence) -> None:
    try:
        listed = parse(OBJECT, source.read())
    except UNDECODABLE as error:
        evidence.problem("skipped", f"a damaged list of logs: {decode_cause(error)}")
        return
    # By task, whose id is in each log's name, since a retry or a conversion replaces the listed file.
    names = "\n".join(log.name for log in source.parent.children())
    for name, entry in listed.items():
        task = text(mapping(mapping(entry).get("eval", entry)).get("task_id"))
        if task and "/" not in name and task in name and task not in names:
            evidence.problem("unplaced", f"it lists {name}, which is not in the folder")
