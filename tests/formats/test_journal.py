import json
import random

import pytest

from arena_data import by, enveloped, metered, settled, spawned, spend, write_json
from support import PUBLIC, analyse, needs_public, write

JOURNALS = PUBLIC / "spawn-journals"
PUBLISHED = {
    "supervised-nested-turns": 21_838,
    "router-tools-haiku-run": 26_901,
    "native-graph-poet-critic": 20_540,
    "runtime-run-winner": 113_104,
    "supervised-native-attempt-b": None,
    "supervised-native-attempt-c": None,
}
START = [spawned("r"), metered("r", 0, 400, 50)]
ANSWER = metered("r", 1, 500, 50)
INNER = [spawned("r:s0"), metered("r:s0", 0, 150, 50), spawned("g", "r:s0", "leaf"), settled("g", 20, 10)]
OUTER = [*START, spawned("r:s0", "r", "middle", ownedTreeRoot="r/r:s0")]
COPIED_UP = [metered("r:s0", 0, 150, 50), settled("r:s0", 20, 10), ANSWER]


def figures(tmp_path, events):
    runs = analyse(write(tmp_path / "journal.jsonl", events)).runs
    return runs.select("tokens", "tokens_known").row(0) if runs.height == 1 else runs


@needs_public
@pytest.mark.parametrize(("name", "tokens"), PUBLISHED.items())
def test_published_totals(name, tokens):
    result = analyse(JOURNALS / f"{name}.spawn-journal.jsonl")
    assert result.runs["tokens"].to_list() == [tokens]
    assert result.problems.is_empty()


@needs_public
def test_damage_to_real_journals_never_gives_a_wrong_exact_total(tmp_path):
    generator = random.Random(2)
    write(tmp_path / "study.toml", '[[transcripts]]\npath = "{arm}/{instance}"')
    for name in list(PUBLISHED)[:4]:
        lines = (JOURNALS / f"{name}.spawn-journal.jsonl").read_text().splitlines()
        last_call = max(index for index, line in enumerate(lines) if '"metered"' in line or '"settled"' in line)
        for index, line in enumerate(lines):
            cut, retyped = line[: generator.randrange(1, len(line))], line.replace('"output":', '"output":-')
            # Dropping the driver's last call leaves no trace.
            for kind, damaged in enumerate([[cut], [line, line], [retyped], [] if index != last_call else [line]]):
                # Each case needs calls of its own, or they would count once between them.
                text = "\n".join(lines[:index] + damaged + lines[index + 1 :])
                write(tmp_path / name / f"{index}-{kind}", text.replace('"at":"20', f'"at":"{index}.{kind} 20'))
    runs = analyse(tmp_path).runs
    wrong = [
        (arm, case)
        for arm, case, n in runs.select("arm", "instance", "tokens").rows()
        if n not in (None, PUBLISHED[arm])
    ]
    assert wrong == []
    assert runs["tokens"].count() > runs.height / 4


def test_a_workers_events(tmp_path):
    cases = [
        ([settled("w", 40, 10)], (1050, 1050)),
        ([settled("w", 40, 10), settled("w", 40, 10) | {"seq": 7}], (1050, 1050)),
        ([{"kind": "progress", "id": "w", "spend": spend(30, 5)}, settled("w", 40, 10)], (1050, 1050)),
        ([{"kind": "execution-result", "id": "w", "spent": spend(40, 10)}, settled("w", 40, 10)], (1050, 1050)),
        ([{"kind": "reconciled", "id": "w", "spent": spend(30, 5)}, settled("w", 40, 10)], (1050, 1050)),
        ([{"kind": "reconciled", "id": "w", "spent": spend(30, 5)}], (None, 1035)),
        ([], (None, 1000)),
        ([settled("w")], (None, 1000)),
        ([{"kind": "cancelled", "id": "w"}], (None, 1000)),
        ([settled("w", 40, 10) | {"kind": "cancelled"}], (None, 1050)),
        ([{"kind": "execution-abandoned", "id": "w"}, settled("w", 40, 10)], (None, 1050)),
        ([settled("w", 40, 10), {"kind": "root-reentered", "id": "r"}], (None, 1050)),
        ([settled("w", 40, 10), metered("r", 2, 0, 0) | {"accountingOnly": True}], (1050, 1050)),
        ([settled("w", 40, 10), metered("r", 2, 0, 0, tokensKnown=False) | {"accountingOnly": True}], (None, 1050)),
        ([settled("w", 40, 10), metered("r", 2, 0, 0)], (None, 1050)),
        ([settled("w", 40, 10, tokensKnown=False)], (None, 1050)),
        ([settled("w", 40, "ten")], (None, 1040)),
        ([settled("w", 0, 10)], (None, 1010)),
        ([settled("w") | {"spent": {"tokens": {"in": 40, "out": 10}}}], (None, 1000)),
        ([settled("w", 40, 10), metered("r", 1, 5, 5) | {"kind": "charged"}], (None, 1050)),
    ]
    for index, (events, _) in enumerate(cases):
        write(tmp_path / f"{index:02}/journal.jsonl", [*START, spawned("w", "r", "fix"), *events, ANSWER])
        write(tmp_path / f"{index:02}/study.toml", "")
    runs = analyse(tmp_path).runs.sort("study")
    assert runs.select("tokens", "tokens_known").rows() == [expected for _, expected in cases]


