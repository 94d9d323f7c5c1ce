import json
import random

import pytest

from arena_data import by, ledger_row, usage, write_json, write_supervised
from fullcount.common.errors import InputError
from support import analyse, write


def arena(folder, rows, driver=None, workers=None, rejudge=None):
    write(folder / "ledger.jsonl", rows)
    if driver is not None:
        write_json(folder / "sup-journal-true.json", {"_provenance": {}} | driver)
    if workers is not None:
        write_json(folder / "worker-tokens.json", {name: {"worker_tok": count} for name, count in workers.items()})
    if rejudge is not None:
        write(folder / "rejudge.jsonl", [{"iid": i, "tag": tag, "resolved": verdict} for i, tag, verdict in rejudge])
    return folder


def supervised(folder):
    runs = analyse(folder).runs.filter(arm="supervisor")
    return {name: tuple(rest) for name, *rest in runs.select("instance", "tokens", "tokens_known", "missing").rows()}


def test_without_recovered_counts_workers_and_false_zeros_are_gaps(tmp_path):
    alone = {"sup_spawned": 1, "sup_settled": 0}
    rows = [
        ledger_row("workers"),
        ledger_row("nobody", **alone),
        ledger_row("zero", sup_spentTokens=0, **alone),
        ledger_row("killed", sup_spentTokens=None, sup_status="running", **alone),
        ledger_row("unsaid", sup_spawned=None),
    ]
    found = supervised(arena(tmp_path, rows))
    assert found.pop("killed") == (None, 0, 1)
    assert found == {"workers": (None, 700, 2), "nobody": (700, 700, 0), "zero": (None, 0, 1), "unsaid": (None, 700, 1)}


def test_a_bad_worker_count_is_never_zero(tmp_path):
    counts = {str(count): count for count in (None, 0, -5, "many", 1.5, True)}
    folder = arena(tmp_path, list(map(ledger_row, counts)), dict.fromkeys(counts, 700), counts)
    assert supervised(folder) == dict.fromkeys(counts, (None, 700, 2))


def test_recovered_counts_override_the_ledger_and_its_dollars(tmp_path):
    result = analyse(arena(tmp_path, [ledger_row("a")], {"a": 900}, {"a": 2000}))
    assert result.runs.filter(arm="supervisor").select("tokens", "cost_reported_usd").row(0) == (2900, None)
    assert "700" in result.problems.filter(kind="disagreement")["detail"].item()


@pytest.mark.parametrize("recovered", ['{"a": 9', '{"a": "nine hundred"}'])
def test_the_ledger_does_not_stand_in_for_an_unreadable_recovered_count(tmp_path, recovered):
    write(tmp_path / "sup-journal-true.json", recovered)
    assert supervised(arena(tmp_path, [ledger_row("a")], workers={"a": 2000})) == {"a": (None, 2700, 1)}


def test_recovered_sessions_with_no_tokens_are_gaps(tmp_path):
    write_json(tmp_path / "worker-tokens.json", {"a": {"worker_sessions": 2, "worker_tok": 0}})
    assert supervised(arena(tmp_path, [ledger_row("a", sup_spawned=1, sup_settled=0)])) == {"a": (None, 700, 2)}


def test_the_last_conclusive_rejudgement_stands(tmp_path):
    rejudge = [
        ("a", "sup-final", True),
        ("a", "sup-final2", None),
        ("b", "solo-final", True),
        ("b", "solo-final2", False),
    ]
    rejudge += [("a", "gold", False), ("a", "gold2", True), ("b", "gold", None), ("c", "gold-control", False)]
    rejudge += [("a", "my-reverify", False), ("elsewhere", "gold", False)]
    result = analyse(arena(tmp_path, [ledger_row(name) for name in "abc"], rejudge=rejudge))
    assert result.runs["resolved"].to_list() == [True, False, True, True, False, False]
    assert result.exclusions["instance"].to_list() == ["c"]
    assert result.problems.filter(kind="skipped")["line"].to_list() == [9, 10]


def test_solo_counts_that_contradict_their_total_are_not_exact(tmp_path):
    rows = [ledger_row("a", solo_usage=usage(80, 150, 50)), ledger_row("b", solo_usage=None)]
    assert by(analyse(arena(tmp_path, rows)).runs.filter(arm="solo"), "instance", "tokens") == {"a": None, "b": 1000}


def test_a_repeated_row_counts_once_and_a_different_one_is_an_error(tmp_path):
    assert analyse(arena(tmp_path, [ledger_row("a")] * 2)).runs["tokens_known"].to_list() == [1000, 700]
    with pytest.raises(InputError, match=r"ledger.jsonl:1 and ledger.jsonl:2"):
        analyse(arena(tmp_path, [ledger_row("a"), ledger_row("a", solo_wall_s=5)]))


