"""Small studies for the compare stage, built as the `runs` table that it is given."""

import json

import polars as pl

from fullcount.compare import compare
from fullcount_schemas.spend import RunParts, Runs
from fullcount_schemas.statistics import TABLES

INSTANCES = dict.fromkeys(("study", "instance", "name", "value"), pl.String)


def run(arm, instance, resolved=None, *, attempt=1, tokens=100, known=0, cost_usd=None, wall_s=None, **more):
    """`tokens=None` is a partial run with `known` tokens."""
    driver = more.get("driver_tokens", tokens)
    row = {
        "study": "s",
        "run_id": f"{arm}/{instance}/{attempt}/{more.get('try_number', 1)}",
        "arm": arm,
        "instance": str(instance),
        "attempt": attempt,
        "try_number": 1,
        "superseded": False,
        "resolved": None if resolved is None else bool(resolved),
        "valid": resolved is not None or more.get("score") is not None,
        "tokens": tokens,
        "tokens_known": known if tokens is None else tokens,
        "driver_tokens": driver,
        "driver_tokens_known": driver or 0,
        "naive_tokens": 0,
        "calls": 0,
        "missing": int(tokens is None),
        "confidence": "partial" if tokens is None else "exact",
        "basis": "total",
        "may_hold_cache": False,
        "cost_usd": cost_usd,
        "cost_known_usd": cost_usd or 0.0,
        "cost_missing": int(cost_usd is None),
        "price_status": "unpriced" if cost_usd is None else "priced",
        "cost_upper_usd": cost_usd,
        "cost_estimate_usd": cost_usd,
        "tokens_estimate": tokens,
        "wall_s": wall_s,
        "wall_known_s": wall_s or 0.0,
        "wall_source": None if wall_s is None else "stated",
        "driver_tokens_estimate": driver,
        "unverified": False,
        "calls_complete": False,
        **more,
    }
    spend = ("tokens", "tokens_known", "tokens_estimate", "cost_usd", "cost_known_usd", "cost_estimate_usd")
    return {f"agent_{name}": row[name] for name in spend} | row


def paired(both, wins, losses, neither, arm="b", **more):
    """The runs of `arm` and of baseline `a` for a two-by-two table."""
    results = [(1, 1)] * both + [(1, 0)] * wins + [(0, 1)] * losses + [(0, 0)] * neither
    return [run(name, i, pair[side], **more) for i, pair in enumerate(results) for side, name in enumerate((arm, "a"))]


def arm(name, results, **columns):
    """One run per result; each keyword gives a value per run."""
    return [
        run(name, i, result, **{key: values[i] for key, values in columns.items()}) for i, result in enumerate(results)
    ]


def attempts(name, results):
    """One string of 0s and 1s per instance."""
    return [run(name, i, int(r), attempt=k + 1) for i, tries in enumerate(results) for k, r in enumerate(tries)]


def tables(rows, *, instances=(), all_pairs=False, detect=None, budgets=None, check=False):
    runs = pl.DataFrame(rows, schema=Runs.dtypes())
    studies = runs.select("study").unique().with_columns(baseline=pl.lit("a"), all_pairs=all_pairs, detect=detect)
    studies = studies.with_columns(budgets=pl.lit(budgets and json.dumps(budgets), pl.String))
    spent = runs.select("study", "run_id", role=pl.lit("driver"), other_tokens_estimate="tokens_estimate")
    parts = RunParts.padded(spent).fill_null(0)
    result = compare(runs, studies, pl.DataFrame(list(instances), schema=INSTANCES, orient="row"), parts)
    if check:
        for name, model in TABLES.items():
            assert model.checked(result[name]).equals(result[name])
    return result


def one(frame, denominator="raw", **where):
    (row,) = frame.filter(denominator=denominator, **where).to_dicts()
    return row


def comparison(rows, denominator="raw", **options):
    return one(tables(rows, **options)["comparisons"], denominator)


def ratio(rows, metric="tokens", denominator="raw"):
    return one(tables(rows)["ratios"], denominator, metric=metric)


def pick(row, names):
    return tuple(row[name] for name in names.split())
