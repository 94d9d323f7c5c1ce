"""The Claude Code reader on logs that the real client wrote, whole and altered."""

import json
import random
import re
import shutil
import tarfile

import polars as pl
import pytest

import fullcount
from claude_lines import CLAUDE, SONNET, by_role, copy_logs, edit_lines, prompt, reasons, session_file, usage
from damage import line_at, parses
from fullcount.formats.claude_code.totals import COUNTS
from support import PUBLIC, analyse, assert_matches_truth, needs_public, served_tokens, truth, write

CAPTURES = sorted(path.parent for path in CLAUDE.glob("*/truth.csv"))


def served(capture, **where):
    return sum(served_tokens(row) for row in truth(CLAUDE / capture) if where.items() <= row.items())


def driver_file(folder):
    return min(folder.glob("*/*.jsonl"))


def without_totals(records):
    return [record for record in records if record["type"] != "cost-state"]


@pytest.mark.parametrize("capture", CAPTURES, ids=lambda path: path.name)
def test_capture_matches_what_the_server_served(capture):
    result = assert_matches_truth(capture)
    for role, tokens in by_role(result).items():
        assert tokens in (None, served(capture.name, role=role))


@pytest.mark.parametrize("name", ["subagents", "resume-fork", "compact-auto", "v2.1.76-resume-fork"])
def test_stdout_beside_the_session_files_counts_once(name):
    result = analyse(CLAUDE / name / "logs", CLAUDE / name / "stdout")
    assert result.arms["tokens"].item() == served(name)


@pytest.mark.parametrize("name", ["subagents", "resume-fork", "v2.1.76-resume-fork", "fork-agent-and-followup"])
def test_json_stdout_alone_gives_the_total_across_resumes_and_forks(name):
    result = analyse(CLAUDE / name / "stdout")
    assert result.arms["tokens"].item() == served(name)
    assert result.calls.is_empty()


@pytest.mark.parametrize("name", ["v2.1.76-compact-manual", "v2.1.76-subagents", "v2.0.50-subagents"])
def test_stdout_closes_what_an_older_client_left_out(name):
    result = analyse(CLAUDE / name / "logs", CLAUDE / name / "stdout")
    assert result.arms.select("tokens", "unlogged").row(0) == (served(name), None)


def test_pretty_printed_stdout(tmp_path):
    document = json.loads((CLAUDE / "solo/stdout/run1.json").read_text())
    for content in (document, [document]):
        result = analyse(write(tmp_path / "out.json", json.dumps(content, indent=2)))
        assert by_role(result) == {"driver": served("solo")}


def test_nested_child_hangs_under_its_own_parent():
    agents = analyse(CLAUDE / "subagents/logs").agents
    assert sorted(agents["parent_id"].drop_nulls().value_counts()["count"]) == [1, 3]
    assert agents["tokens"].sum() == served("subagents")


def test_a_session_file_named_alone_brings_its_children():
    assert analyse(driver_file(CLAUDE / "subagents/logs")).runs["tokens"].item() == served("subagents")


def test_missing_child_is_closed_by_the_total_and_a_gap_without_it(tmp_path):
    logs = copy_logs("subagents", tmp_path / "logs")
    next(logs.rglob("agent-a8ee*.jsonl")).unlink()
    assert by_role(analyse(logs)) == {role: served("subagents", role=role) for role in ("driver", "worker")}
    edit_lines(driver_file(logs), without_totals)
    result = analyse(logs)
    assert reasons(result) == ["child has no log of its own"]
    assert result.runs.select("tokens", "tokens_known").row(0) == (
        None,
        served("subagents") - served("subagents", agent="delta"),
    )


def test_fork_without_its_origin_keeps_the_spend_it_inherited(tmp_path):
    logs = copy_logs("resume-fork", tmp_path / "logs")
    origin = driver_file(logs)
    origin.unlink()
    shutil.rmtree(origin.with_suffix(""))
    assert analyse(logs).runs["tokens"].item() == served("resume-fork") - served("resume-fork", note="run 4")


def test_fork_total_is_not_used_when_its_origins_is_lost(tmp_path):
    logs = copy_logs("resume-fork", tmp_path / "logs")
    edit_lines(driver_file(logs), without_totals)
    assert analyse(logs).arms["tokens"].item() == served("resume-fork")


