"""`fullcount check`."""

import argparse

BUDGETS = {"tokens": "tokens", "cost_usd": "usd", "wall_s": "seconds"}


def limit(text: str) -> float:
    value = float(text)
    if not 0 <= value < float("inf"):
        raise ValueError(text)
    return value


def ratio(text: str) -> tuple[str, float]:
    metric, _, most = text.rpartition("=")
    return metric or "tokens", limit(most)


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("result", metavar="RESULT", help="a folder that `fullcount run` wrote")
    for metric, unit in BUDGETS.items():
        add(f"--max-{unit}", dest=metric, type=limit, metavar="N", help=f"an arm's budget, in {unit}")
    add(
        "--max-ratio",
        type=ratio,
        action="append",
        default=[],
        metavar="[METRIC=]R",
        help="the highest ratio to the baseline, of tokens (default) or another metric, such as cost_usd or wall_s",
    )
    add("--arm", help="hold only this arm to the rules above")
    add("--claims", metavar="FILE", help="a TOML file of figures that the result must show")
    add(
        "--allow",
        action="append",
        default=[],
        choices=("partial", "unpriced", "estimated"),
        help="do not fail for this alone",
    )


def main(arguments: argparse.Namespace) -> int:
    from fullcount.common.text import printable
    from fullcount.output import stored
    from fullcount.tools.check import check

    verdict = check(
        stored(arguments.result)[0],
        allow=arguments.allow,
        budgets={metric: most for metric in BUDGETS if (most := getattr(arguments, metric)) is not None},
        ratios=dict(arguments.max_ratio),
        arm=arguments.arm,
        claims=arguments.claims,
    )
    for failure in verdict.failures:
        print(f"FAIL {printable(failure)}")
    print(f"{verdict.checks - len(verdict.failures):,} of {verdict.checks:,} checks passed")
    return 0 if verdict else 1
