"""Study files: placing runs, grading them, bounds, batches, and errors that name their cause."""

import gzip
import random
import shutil

import pytest

import fullcount
from claude_lines import CLAUDE, by_role, copy_logs, reasons, reply, session_file, spawn, tool_result, usage
from fullcount import summary
from fullcount.common.compression import zstd
from support import CAPTURES, EXAMPLE, analyse, assert_matches_truth, served_tokens, truth, write

TRANSCRIPTS = '[[transcripts]]\npath = "runs/{arm}/{instance}"\n'
OUTCOMES = '[[outcomes]]\npath = "outcomes.csv"\n'


@pytest.fixture
def folder(tmp_path):
    """Two arms on two instances; team uses twice solo's 100 tokens a run."""
    for arm, fresh in (("solo", 95), ("team", 195)):
        for instance in "ab":
            session_file(tmp_path / "runs" / arm / instance, arm + instance, usage(fresh))
    write(tmp_path / "outcomes.csv", "arm,instance,resolved\nsolo,a,1\nsolo,b,0\nteam,a,1\nteam,b,1\n")
    return tmp_path


def study(folder, text=TRANSCRIPTS + OUTCOMES, **options):
    return analyse(write(folder / "study.toml", text), **options)


def counts(result):
    return result.arms.select("resolved_raw", "n_raw", "resolved_valid", "n_valid").rows()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('baselin = "solo"', "study.toml:1: unknown key `baselin`; did you mean `baseline`?"),
        (TRANSCRIPTS + 'baseline = "solo"', "study.toml:3: unknown key `baseline` .*it belongs at the top of the file"),
        (TRANSCRIPTS + "rol = 1", "study.toml:3: unknown key `rol` in transcripts .entry 1.; did you mean `role`"),
        ('[transcripts]\npath = "x"', r"write \[\[transcripts\]\]"),
        ('basis = "all"', "use one of io, processed, total"),
        ('[[transcripts]]\npath = "logs/{arm}"', "`logs/{arm}` matches nothing"),
        ('[[transcripts]]\npath = "runs/{arms}"', "did you mean `{arm}`"),
        ('baseline = "sol"\n' + TRANSCRIPTS, "baseline `sol` is not an arm .* solo, team"),
        (TRANSCRIPTS + '[[exclusions]]\ninstance = "z"\nreason = "x"', "`z` names no run"),
        (TRANSCRIPTS + '[[exclusions]]\ninstance = "a"', "missing key `reason`"),
        ("format_version = 2\nnew_key = 1", "needs a newer fullcount"),
        ("path = ", "not valid TOML"),
    ],
)
def test_mistakes_are_named(folder, text, message):
    with pytest.raises(fullcount.InputError, match=message):
        study(folder, text)


@pytest.mark.parametrize(
    ("pattern", "name", "run"),
    [
        ("{arm}/{instance}/run{attempt}/*.jsonl", "solo/x-1/run02/log.jsonl", ("solo", "x-1", 2)),
        ("{arm}-{instance}_{attempt}.jsonl", "solo-a__b-7_3.jsonl", ("solo", "a__b-7", 3)),
        ("**/{instance}.{arm}.jsonl", "deep/er/007.solo.jsonl", ("solo", "007", 1)),
        ("{arm}/{instance}/{instance}.jsonl", "solo/x/x.jsonl", ("solo", "x", 1)),
        ("{arm}/{instance}/{attempt}", "solo/x/seed-b/log.jsonl", ("solo", "x", 1)),
    ],
)
def test_patterns(tmp_path, pattern, name, run):
    write(tmp_path / name, [reply("a")])
    assert study(tmp_path, f'[[transcripts]]\npath = "{pattern}"').runs["arm", "instance", "attempt"].rows() == [run]


@pytest.mark.parametrize(("suffix", "compress"), [(".gz", gzip.compress), (".zst", zstd.compress)])
def test_compressed_logs(tmp_path, suffix, compress):
    for log in [path for path in copy_logs("compact-auto", tmp_path).rglob("*") if path.is_file()]:
        log.with_name(log.name + suffix).write_bytes(compress(log.read_bytes()))
        log.unlink()
    assert_matches_truth(CLAUDE / "compact-auto", analyse(tmp_path))


def test_graded_run_without_a_transcript_and_an_empty_run_folder_are_gaps(folder):
    shutil.rmtree(folder / "runs/team/a")
    next((folder / "runs/team/b").iterdir()).write_text("")
    result = study(folder)
    assert result.arms.select("tokens", "missing", "confidence").rows() == [(200, 0, "exact"), (None, 2, "unavailable")]
    assert result.ratios.filter(metric="driver_tokens")["ratio"].null_count() == 2


