"""The report's tables as a paper wants them: each with a caption that lets it stand alone."""

from dataclasses import dataclass, replace

from fullcount.analysis.tables import Tables
from fullcount.summary.budgets import budget_metrics
from fullcount.summary.document import Document, Table
from fullcount.summary.pairs import is_graded
from fullcount.summary.phrases import MAY_HOLD_CACHE, METRIC_NAMES, unlogged
from fullcount.summary.spending import on_basis
from fullcount.summary.why import SPLITS

MOST_ROWS = 200
DENOMINATORS = "Raw counts every run; valid leaves out runs that could not be graded."
SIGN_TEST = (
    "Instances won and lost{against}, with the exact two-sided sign test and the paired difference (95% interval)."
)
CAPTIONS = {
    "arms": "The arms, ranked. Spend covers every run and role. {basis} {denominators}",
    "per_resolved": "Spend of all runs per resolved run. {basis}",
    "calls": "Each token ratio{against}, as calls times tokens per call. {basis}",
    **{
        f"differences_by_{by}": f"The difference in spend{{against}}, by {words}. The parts add up. {{basis}}"
        for by, words in SPLITS.items()
    },
    "context": "Use of the prompt cache, and the size of the context.",
    "tools": "Uses of each tool, and an estimate of what its results added to later prompts. {basis}",
    "endings": "Runs and their spend, by how they ended. {basis}",
    "wins_and_losses": "The spend of resolved runs and of the others. {basis}",
    "budgets": "The resolve rate, had each run been stopped at the budget of {metric} that heads a column.",
    "budget_comparisons": "At each named budget. " + SIGN_TEST,
    "strategies": "Retrying an arm, or handing over to another, assuming that failure can be checked. {basis}",
    "incomplete": "Runs whose count is incomplete, and why. {basis}",
    "superseded": "Earlier tries of runs that were done again, which no other figure includes. {basis}",
    "tracked": "Tokens spent on rework, and time spent waiting for a person. {basis}",
    "roles": "Spend by arm and role, over all runs. {basis}",
    "rates": "Outcomes by arm, each instance weighing the same. {denominators}",
    "repeats": "The chance that any, and that all, of k attempts resolve an instance, over all runs.",
    "comparisons": SIGN_TEST + " {denominators}",
    "score_comparisons": "On scores. " + SIGN_TEST + " {denominators}",
    "ratios": "Ratios of totals{against}, over shared instances. {basis} {denominators}",
    "slices": "Outcomes and token ratios by property of the instance, over all runs.",
    "missing": "Spend that is known to exist and has no usable count.",
    "exclusions": "What the valid denominator leaves out, and why.",
}


@dataclass(frozen=True)
class PaperTable:
    name: str
    table: Table
    caption: str


def paper_tables(document: Document, result: Tables) -> list[PaperTable]:
    basis, denominators = _boundary(result), DENOMINATORS if is_graded(result) else ""
    tables, metric = [], next(map(METRIC_NAMES.get, budget_metrics(result)), "")
    for table in (block for section in document.sections for block in section.blocks if isinstance(block, Table)):
        if table.name in CAPTIONS:
            against = "" if "Against" in table.headers else f" against {result.studies['baseline'][0]}"
            caption = (
                CAPTIONS[table.name]
                .format(basis=basis, denominators=denominators, against=against, metric=metric)
                .strip()
            )
            if len(table.rows) > MOST_ROWS:
                caption += f" The first {MOST_ROWS} rows; the CSV files have all."
            tables.append(PaperTable(table.name, replace(table, rows=table.rows[:MOST_ROWS]), caption))
    return tables


def _boundary(result: Tables) -> str:
    text = f"Tokens are {on_basis(result.studies['basis'][0])}"
    if names := unlogged(result):
        text += f", without calls that are never logged ({names})"
    return f"{text}. {MAY_HOLD_CACHE}" if result.arms["may_hold_cache"].any() else f"{text}."
