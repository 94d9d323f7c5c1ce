"""Two results, each arm against itself. Every arm becomes a study whose arms are `old` and `new`."""

import json
import os
from functools import partial

import polars as pl

from fullcount import output, summary
from fullcount.analysis.count import summed
from fullcount.analysis.tables import SOURCE, Tables
from fullcount.common.errors import InputError
from fullcount.report import render
from fullcount.result import Result
from fullcount.storage import files
from fullcount.storage.files import PathLike
from fullcount.summary.changes import FAILING
from fullcount.tools.diff import findings
from fullcount.tools.diff.sides import combined


class Diff(Result):
    """A result with two more tables: `flips` and `changes`."""

    flips: pl.DataFrame
    changes: pl.DataFrame

    @property
    def regressions(self) -> list[str]:
        """Empty if no arm is shown to have got worse or dearer, and all that could be compared still can."""
        rows = self.changes.filter(pl.col("kind").is_in(FAILING))["study", "detail"]
        return [f"{arm}: {detail}" for arm, detail in rows.iter_rows()]

    def to_json(self) -> str:
        return json.dumps(json.loads(summary.as_json(self)) | {"regressions": self.regressions}, indent=1)


def diff(old: Tables | PathLike, new: Tables | PathLike, *, tolerance: float = 0, out: PathLike | None = None) -> Diff:
    """Compare each arm of `new` with the same arm of `old`, on the instances that they share.

    Spend regresses when it is shown to have grown by more than the share `tolerance`. With `out`, the tables and
    reports are written there.
    """
    if not 0 <= tolerance < float("inf"):
        raise InputError(f"the tolerance cannot be {tolerance}; give a share such as 0.05")
    paths = [side for side in (old, new) if not isinstance(side, Tables)]
    before, after = (side if isinstance(side, Tables) else output.stored(side)[0] for side in (old, new))
    target = None if out is None else output.Target.of("diff", out)
    for path in paths:
        if target and files.real(output.Target.around(path).derived) == files.real(target.derived):
            raise InputError(f"{os.fspath(path)} is an input, and the diff would replace it; use another --out")
    small, large, unmatched = combined(before, after)
    compared = Tables("diff", summed(small) | large, {})
    more = {"flips": findings.flips(compared), "changes": findings.changes(compared, unmatched, tolerance)}
    if not (before.run_parts.height and after.run_parts.height):  # then one side's dollars have no kind
        more["differences"] = compared.differences.filter((pl.col("metric") == "tokens") | (pl.col("by") != "kind"))
    source = f"the instances that the stored results {before.name} (old) and {after.name} (new) share"
    result = Diff("diff", compared.sources | more, {SOURCE: source})
    if target:
        output.write(result, target, [], render=partial(render, studies=result.studies["study"].to_list()))
    return result
