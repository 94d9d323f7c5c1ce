"""A run's evidence through the batch pipeline's own stages, up to the ledger, then summed by agent."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

import polars as pl

from fullcount.formats.bureau.log import LOG
from fullcount.formats.bureau.roster import TOKEN_FIELDS
from fullcount.formats.evidence import Evidence
from fullcount.read.discover import Job, Study
from fullcount.read.frames import to_frames
from fullcount.read.one_file import pack
from fullcount.stages.counts import OUTPUT_ONLY, has_counts, known, known_part, stated_total
from fullcount.stages.identify import identify
from fullcount.stages.ledger import exactness
from fullcount.stages.ledger import gaps as absence
from fullcount.stages.ledger.reconcile import reconcile
from fullcount.study import ReadOptions

KINDS = ("input", "cache_creation", "cache_read", "processed", "output")
REMAINDER = "remainder"  # what a session's own total holds beyond its calls, where that is not the conductor's
MIXED_TERMS = "the differing sellers, modes or regions of calls whose transcript is gone"


@dataclass(frozen=True)
class Missing:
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
        """None where nothing was observed."""
        sums: Counter[str] = Counter()
        for counts in self.models.values():
            sums.update(counts)
        return {kind: sums[kind] for kind in KINDS} if self.models else None


def count(evidence: Evidence) -> defaultdict[str, Tally]:
    study = Study("run", "")
    frames = to_frames([study], [(study, Job(LOG, LOG, ReadOptions()), pack("bureau", LOG, evidence))])
    found = identify(exactness.with_sources(frames, {study.name: study.settings}))

    def in_run(rows: pl.DataFrame) -> pl.DataFrame:
        return rows.with_columns(run=pl.lit(0, pl.UInt32), basis=pl.lit("total"), invalid=False)

    gaps = pl.concat([absence.as_gaps(in_run(found.gaps)), exactness.end_gaps(in_run(found.agents))])
    ledger = reconcile(in_run(found.calls), gaps, in_run(found.totals))
    granted = exactness.grant(ledger.rows.with_columns(run_start="timestamp"), {study.name: study.settings.prices})

    ids = found.agent_ids
    is_call = pl.col("kind") == "call"
    elsewhere = ~is_call & (pl.col("node") == pl.col("session")) & pl.col("role").is_in(["worker", "unattributed"])
    rows = granted.rows.filter(has_counts)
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
    tallies: defaultdict[str, Tally] = defaultdict(Tally)
    for row in sums.iter_rows(named=True):
        tally = tallies[row.pop("agent")]
        tally.turns += row.pop("turns")
        tally.billing.update(Billing(**terms) for terms in row.pop("billing"))
        model = row.pop("model")
        tally.models[model] = {name: value for name, value in row.items() if value is not None}
    still_open = pl.concat([ledger.gaps, granted.gaps]).filter(pl.col("closed_for").ne_missing("agent"))
    facts = still_open.select("node", "reason", "unknown", "closed_for", "closable")
    for node, reason, unknown, closed, closable in facts.iter_rows():
        tallies[ids[node]].missing.append(Missing(reason, unknown == OUTPUT_ONLY, closed is None, closable))
    return tallies
