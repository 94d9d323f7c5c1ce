"""Packed evidence to Polars frames: one per kind, each row with its study, place and file."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cache
from itertools import chain
from typing import Any, get_args

import msgspec
import numpy as np
import polars as pl
from numpy.typing import NDArray

from fullcount.formats import evidence
from fullcount.read.columns import RECORDS, Columns, defaults, slices_of
from fullcount.read.discover import Job, Place, Study
from fullcount.read.one_file import Part
from fullcount.read.packed import KEY_BYTES, unpack_calls
from fullcount_schemas.base import Frame, Model, optional

TIMES = ("timestamp", "started", "ended", "until")
DTYPES: dict[Any, Any] = {int: pl.Int64, float: pl.Float64, bool: pl.Boolean}
PIECES_AT_ONCE = 1000
TIME = pl.Datetime("us", "UTC")
FRACTIONS = {20: "Z", 25: "+00:00", 27: ".%6fZ", 32: ".%6f+00:00"}  # by the length of a time
PLACE_KEYS = ("arm", "instance", "attempt", "try_label")


class Record(Model):
    """Rows of one kind of evidence."""

    place: pl.UInt32  # agent ids are unique within it
    harness: str = optional()


class FromFile(Record):
    entry_role: str = optional()  # the role that the study file gives all that the file holds


class StatedCalls(FromFile, record=evidence.Call):
    pass


class StatedAgents(FromFile, record=evidence.Agent):
    pass


class StatedTotals(FromFile, record=evidence.Total):
    pass


class StatedGaps(FromFile, record=evidence.Gap):
    pass


class StatedOutcomes(FromFile, record=evidence.Outcome):
    pass


class StatedLabels(FromFile, record=evidence.Label):
    pass


class StatedProblems(FromFile, record=evidence.Problem):
    pass


class Places(Model):
    """What a path says of its run. `place` is the row number, and `file` a folder that promises a run."""

    place: pl.UInt32
    arm: str = optional()
    instance: str = optional()
    attempt: str = optional()
    try_label: str = optional()
    file: str = optional()


class Opened(Model):
    """A row each time that a reader opened a file."""

    file: str
    format: str
    bytes: int
    sha256: str = optional()


class PackedCalls(FromFile):
    """A row per file that has calls, as `read.packed` holds them."""

    source: str
    file_writer: str = optional()
    outline_rows: int
    keys: pl.Binary
    data: pl.Binary


@dataclass(frozen=True)
class Stated:
    """All that the files state, as `fullcount.formats.evidence` defines it. `calls` is an outline until unpacked."""

    calls: Frame[StatedCalls]
    agents: Frame[StatedAgents]
    totals: Frame[StatedTotals]
    gaps: Frame[StatedGaps]
    outcomes: Frame[StatedOutcomes]
    labels: Frame[StatedLabels]
    problems: Frame[StatedProblems]
    places: Frame[Places]
    inputs: Frame[Opened]
    packed: Frame[PackedCalls]

    @property
    def call_counts(self) -> pl.Series:
        """For each row of `packed`."""
        return self.packed["keys"].bin.size().cast(pl.Int64) // KEY_BYTES

    def unpacked(self) -> "Stated":
        pieces = list(map(unpack_calls, self.packed["keys"].to_list(), self.packed["data"].to_list()))
        sources = self.packed.drop("outline_rows", "keys", "data")
        return replace(self, calls=_rows("calls", pieces, sources), packed=self.packed.clear())

    def without(self, studies: list[str]) -> "Stated":
        keep = ~pl.col("study").is_in(studies)
        kept = {item.name: getattr(self, item.name).filter(keep) for item in fields(self)}
        # A place's number is its row, so the rows stay, and promise no run.
        return Stated(**kept | {"places": self.places.with_columns(file=pl.when(keep).then("file"))})


def to_frames(studies: list[Study], reads: Sequence[tuple[Study, Job, Part]]) -> Stated:
    reads = [(study, job, part) for study, job, part in reads if not study.error]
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
            "file_writer": [part.writer for _, _, part in reads],
            "entry_role": [job.role for _, job, _ in reads],
        },
        schema={"study": pl.String, "place": pl.UInt32}
        | dict.fromkeys(("source", "harness", "file_writer", "entry_role"), pl.String),
    )
    frames = {}
    for kind in evidence.RECORD_KINDS:
        having = [(index, part.rows[kind]) for index, (_, _, part) in enumerate(reads) if kind in part.rows]
        frames[kind] = _rows(kind, [piece for _, piece in having], sources[[index for index, _ in having]])
    packed = [(part.rows["calls"].length, part.calls.keys, part.calls.data) for _, _, part in reads if part.calls]
    schema = {"outline_rows": pl.Int64, "keys": pl.Binary, "data": pl.Binary}
    with_calls = sources.filter(pl.Series([part.calls is not None for _, _, part in reads], dtype=pl.Boolean))
    return Stated(
        **frames,
        packed=with_calls.hstack(pl.DataFrame(packed, schema=schema, orient="row")),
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


def _rows(kind: str, pieces: list[Columns], sources: pl.DataFrame) -> pl.DataFrame:
    """`sources` has a row for each piece."""
    owners = pl.Series(np.arange(len(pieces), dtype=np.uint32).repeat(np.array([p.length for p in pieces], int)))
    rows = _parse(pieces, kind).with_columns(looked_up(column, owners) for column in sources)
    if "writer" in rows.columns:
        rows = rows.with_columns(writer=pl.coalesce("writer", "file_writer"))
    return rows.with_columns(file=pl.coalesce("file", "source")).drop("source", "file_writer")


def looked_up(values: pl.Series, positions: pl.Series) -> pl.Expr:
    """`values[positions]`. One value throughout stays a constant, which takes no memory and no time to move."""
    if values.n_unique() == 1:
        return pl.lit(values[0], values.dtype).alias(values.name)
    return pl.lit(values.gather(positions))


def _parse(pieces: list[Columns], kind: str) -> pl.DataFrame:
    """A field with one value throughout stays a constant."""
    types = {name: DTYPES.get((get_args(hint) or (hint,))[0], pl.String) for name, hint in _hints(kind).items()}
    batches = list(_batches(pieces, types, defaults(kind)))
    columns, constants = [pl.int_range(sum(length for length, _ in batches), eager=True).alias("row")], []
    for name, dtype in types.items():
        default = pl.Series([defaults(kind)[name]], dtype=dtype)
        parts = [(length, batch.pop(name, default).cast(dtype)) for length, batch in batches] or [(0, default)]
        if all(len(part) == 1 and part.equals(parts[0][1]) for _, part in parts):
            value = _times(parts[0][1]) if name in TIMES else parts[0][1]
            constants.append(pl.lit(value[0], value.dtype).alias(name))
        else:
            whole = [part if len(part) == length else part.new_from_index(0, length) for length, part in parts]
            column = pl.concat(whole, rechunk=True).alias(name)
            columns.append(_times(column) if name in TIMES else column)
    return pl.DataFrame(columns).with_columns(constants).drop("row")


@cache
def _hints(kind: str) -> dict[str, Any]:
    return {field.name: field.type for field in msgspec.structs.fields(RECORDS[kind])}


def _batches(
    pieces: list[Columns], types: dict[str, Any], default: dict[str, Any]
) -> Iterator[tuple[int, dict[str, pl.Series]]]:
    """Rows in order: how many, and the columns that are not all default. A column of one value is for every row."""
    waiting: list[Columns] = []

    def listed() -> Iterator[tuple[int, dict[str, pl.Series]]]:
        if slices := slices_of(waiting):
            counts, *fields = zip(*slices, strict=True)
            lengths = np.array(counts)[:, 0]
            yield int(lengths.sum()), {
                name: _column(values, lengths, dtype, default[name])
                for (name, dtype), values in zip(types.items(), fields, strict=True)
                if values.count((default[name],)) < len(values)
            }  # fmt: skip
        waiting.clear()

    for piece in pieces:
        if piece.blocks or len(waiting) == PIECES_AT_ONCE:
            yield from listed()
            yield from ((block.length, pl.read_ipc_stream(block.stream).to_dict()) for block in piece.blocks)
        waiting.append(piece)
    yield from listed()


def _column(slices: tuple[tuple[Any, ...], ...], lengths: NDArray[np.int64], dtype: Any, default: object) -> pl.Series:
    if len(slices[0]) == 1 and slices.count(slices[0]) == len(slices):
        slices, lengths = slices[:1], np.array([1])
    values = list(chain.from_iterable(slices))
    try:
        column = pl.Series(values, dtype=dtype, strict=dtype == pl.Int64)
    except (TypeError, OverflowError):  # a count that is no whole number is unknown; Polars would cut 5.9 down to 5
        whole = (type(value) in (int, float) and value % 1 == 0 and abs(value) < 2**63 for value in values)
        column = pl.Series([int(v) if fits else default for v, fits in zip(values, whole, strict=True)], dtype=dtype)
    if len(values) == lengths.sum():
        return column
    sizes = np.fromiter(map(len, slices), np.int64, len(slices))
    return column.gather(np.arange(len(values), dtype=np.uint32).repeat((lengths // sizes).repeat(sizes)))


def _times(text: pl.Series) -> pl.Series:
    """ISO 8601 to UTC. A time with no zone is taken as UTC, and anything else is unknown."""
    times = pl.Series(text.name, dtype=TIME).extend_constant(None, len(text))
    length = len(str(text.first(ignore_nulls=True)))
    usual = "%Y-%m-%dT%H:%M:%S" + FRACTIONS.get(length, ".%3fZ")  # Polars is quick with a layout of one length
    for layout in (usual, "%Y-%m-%dT%H:%M:%S%.f%#z", "%Y-%m-%dT%H:%M:%S%.f", "%Y-%m-%d"):
        if times.null_count() > text.null_count():
            rest = text.set(times.is_not_null(), None) if times.null_count() < len(times) else text
            parsed = rest.str.to_datetime(layout, time_unit="us", strict=False, cache=False)
            times = times.fill_null(parsed.dt.replace_time_zone("UTC"))
    return times