def test_a_total_does_not_close_a_placeholder_written_after_it(tmp_path):
    def resume_and_die(records):
        last = json.loads(json.dumps([record for record in records if record["type"] == "assistant"][-1]))
        last["message"] |= {"id": "msg_01AfterTheTotal000000000", "stop_reason": None}
        return [*records, last | {"requestId": "req_later", "timestamp": "2027-01-03T00:00:00Z", "uuid": "later"}]

    logs = copy_logs("solo", tmp_path / "logs")
    edit_lines(driver_file(logs), resume_and_die)
    result = analyse(logs)
    assert reasons(result) == ["output count is a placeholder or absent"]
    assert result.runs["wall_source"].item() == "timestamps"


def test_a_total_that_names_models_differently_never_doubles_the_calls(tmp_path):
    def rename(records):
        records[-1]["modelUsage"] = {f"gateway/{name}": counts for name, counts in records[-1]["modelUsage"].items()}
        return records

    logs = copy_logs("subagents", tmp_path / "logs")
    edit_lines(driver_file(logs), rename)
    assert analyse(logs).runs["tokens"].item() == served("subagents")


@pytest.mark.parametrize("damage", [-5, "many", 1.5, True, [3], 10**30, None])
def test_bad_count_is_never_zero(tmp_path, damage):
    def spoil(records):
        records = without_totals(records)
        last = [record for record in records if record["type"] == "assistant"][-1]["message"]["id"]
        for record in records:
            if record.get("message", {}).get("id") == last:
                record["message"]["usage"]["input_tokens"] = damage
        return records

    logs = copy_logs("solo", tmp_path / "logs")
    edit_lines(driver_file(logs), spoil)
    result = analyse(logs)
    assert result.runs.select("tokens", "tokens_known", "missing").row(0) == (None, served("solo") - 263, 1)
    assert result.calls["usage_status"][-1] == ("partial" if damage is None else "invalid")
    assert result.calls["input_tokens"][-1] is None
    assert damage is None or result.problems.select("file", "line").row(0) == result.calls.select("file", "line").row(
        -1
    )


@pytest.mark.parametrize("keep_total", [True, False])
def test_cut_lines_are_problems_and_gaps_unless_a_total_covers_them(tmp_path, keep_total):
    cut = []

    def spoil(records):
        first = next(record for record in records if record["type"] == "assistant")["message"]["id"]
        cut.extend(n for n, record in enumerate(records, 1) if record.get("message", {}).get("id") == first)
        kept = records if keep_total else without_totals(records)
        return [json.dumps(record)[:150] if n in cut else record for n, record in enumerate(kept, 1)]

    logs = copy_logs("solo", tmp_path / "logs")
    edit_lines(driver_file(logs), spoil)
    result = analyse(logs)
    assert result.problems["line"].to_list() == cut
    assert result.runs["tokens"].item() == (served("solo") if keep_total else None)


def test_broken_user_line_is_a_problem_and_no_gap(tmp_path):
    logs = copy_logs("solo", tmp_path / "logs")
    edit_lines(
        driver_file(logs), lambda rs: [json.dumps(r)[:-9] if "toolUseResult" in r else r for r in without_totals(rs)]
    )
    result = analyse(logs)
    assert result.runs["tokens"].item() == served("solo")
    assert set(result.problems["kind"]) == {"broken_line"}


def test_dropped_line_shows_in_the_chain_of_parents(tmp_path):
    logs = copy_logs("v2.1.76-resume-fork", tmp_path / "logs")
    edit_lines(
        driver_file(logs),
        lambda rs: [r for r in rs if r.get("message", {}).get("usage", {}).get("input_tokens") != 571],
    )
    assert "lines are missing from the log" in reasons(analyse(logs))


@pytest.mark.parametrize(
    "save",
    [
        lambda data: b"\xef\xbb\xbf" + data,
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: data.replace(b"\n", b"\n\n").rstrip(),
        lambda data: data.replace(b"}\n{", b"}{", 30),
        lambda data: data.replace(b"Review the", rb"Review \ud83d the"),
        lambda data: data + data,
    ],
    ids=["bom", "crlf", "blank lines", "objects on one line", "half an emoji", "written twice"],
)
def test_harmless_changes_to_a_file(tmp_path, save):
    log = driver_file(copy_logs("solo", tmp_path / "logs"))
    log.write_bytes(save(log.read_bytes()))
    result = analyse(log)
    assert (result.runs["tokens"].item(), result.problems.height) == (served("solo"), 0)


@pytest.mark.parametrize("old", ['"usage"', "_tokens", "cache_read_input_tokens"])
def test_renamed_usage_fields_give_gaps(tmp_path, old):
    log = driver_file(copy_logs("solo", tmp_path / "logs"))
    edit_lines(log, without_totals)
    log.write_text(log.read_text().replace(old, old.replace("s", "z")))
    assert analyse(log).runs.select("tokens", "missing").row(0) == (None, 4)


