"""Packed evidence to Polars frames: one per kind, each row with its study, place and file."""

from dataclasses import dataclass, fields
from typing import Any, get_args

import msgspec
import polars as pl

from fullcount import evidence
from fullcount.discover import Place, Study
from fullcount.read.one_file import KINDS
from fullcount.read.schedule import Read

RECORDS = {item.name: get_args(item.type)[0] for item in msgspec.structs.fields(evidence.Evidence)}
TIMES = ("timestamp", "started", "ended", "until")
DTYPES: dict[Any, Any] = {int: pl.Int64, float: pl.Float64, bool: pl.Boolean}
PARSE_BYTES = 64 * 2**20
PLACE_KEYS = ("arm", "instance", "attempt", "try_label")


@dataclass(frozen=True)
class Frames:
    """Evidence as `fullcount.evidence` defines it. Agent ids are unique within a `place`."""

    calls: pl.DataFrame
    agents: pl.DataFrame
    totals: pl.DataFrame
    gaps: pl.DataFrame
    outcomes: pl.DataFrame
    labels: pl.DataFrame
    problems: pl.DataFrame
    places: pl.DataFrame  # place, study, what the path says of the run, and `file` if a folder promises a run
    inputs: pl.DataFrame

    def without(self, studies: list[str]) -> "Frames":
        keep = ~pl.col("study").is_in(studies)
        return Frames(*(getattr(self, item.name).filter(keep) for item in fields(self)))


def to_frames(studies: list[Study], reads: list[Read]) -> Frames:
    reads = [read for read in reads if not read[0].error]
    places: dict[tuple[str, Place], int] = {}
    folders = {(study.name, place): label for study in studies if not study.error for place, label in study.places}
    for key in (*folders, *((study.name, job.place) for study, job, _ in reads)):
        places.setdefault(key, len(places))
    sources = pl.DataFrame(
        {
            "study": [study.name for study, _, _ in reads],
            "place": [places[study.name, job.place] for study, job, _ in reads],
            "source": [job.label for _, job, _ in reads],
            "harness": [part.format for _, _, part in reads],
            "entry_role": [job.role for _, job, _ in reads],
        },
        schema={"study": pl.String, "place": pl.UInt32} | dict.fromkeys(("source", "harness", "entry_role"), pl.String),
    )
    frames = {}
    for index, kind in enumerate(KINDS):
        rows = _parse([part.rows[index] for _, _, part in reads], RECORDS[kind])
        counts = pl.Series([part.counts[index] for _, _, part in reads], dtype=pl.UInt32)
        owners = counts.cum_sum().search_sorted(pl.int_range(rows.height, dtype=pl.UInt32, eager=True), side="right")
        frames[kind] = rows.hstack(sources[owners]).with_columns(file=pl.coalesce("file", "source")).drop("source")
    return Frames(
        **frames,
        places=pl.DataFrame(
            [(i, key[0], *msgspec.structs.astuple(key[1]), folders.get(key)) for key, i in places.items()],
            schema={"place": pl.UInt32} | dict.fromkeys(("study", *PLACE_KEYS, "file"), pl.String),
            orient="row",
        ),
        inputs=pl.DataFrame(
            [(study.name, part.format, *opened) for study, _, part in reads for opened in part.opened],
            schema={"study": pl.String, "format": pl.String, "file": pl.String, "bytes": pl.Int64, "sha256": pl.String},
            orient="row",
        ),
    )


def _parse(blobs: list[bytes], record: type[msgspec.Struct]) -> pl.DataFrame:
    described = msgspec.structs.fields(record)
    schema = {f.name: DTYPES.get((get_args(f.type) or (f.type,))[0], pl.String) for f in described}
    pieces, batch, size = [pl.DataFrame(schema=schema)], [], 0
    for position, blob in enumerate(blobs, 1):
        batch.append(blob)
        size += len(blob)
        if size >= PARSE_BYTES or (size and position == len(blobs)):
            pieces.append(pl.read_ndjson(b"".join(batch), schema=schema))
            batch, size = [], 0
    defaults = [pl.col(f.name).fill_null(f.default) for f in described if f.default not in (None, msgspec.NODEFAULT)]
    frame = pl.concat(pieces, rechunk=True).with_columns(defaults)
    return frame.with_columns(_times(frame[name]) for name in TIMES if name in schema)


def _times(text: pl.Series) -> pl.Series:
    """ISO 8601 to UTC. A time with no zone is taken as UTC, and anything else is unknown."""
    times = pl.Series(text.name, dtype=pl.Datetime("us", "UTC")).extend_constant(None, len(text))
    for layout in ("%Y-%m-%dT%H:%M:%S%.fZ", "%Y-%m-%dT%H:%M:%S%.f%#z", "%Y-%m-%dT%H:%M:%S%.f", "%Y-%m-%d"):
        if times.null_count() > text.null_count():
            rest = text.set(times.is_not_null(), None) if times.null_count() < len(times) else text
            times = times.fill_null(
                rest.str.to_datetime(layout, time_unit="us", time_zone="UTC", strict=False, cache=False)
            )
    return times
