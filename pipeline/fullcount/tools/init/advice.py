"""What a study file would add to a result that was made without one. Every such run asks, so this imports little."""

import posixpath
from collections import Counter
from itertools import groupby

import polars as pl

from fullcount.analysis.tables import Tables
from fullcount.storage import files
from fullcount.summary.cells import listing
from fullcount.tools.init.names.layout import Layout
from fullcount.tools.init.names.naming import ARM_WORDS, Known, name_runs
from fullcount.tools.init.names.run_paths import run_paths

MOST_ARMS = 100  # more names than these are ids
UNREAD_COUNTS = "holds? counts|study file"  # in a problem that a study file can mend
ENOUGH_PATHS = 500  # to show a layout


def advice(result: Tables, folder: str) -> str | None:
    if result.studies.height > 1 or result.arms["arm"].to_list() != ["default"]:
        return None
    if not files.absolute(folder).endswith("/.claude/projects"):  # the names in there are Claude Code's own
        sessions = result.scan("agents").filter(pl.col("parent_id").is_null()).select("file").drop_nulls()
        paths = sessions.unique().sort("file").collect()["file"].to_list()
        if 0 < len(arms := arm_folders(_sample(paths))) <= MOST_ARMS:
            return f"These paths look like arms ({listing(arms)}), but with no study file all runs are in one."
    unread = result.scan("problems").filter(pl.col("detail").str.contains(UNREAD_COUNTS), kind="unplaced")
    if unread.head(1).collect().height:
        return "Some files hold counts that were not read, and a study file can describe them."
    return None


def _sample(paths: list[str]) -> list[str]:
    """The first few below each folder at which the paths part, so that arms are seen with the same tasks."""
    if len(paths) <= ENOUGH_PATHS:
        return paths
    shared = posixpath.commonprefix(paths).rfind("/") + 1
    folders = [list(own) for _, own in groupby(paths, lambda path: path[shared:].partition("/")[0])]
    spread = folders[:: max(len(folders) // (MOST_ARMS + 1), 1)]
    return [path for own in spread for path in own[: max(ENOUGH_PATHS // len(spread), 4)]]


def arm_folders(labels: list[str]) -> list[str]:
    """The names that look like arms in the paths of some sessions' logs."""
    paths = set(run_paths({label: label for label in labels}, Known()).values())
    depths = Counter(map(len, paths))
    depth = min((depth for depth, count in depths.items() if 10 * count >= len(paths)), default=0)
    heads = sorted({path[:depth] for path in paths if len(path) >= depth})
    naming = name_runs(len(heads), Layout(heads, Known()).factors, Known())
    runs = naming.runs()
    pairs = {(arm, task) for arm, task, _ in runs if task}
    is_repeated = len({task for _, task in pairs}) < 0.8 * len(pairs) or any(
        f.hint == "attempt" for f in naming.attempt
    )
    has_design = is_repeated or all(factor.reads_like(ARM_WORDS) for factor in naming.arm)
    arms = sorted({arm for arm, *_ in runs if arm})
    return arms if has_design and len(arms) > 1 else []
