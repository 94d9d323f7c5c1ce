"""Matching and adding by key give what Polars' joins and groups give."""

import random

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from fullcount.stages import keys

SCHEMA = {"place": pl.UInt32, "name": pl.String, "count": pl.Int64}


def rows(chance):
    made = [
        (
            chance.randrange(4),
            chance.choice(["a", "b", "", "a long name, not inlined", None]),
            chance.choice([None, 3, 2**55]),
        )
        for _ in range(chance.randrange(40))
    ]
    frame = pl.DataFrame(made, schema=SCHEMA, orient="row")
    return frame.sort("place", "name") if chance.random() < 0.5 else frame


@pytest.mark.parametrize("on", [["place"], ["name"], ["place", "name"]])
def test_they_agree_with_polars(on):
    for seed in range(60):
        chance = random.Random(seed)
        left = rows(chance).select(*on, "count")
        table = rows(chance).select(on).drop_nulls().unique(maintain_order=True).with_row_index("found")
        assert_frame_equal(keys.look_up(left, table, on), left.join(table, on=on, how="left", maintain_order="left"))
        assert_frame_equal(keys.sums_by(left, on), left.group_by(on, maintain_order=True).sum())
        together = keys.merged(left, on, lambda shared: shared.group_by(on).max())
        assert_frame_equal(together, left.group_by(on).max(), check_row_order=False)


def test_a_match_that_would_count_twice_is_refused():
    twice = pl.DataFrame({"name": ["a", "b", "a"], "count": [1, 2, 3]})
    with pytest.raises(pl.exceptions.ComputeError, match="count twice"):
        keys.look_up(pl.DataFrame({"name": ["b"]}), twice, ["name"])


def test_keys_that_share_a_hash_stay_apart(monkeypatch):
    real = pl.DataFrame.hash_rows
    monkeypatch.setattr(pl.DataFrame, "hash_rows", lambda frame, seed: real(frame, seed) * min(seed, 1))
    assert keys.first_alike(pl.DataFrame({"name": ["a", "b", "a", "c"]})).tolist() == [0, 1, 0, 3]