def test_stream_with_no_result_is_partial(tmp_path):
    log = next(copy_logs("stream-json-partial", tmp_path / "logs").iterdir())
    edit_lines(log, lambda records: [record for record in records if record["type"] != "result"])
    assert "session did not finish" in reasons(analyse(log))


def test_no_table_holds_text_or_an_absolute_path(tmp_path):
    fullcount.run(CLAUDE / "subagents", out=tmp_path, report=False)
    for table in fullcount.load(tmp_path).tables.values():
        text = table.write_json()
        assert not [secret for secret in ("demo files", "/srv/", str(CLAUDE)) if secret in text]


def unpack(name, folder):
    with tarfile.open(PUBLIC / name) as archive:
        archive.extractall(folder, filter="data")
    return folder


@needs_public
def test_public_transcripts_have_their_counted_calls(tmp_path):
    calls = analyse(unpack("claude-code-wild.tar.xz", tmp_path)).calls
    assert calls.height == 3749 + 61


@needs_public
def test_axi_study(tmp_path):
    result = analyse(unpack("axi-github.tar.xz", tmp_path))
    dollars = pl.col("cost_reported_usd", "cost_usd").round(2)
    assert result.arms.select("arm", "resolved_raw", "tokens", "wall_s", dollars).rows() == [
        ("axi", 85, 3_989_094, 1336.793, 4.26, 5.88),
        ("cli", 73, 4_050_144, 1476.076, 4.58, 6.31),
        ("mcp-no-toolsearch", 74, 17_426_588, 2903.386, 12.59, 15.53),
        ("mcp-with-code-mode", 71, 11_843_938, 3686.733, 8.54, 10.22),
        ("mcp-with-toolsearch", 70, 13_235_208, 3494.430, 12.45, 16.20),
    ]
    assert result.comparisons.filter(denominator="raw").select("wins", "losses").rows() == [
        (3, 0),
        (2, 3),
        (1, 1),
        (2, 3),
    ]
    assert result.problems.height == 156


@pytest.mark.parametrize("name", ["subagents", "stream-json"])
def test_log_cut_inside_any_line_is_never_wrong_and_exact(tmp_path, name):
    """Each cut is a study of its own, so that one pass covers them all."""
    source = CLAUDE / name / "logs"
    log = max(source.rglob("*.jsonl"), key=lambda path: path.stat().st_size)
    lines = log.read_bytes().splitlines(keepends=True)
    for number, line in enumerate(lines):
        folder = copy_logs(name, tmp_path / str(number))
        (folder / log.relative_to(source)).write_bytes(b"".join(lines[:number]) + line[:-5])
        write(folder / "study.toml", "")
    studies = analyse(tmp_path).studies
    assert studies["runs"].count() > 40
    assert set(studies["tokens"]) <= {None, served(name)}


@pytest.mark.parametrize("lost", [272, 308])
def test_call_torn_in_the_origin_and_whole_in_its_fork_counts_once(tmp_path, lost):
    def tear(records):
        return [
            json.dumps(r)[:99] if r.get("message", {}).get("usage", {}).get("input_tokens") == lost else r
            for r in records
        ]

    edit_lines(driver_file(copy_logs("resume-fork", tmp_path)), tear)
    assert analyse(tmp_path).runs["tokens"].to_list() == analyse(CLAUDE / "resume-fork/logs").runs["tokens"].to_list()


@pytest.mark.parametrize("left", [usage(0, 0, 0, 0), None])
def test_total_that_lacks_a_call_does_not_close_it(tmp_path, left):
    def forget_last_call(records):
        last = dict([record for record in records if record["type"] == "assistant"][-1]["message"])
        total = records[-1]["modelUsage"][last["model"]]
        for theirs, ours in zip(COUNTS, usage(), strict=True):
            total[theirs] -= last["usage"][ours]
        total["inputTokens"] += 9 if left else 0  # a side call leaves a rest, which is still not that call
        for record in records:
            if record.get("message", {}).get("id") == last["id"]:
                record["message"]["usage"] = left
        return records

    edit_lines(driver_file(copy_logs("solo", tmp_path)), forget_last_call)
    assert reasons(analyse(tmp_path)) == ["call has no usage"]


@pytest.mark.parametrize("own", [usage(0, 0, 0, 0), usage()])
def test_result_with_an_empty_total_is_not_exact(tmp_path, own):
    result = json.loads((CLAUDE / "solo/stdout/run1.json").read_text())
    session = [{"type": "system", "subtype": "init", "session_id": result["session_id"]}]
    write(tmp_path / "out.jsonl", [*session, result | {"modelUsage": {}, "usage": own}])
    assert analyse(tmp_path).runs["tokens"].item() is None


