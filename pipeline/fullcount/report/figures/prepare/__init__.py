"""One study's tables as charts with their captions. Each gives None where the study has nothing to draw."""

from fullcount.analysis.tables import Tables
from fullcount.report.figures.charts import Captioned
from fullcount.report.figures.prepare.instances import outcomes, ratios, timeline
from fullcount.report.figures.prepare.spend import differences, tokens
from fullcount.report.figures.prepare.value import budgets, cost, ranking
from fullcount_schemas.metrics import WHOLES

__all__ = ["budgets", "cost", "differences", "figures", "outcomes", "ranking", "ratios", "timeline", "tokens"]
RANKED_FROM = 3  # arms


def figures(result: Tables) -> list[Captioned]:
    """Those of a report. The first is for its opening."""
    by_role, by_cost = tokens(result), cost(result)
    found = (
        ranking(result) if result.arms.height >= RANKED_FROM else None,
        *((by_role, by_cost) if result.roles["role"].n_unique() > 1 else (by_cost, by_role)),
        differences(result),
        budgets(result),
        outcomes(result),
        next(filter(None, (ratios(result, metric) for metric in WHOLES)), None),
        timeline(result),
    )
    return list(filter(None, found))
