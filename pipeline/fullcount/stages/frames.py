"""The frames that pass between stages, in the order in which they are made. The tests hold every stage to them.

A `node` is an agent's row number in `Nodes`, a `session` the node at the top of its tree, and a `run` a row of `Runs`.
"""

import polars as pl

from fullcount.formats import evidence
from fullcount.read.frames import Places, Record
from fullcount_schemas.base import Model, Timestamp, key, optional, rule
from fullcount_schemas.spend import KINDS

Number = pl.UInt32


class Located(Model):
    file: str = optional()
    line: int = optional()


class Problems(Located):
    kind: str
    detail: str


class Settings(Model):
    """A row per study."""

    error: str = optional()
    baseline: str = optional()
    basis: str
    all_pairs: bool
    detect: float = optional()
    budgets: str = optional()
    price_date: pl.Date = optional()
    price_data: str
    fullcount_version: str

    unique = key()


# identify/


class InTree(Record):
    node: Number
    session: Number
    role: str


class LinkedCalls(InTree, record=evidence.Call):
    pass


class LinkedAgents(InTree, record=evidence.Agent):
    pass


class LinkedTotals(InTree, record=evidence.Total):
    pass


class LinkedGaps(InTree, record=evidence.Gap):
    pass


class LinkedOutcomes(Record, record=evidence.Outcome):
    session: Number = optional()


class Nodes(Places):
    """A row per agent that any file names."""

    node: Number
    session: Number
    agent_id: str
    parent_id: str = optional()
    role: str
    name: str = optional()
    harness: str = optional()
    variant: str = optional()
    suite: str = optional()
    batch: str = optional()
    opened: Timestamp = optional()
    has_log: bool

    unique = key("place", "agent_id")


class Agents(Nodes):
    """The nodes that are more than copied history, with what their logs say together."""

    logged: bool
    finished: bool = optional()
    ending: str = optional()
    start: Timestamp = optional()
    end: Timestamp = optional()
    duration_s: float = optional()
    unlogged: str = optional()
    rework: bool = optional()
    line: int = optional()


class Calls(LinkedCalls):
    """A row per real call."""

    unique = key("call_id")


class Duplicates(Located):
    """Records of calls that another session owns."""

    call_id: str
    session: Number
    owner: Number
    copy: bool


# runs/


class PlacedRuns(Model):
    run: Number
    run_id: str
    arm: str
    instance: str
    attempt: int
    try_number: int
    superseded: bool
    file: str = optional()
    promised: bool  # by a folder or a grade, so it is a run even if its sessions prove to be only copies

    unique = key("run_id")


class Members(Model):
    """A row per node, with its run."""

    place: Number
    agent_id: str
    run: Number

    unique = key("place", "agent_id")


class RunOutcomes(Located):
    """A row per outcome and run that it applies to."""

    run: Number
    kind: str
    resolved: bool = optional()
    score: float = optional()
    wall_s: float = optional()
    wait_s: float = optional()
    ending: str = optional()
    reason: str = optional()


class GradedRuns(PlacedRuns):
    basis: str
    resolved: bool = optional()
    score: float = optional()
    rejudged: str = optional()
    valid: bool
    ending: str = optional()
    stated_wall_s: float = optional()
    wait_s: float = optional()


class TimedRuns(GradedRuns):
    start: Timestamp = optional()
    wall_s: float = optional()
    wall_known_s: float
    wall_source: str = optional()


class InRun(Model):
    run: Number
    basis: str


class RunAgents(Agents, InRun):
    pass


class RunSpans(LinkedAgents, InRun):
    pass


class RunCalls(Calls, InRun):
    invalid: bool  # a count on its line was not a count


class RunTotals(LinkedTotals, InRun):
    invalid: bool


# ledger/


class Gaps(Located):
    """A row per missing part, closed ones too."""

    run: Number
    session: Number = optional()
    node: Number = optional()
    role: str
    call_id: str = optional()
    model: str = optional()
    timestamp: Timestamp = optional()
    reason: str
    unit: str
    unknown: pl.UInt8  # which kinds, as `counts.unknown_kinds` gives them
    in_basis: bool  # False: it leaves only dollars, or kinds outside the basis, unknown
    in_cost: bool  # False: the source gave the dollars, and only the tokens are unknown
    lost: str = optional()  # as `evidence.Gap` has it
    of_row: Number = optional()  # the row whose counts were in doubt
    has_bill: bool = optional()  # it is a count that a row lacks, and the source gives that row's dollars
    closable: bool
    # Set when a total holds it. "agent": every figure is whole again. "role": the agent's is still open, since the
    # total was for several agents. "run": the role's is open too, since the total does not say who spent the rest.
    closed_for: str = optional()


class EstimatedGaps(Gaps):
    estimate_method: str = optional()
    estimate_tokens: int = optional()
    estimate_nanodollars: int = optional()


class CappedGaps(EstimatedGaps):
    cap_tokens: int = optional()
    cap_nanodollars: int = optional()


class Rows(InRun, record=evidence.Usage):
    """A row per call and aggregate."""

    session: Number
    node: Number
    role: str
    kind: str
    reason: str = optional()
    call_id: str = optional()
    output_floor: int
    cut: bool
    invalid: bool
    true_zero: bool
    records: int = optional()
    naive_tokens: int = optional()
    provider_usage: str = optional()
    tools: str = optional()
    reply_bytes: int = optional()
    result_bytes: str = optional()
    largest_prompt: int  # of a call, or the most that one call in an aggregate can have had
    mixed_modes: bool

    counts_are_not_negative = rule(pl.all_horizontal((pl.col(*KINDS, "unsplit_tokens") >= 0).fill_null(True)))


class DatedRows(Rows):
    run_start: Timestamp = optional()  # prices a row that has no time of its own


class StatedEstimates(DatedRows):
    """Rows that are in doubt, with the counts that stand in for theirs."""

    of_row: Number
    estimate_method: str


class Estimates(DatedRows):
    """What each gap is estimated to hold."""

    gap: Number
    estimate_method: str


class PricedRows(DatedRows):
    tokens_known: int
    cost_usd: float = optional()
    cost_known_usd: float
    cost_estimate_usd: float = optional()
    input_usd: float
    cache_write_usd: float
    cache_read_usd: float
    output_usd: float
    hour_premium_usd: float
    input_rate: float = optional()  # per token
    read_rate: float = optional()
    price_source: str = optional()
    price_status: str
    price_note: str = optional()
    has_rate: bool
    estimated: bool


class RunContext(Model):
    run: Number
    peak_context_tokens: int = optional()
    cache_miss_tokens: int = optional()
    cache_miss_usd: float = optional()


class ToolUses(Model):
    run: Number
    tool: str
    uses: int
    tokens_estimate: int = optional()
    cost_estimate_usd: float = optional()
