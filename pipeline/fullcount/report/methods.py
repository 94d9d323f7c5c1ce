"""A study's methods and limits, in words that follow from its tables."""

import polars as pl

from fullcount.analysis.tables import SOURCE, Tables
from fullcount.stages.ledger import price_list
from fullcount.stages.rollup import refused as refusals
from fullcount.summary.cells import Row, plural
from fullcount.summary.pairs import is_graded
from fullcount.summary.phrases import MAY_HOLD_CACHE, named, price_sources, unlogged
from fullcount.summary.spending import arm_rows, has_tokens, on_basis
from fullcount.summary.verdicts import detectable

WALL_SOURCES = {
    "stated": "as stated with the outcomes",
    "harness": "as the harness measured it",
    "timestamps": "from the logs' timestamps",
}
INTERVALS = {"tango": "Tango's score interval", "paired_t": "a paired t interval"}


def limits(result: Tables) -> list[str]:
    """What the data cannot show, beyond the caveats in the summary's opening."""
    study, arms = result.studies.row(0, named=True), arm_rows(result)

    def those(test: pl.Expr) -> str:
        names = result.arms.filter(test)["arm"].to_list()
        return "any arm" if len(names) == len(arms) > 2 else named(names)

    items = []
    if len(arms) == 1:
        items.append("How another design would do: there is one arm, so nothing is compared.")
    elif not result.ratios["n"].sum():
        items.append("How the arms compare: none shares an instance with the baseline.")
    if not is_graded(result):
        items.append("How good the work was: no run has a valid grade.")
    items += _power(result)
    if names := those(pl.col("tokens_estimate").is_null()):
        items.append(f"The full token count of {names}: some usage has no count and no estimate.")
    if names := those(pl.col("cost_estimate_usd").is_null()):
        items.append(f"The full dollar cost of {names}: some usage has no count or no price.")
    if names := those(pl.col("wall_s").is_null()):
        items.append(f"The full wall time of {names}: not every run has one.")
    if len(arms) > 1:
        items.append(
            f"What holds beyond the study's {plural(study['instances'], 'instance')}, its models and its set-ups."
        )
    return items


def _power(result: Tables) -> list[str]:
    undecided = result.comparisons.filter("against_baseline", denominator="valid", verdict="undecided").to_dicts()
    if not undecided:
        return []
    quality = "resolves more or less" if undecided[0]["measure"] == "resolved" else "scores higher or lower"
    others = named([row["arm"] for row in undecided], "other arm")
    text = f"Whether {undecided[0]['baseline']} {quality} than {others}"
    sizes = [row["detectable"] for row in undecided if row["detectable"] is not None]
    if len(sizes) < len(undecided):
        return [f"{text}: too few instances tell them apart."]
    return [f"{text}: {detectable(undecided)}"]


def methods(result: Tables) -> str:
    study = result.studies.row(0, named=True)
    parts = (
        _counting(result, study),
        _denominators(result),
        _tests(result, study),
        _prices(result, study),
        _clock(result),
    )
    return " ".join(sentence for part in parts for sentence in part)


def _counting(result: Tables, study: Row) -> list[str]:
    runs, arms, instances = (plural(study[f"{noun}s"], noun) for noun in ("run", "arm", "instance"))
    source = f", taken from {result.options[SOURCE]}" if SOURCE in result.options else ""
    sentences = [
        f"We analysed {runs} of {arms} on {instances} with fullcount {study['fullcount_version']}{source}.",
    ]
    if not has_tokens(result):
        return [*sentences, "The data has no token counts."]
    sentences.append(f"Token counts are {on_basis(study['basis'])} and cover every role, child workers included.")
    if result.arms["calls"].sum():
        sentences.append("A call that was logged more than once counts once.")
    if result.arms["may_hold_cache"].any():
        sentences.append(MAY_HOLD_CACHE)
    if never_logged := unlogged(result):
        sentences.append(f"Calls that the harness never logs lie outside the counts ({never_logged}).")
    if study["missing"]:
        sentences.append(
            f"Usage is missing for {plural(study['missing'], 'part')} of the spend; we treat it as unknown, not"
            " zero, and give a total that it affects as an estimate or a lower bound."
        )
        if used := result.distinct("ledger", "estimate_method"):
            sentences.append(f"A gap is estimated only from its own run's evidence (methods: {'; '.join(used)}).")
    else:
        sentences.append("No usage is known to be missing.")
    if superseded := result.arms["superseded_runs"].sum():
        sentences.append(f"Where a run was done again, only its last try counts ({superseded:,} superseded).")
    return sentences