def test_unrecognised_log_in_a_run_is_a_problem_and_a_gap(folder):
    write(folder / "runs/team/a/other.jsonl", [{"kind": "reply", "billed_tokens": 5}])
    write(folder / "runs/team/a/patch.diff", '--- a\n+++ b\n+line = {"type": "assistant", "parentUuid": None}\n')
    write(folder / "runs/team/b/settings.json", '{"max_tokens": 4096}')
    write(folder / "runs/team/b/.claude.json", '{"lastTotalInputTokens": 4096}')
    result = study(folder)
    assert result.problems["kind"].to_list() == ["unrecognised", "skipped", "unrecognised"]
    assert reasons(result) == ["a log is in no known format"]


def test_ungraded_run_is_unresolved_in_raw_and_out_of_valid(folder):
    write(folder / "outcomes.csv", "Arm,Instance,Resolved\nSolo,A,1\nsolo,b,0\nteam,a,1\n")
    result = study(folder)
    assert counts(result) == [(1, 2, 1, 2), (1, 2, 1, 1)]
    assert result.exclusions["instance", "arm", "attempt", "reason"].rows() == [("b", "team", 1, "no grade")]
    assert result.comparisons["n"].to_list() == [2, 1]


def test_rejudgements_and_exclusions(folder):
    rejudge = '[[rejudgements]]\narm = "solo"\ninstance = "b"\nresolved = true\nreason = "flaky test"\n'
    result = study(folder, TRANSCRIPTS + OUTCOMES + rejudge + '[[exclusions]]\ninstance = "a"\nreason = "bad gold"')
    assert counts(result) == [(2, 2, 1, 1), (2, 2, 1, 1)]
    assert result.runs["rejudged"].to_list() == [None, "flaky test", None, None]
    assert result.arms["tokens", "tokens_valid", "tokens_per_resolved"].row(1) == (400, 200, 200)


def test_conflicting_outcomes_name_both_rows(folder):
    write(folder / "more.csv", "arm,instance,resolved\nteam,b,0\n")
    with pytest.raises(fullcount.InputError, match=r"outcomes.csv:5 and more.csv:2 conflict over run team/b/1"):
        study(folder, TRANSCRIPTS + OUTCOMES + '[[outcomes]]\npath = "more.csv"')


def test_last_try_is_compared_and_earlier_ones_are_shown(tmp_path):
    for number, fresh in ((2, 995), (10, 95)):
        session_file(tmp_path / f"solo/a/try{number}", f"s{number}", usage(fresh))
    write(tmp_path / "outcomes.csv", "arm,instance,resolved\nsolo,a,1\n")
    result = study(tmp_path, '[[transcripts]]\npath = "{arm}/{instance}/try{try}"\n' + OUTCOMES)
    figures = result.arms.select("tokens", "n_raw", "resolved_raw", "superseded_runs", "superseded_tokens")
    assert figures.row(0) == (100, 1, 1, 1, 1000)
    assert "Superseded tries" in summary.as_text(result)


def test_driver_in_one_harness_with_workers_in_another(tmp_path):
    copy_logs("solo", tmp_path / "team/a")
    shutil.copytree(CAPTURES / "codex/subagents/logs", tmp_path / "team/a/workers")
    workers = '[[transcripts]]\npath = "{arm}/{instance}/workers"\nrole = "worker"\n'
    entries = workers + '[[transcripts]]\npath = "{arm}/{instance}"'
    spent = [sum(map(served_tokens, truth(capture))) for capture in (CLAUDE / "solo", CAPTURES / "codex/subagents")]
    assert by_role(study(tmp_path, entries)) == {"driver": spent[0], "worker": spent[1]}
    assert reasons(study(tmp_path, workers)) == ["run has no driver's log or usage"]


def test_one_log_under_two_runs_counts_once_and_leaves_the_other_unknown(tmp_path):
    for arm in ("solo", "team"):
        copy_logs("fork-agent-and-followup", tmp_path / "runs" / arm / "a")
    result = study(tmp_path, TRANSCRIPTS)
    assert result.runs["tokens", "tokens_known"].rows() == [(356_158, 356_158), (None, 0)]
    assert set(result.problems["kind"]) == {"shared_usage"}


def lose_a_worker(folder):
    lines = [reply("x", usage(15), content=[spawn()], stop="tool_use"), tool_result(agentId="w"), reply("y", usage(15))]
    shutil.rmtree(folder / "runs/team/b")
    write(folder / "runs/team/b/s1.jsonl", lines)


def test_stated_usage_closes_a_missing_worker_and_adds_a_judge(folder):
    lose_a_worker(folder)
    write(folder / "usage.csv", "arm,instance,role,tokens,basis\nteam,b,worker,500,total\nteam,b,judge,7,total\n")
    result = study(folder, TRANSCRIPTS + '[[usage]]\npath = "usage.csv"')
    assert result.roles.filter(arm="team")["role", "tokens"].rows() == [("driver", 240), ("worker", 500), ("judge", 7)]