def test_a_nested_driver_counts_once_and_as_a_worker(tmp_path):
    result = analyse(write(tmp_path / "j.jsonl", enveloped("r", OUTER + COPIED_UP) + enveloped("r/r:s0", INNER)))
    assert by(result.agents, "name", "tokens") == {"root": 1000, "middle": 200, "leaf": 30}
    assert by(result.roles, "role", "tokens") == {"driver": 1000, "worker": 230}


def test_a_nested_driver_without_its_tree_or_without_its_end(tmp_path):
    assert figures(tmp_path, enveloped("r", OUTER + COPIED_UP)) == (1230, 1230)
    assert figures(tmp_path, enveloped("r", OUTER) + enveloped("r/r:s0", INNER)) == (None, 680)


def test_input_includes_the_cache_where_the_journal_counts_it(tmp_path):
    split = metered("r", 0, 900, 100, freshInput=200, cacheRead=650, cacheWrite=50)
    unsplit = metered("r", 1, 500, 20, cacheWrite=0, cacheBreakdownKnown=False)
    result = analyse(write(tmp_path / "j.jsonl", enveloped("r", [spawned("r"), split, unsplit])))
    assert result.calls.select("input_tokens", "cache_read_tokens", "total_tokens").rows() == [
        (200, 650, 1000),
        (None, None, 520),
    ]


def test_a_copy_changes_nothing_and_another_journal_with_the_same_ids_is_another_run(tmp_path):
    for name, events in (
        ("a", START),
        ("copy", START),
        ("b", [event | {"at": "2026-08-01T00:00:00Z"} for event in START]),
    ):
        write(tmp_path / f"{name}.jsonl", events)
    assert analyse(tmp_path).runs["tokens"].to_list() == [450, 450]


def test_two_calls_whose_short_digests_clash_both_count(tmp_path):
    events = [spawned("r"), metered("r", 0, 58_855, 10), metered("r", 1, 106_749, 10)]
    assert figures(tmp_path, events) == (165_624, 165_624)


def test_a_broken_line_is_a_gap_and_a_label_that_is_prose_is_dropped(tmp_path):
    events = [*START, spawned("w", "r", "Fix the bug in /home/someone"), settled("w", 40, 10), ANSWER]
    result = analyse(
        write(tmp_path / "j.jsonl", "".join(json.dumps(event) + "\n" for event in events) + '{"kind":"met')
    )
    assert result.runs.select("tokens", "tokens_known").row(0) == (None, 1050)
    assert result.problems.select("kind", "line").rows() == [("broken_line", 6)]
    assert "someone" not in str(result.agents.rows())


WHOLE = [*START, spawned("w", "r", "fix"), settled("w", 40, 10), ANSWER]


def closed(prompt, output, root="r", **flags):
    return {"kind": "winner", "tree": {"root": root}, "spentTotal": spend(prompt, output) | flags}


def test_a_run_ends_on_its_drivers_call_or_on_a_closing_record(tmp_path):
    cases = [
        (WHOLE, {}, (1050, 1050)),
        (WHOLE[:-1], {}, (None, 500)),
        ([*WHOLE, {"kind": "paused", "id": "r"}], {}, (None, 1050)),
        (WHOLE[:-1], {"result.json": closed(440, 60)}, (500, 500)),
        (WHOLE[:-1], {"result.json": closed(440, 60, root="another")}, (None, 500)),
        (START, {"result.json": closed(940, 110)}, (1050, 1050)),
        (WHOLE, {"result.json": closed(940, 110, tokensKnown=False)}, (None, 1050)),
        (WHOLE, {"failure.json": {"error": {"name": "Error"}}}, (None, 1050)),
        (WHOLE, {"state.json": {"status": "running"}}, (None, 1050)),
        (WHOLE[:-1], {"state.json": {"status": "completed", "result": {"spentTokens": 0}}}, (500, 500)),
    ]
    for index, (events, documents, _) in enumerate(cases):
        write(tmp_path / f"{index:02}/spawn-journal.jsonl", enveloped("r", events))
        write(tmp_path / f"{index:02}/study.toml", "")
        for name, document in documents.items():
            write_json(tmp_path / f"{index:02}" / name, document)
    runs = analyse(tmp_path).runs.sort("study")
    assert runs.select("tokens", "tokens_known").rows() == [expected for *_, expected in cases]


def test_the_runtimes_own_side_files_add_nothing(tmp_path):
    write(tmp_path / "study.toml", '[[transcripts]]\npath = "{arm}/{instance}"')
    write(tmp_path / "a/i/spawn-journal.jsonl", enveloped("r", WHOLE))
    write_json(tmp_path / "a/i/result.json", closed(940, 110))
    for name in ("observer.jsonl", "root-stream.jsonl", "blobs/sha256-0.json", "settles/1.json"):
        write(tmp_path / "a/i" / name, [{"usage": {"input_tokens": 40}}, WHOLE[1]])
    found = analyse(tmp_path)
    assert found.runs["tokens"].to_list() == [1050]
    assert found.problems.is_empty()


@pytest.mark.parametrize(
    "wrap", [lambda events: events, lambda events: enveloped("r", events)], ids=["bare", "enveloped"]
)
def test_launches_appended_to_one_file_are_runs_of_their_own(tmp_path, wrap):
    def launch(events, day):
        return json.loads(json.dumps([{"at": "2026-07-20"} | line for line in wrap(events)]).replace("07-20", day))

    lines = [*launch(WHOLE, "07-20"), *launch(WHOLE[:3], "07-21"), *launch(WHOLE, "07-22")]
    assert figures(tmp_path, lines)["tokens"].sort().to_list() == [None, 1050, 1050]
