"""Run folders that Bureau wrote. None is public, so these are built from its documented format."""

import gzip
import json
import shutil

import pytest

from support import analyse, write


def line(prefix, **fields):
    return f"{prefix}: {json.dumps(fields)}"


def at(minute):
    return f"2026-07-08T09:{minute:02}:07Z"


def tokens(processed, output=10):
    return {"input": 1, "cache_creation": 2, "cache_read": processed - 3, "processed": processed, "output": output}


def spawn(name, **fields):
    opening = line("SPAWN-EVENT", role="analyst", attempt_id=name, status="started", at=at(1), **fields)
    return f"{opening}\n" + line("SPAWN-EVENT", attempt_id=name, status="complete", at=at(5))


def specialist(attempt, agent, processed):
    return line("SPAWN-TOKEN-EVENT", attempt_id=attempt, agent_id=agent, at=at(5), turns=3, tokens=tokens(processed))


def conductor(processed, final=True, session="s1", **fields):
    return line("CONDUCTOR-TOKEN-EVENT", session_id=session, at=at(9), tokens=tokens(processed), final=final, **fields)


WHOLE = (
    spawn("analyst-1"),
    specialist("analyst-1", "a1", 1000),
    conductor(50, final=False),
    line("CHECKPOINT-EVENT", id="design", status="raised", at=at(6)),
    line("CHECKPOINT-EVENT", id="design", status="resolved", at=at(8)),
    spawn("analyst-2", rework=True),
    specialist("analyst-2", "a2", 200),
    specialist("analyst-2", "a2", 400),
    conductor(90),
)


def folder(root, *lines, name="20260708-feature"):
    write(root / "runs" / name / "spec.md", "# The spec")
    return write(root / "runs" / name / "log.md", "# Log\n\n" + "\n\nSome prose.\n".join(lines) + "\n").parent


def figure(path):
    return analyse(path, basis="processed").runs.select("tokens_known", "confidence").row(0)


def test_a_run_has_its_tokens_rework_and_wait_and_is_not_graded(tmp_path):
    result = analyse(folder(tmp_path, *WHOLE).parent, basis="processed")
    assert result.runs.select("instance", "tokens", "rework_tokens", "wait_s").rows() == [
        ("20260708-feature", 1490, 400, 120)
    ]
    assert result.arms.select("rework_tokens", "wait_s", "resolved_raw").rows() == [(400, 120, None)]
    assert dict(result.roles.select("role", "tokens").rows()) == {"driver": 90, "worker": 1400}
    assert result.calls.is_empty() and result.exclusions.is_empty() and result.problems.is_empty()


def test_output_is_a_lower_bound_since_bureau_keeps_a_messages_first_count(tmp_path):
    runs = analyse(folder(tmp_path, *WHOLE)).runs
    assert runs.select("tokens", "tokens_known", "output_tokens").row(0) == (None, 1520, None)


def test_the_articles_run(tmp_path):
    lines = [*(spawn(f"mage-{n}", rework=n < 5) for n in range(27)), conductor(29_478_263, final=False)]
    lines += [specialist(None, "a1", 2_000_000), specialist(None, "a2", 2_435_932)]
    assert figure(folder(tmp_path, *lines)) == (33_914_195, "partial")
    result = analyse(folder(tmp_path, *lines, conductor(34_176_808)), basis="processed")
    assert result.runs.select("tokens_known", "missing", "driver_tokens", "rework_tokens").row(0) == (
        38_612_740,
        27,
        34_176_808,
        None,
    )


@pytest.mark.parametrize(
    ("extra", "known"),
    [
        (spawn("analyst-3"), 1490),
        (specialist("analyst-1", "a1", 15_400_000), 15_400_490),
        (conductor(7, final=False, session="s2"), 1497),
        (conductor(100, final=False), 1500),
        (conductor(7, session="s2", baseline=tokens(500)), 1497),
        (line("DELEGATE-TOKEN-EVENT", session_id="d", final=True, tokens=dict.fromkeys(tokens(3), 0)), 1490),
        (line("REVIEWER-TOKEN-EVENT", spawn_id="r", tokens=52_000), 1490),
        (line("REVIEWER-TOKEN-EVENT", spawn_id="r", tokens={"in": 5}), 1490),
        (line("CONDUCTOR-TOKEN-EVENT", session_id="s1", final=True, tokens=52_000), 1490),
        (f"{conductor(5, session=None)}\n{conductor(7, session=None)}", 1497),
        (conductor(900)[:-30], 1490),
        ("[EXTERNAL-ACTION] model-pass bytes_in=900 bytes_out=400", 1490),
    ],
    ids=lambda value: str(value)[:24],
)
def test_what_is_missing_keeps_it_partial(tmp_path, extra, known):
    assert figure(folder(tmp_path, *WHOLE, extra)) == (known, "partial")


