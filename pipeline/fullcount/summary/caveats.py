"""What a reader must know of the opening's figures, said beside them."""

import polars as pl

from fullcount.analysis.tables import SOURCE, Tables
from fullcount.summary import cells, pricing, shortfalls
from fullcount.summary.cells import listing, plural
from fullcount.summary.pairs import Pair, has_invalid_runs, is_graded
from fullcount.summary.phrases import named, unlogged
from fullcount.summary.spending import has_tokens, on_basis
from fullcount_schemas.metrics import WHOLES

MIXED = {
    "mixed_counts": "Some token counts are a provider's and others are unverified, so their ratio may mislead.",
    "mixed_wall_sources": "Wall times come from different kinds of source, which may not measure the same span.",
}


def opening(result: Tables, pairs: list[Pair]) -> list[str]:
    """One item for each subject: counts, dollars, the comparison, and what a token figure covers."""
    source = [f"These figures come from {result.options[SOURCE]}."] if SOURCE in result.options else []
    subjects = (source, _counts(result), pricing.caveat(result), _comparison(result, pairs), _boundary(result))
    return [" ".join(sentences) for sentences in subjects if sentences]


def _counts(result: Tables) -> list[str]:
    sentences = shortfalls.incomplete_in_words(result)
    if unplaced := result.studies["unplaced"][0]:
        sentences.append(f"{plural(unplaced, 'file')} may hold spend that is in no run's figures.")
    noted = shortfalls.caveats(result)
    if noted.height:
        runs = noted.drop_nulls("run_id").unique("run_id")
        whose = f"{plural(runs.height, 'run')} of {named(runs['arm'].unique().sort().to_list())}"
        example = noted.sort("tokens_known", maintain_order=True, nulls_last=True)["detail"][0]
        sentences.append(f'The input has caveats{f" on {whose}" if runs.height else ""}, such as "{example}".')
    if doubts := shortfalls.weighty(result).filter(pl.col("kind").is_in(["disagreement", "shared_usage"])).height:
        sentences.append(f"The evidence disagrees in {plural(doubts, 'place')}.")
    if not sentences and has_tokens(result):
        sentences.append("Token counts are exact: no usage is known to be missing.")
    return sentences


def _comparison(result: Tables, pairs: list[Pair]) -> list[str]:
    sentences = []
    if is_graded(result) and (ungraded := result.arms.filter(n_valid=0)["arm"].to_list()):
        sentences.append(f"No run of {named(ungraded)} has a valid grade, so those outcomes are not compared.")
    if has_invalid_runs(result):
        reasons = result.exclusions["reason"].unique()
        why = f"some ({reasons[0]})" if len(reasons) == 1 else "those that could not be graded"
        sentences.append(f"Raw figures and spend cover every run; valid ones omit {why}.")
    rows = [row for pair in pairs for row in pair.ratios.values() if cells.ratio(row).value is not None]
    if pairs and (len(pairs) < result.arms.height - 1 or any(row["only_arm"] or row["only_baseline"] for row in rows)):
        sentences.append("Arms ran different instances: each is ranked on those that it shares with the baseline.")
    elif pairs and result.arms["n_raw"].n_unique() > 1:
        sentences.append("Arms differ in their number of runs: totals cover them all, and ratios are per attempt.")
    sentences += [text for flag, text in MIXED.items() if any(row[flag] for row in rows)]
    if any(row["short_coverage"] for row in rows if row["metric"] in WHOLES):
        sentences.append("Intervals that rest on few instances can be too narrow.")
    return sentences


def _boundary(result: Tables) -> list[str]:
    if not has_tokens(result):
        return []
    basis = result.studies["basis"][0]
    sentences = [f"Tokens cover every role, {on_basis(basis)}."]
    if basis == "io":
        outside = [
            f"{row['arm']}'s {row[f'cache_{kind}_tokens']:,} cache {kind}s"
            for row in result.arms.iter_rows(named=True)
            for kind in ("read", "write")
            if row[f"cache_{kind}_tokens"]
        ]
        holders = [
            arm if role == "unattributed" else f"{arm}'s {role}"
            for arm, role in result.roles.filter("may_hold_cache")["arm", "role"].iter_rows()
        ]
        sentences += [f"That leaves out {listing(outside, 3)}."] * bool(outside)
        sentences += [f"The count for {listing(holders, 3)} may hold cached tokens."] * bool(holders)
    if names := unlogged(result):
        sentences.append(f"Never logged, so not counted: {names}.")
    return sentences