def test_caps_give_upper_bounds(folder):
    lose_a_worker(folder)
    for caps, upper in (("", None), ("[caps]\ncall_tokens = 1", None), ("[caps]\nworker_tokens = 160", 400)):
        result = study(folder, TRANSCRIPTS + OUTCOMES + caps)
        assert result.arms["tokens", "tokens_known", "tokens_upper"].row(1) == (None, 240, upper)
        ratio = result.ratios.filter(metric="tokens", denominator="raw")
        assert ratio["ratio", "bound_low", "bound_high", "complete_ratio", "complete_n"].row(0) == (
            None,
            1.2,
            upper and 2,
            2,
            1,
        )
    assert "from 240 to 400 tokens" in " ".join(summary.as_text(result).split())


def test_batch_keeps_studies_apart_and_reports_the_unreadable(tmp_path):
    for name in ("one", "two"):
        copy_logs("solo", tmp_path / name / "runs/solo/a")
        write(tmp_path / name / "study.toml", TRANSCRIPTS)
    write(tmp_path / "bad/study.toml", "basis = 3")
    shutil.copytree(EXAMPLE, tmp_path / "conflicted")
    with (tmp_path / "conflicted/study.toml").open("a") as file:
        file.write('[[exclusions]]\ninstance = "nowhere"\nreason = "x"')
    write(tmp_path / "README.md", "Notes")
    result = analyse(tmp_path)
    assert result.studies["study", "tokens"].rows() == [
        ("bad", None),
        ("conflicted", None),
        ("one", 101_246),
        ("two", 101_246),
    ]
    assert "names no run" in summary.as_text(result)


def test_pooling_is_on_request_and_never_across_bases(folder, tmp_path_factory):
    copies = tmp_path_factory.mktemp("copies")
    for name in ("one", "two"):
        shutil.copytree(EXAMPLE, copies / name)
    pooled = analyse(copies, pool=True)
    assert pooled.arms["study", "tokens", "n_raw", "n_valid"].row(0) == ("pooled", 2 * 675_412, 24, 20)
    assert pooled.comparisons["n", "p_value"].row(0) == (12, 0.25)
    write(folder / "study.toml", TRANSCRIPTS)
    with pytest.raises(fullcount.InputError, match="differ in basis"):
        analyse(copies, folder, pool=True)


@pytest.mark.parametrize("seed", range(3))
def test_sums_are_exact_only_when_nothing_is_missing(tmp_path, seed):
    chance, expected = random.Random(seed), {}
    for arm in ("a", "b", "c"):
        for instance in range(4):
            name, lines, known, missing = f"{arm}{instance}", [], 0, 0
            for call in range(chance.randint(1, 6)):
                sizes, final = [chance.randint(1, 999) for _ in range(4)], chance.random() > 0.1
                child = {"agentId": "w"} if call and chance.random() < 0.4 else {}
                line = reply(f"{name}-{call}", usage(*sizes), session=name, stop="end_turn" if final else None, **child)
                lines += [line] * chance.randint(1, 3)
                known, missing = known + sum(sizes), missing + (not final)
            chance.shuffle(lines)
            write(tmp_path / f"runs/{arm}/{instance}/log.jsonl", lines)
            expected[f"{arm}/{instance}/1"] = (None if missing else known, known, missing)
    runs = study(tmp_path, TRANSCRIPTS).runs
    assert {row[0]: row[1:] for row in runs["run_id", "tokens", "tokens_known", "missing"].rows()} == expected


@pytest.mark.parametrize(("graded", "runs"), [("7,1\n", 1), ("7,1\n007,0\n", 2)])
def test_id_that_a_spreadsheet_stripped_of_zeros_finds_its_run(tmp_path, graded, runs):
    session_file(tmp_path / "runs/solo/007", "s1", usage())
    write(tmp_path / "outcomes.csv", "instance,resolved\n" + graded)
    assert study(tmp_path).runs["instance"].to_list() == ["007", "7"][:runs]


def test_summary_table_beside_logs_is_not_added_to_them(tmp_path):
    session_file(tmp_path, "s1", usage())
    table = write(tmp_path / "summary.csv", "instance,total_tokens\ns1,15\n")
    result = analyse(tmp_path)
    assert (result.studies["tokens"].item(), result.problems["file", "kind"].rows()) == (
        15,
        [("summary.csv", "skipped")],
    )
    assert analyse(table).studies["tokens"].item() == 15


def test_unrecognised_logs_beside_studies_are_reported(tmp_path):
    shutil.copytree(EXAMPLE, tmp_path / "good")
    write(tmp_path / "ruined/ledger.jsonl", "not json")
    assert "ledger.jsonl" in analyse(tmp_path).studies["error"].drop_nulls().item()


@pytest.mark.parametrize("typed", ["SOLO", "solo.", "\uff53\uff4f\uff4c\uff4f"])
def test_arm_typed_another_way_on_one_row_is_the_same_arm(tmp_path, typed):
    table = write(tmp_path / "t.csv", f"arm,instance,resolved,total_tokens\n{typed},a,1,5\nsolo,b,0,5\nsolo,c,1,5\n")
    assert analyse(table).arms["arm", "n_raw", "tokens"].rows() == [("solo", 3, 15)]
