import tarfile

import pytest

from arena_data import by, write_json
from fullcount.common.errors import InputError
from support import PUBLIC, analyse, needs_public, write

REPORTS = PUBLIC / "swe-bench-reports"


def report(path, **ids):
    lists = {f"{name}_ids": list(found) for name, found in ({"resolved": ""} | ids).items()}
    return write_json(path, lists | {"schema_version": 2})


def instance_report(home, run_id, model, instance, **fields):
    path = home / f"logs/run_evaluation/{run_id}/{model}/{instance}/report.json"
    return write_json(path, {instance: {"patch_is_None": False, "patch_exists": True, **fields}})


@needs_public
def test_vexp_resolves_73_of_100_at_67_cents_a_task(tmp_path):
    entries = f'[[usage]]\npath = "{REPORTS}/swebench-*.jsonl"\n[[outcomes]]\npath = "{REPORTS}/vexp-*.json"'
    arm = analyse(write(tmp_path / "study.toml", entries)).arms.row(0, named=True)
    assert (arm["resolved_raw"], arm["n_raw"], arm["n_valid"], arm["confidence"]) == (73, 100, 100, "exact")
    assert round(arm["cost_reported_usd"] / 100, 2) == 0.67


@needs_public
def test_vexps_instance_reports_agree_with_its_run_report(tmp_path):
    with tarfile.open(REPORTS / "vexp-instance-reports.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    alone = analyse(tmp_path).arms.select("resolved_raw", "n_raw").row(0)
    assert alone == (73, 98)
    both = analyse(tmp_path, next(REPORTS.glob("vexp-*.json")))
    assert both.arms.select("resolved_raw", "n_raw").rows() == [(73, 100)]


@needs_public
def test_polydevs_two_designs_of_one_model_are_two_arms():
    result = analyse(*REPORTS.glob("claude-haiku*.json"))
    assert result.arms.select("resolved_raw", "n_raw", "n_valid").rows() == [(25, 40, 40)] * 2
    assert result.comparisons.select("wins", "losses").rows() == [(3, 3)] * 2


def test_only_a_failure_of_the_grading_excludes(tmp_path):
    report(
        tmp_path / "m.r.json",
        resolved="a",
        unresolved="bc",
        empty_patch="d",
        error="efg",
        infra_failure="cg",
        incomplete="hi",
    )
    write(tmp_path / "usage.csv", "instance,total_tokens\nh,10\n")
    entries = '[[usage]]\npath = "usage.csv"\n[[outcomes]]\npath = "m.r.json"\ninfrastructure = ["f"]'
    result = analyse(write(tmp_path / "study.toml", entries))
    assert by(result.runs.filter("valid"), "instance", "resolved") == dict.fromkeys("bdeh", False) | {"a": True}
    assert result.exclusions["instance"].to_list() == ["c", "f", "g"]
    assert result.arms["n_raw"].item() == 8


def test_an_evaluated_instance_never_leaves_the_denominator(tmp_path):
    report(tmp_path / "no-list.r.json", resolved="a", completed="ab", submitted="ab")
    report(tmp_path / "short-list.r.json", resolved="a", unresolved="", completed="ab", submitted="ab")
    arms = analyse(tmp_path).arms.select("arm", "resolved_raw", "n_raw", "n_valid")
    assert arms.rows() == [("no-list", 1, 2, 2), ("short-list", 1, 2, 1)]


def test_names_give_arms_and_attempts(tmp_path):
    for name in ("org__gpt-4.1.run1", "org__gpt-4.1.run2", "other.base", "other.tuned"):
        report(tmp_path / f"{name}.json", resolved="a")
    instance_report(tmp_path, "run2", "org__gpt-4.1", "a", resolved=True)
    runs = analyse(tmp_path).runs.select("arm", "attempt").rows()
    assert runs == [("org__gpt-4.1", 1), ("org__gpt-4.1", 2), ("other.base", 1), ("other.tuned", 1)]


def test_instance_reports(tmp_path):
    instance_report(tmp_path, "r", "m", "a", resolved=False, patch_successfully_applied=False)
    instance_report(tmp_path, "r", "m", "b", resolved=False, infra_failure=True, infra_failure_reason="out_of_memory")
    instance_report(tmp_path, "r", "m", "c", resolved="yes")
    result = analyse(tmp_path)
    assert result.runs.select("arm", "resolved", "valid").rows() == [("m", False, True), *[("m", None, False)] * 2]
    assert "out of memory" in result.exclusions["reason"][0]


def test_a_report_that_contradicts_itself_is_an_error(tmp_path):
    with pytest.raises(InputError, match="a is listed both"):
        analyse(report(tmp_path / "m.r.json", resolved="a", error="a"))


def test_predictions_outside_the_selected_instances_are_no_runs(tmp_path):
    result = analyse(report(tmp_path / "m.r.json", resolved="a", unresolved="b", completed="ab", submitted="abcd"))
    assert result.runs["instance"].to_list() == ["a", "b"]
    assert "2 submitted instances" in result.problems["detail"].item()
