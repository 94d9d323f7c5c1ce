"""A run's tokens and gaps, as `fullcount run` finds them, summed by agent."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

import polars as pl

from fullcount.analysis.placed import identified, in_runs, stated_of
from fullcount.formats.bureau.log import LOG
from fullcount.formats.bureau.roster import TOKEN_FIELDS
from fullcount.formats.evidence import Evidence
from fullcount.read.discover import Study
from fullcount.stages.counts import OUTPUT_ONLY, has_counts, known, known_part, stated_total
from fullcount.stages.ledger import count_tokens
from fullcount.stages.partition import Group
from fullcount.study import StudyFile

REMAINDER = "remainder"  # what a session's own total holds beyond its calls, where that is not the conductor's
MIXED_TERMS = "the differing sellers, modes or regions of calls whose transcript is gone"
KINDS = ("input", "cache_creation", "cache_read", "processed", "output")


class Missing(NamedTuple):
    reason: str
    only_output: bool
    in_total: bool  # False if the session's own total has made up for it
    closable: bool


class Billing(NamedTuple):
    provider: str | None = None
    mode: str | None = None
    modifier: str | None = None


@dataclass
class Tally:
    """What is known of one agent."""

    turns: int = 0
    models: dict[str, dict[str, int]] = field(default_factory=dict)
    missing: list[Missing] = field(default_factory=list)
    billing: set[Billing] = field(default_factory=set)

    def terms(self) -> Billing:
        return next(iter(self.billing), Billing()) if len(self.billing) < 2 else Billing(modifier=MIXED_TERMS)

    def tokens(self) -> dict[str, int] | None:
        """The known part of each kind; None where nothing was observed."""
        return {kind: sum(counts[kind] for counts in self.models.values()) for kind in KINDS} if self.models else None


def count(evidence: Evidence) -> defaultdict[str, Tally]:
    study = Study("run", "", StudyFile(basis="total"))
    tallies: defaultdict[str, Tally] = defaultdict(Tally)
    for group in in_runs(stated_of(evidence, study, LOG), [study]).groups:
        _add(group, tallies)
    return tallies


def _add(group: Group, tallies: defaultdict[str, Tally]) -> None:
    ledger = count_tokens(found := identified(group), group)
    ids, rows, is_call = found.agent_ids, ledger.granted.rows.filter(has_counts), pl.col("kind") == "call"
    elsewhere = ~is_call & (pl.col("node") == pl.col("session")) & pl.col("role").is_in(["worker", "unattributed"])
    sums = (
        rows.with_columns(agent=pl.when(elsewhere).then(pl.lit(REMAINDER)).otherwise(ids.gather(rows["node"])))
        .group_by("agent", pl.col("model").fill_null(""), maintain_order=True)
        .agg(
            *(known_part(ours).sum().alias(theirs) for theirs, ours in TOKEN_FIELDS.items()),
            cache_creation_1h=stated_total("cache_write_1h_tokens"),
            processed=known("processed").sum(),
            turns=is_call.sum(),
            billing=pl.struct(Billing._fields).unique(),
        )
    )
    for row in sums.iter_rows(named=True):
        tally, model = tallies[row.pop("agent")], row.pop("model")
        tally.turns += row.pop("turns")
        tally.billing.update(Billing(**terms) for terms in row.pop("billing"))
        tally.models[model] = {name: value for name, value in row.items() if value is not None}
    still_open = ledger.gaps.filter(pl.col("closed_for").ne_missing("agent")).drop_nulls("node")
    facts = ("node", "reason", pl.col("unknown") == OUTPUT_ONLY, pl.col("closed_for").is_null(), "closable")
    for node, *missing in still_open.select(facts).iter_rows():
        tallies[ids[node]].missing.append(Missing(*missing))
