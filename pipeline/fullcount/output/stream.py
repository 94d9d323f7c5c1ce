"""Write the large tables group by group, and take a group that has not changed from the stored ones."""

import operator
from collections import deque
from collections.abc import Iterator, Mapping
from concurrent.futures import Executor, ThreadPoolExecutor, wait
from contextlib import closing
from dataclasses import fields
from itertools import chain

import polars as pl

from fullcount.analysis import tabulate
from fullcount.analysis.count import ByName, CountGroups
from fullcount.analysis.tables import Tables
from fullcount.output import parquet
from fullcount.output.reuse import StoredGroup, digest
from fullcount.read.discover import Study
from fullcount.read.schedule import Read, Reading
from fullcount.stages.partition import Group
from fullcount.storage.content import Content
from fullcount.study.options import Options

LARGE = ("calls", "ledger", "agents")
WORTH_KEEPING = 10  # calls to a run; with fewer, storing a group costs about as much as counting it again


def streamed(
    name: str,
    studies: list[Study],
    reads: list[Read],
    options: Options,
    how: Reading,
    earlier: Mapping[str, StoredGroup] | None = None,
    stored: Mapping[str, Content] = {},
) -> tuple[Tables, dict[str, Content], dict[str, StoredGroup]]:
    """The tables, their files, and the groups to keep. With `earlier` None, no group is reused, now or later."""
    with ThreadPoolExecutor(1) as thread, closing(Stream(earlier, stored, thread)) as stream:
        around = operator.call if options.pool else stream.around  # pooling renames every row
        return *stream.finish(tabulate(name, studies, reads, options, how, around)), stream.groups


class Stream:
    def __init__(
        self, earlier: Mapping[str, StoredGroup] | None, stored: Mapping[str, Content], thread: Executor
    ) -> None:
        """`thread` writes one group while the next is made ready."""
        self.earlier, self.stored = earlier, stored
        self.groups: dict[str, StoredGroup] = {}
        self.writers: dict[str, parquet.Writer] = {}
        self.thread, self.writing = thread, thread.submit(self._write, {})

    def around(self, count_groups: CountGroups, groups: Iterator[Group]) -> Iterator[ByName]:
        """What `count_groups` gives, with the rows of the large tables left here."""
        self.close()  # after a study's fault, the others are counted anew
        earlier, waiting = self.earlier or {}, deque[str]()

        def changed() -> Iterator[Group]:
            for group in groups:
                is_kept = self.earlier is not None and group.stated.call_counts.sum() >= WORTH_KEEPING * len(group.runs)
                waiting.append(_digest(group) if is_kept else "")
                if waiting[-1] not in earlier:
                    yield group

        for fresh in chain(count_groups(changed()), [None]):
            while waiting and waiting[0] in earlier:
                yield self._add(waiting[0], self._load(earlier[waiting.popleft()]))
            if fresh is not None:
                yield self._add(waiting.popleft(), fresh)

    def _load(self, group: StoredGroup) -> ByName:
        scans = {name: parquet.scan(self.stored[f"{name}.parquet"]).slice(*rows) for name, rows in group.rows.items()}
        small = {name: pl.read_ipc(data) for name, data in group.tables.items()}
        return small | {name: scan.collect() for name, scan in scans.items()}

    def _add(self, name_of_group: str, tables: ByName) -> ByName:
        self.writing.result()
        self.writers = self.writers or {name: parquet.Writer(tables[name].clear()) for name in LARGE}
        rows = {name: (writer.rows, tables[name].height) for name, writer in self.writers.items()}
        entry = pl.int_range(1, pl.len() + 1) + rows["ledger"][0]
        large = {name: tables[name] for name in LARGE} | {"ledger": tables["ledger"].with_columns(entry=entry)}
        self.writing = self.thread.submit(self._write, large)
        small = {name: table for name, table in tables.items() if name not in LARGE}
        if name_of_group:
            kept = {name: table.write_ipc(None, compression="lz4").getvalue() for name, table in small.items()}
            self.groups[name_of_group] = StoredGroup(rows, kept)
        return small | {name: tables[name].clear() for name in LARGE}

    def _write(self, tables: ByName) -> None:
        for name, table in tables.items():
            self.writers[name].add(table)

    def finish(self, result: Tables) -> tuple[Tables, dict[str, Content]]:
        """The result with its large tables back in place, and the files of all its tables."""
        self.writing.result()
        contents = parquet.encode(result, self.writers)
        scans = {name: parquet.scan(contents[f"{name}.parquet"]) for name in self.writers}
        self.writers = {}
        return Tables(result.name, result.sources | scans, result.options), contents

    def close(self) -> None:
        wait([self.writing])
        for writer in self.writers.values():
            writer.abandon()
        self.groups, self.writers = {}, {}


def _digest(group: Group) -> str:
    """Of all that counting a group looks at. A new run renumbers the places after it, so only their order counts."""
    places = group.members["place"].unique().sort()

    def hashes(frame: pl.DataFrame) -> bytes:
        if "place" in frame.columns:
            frame = frame.with_columns(place=places.search_sorted(frame["place"]))
        return frame.hash_rows().to_numpy().tobytes()

    frames = (group.runs, group.members, *(getattr(group.stated, item.name) for item in fields(group.stated)))
    return digest(group.studies, list(map(hashes, frames)))
