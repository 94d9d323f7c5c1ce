"""`fullcount diff`: each arm of a new result against the same arm of an old one."""

import json
import random

import polars as pl
import pytest

import fullcount
import report_cases as cases
from fullcount.cli import main
from support import EXAMPLE, ROOT, write

RATES = "[[prices.rates]]\nmodel = '{model}'\ninput_mtok = {rate}\noutput_mtok = {output}\n"


def week(folder, *, resolved=15, size=1, model="m", rate=1, instances=range(20), arms=("solo", "team"), lost=False):
    """Only `team` follows `resolved`, `size`, `model` and `lost`."""
    usage, outcomes = [], []
    for arm in arms:
        for number in instances:
            chance, varies = random.Random(number), arm == "team"
            run = {"arm": arm, "instance": f"t{number:02}"}
            outcomes.append(run | {"resolved": number < (resolved if varies else 10)})
            counts = {
                f"{kind}_tokens": chance.randint(100, 900) * (size if varies else 1) for kind in ("input", "output")
            }
            counts = dict.fromkeys(counts, "") if lost and varies else counts
            usage.append(
                run | {"model": model if varies else "m", "cache_read_tokens": 0, "cache_write_tokens": 0} | counts
            )
    cases.table(folder / "usage.csv", usage)
    cases.table(folder / "outcomes.csv", outcomes)
    rates = "".join(RATES.format(model=name, rate=rate, output=5 * rate) for name in {"m", model})
    write(folder / "study.toml", f'[[usage]]\npath = "usage.csv"\n[[outcomes]]\npath = "outcomes.csv"\n{rates}')
    return fullcount.analyse(folder)


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    return week(tmp_path_factory.mktemp("old"))


def details(found, kind):
    return found.changes.filter(kind=kind)["study", "detail"].rows()


def test_a_result_against_itself_shows_nothing(old):
    found = fullcount.diff(old, old)
    assert (found.regressions, found.flips.height, found.changes.height) == ([], 0, 0)
    assert set(found.ratios.filter(metric="tokens")["ratio"]) == {1}
    assert "No regression is shown" in str(found)


def test_lost_instances_are_listed_and_tested(old, tmp_path):
    found = fullcount.diff(old, week(tmp_path, resolved=8))
    assert found.flips["study", "instance", "change"].rows() == [("team", f"t{n:02}", -1) for n in range(8, 15)]
    assert found.comparisons.filter(study="team", denominator="valid")["p_value"].item() == pytest.approx(2 / 2**7)
    assert found.regressions == ["team: old resolved 15 of 20 instances and new 8 of 20 (sign test p = 0.0156)"]
    assert not fullcount.diff(week(tmp_path, resolved=8), old).regressions
    assert not fullcount.diff(old, week(tmp_path, resolved=13)).regressions


def test_spend_is_compared_on_shared_instances_and_split(old, tmp_path):
    found = fullcount.diff(old, week(tmp_path, size=2, model="m2", instances=range(5, 30)))
    ratios = found.ratios.filter(metric="tokens", denominator="raw")
    assert ratios["study", "n", "ratio"].rows() == [("solo", 15, 1), ("team", 15, 2)]
    assert "team: new used 2.00x the tokens of old" in found.regressions
    before, after = found.arms.filter(study="team").sort("tokens")["tokens"]
    split = found.differences.filter(study="team", metric="tokens", by="model", denominator="raw")
    assert dict(split["part", "difference"].rows()) == {"m": -before, "m2": after}
    assert details(found, "model") == [("team", "the model went from m to m2")]
    assert ("solo", "left out 10 instances that only the new result has") in details(found, "instances")
    assert not details(found, "prices")
    assert not fullcount.diff(old, week(tmp_path, size=2), tolerance=1.5).regressions


def test_a_change_of_prices_is_told_apart_from_a_change_of_usage(old, tmp_path):
    found = fullcount.diff(old, week(tmp_path, size=2, rate=1.5))
    said = "at its new prices, m costs 1.50x as much for the same usage"
    assert details(found, "prices") == [("solo", said), ("team", said)]


@pytest.mark.parametrize(
    ("change", "why"), [({"lost": True}, "tokens are unknown"), ({"arms": ["solo"]}, "cannot be compared")]
)
def test_what_can_no_longer_be_compared_does_not_pass(old, tmp_path, change, why):
    found = fullcount.diff(old, week(tmp_path, **change))
    assert any(text.startswith("team: ") and why in text for text in found.regressions)
    assert "team could not be checked." in str(found)
    assert "regressed" not in str(found)


def test_results_with_nothing_in_common_are_refused(old, tmp_path):
    with pytest.raises(fullcount.InputError, match="the old has solo and team, and the new has other"):
        fullcount.diff(old, week(tmp_path, arms=["other"]))


def test_a_result_of_the_first_release_can_be_either_side():
    stored, today = fullcount.load(ROOT / "tests/stored/1"), fullcount.analyse(EXAMPLE)
    found = fullcount.diff(stored.study("swe-replay"), today)
    assert (found.regressions, found.flips.height) == ([], 0)
    split = found.differences.filter(study="supervisor", metric="tokens", by="role", denominator="raw")
    assert split["part", "baseline_estimate", "difference"].rows() == [("driver", 560_554, 0), ("worker", 1_161_836, 0)]
    batch = fullcount.diff(stored, stored)
    assert "swe-replay/solo" in batch.studies["study"]


def test_a_result_with_no_stored_parts_still_splits_into_calls_and_kinds():
    today = fullcount.analyse(cases.SESSION)
    unknown = {"calls_complete": False, "calls_estimate": pl.lit(None, pl.Int64)}
    earlier = today.tables | {"run_parts": today.run_parts.clear(), "runs": today.runs.with_columns(**unknown)}
    found = fullcount.diff(fullcount.Result("earlier", earlier, {}), today)
    assert found.ratios.filter(metric="calls", denominator="raw")["ratio"].item() == 1
    assert set(found.differences["difference"]) == {0}
    assert "cache_read" in found.differences["part"]


def test_the_command_gates_prints_json_and_writes_a_report(tmp_path, capsys):
    before, after, out = (str(tmp_path / name) for name in ("a", "b", "out"))
    week(tmp_path / "in", arms=["team"]).write(before, report=False)
    week(tmp_path / "in", arms=["team"], size=3, resolved=14).write(after, report=False)
    assert main(["diff", before, after, "--out", out]) == 0
    assert "team regressed." in capsys.readouterr().out
    assert r"\fcNewTokenRatio}{3.00" in (tmp_path / "out/reports/numbers.tex").read_text()
    assert "t14" in (tmp_path / "out/reports/report.html").read_text().partition("Instances that flipped")[2]
    assert fullcount.load(out).tables["flips"]["instance"].to_list() == ["t14"]
    assert main(["diff", before, after, "--json", "--fail-on-regression"]) == 1
    printed = json.loads(capsys.readouterr().out)
    assert (len(printed["regressions"]), printed["flips"][0]["instance"]) == (2, "t14")
    assert main(["diff", before, after, "--out", before]) == 2
    assert "is an input" in capsys.readouterr().err