@pytest.mark.parametrize(("searches", "status"), [(0, "priced"), ("two", "estimated"), (-1, "estimated")])
def test_total_with_an_unreadable_search_count_is_not_priced_as_if_it_had_none(tmp_path, searches, status):
    counts = {"inputTokens": 90, "cacheCreationInputTokens": 0, "cacheReadInputTokens": 0, "outputTokens": 9}
    total = {"type": "cost-state", "modelUsage": {SONNET: counts | {"webSearchRequests": searches, "costUSD": 0.02}}}
    write(tmp_path / "s1.jsonl", [prompt(), total])
    assert analyse(tmp_path).runs["tokens", "price_status"].row(0) == (99, status)


def test_a_span_torn_out_of_a_session_never_leaves_a_wrong_exact_total(tmp_path):
    chance = random.Random(1)
    for capture in ("solo", "v2.1.76-resume-fork"):
        for copy in range(60):
            logs = copy_logs(capture, tmp_path / capture / f"{capture}-{copy}")
            write(logs / "study.toml", "")
            file = chance.choice(sorted(logs.rglob("*.jsonl")))
            whole = b"".join(line for line in file.read_bytes().splitlines(True) if b'"cost-state"' not in line)
            while True:
                # From a line with no usage, so that only what is lost with it can show the gap.
                start = chance.choice([found.end() for found in re.finditer(rb'"type":"user"', whole)])
                start += chance.randrange(whole.index(b"\n", start) - start)
                torn = whole[:start] + whole[start + chance.choice((2000, 4000, 8000)) :]
                if not parses(line_at(torn, start)):
                    break
            file.write_bytes(torn)
        exact = analyse(tmp_path / capture).studies["tokens"].drop_nulls()
        assert set(exact) <= {analyse(CLAUDE / capture / "logs").studies["tokens"].item()}


def test_a_tool_result_that_ends_as_a_later_prompt_is_a_gap(tmp_path):
    (file,) = copy_logs("v2.1.76-compact-manual", tmp_path).glob("*/*.jsonl")
    whole = file.read_text()
    file.write_text(whole[: whole.index("sample file b")] + whole[whole.index("</command-args>") :])
    assert "unreadable line that may have held usage" in reasons(analyse(tmp_path))


@pytest.mark.parametrize("split, tokens", [(0, 15), (900, None)])
def test_an_absent_cache_write_count_is_zero_unless_its_split_says_otherwise(tmp_path, split, tokens):
    counts = usage(written=None, cache_creation={"ephemeral_1h_input_tokens": split, "ephemeral_5m_input_tokens": 0})
    assert analyse(session_file(tmp_path, "s1", counts)).runs["tokens"].item() == tokens


def test_a_tool_result_broken_within_its_text_is_only_a_problem(tmp_path):
    file = driver_file(copy_logs("solo", tmp_path))
    lines = [line for line in file.read_text().splitlines(True) if '"cost-state"' not in line]
    file.write_text("".join(lines).replace("sample file e", 'sample "file e'))
    result = analyse(tmp_path)
    assert result.problems["kind", "line"].rows() == [("broken_line", 47)]
    assert result.runs["tokens"].item() == served("solo")


def test_a_fork_that_lost_the_end_of_its_copied_history_does_not_count_it_again(tmp_path):
    fork = next(
        file for file in copy_logs("resume-fork", tmp_path).glob("*/*.jsonl") if "requestSessionId" in file.read_text()
    )
    lines = fork.read_text().splitlines(True)
    copied = [number for number, line in enumerate(lines) if "requestSessionId" in line and '"assistant"' in line]
    fork.write_text("".join([*lines[: copied[-4]], lines[copied[-4]][:500] + "\n", *lines[copied[-1] + 1 :]]))
    assert analyse(tmp_path).studies["tokens", "tokens_known"].row(0) == (None, served("resume-fork"))


@pytest.mark.parametrize(
    "model",
    ["/home/ada/models/qwen", "C:\\Users\\ada\\qwen", "file:///home/ada/qwen", "~ada/m/qwen", "vllm:/home/ada/qwen"],
)
def test_a_local_models_folder_reaches_no_table(tmp_path, model):
    result = analyse(session_file(tmp_path, "s1", usage(), model=model))
    assert result.calls["model"].to_list() == result.ledger["model"].to_list() == ["qwen"]