def _denominators(result: Tables) -> list[str]:
    if not result.runs["resolved"].count() + result.runs["score"].count():
        return ["No run was graded, so spend is over all runs (the raw denominator) and there is no valid denominator."]
    raw, valid = (int(result.arms[f"n_{name}"].sum()) for name in ("raw", "valid"))
    instances = result.exclusions["arm"].null_count()
    counts = ((instances, "instance"), (result.exclusions.height - instances, "single run"))
    excluded = " and ".join(plural(count, noun) for count, noun in counts if count)
    refused = " or that the provider refused" if refusals.REASON in result.exclusions["reason"] else ""
    rest = (
        f"({valid:,}) leaves out {excluded} that could not be graded{refused}"
        if excluded
        else "is the same, since every run was graded"
    )
    return [
        f"The raw denominator holds all {plural(raw, 'run')}; the valid denominator {rest}.",
        "Spend is over the raw denominator unless marked valid.",
    ]


def _tests(result: Tables, study: Row) -> list[str]:
    sentences = []
    repeated = (result.rates["runs"] > result.rates["n"]).any()
    if repeated:
        sentences.append("Repeated attempts are averaged within an instance, which is the unit of analysis.")
    if result.rates["rate_low"].count():
        padded = ", or with repeats a t interval over the instances' means with one more at 0 and one at 1"
        sentences.append(f"Resolve rates have Wilson 95% intervals{padded if repeated else ''}.")
    if result.rates["score_low"].count():
        sentences.append(
            "Mean scores have 95% t intervals, with one more instance at each end if scores run from 0 to 1."
        )
    tested = result.comparisons.drop_nulls("verdict")
    if tested.height:
        pairs = (
            "Every two arms are compared" if study["all_pairs"] else f"Each arm is compared with {study['baseline']}"
        )
        holm = ", with Holm's adjustment for multiple comparisons" if (tested["family"] > 1).any() else ""
        sentences.append(
            f"{pairs} over the instances that both have, by the exact two-sided sign test at the 0.05 level{holm}."
        )
        if used := [text for name, text in INTERVALS.items() if name in tested.drop_nulls("diff_low")["method"]]:
            sentences.append(f"Differences have {' or '.join(used)} (95%).")
    if result.ratios["estimate"].count():
        intervals = ", with 95% jackknife intervals on the log scale" if result.ratios["estimate_low"].count() else ""
        short = ", which can be too narrow in a study of this size" if result.ratios["short_coverage"].any() else ""
        sentences.append(f"Spend ratios are ratios of totals over shared instances{intervals}{short}.")
    if result.ratios["estimate"].count() > result.ratios["ratio"].count():
        sentences.append(
            "An estimated ratio leaves out runs with no estimate, and its interval allows for the estimated share."
        )
    if result.budgets["rate_estimate"].count():
        sentences.append(
            "Within a budget, a run is resolved only if it spent no more, as if its agent were not told of the cap."
        )
    if result.strategies.height > 2 * result.arms.height:
        sentences.append("Retries and hand-overs assume a perfect, free check of each attempt.")
    return sentences


def _prices(result: Tables, study: Row) -> list[str]:
    sources = result.distinct("ledger", "price_source")
    if not (used := price_sources(sources)):
        return ["No usage could be priced, so there is no price date and dollar costs are unknown."]
    sentences = [f"US dollars come from {used}."]
    if "list" not in sources:
        sentences.append("No list price was used, so no price date applies.")
    elif study["price_date"]:
        sentences.append(f"List prices are those of {study['price_data']} as of {study['price_date']}.")
    else:
        days = sorted({f"{study[end]:%Y-%m-%d}" for end in ("first_call", "last_call") if study[end]})
        when = (
            f"on each call's own date ({' to '.join(days)})"
            if days
            else f"as of {_latest(study)}, since the usage is undated"
        )
        sentences.append(f"List prices are those of {study['price_data']} {when}.")
    if result.arms["cost_usd"].null_count():
        sentences.append("A cost with any uncounted or unpriced part is given as an estimate or a lower bound.")
    return sentences


def _latest(study: Row) -> str:
    return str(price_list.data_date()) if study["price_data"] == price_list.data_version() else "that version's release"


def _clock(result: Tables) -> list[str]:
    used = [text for name, text in WALL_SOURCES.items() if name in result.runs["wall_source"]]
    return [f"Wall time is a run's elapsed time, workers included, {' or '.join(used)}."] if used else []
