"""The summary's figures claim no more than is known."""

import math

import fullcount
from fullcount import summary
from fullcount.summary import cells
from support import write


def table(result, name):
    blocks = (block for section in summary.describe(result).sections for block in section.blocks)
    found = next(block for block in blocks if getattr(block, "name", None) == name)
    return [dict(zip(found.headers, (cell.text for cell in row), strict=True)) for row in found.rows]


def test_estimated_dollars_of_earlier_tries_read_as_an_estimate(tmp_path):
    rows = "arm,instance,try,total_tokens,cost_usd\na,x,1,5,2\na,x,2,7,3\n"
    result = fullcount.analyse(write(tmp_path / "t.csv", rows))
    assert table(result, "arms")[0]["Dollars"] == "about $3.00"
    assert table(result, "superseded")[0]["Their dollars"] == "about $2.00"


def test_the_total_basis_is_not_recommended_to_those_who_use_it():
    assert "--basis total" not in str(fullcount.from_runs({"arm": ["a"], "instance": ["x"], "tokens": [5]}))


def test_a_lower_bound_is_never_rounded_up():
    result = fullcount.from_runs({"arm": ["a", "a"], "instance": ["x", "y"], "wall_s": [100.6, None]})
    assert table(result, "arms")[0]["Wall time"] == "at least 100 s (1 missing)"
    assert (cells.usd(1.999, math.floor), cells.usd(1.991, math.ceil)) == ("$1.99", "$2.00")


def test_a_tiny_cost_does_not_look_like_zero():
    assert [cells.usd(amount) for amount in (0, 3e-7, 0.1754204, 0.9999999)] == [
        "$0.00",
        "$0.0000003",
        "$0.18",
        "$1.00",
    ]
