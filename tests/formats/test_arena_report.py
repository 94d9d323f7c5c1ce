import json

import pytest

from arena_data import by, write_json, write_supervised
from support import PUBLIC, analyse, needs_public, write

UNAVAILABLE = {"unavailable": "absent under /home/someone/runs"}


def report(brain=None, workers=None, spawned=2, sessions=2, place="rep-0/runs/a/R4"):
    return {
        "schema": "tangle.supervisor-run@1",
        "runRef": place,
        "instanceId": "a",
        "arm": "R4",
        "orchestration": {"workersSpawned": spawned, "workersSettled": spawned, "supervisorWallMs": 1500},
        "economics": {
            "brain": {"tokensIn": 900, "tokensOut": 100, "usd": 0.5} | (brain or {}),
            "workers": {"tokensIn": 1800, "tokensOut": 200, "usd": 0, "source": f"opencode sessions (n={sessions})"}
            | (workers or {}),
        },
        "outcome": {"judgeResolved": True, "judgeScore": UNAVAILABLE},
    }


def rollup(*verdicts):
    cells = [{"instanceId": "a", "arm": "R4", "resolved": verdict, "usd": 0.25} for verdict in verdicts]
    return {"schema": "swe-arena/run-report-rollup@1", "cells": len(cells), "perCell": cells}


@needs_public
def test_the_factory_report():
    result = analyse(PUBLIC / "arena-reports")
    assert by(result.roles, "role", "tokens") == {"driver": 247_567, "worker": 356_557}
    columns = ("arm", "tokens", "cost_usd", "cost_known_usd", "score", "resolved", "wall_s")
    assert result.runs.select(columns).rows() == [("FSUP0", 604_124, None, 0.179577, 0.4333, False, 1934.608)]


@needs_public
def test_the_factory_report_and_the_replay_stay_apart():
    arms = analyse(PUBLIC / "arena-reports", PUBLIC / "swe-replay").arms
    assert arms["study"].n_unique() == 2
    assert sorted(arms["tokens"]) == [604_124, 675_412, 1_722_390]


NO_WORKERS = {"tokensIn": UNAVAILABLE, "tokensOut": UNAVAILABLE}


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, (3000, 3000, 0)),
        ({"sessions": 1}, (None, 3000, 1)),
        ({"workers": NO_WORKERS}, (None, 1000, 2)),
        ({"workers": {"tokensIn": 0, "tokensOut": 0}}, (None, 1000, 2)),
        ({"workers": NO_WORKERS, "spawned": 0}, (1000, 1000, 0)),
        ({"workers": NO_WORKERS, "spawned": UNAVAILABLE}, (None, 1000, 1)),
        ({"spawned": UNAVAILABLE}, (None, 3000, 1)),
        ({"workers": {"source": "journal settled spend only"}}, (None, 3000, 1)),
        ({"workers": {"source": "journal settled spend only"}, "spawned": 1}, (3000, 3000, 0)),
        ({"brain": {"tokensOut": -1}}, (None, 2900, 1)),
        (
            {"brain": {"cacheRead": 600, "cacheWrite": 0}, "workers": {"cacheRead": 50, "cacheWrite": 0}},
            (3050, 3050, 0),
        ),
    ],
)
def test_what_a_report_lacks_is_a_gap(tmp_path, changes, expected):
    result = analyse(write_json(tmp_path / "report.json", report(**changes)))
    assert result.runs.select("tokens", "tokens_known", "missing").row(0) == expected
    assert "/home/" not in str(result.ledger.rows() + result.problems.rows())


def test_repetitions_are_attempts_and_a_copy_changes_nothing(tmp_path):
    for name, place in (("x", "rep-0/runs/a/R4"), ("copy", "rep-0/runs/a/R4"), ("y", "/out/rep-1/runs/a/R4")):
        write_json(tmp_path / f"{name}.json", report(place=place))
    assert analyse(tmp_path).runs.select("attempt", "tokens", "wall_s").rows() == [(0, 3000, 1.5), (1, 3000, 1.5)]


def test_a_rollup_has_verdicts_and_no_tokens(tmp_path):
    arm = analyse(write_json(tmp_path / "rollup.json", rollup(True, False, UNAVAILABLE))).arms.row(0, named=True)
    assert (arm["resolved_raw"], arm["n_raw"], arm["n_valid"]) == (1, 3, 2)
    assert (arm["confidence"], arm["cost_usd"], arm["cost_known_usd"]) == ("unavailable", None, 0.75)


def test_a_rollup_gives_way_to_what_it_restates(tmp_path):
    write_json(tmp_path / "reports/run.json", report())
    write_supervised(tmp_path / "live/runs/a/R4")
    for name in ("reports", "live"):
        write_json(tmp_path / name / "rollup.json", rollup(True))
    assert sorted(analyse(tmp_path).runs["tokens"]) == [3000, 5900]


def test_what_the_reports_own_sums_get_wrong(tmp_path):
    def changed(section, **fields):
        document = report()
        document[section] |= fields
        return document

    cases = [
        (changed("outcome", supStatus="no-winner"), (3000, 3000)),
        (changed("outcome", supStatus=UNAVAILABLE), (None, 3000)),
        (changed("orchestration", delegationDepth=2), (None, 3000)),
        (changed("economics", perWorker=[{"runtime": "driver", "tokensIn": 0}]), (None, 3000)),
        (changed("economics", perWorker=[{"tokensIn": 450}] * 2), (None, 1000)),
        (report(workers={"source": "journal settled spend + claude-code sessions (n=2)"}), (None, 0)),
    ]
    for index, (document, _) in enumerate(cases):
        write_json(tmp_path / f"{index}/report.json", document)
        write(tmp_path / f"{index}/study.toml", "")
    runs = analyse(tmp_path).runs.sort("study")
    assert runs.select("tokens", "tokens_known").rows() == [expected for _, expected in cases]


def test_appended_reports(tmp_path):
    both = "".join(json.dumps(report(place=f"rep-{number}/runs/a/R4"), indent=1) + "\n" for number in (0, 1))
    assert analyse(write(tmp_path / "reports.json", both)).runs["tokens"].to_list() == [3000, 3000]