def test_run_folders_beside_the_ledger_supply_the_workers(tmp_path):
    arena(tmp_path, [ledger_row("a", sup_spentTokens=2100, sup_patch="patches/a.r4.patch")])
    for name in ("R4", "R5"):
        write_supervised(tmp_path / "runs/a" / name, sessions=[(f"ses_{name}", "/tmp/clones/fix", 3000, 295)])
    (tmp_path / "runs/a/R4/result.json").unlink()
    known = by(analyse(tmp_path).arms, "arm", "tokens_known")
    assert known == {"solo": 1000, "supervisor": 5400, "R5": 5400}


def test_damage_never_gives_a_wrong_exact_total(tmp_path):
    generator = random.Random(1)
    names = ["a", "b", "c"]
    for case in range(30):
        lines = [json.dumps(ledger_row(name)) for name in names]
        index = generator.randrange(3)
        cut = generator.randrange(1, len(lines[index]))
        lines[index] = generator.choice(
            ["", lines[index][:cut], lines[index][cut:], lines[index].replace("800", '"x"')]
        )
        arena(tmp_path / f"{case}", "\n".join(lines), dict.fromkeys(names, 700), dict.fromkeys(names, 2000))
    arms = analyse(tmp_path).arms
    assert arms.height == 60
    assert set(arms.filter(arm="solo")["tokens"]) == {None, 3000}
    assert set(arms.filter(arm="supervisor")["tokens"]) <= {None, 8100}


def test_recovered_counts_and_the_logs_behind_them_count_once(tmp_path):
    write_supervised(tmp_path / "runs/a/SUP")
    assert supervised(arena(tmp_path, [ledger_row("a")], {"a": 2100}, {"a": 4000})) == {"a": (6100, 6100, 0)}


def bridged(**changes):
    """As the arena sums up a turn through the bridge: 10,000 of the input are uncached."""
    return usage(100_000, 3000, read=90_000) | {"steps": 1, "max_ctx": 103_000} | changes


def test_the_sums_show_whether_their_input_holds_the_cache(tmp_path):
    cases = {
        "bridge": (bridged(), 103_000),
        "bridge, no split": (bridged(cache_r=0), 103_000),
        "bridge, count incomplete": (bridged(max_ctx=0), None),
        "opencode, one step": (bridged(max_ctx=193_000), 193_000),
        "opencode": (bridged(steps=4, max_ctx=60_000), 193_000),
        "unsaid": (bridged(steps=None, max_ctx=None), None),
    }
    rows = [ledger_row(name, solo_usage=sums, solo_tokens=103_000) for name, (sums, _) in cases.items()]
    runs = analyse(arena(tmp_path, rows), basis="total").runs.filter(arm="solo")
    assert by(runs, "instance", "tokens") == {name: tokens for name, (_, tokens) in cases.items()}


def test_a_solo_run_through_the_bridge(tmp_path):
    cache = {"freshInput": 10_000, "readTokens": 90_000}
    call = {"type": "llm_call", "model": "openai/gpt-5", "tokensIn": 100_000, "tokensOut": 3000, "promptCache": cache}
    final = {"type": "final", "status": "completed"}
    cases = {
        "whole": ([call, final], 103_000),
        "emptied": ([], 103_000),
        "unknown": ([{"type": "llm_call", "tokensKnown": False}, final], None),
        "children": ([{"type": "tool_call", "toolName": "task"}, call, final], None),
        "other counts": ([call | {"tokensOut": 30}, final], None),
        "no row, whole": ([call, final], 103_000),
        "no row, failed": ([call, final | {"status": "failed"}], None),
    }
    for name, (events, _) in cases.items():
        write(tmp_path / "runs" / name / "SOLO/runtime-events.jsonl", events)
    rows = [ledger_row(name, solo_usage=bridged(), solo_tokens=103_000) for name in cases if "no row" not in name]
    runs = analyse(arena(tmp_path, rows), basis="total").runs.filter(arm="solo")
    assert by(runs, "instance", "tokens") == {name: tokens for name, (_, tokens) in cases.items()}
    assert runs.filter(instance="whole").select("input_tokens", "cost_usd").row(0) == (10_000, pytest.approx(0.05375))


def test_counts_beside_the_ledger_are_unplaced(tmp_path):
    write(tmp_path / "older.jsonl", [ledger_row("b")])
    write_json(tmp_path / "instances.json", ["a"])
    problems = analyse(arena(tmp_path, [ledger_row("a")])).problems
    assert by(problems, "file", "kind") == {"older.jsonl": "unplaced", "instances.json": "skipped"}
