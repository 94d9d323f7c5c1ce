import pytest

from harness_data import save, swe_agent_run
from support import analyse, write

FLAT = {"patch_is_None": False, "patch_exists": True, "patch_successfully_applied": True}


def test_totals_are_an_estimate_with_calls_and_tools(tmp_path):
    save(tmp_path / "gpt/i1/i1.traj", swe_agent_run())
    write(tmp_path / "gpt/i1/i1.debug.log", "input_tokens=4,000, output_tokens=30")
    result = analyse(tmp_path)
    assert result.runs["arm", "instance", "tokens", "tokens_estimate", "resolved"].rows() == [
        ("gpt", "i1", None, 9070, None)
    ]
    assert result.calls["model"].to_list() == ["gpt-4o"] * 2
    assert set(result.tables["tools"]["tool"]) == {"bash", "submit"}
    assert result.problems.is_empty()


@pytest.mark.parametrize(
    ("status", "ending"),
    [("submitted", "finished"), ("submitted (exit_cost)", "limit"), ("exit_format", "crash"), (None, None)],
)
def test_endings(tmp_path, status, ending):
    assert analyse(save(tmp_path / "i1.traj", swe_agent_run(status=status))).runs["ending"].item() == ending


def test_a_cut_trajectory_is_a_run_with_unknown_spend(tmp_path):
    file = save(tmp_path / "gpt/i1.traj", swe_agent_run())
    file.write_text(file.read_text()[:300])
    save(tmp_path / "gpt/i2.traj", swe_agent_run())
    assert analyse(tmp_path).runs["instance", "tokens_estimate"].rows() == [("i1", None), ("i2", 9070)]


@pytest.mark.parametrize("form", ["flat", "named", "keyed", "leaderboard", "run"])
def test_a_leaderboard_entrys_reports_meet_its_trajectories(tmp_path, form):
    verdicts = {"i1": True, "i2": False}
    for number, arm in enumerate("ab"):
        for instance, resolved in verdicts.items():
            save(tmp_path / f"{arm}/trajs/{instance}.traj", swe_agent_run(sent=1000 + 2 * number + resolved))
            report = FLAT | {"resolved": resolved}
            path, content = {
                "flat": (f"logs/{instance}/report.json", report),
                "named": (f"reports/{instance}.json", report),
                "keyed": (f"logs/{instance}/report.json", {instance: report}),
                "leaderboard": ("results/results.json", {"no_generation": [], "no_logs": [], "resolved": ["i1"]}),
                "run": ("results.json", {"resolved_ids": ["i1"], "unresolved_ids": ["i2"]}),
            }[form]
            save(tmp_path / arm / path, content)
    expected = [(arm, *verdict) for arm in "ab" for verdict in verdicts.items()]
    assert analyse(tmp_path).runs["arm", "instance", "resolved"].rows() == expected
