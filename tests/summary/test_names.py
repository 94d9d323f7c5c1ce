"""Long names on the screen and in figures."""

import json
import random

import pytest

import fullcount
from fullcount import summary
from fullcount.report.figures import prepare
from fullcount.summary.names import LONGEST, Shortener, short_names

HIGH, LOW = (
    f"anthropic/claude-sonnet-4-5-20250929+mini-swe-agent+reasoning-{effort}+bash" for effort in ("high", "low")
)


def test_a_long_name_keeps_its_start_and_what_tells_it_apart():
    assert list(short_names([HIGH, LOW, "solo"]).values()) == [
        *("anthropic/claude-sonnet…high…", "anthropic/claude-sonnet…low…", "solo")
    ]
    numbered = [f"a-supervisor-over-several-workers-at-temperature-{number}" for number in (0, 1)]
    assert list(short_names(numbered).values()) == ["a-supervisor…temperature-0", "a-supervisor…temperature-1"]


@pytest.mark.parametrize("seed", range(20))
def test_short_names_are_distinct_and_never_longer(seed):
    chance = random.Random(seed)
    pieces = ["model", "4-5", "2", "x" * 30, "-", "_", "/", " ", "…", "模型", "."]
    stem = "".join(chance.choices(pieces, k=10))
    names = {stem * chance.randint(0, 2) + "".join(chance.choices(pieces, k=chance.randint(1, 6))) for _ in range(40)}
    short = short_names(names)
    assert len(set(short.values())) == len(names)
    assert all(form == name if len(name) <= LONGEST else len(form) <= len(name) for name, form in short.items())


def test_a_run_id_stays_whole():
    text = Shortener([HIGH, LOW]).text(f"{HIGH}'s run {HIGH}/1/1 beat {LOW}.")
    assert text == f"anthropic/claude-sonnet…high…'s run {HIGH}/1/1 beat anthropic/claude-sonnet…low…."


def test_the_screen_and_figures_shorten_alike_and_the_json_does_not():
    result = fullcount.from_runs(
        [
            {"arm": arm, "instance": i, "resolved": i % every == 0, "tokens": 1000 * every + i}
            for arm, every in ((HIGH, 2), (LOW, 3))
            for i in range(12)
        ]
    )
    short, text = set(short_names([HIGH, LOW]).values()), summary.as_text(result, whole=False)
    assert HIGH not in text
    assert all(name in text for name in (*short, summary.SHORTENED))
    assert {point.name for point in prepare.cost(result).chart.points} == short
    assert HIGH in json.loads(summary.as_json(result))["summary"]["answer"][0]
    prose, key = result._repr_html_().split("Names in full")
    assert HIGH not in prose
    assert all(name in key for name in (*short, HIGH, LOW))
