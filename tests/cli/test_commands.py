"""run, explain, check, init and example, as a user meets them."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import fullcount
from claude_lines import CLAUDE, copy_logs, session_file, usage
from fullcount import summary
from fullcount.cli import main
from support import CAPTURES, EXAMPLE, analyse, cli, write


@pytest.fixture(scope="module")
def replay():
    return analyse(EXAMPLE)


def words(text):
    return " ".join(str(text).split())


def test_newcomer_runs_and_checks_the_example():
    assert cli("example").returncode == 0
    done = cli("run", "swe-replay")
    for expected in ("675,412", "1,722,390", "2.55x", "0.83x", "2.42x", "7/12", "4/10", "p = 0.25", "gold patch"):
        assert expected in words(done.stdout)
    assert "leaves out solo's 15,839,680 cache reads. The count for supervisor's driver" in words(done.stdout)
    assert "they differ on 3 instances, and the test needs 6" in words(done.stdout)
    assert len(done.stdout.splitlines()) <= 37  # at 80 columns, none of which wraps
    assert "Success within a budget" in cli("run", "swe-replay", "--full").stdout
    assert "1,722,390" in Path("reports/swe-replay/report.md").read_text()
    assert cli("check", "data/derived/swe-replay", "--claims", "swe-replay/claims.toml").returncode == 0
    unpriced = cli("check", "data/derived/swe-replay")
    assert (unpriced.returncode, "solo is not fully priced" in unpriced.stdout) == (1, True)


def test_json_summary_and_nothing_outside_out(tmp_path, capsys):
    assert main(["run", str(CLAUDE / "sigkill/logs"), "--out", str(tmp_path), "--no-report", "--json"]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert (printed["arms"][0]["tokens"], printed["arms"][0]["tokens_known"]) == (None, 85_814)
    assert "85,814 tokens were counted" in printed["summary"]["answer"][0]
    assert [path.name for path in tmp_path.iterdir()] == ["derived"]
    assert not [*Path().iterdir(), *Path.home().iterdir()]


def test_load_gives_back_every_table(tmp_path):
    result = fullcount.run(EXAMPLE, out=tmp_path, report=False)
    loaded = fullcount.load(tmp_path / "derived")
    assert list(loaded.tables) == list(result.tables)
    assert all(table.equals(loaded.tables[name]) for name, table in result.tables.items())


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "no such file"),
        ("", "a.jsonl: the file is empty"),
        ('{"x": 1}', "not a format"),
        ('{"parentUuid":null,"mess', "a.jsonl:1"),
    ],
)
def test_unusable_input_exits_2_with_its_cause(tmp_path, capsys, content, cause):
    if content is not None:
        write(tmp_path / "logs/a.jsonl", content)
    assert main(["run", str(tmp_path / "logs")]) == 2
    assert cause in capsys.readouterr().err
    assert not list(Path().iterdir())


def test_names_cannot_drive_the_terminal_or_markdown(tmp_path):
    write(tmp_path / "t.csv", 'arm,instance,resolved\n"\x1b[2J<b>|*x*",a,1\n')
    result = analyse(tmp_path / "t.csv")
    assert "\x1b" not in summary.as_text(result)
    assert r"&lt;b&gt;\|\*x\*" in summary.as_markdown(summary.describe(result))


def test_explain_reaches_each_call_gap_and_naive_count():
    result = analyse(CLAUDE / "sigkill/logs")
    text = str(fullcount.explain(result, "default"))
    for file, line in result.ledger.drop_nulls("line")["file", "line"].iter_rows():
        assert f"{file}:{line}" in text
    assert "gap: child did not finish" in text
    assert f"{result.runs['naive_tokens'].item():,} about 38,240" in words(text)
    assert set(fullcount.explain(result, role="worker").ledger["role"]) == {"worker"}
    with pytest.raises(fullcount.InputError, match="did you mean `worker`"):
        fullcount.explain(result, "workers")


def test_explain_shows_incomplete_runs_first_and_no_bound_as_a_bare_number():
    runs = {"arm": "a", "instance": [f"t{number:02}" for number in range(30)], "tokens": [100] * 29 + [None]}
    text = words(fullcount.explain(fullcount.from_runs(runs | {"driver_tokens": runs["tokens"]}), "a"))
    assert text.index("Run a/t29/1") < text.index("Run a/t00/1")
    assert "no lines to sum at least 2,900" in text


@pytest.mark.parametrize(
    ("limits", "failure"),
    [
        ({"budgets": {"tokens": 1_722_390}, "ratios": {"wall_s": 2.5}}, None),
        ({"budgets": {"tokens": 1_722_389}}, "supervisor's tokens is 1,722,390, over"),
        ({"budgets": {"tokens": 700_000}, "arm": "solo"}, None),
        ({"budgets": {"cost_usd": 1e9}}, "cost_usd is unknown"),
        ({"ratios": {"tokens": 2.5}}, "tokens ratio to solo is 2.55"),
        ({"ratios": {"cost_usd": 1e9}}, "ratio to solo is unknown"),
        ({"ratios": {"tokens": 9}, "arm": "solo"}, "there is no tokens ratio"),
    ],
)
def test_budgets(replay, limits, failure):
    verdict = fullcount.check(replay, allow=["unpriced"], **limits)
    assert bool(verdict) == (failure is None)
    assert failure is None or failure in verdict.failures[0]


def test_partial_result_fails_and_never_passes_a_budget():
    result = analyse(CLAUDE / "sigkill/logs")
    assert "child did not finish" in fullcount.check(result).failures[0]
    assert fullcount.check(result, allow=["partial", "unpriced"])
    assert not fullcount.check(result, allow=["partial", "unpriced"], budgets={"tokens": 1e12})


@pytest.mark.parametrize(
    ("claim", "holds"), [("2.55", True), ("2.6", True), ("2.56", False), ("2.5500", False), ('"unknown"', False)]
)
def test_claim_holds_to_its_written_digits(replay, tmp_path, claim, holds):
    claims = write(tmp_path / "c.toml", f'[[ratios]]\nmetric = "tokens"\ndenominator = "raw"\nratio = {claim}')
    assert bool(fullcount.check(replay, allow=["unpriced"], claims=claims)) == holds


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[[arms]]\ntokens = 1", "also give arm"),
        ('[[arms]]\narm = "solo"\ntoken = 1', "did you mean `tokens`"),
        ("[[arm]]", "`arms`"),
    ],
)
def test_mistyped_claims(replay, tmp_path, text, message):
    with pytest.raises(fullcount.InputError, match=message):
        fullcount.check(replay, claims=write(tmp_path / "c.toml", text))


@pytest.mark.parametrize(
    "layout",
    [
        "runs/{arm}/{instance}/run{attempt}/out.jsonl",
        "{instance}/{arm}/{attempt}/.claude/projects/-srv-x/{session}.jsonl",
        "logs/{arm}/{instance}/attempt-{attempt}.jsonl",
        "{arm}__{instance}__{attempt}.jsonl",
        "{arm}/seed{attempt}/{instance}/{session}.jsonl",
    ],
)
def test_init_finds_the_layout(tmp_path, layout):
    runs = [
        (arm, instance, attempt) for arm in ("plain", "tools") for instance in ("x1", "x2", "x3") for attempt in (1, 2)
    ]
    for number, (arm, instance, attempt) in enumerate(runs):
        session = f"{number:08x}-aaaa-bbbb-cccc-000000000000"
        target = tmp_path / layout.format(arm=arm, instance=instance, attempt=attempt, session=session)
        session_file(target.parent, session, usage()).rename(target)
    started = fullcount.init(tmp_path)
    assert (started.formats, started.arms) == ({"claude_code": 12}, {"plain": 6, "tools": 6})
    assert analyse(tmp_path).runs["arm", "instance", "attempt"].rows() == runs
    with pytest.raises(fullcount.InputError, match="exists"):
        fullcount.init(tmp_path)


@pytest.mark.parametrize(
    "logs",
    sorted(next(harness.glob("*/logs")) for harness in CAPTURES.glob("*/")),
    ids=lambda path: path.parent.parent.name,
)
def test_init_loses_nothing_of_any_harness(tmp_path, logs):
    shutil.copytree(logs, tmp_path / "logs")
    assert main(["init", str(tmp_path / "logs")]) == 0
    assert analyse(tmp_path / "logs").arms["tokens_known"].sum() == analyse(logs).arms["tokens_known"].sum()


def test_init_joins_an_outcome_table_to_the_logs(tmp_path):
    copy_logs("solo", tmp_path / "fix-1/base")
    copy_logs("subagents", tmp_path / "fix-1/wide")
    write(tmp_path / "results.csv", "condition;task;success\nbase;fix-1;Pass\nwide;fix-1;Fail\n")
    fullcount.init(tmp_path)
    assert analyse(tmp_path).arms["arm", "tokens", "resolved_raw"].rows() == [
        ("base", 101_246, 1),
        ("wide", 402_042, 0),
    ]


def test_file_name_that_is_not_utf8_is_a_problem_and_a_gap(tmp_path):
    session_file(tmp_path, "s1", usage())
    session_file(tmp_path, "s2", usage()).rename(tmp_path / "caf\udce9.jsonl")
    result = fullcount.run(tmp_path, report=False)
    assert result.problems["file", "detail"].rows() == [(r"caf\xe9.jsonl", "its name is not UTF-8")]
    assert result.arms["tokens", "tokens_known"].row(0) == (None, 15)


def test_reading_a_stored_result_does_not_wait_for_pandera(tmp_path):
    fullcount.run(EXAMPLE, out=tmp_path, report=False)
    code = "import fullcount as f, sys; r = f.load(sys.argv[1]); f.check(r), str(r); print('pandera' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code, tmp_path], text=True) == "False\n"


@pytest.mark.parametrize("command", ["check out", "explain out", "diff out out", "report out"])
def test_damage_to_a_table_is_named_though_tables_are_decoded_late(tmp_path, capsys, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    fullcount.run(EXAMPLE, out="out", report=False)
    table = tmp_path / "out/derived/ledger.parquet"
    data = table.read_bytes()
    table.write_bytes(data[:4] + b"\xff" * 200 + data[204:])
    assert main(command.split()) == 2
    assert "ledger.parquet cannot be read" in capsys.readouterr().err