def test_every_role_and_every_claimant_counts(tmp_path):
    extra = [
        specialist("analyst-1", "quoter", 50_000),
        "SPAWN-EVENT: role=critic attempt=1 attempt_id=challenger-1 status=started rework=true",
        "SPAWN-EVENT: role=critic attempt=1 attempt_id=challenger-1 status=no-handoff",
        specialist("challenger-1", "a3", 6000),
        line("REVIEWER-TOKEN-EVENT", spawn_id="r", tokens=tokens(700)),
        line("DELEGATE-TOKEN-EVENT", session_id="d", final=True, tokens=tokens(8)),
    ]
    result = analyse(folder(tmp_path, *WHOLE, *extra, conductor(90)), basis="processed")
    assert dict(result.roles.select("role", "tokens").rows()) == {"driver": 98, "worker": 57_400, "judge": 700}
    assert result.runs["rework_tokens"].to_list() == [6400]


@pytest.mark.parametrize("study", ["", '[[transcripts]]\npath = "runs/{instance}"'])
def test_runs_that_shared_a_session_are_not_both_charged_for_it(tmp_path, study):
    folder(tmp_path, conductor(100), name="first")
    folder(tmp_path, conductor(250), name="second")
    folder(tmp_path, conductor(7, session="s2"), name="third")
    write(tmp_path / "study.toml", f'basis = "processed"\n{study}')
    assert analyse(tmp_path).runs.select("tokens", "tokens_known").rows() == [(None, 0), (None, 250), (7, 7)]


def test_typed_times_give_no_wait(tmp_path):
    hours = [
        line("CHECKPOINT-EVENT", id=1, status=status, at=f"2026-07-08T{hour}:00:00Z")
        for status, hour in (("raised", 10), ("resolved", 22))
    ]
    assert analyse(folder(tmp_path, *hours, conductor(5))).runs["wait_s"].to_list() == [None]
    drifted = [text.replace("T09:05", "T21:05") if text.startswith("SPAWN-EVENT") else text for text in WHOLE]
    assert analyse(folder(tmp_path, *drifted)).runs["wait_s"].to_list() == [None]


def test_a_copy_or_an_archive_changes_nothing(tmp_path):
    run = folder(tmp_path, "Prose. " * 20_000, *WHOLE)
    log = shutil.copytree(run, tmp_path / "archive" / run.name) / "log.md"
    log.with_name("log.md.gz").write_bytes(gzip.compress(log.read_bytes()))
    log.unlink()
    assert figure(log.parent) == (1490, "exact")
    assert analyse(tmp_path, basis="processed").runs["tokens"].to_list() == [1490]


@pytest.mark.parametrize(("confidence", "expected"), [("exact", "exact"), ("suspect", "partial")])
@pytest.mark.parametrize("with_log", [True, False])
def test_later_versions_keep_their_counts_in_accounting_json(tmp_path, confidence, expected, with_log):
    def wrapped(fields):
        return {name: {"value": value, "confidence": confidence} for name, value in fields.items()}

    run = folder(tmp_path, spawn("challenger-1", attempt=1), specialist("challenger-1", "stale", 9), conductor(9))
    entry = wrapped({"role": "analyst", "attempt": 1, "reported_status": "complete"})
    document = {
        "schema_version": 2,
        "specialist_spawns": [entry | {"rework": False, "tokens": wrapped(tokens(1000))}],
        "tokens": {"unattributed_records": [{"agent_id": "x", "tokens": tokens(200)}]},
        "conductor_tokens": {"tokens": tokens(30), "legs": 1, "confidence": "exact"},
        "reviewer_tokens": {"tokens": dict.fromkeys(tokens(3), 0), "spawns": 0, "confidence": "unavailable"},
        "_posthoc": {"run_ended_at": at(9)},
    }
    write(run / "accounting.json", json.dumps(document))
    if not with_log:
        (run / "log.md").unlink()
    assert figure(run) == (1230, expected)
