import gzip
import json
import random
import re

import pytest

from escapes import content_of
from eval_support import assert_exact_runs_are_right, assert_roles_match, assert_runs_match, by_run, served_by_run
from otel_spans import ANTHROPIC, agent, batch, chat, span, usage
from support import CAPTURES, analyse, assert_matches_truth, write

DELEGATE = CAPTURES / "otel" / "delegate"
DOUBLE_WRAPPED = CAPTURES / "otel" / "double-wrapped"
each_capture = pytest.mark.parametrize("capture", [DELEGATE, DOUBLE_WRAPPED], ids=lambda capture: capture.name)
JUDGES = '[otel]\njudges = ["grader"]\n'


def lines(capture):
    return (capture / "logs/traces.jsonl").read_text().splitlines(keepends=True)


def single_spans(capture):
    """A batch for each span, in the order that they ended."""
    groups = [group for line in lines(capture) for group in json.loads(line)["resourceSpans"]]
    spans = [(scoped["scope"], item) for group in groups for scoped in group["scopeSpans"] for item in scoped["spans"]]
    return [batch(item, scope=scope) for scope, item in sorted(spans, key=lambda pair: pair[1]["endTimeUnixNano"])]


@pytest.fixture
def read(tmp_path):
    return lambda *spans: analyse(write(tmp_path / "traces.jsonl", [batch(*spans)]), basis="total")


@each_capture
def test_real_traces(capture):
    result = assert_matches_truth(capture)
    assert_runs_match(capture, result)
    assert result.problems.is_empty()


@pytest.mark.parametrize(("capture", "spans_per_file"), [(DELEGATE, 1), (DOUBLE_WRAPPED, 7)])
def test_files_rotated_in_mid_trace(tmp_path, capture, spans_per_file):
    spans = single_spans(capture)
    for start in range(0, len(spans), spans_per_file):
        write(tmp_path / f"traces.jsonl.{start}", spans[start : start + spans_per_file])
    result = analyse(write(tmp_path / "study.toml", JUDGES))
    assert_runs_match(capture, result)
    assert_roles_match(capture, result)


def test_one_pretty_printed_document_beside_a_copy(tmp_path):
    groups = [group for line in lines(DELEGATE) for group in json.loads(line)["resourceSpans"]]
    document = write(tmp_path / "traces.json", json.dumps({"resourceSpans": groups}, indent=2))
    assert_runs_match(DELEGATE, analyse(document))
    write(tmp_path / "again.jsonl", "".join(lines(DELEGATE)[::-1] * 2))
    assert_runs_match(DELEGATE, analyse(tmp_path))


def test_cache_is_not_added_to_an_input_that_holds_it(read):
    cache = {"gen_ai.usage.cache_read.input_tokens": 128_955, "gen_ai.usage.cache_creation.input_tokens": 1_253}
    calls = read(chat("a", None, 130_213, 7, cache)).calls
    assert calls.select("input_tokens", "cache_read_tokens", "cache_write_tokens").rows() == [(5, 128_955, 1_253)]


def test_an_absent_cache_count_is_unknown(read):
    assert read(chat("a", None, 100, 10)).runs.select("tokens", "cache_read_tokens").rows() == [(110, None)]


def test_stacked_spans_count_once_and_must_agree(read):
    inner = chat("inner", "http", 100, 10, {"gen_ai.usage.cache_read.input_tokens": 40})
    result = read(chat("outer", None, 100, 10), span("http", "outer"), inner)
    assert result.calls.select("total_tokens", "cache_read_tokens").rows() == [(110, 40)]
    result = read(chat("outer", None, 90, 10), span("http", "outer"), inner)
    assert (result.runs["tokens"].item(), result.problems["kind"].to_list()) == (None, ["disagreement"])


def test_a_span_that_adds_up_several_requests_is_not_one(read):
    result = read(chat("outer", None, 300, 30), chat("a", "outer", 100, 10), chat("b", "outer", 200, 20))
    assert sorted(result.calls["total_tokens"]) == [110, 220]


def test_a_response_id_joins_twins_but_not_different_calls(read):
    same = {"gen_ai.response.id": "chatcmpl-000000000000000000000000"}
    calls = [chat("a", "root", 100, 10, same), chat("b", "root", 100, 10, same), chat("c", "root", 100, 20, same)]
    assert sorted(read(span("root"), *calls).calls["total_tokens"]) == [110, 120]


def test_two_instrumentations_that_disagree_still_describe_one_call(tmp_path):
    same = {"gen_ai.response.id": "msg_1"}
    batches = [
        batch(span("root"), chat("a", "root", 100, 10, same), scope=ANTHROPIC),
        batch(chat("b", "root", 60, 1, same), scope={"name": "client"}),
    ]
    assert analyse(write(tmp_path / "traces.jsonl", batches)).calls["total_tokens"].to_list() == [110]


def test_a_stack_that_rotation_splits(tmp_path):
    named = {"gen_ai.response.id": "chatcmpl-000000000000000000000001"}
    write(tmp_path / "1.jsonl", [batch(chat("inner", "outer", 100, 10, named))])
    write(tmp_path / "2.jsonl", [batch(chat("outer", None, 100, 10))])
    assert analyse(tmp_path).runs["tokens"].to_list() == [110]
    write(tmp_path / "1.jsonl", [batch(chat("a", "outer", 40, 4), chat("b", "outer", 60, 6))])
    assert analyse(tmp_path).runs["tokens"].to_list() == [None]


@pytest.mark.parametrize(("error", "tokens"), [("RateLimitError", 110), ("429", 110), ("APITimeoutError", None)])
def test_only_a_refused_request_is_free(read, error, tokens):
    failed = chat("a", "root", values={"error.type": error}, status={"code": 2})
    assert read(span("root"), failed, chat("b", "root", 100, 10)).runs["tokens"].item() == tokens


@pytest.mark.parametrize(("total", "tokens"), [(100, 330), (310, 330), (500, None)])
def test_an_agents_total_may_or_may_not_hold_its_delegates(read, total, tokens):
    result = read(
        agent("lead", None, usage(total, 10 if total == 100 else 20)),
        chat("a", "lead", 100, 10),
        agent("remote", "lead", usage(200, 20)),
    )
    assert result.runs.select("tokens", "tokens_known", "calls").rows() == [(tokens, 330, 1)]


def test_the_study_file_names_the_attributes(tmp_path):
    spans = [span("experiment")]
    for task, passed in ((1, "PASS"), (2, "fail")):
        values = {"task": task, "ok": passed, "points": task / 4}
        spans += [span(f"run{task}", "experiment", values), chat(f"c{task}", f"run{task}", 100 * task, 1)]
    write(tmp_path / "traces.jsonl", [batch(*spans, resource={"design": "swarm"})])
    study = write(tmp_path / "study.toml", '[otel]\narm="design"\ninstance="task"\nresolved="ok"\nscore="points"')
    assert analyse(study).runs.select("arm", "instance", "tokens", "resolved", "score").rows() == [
        ("swarm", "1", 101, True, 0.25),
        ("swarm", "2", 201, False, 0.5),
    ]


def test_graded_traces_with_no_attempt_are_separate_attempts(read):
    spans = [
        item
        for trace, resolved in (("t1", True), ("t2", False))
        for item in (
            span("root", None, {"experiment.instance": "q", "experiment.resolved": resolved}, trace),
            chat("a", "root", 100, 10, trace=trace),
        )
    ]
    assert read(*spans).runs.select("attempt", "tokens", "resolved").rows() == [(1, 110, True), (2, 110, False)]


def test_a_killed_run_and_a_loop_of_parents_are_not_exact(read):
    assert read(chat("a", "gone", 100, 10)).runs.select("tokens", "tokens_known").rows() == [(None, 110)]
    assert read(chat("a", "b", 100, 10), span("b", "a")).runs.select("tokens", "tokens_known").rows() == [(None, 110)]


@pytest.mark.parametrize(("values", "tokens"), [({}, None), ({"experiment.instance": "q"}, 110)])
def test_a_caller_in_another_process_is_missing_unless_the_run_begins_here(read, values, tokens):
    assert read(chat("a", "caller", 100, 10, values, flags=0x300)).runs["tokens"].item() == tokens


def test_a_broken_line_spares_the_runs_that_it_cannot_hold(tmp_path):
    text = lines(DELEGATE)
    text[0] = text[0][:3000] + "\n"
    result = analyse(write(tmp_path / "traces.jsonl", "".join(text)))
    tokens = by_run(result, "tokens")
    assert tokens["team", "q-3", 1] == served_by_run(DELEGATE)["team", "q-3", 1]
    assert result.runs["tokens"].null_count()
    assert ("broken_line", 1) in result.problems.select("kind", "line").rows()
    assert_exact_runs_are_right(DELEGATE, result)


def test_a_cut_archive_keeps_what_it_has(tmp_path):
    packed = gzip.compress("".join(lines(DELEGATE)).encode())
    (tmp_path / "traces.jsonl.gz").write_bytes(packed[: len(packed) * 2 // 3])
    result = analyse(tmp_path)
    assert 0 < result.runs["tokens"].null_count() < result.runs.height
    assert_exact_runs_are_right(DELEGATE, result)


def test_renamed_usage_attributes_are_gaps(tmp_path):
    text = "".join(lines(DELEGATE)).replace("usage.input_tokens", "usage.tokens_in")
    assert analyse(write(tmp_path / "traces.jsonl", text)).runs["tokens"].to_list() == [None] * 6


@each_capture
@pytest.mark.parametrize("seed", range(2))
def test_lost_spans_never_give_a_wrong_exact_total(tmp_path, capture, seed):
    rng = random.Random(seed)
    spans = single_spans(capture)
    for _ in range(5):
        spans.pop(rng.randrange(len(spans)))
    rng.shuffle(spans)
    assert_exact_runs_are_right(capture, analyse(write(tmp_path / "traces.jsonl", spans), basis="total"))


def test_long_numbers_name_different_instances(read):
    spans = [
        chat(name, None, 100, 10, {"experiment.instance": float(name)}, trace=name) for name in ("1234567", "1234568")
    ]
    assert read(*spans).runs["instance"].to_list() == ["1234567", "1234568"]


TOOL = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "ls"}
ASKED = TOOL | {"gen_ai.tool.call.id": "call_1"}
TOOL_RESULT = {"role": "tool", "parts": [{"type": "tool_call_response"}]}


@pytest.mark.parametrize(
    ("before", "prompt", "tokens"),
    [
        (ASKED, {}, None),
        (TOOL, {}, 110),
        ({}, {"llm.input_messages.10.message.role": "tool", "llm.input_messages.9.message.role": "assistant"}, None),
        ({}, {"llm.input_messages.10.message.role": "user", "llm.input_messages.9.message.role": "tool"}, 110),
        ({}, {"gen_ai.input.messages": json.dumps([{"role": "user"}, TOOL_RESULT])}, None),
        ({}, {"gen_ai.input.messages": json.dumps([TOOL_RESULT, {"role": "user"}])}, 110),
    ],
)
def test_a_run_that_begins_with_a_tool_that_a_model_asked_for_has_lost_calls(read, before, prompt, tokens):
    spans = span("root", during=(0, 9)), span("tool", "root", before, during=(2, 3))
    later = chat("b", "root", 100, 10, prompt, during=(4, 5))
    assert read(*spans, later).runs["tokens"].item() == tokens
    assert read(*spans, chat("a", "root", 50, 5), later).runs["tokens"].item() == 165


def test_a_run_may_go_on_in_a_second_trace_once_a_tool_is_approved(read):
    run = {"experiment.instance": "q1"}
    first = span("root", None, run), chat("a", "root", 50, 5)
    second = span("again", None, run, "u", (2, 9)), span("tool", "again", ASKED, "u", (2, 3))
    assert read(*first, *second, chat("b", "again", 100, 10, trace="u", during=(4, 5))).runs["tokens"].item() == 165


@pytest.mark.parametrize(
    ("error", "tokens"),
    [("ModelConnectionError", None), ("ModelAPIError", None), ("RateLimitError", 110), ("ValueError", 110)],
)
def test_a_request_that_stopped_an_agent_may_have_no_span(read, error, tokens):
    stopped = agent("solo", None, {"error.type": error, **usage(100, 10)})
    assert read(stopped, chat("a", "solo", 100, 10)).runs["tokens"].item() == tokens


def test_a_log_that_has_lost_its_first_agent_is_not_exact_unless_another_file_holds_it(tmp_path):
    first, *rest = lines(DOUBLE_WRAPPED)  # what is left of the first run is its grader
    (tmp_path / "traces.1.jsonl").write_text("".join(rest))
    whole = analyse(DOUBLE_WRAPPED / "logs").runs.select("run_id", "tokens").rows()
    assert analyse(tmp_path).runs.select("run_id", "tokens").rows() == [("solo/q-1/1", None), *whole[1:]]
    (tmp_path / "traces.0.jsonl").write_text(first)
    assert analyse(tmp_path).runs.select("run_id", "tokens").rows() == whole


def test_a_judge_does_not_open_a_run_of_any_arm(tmp_path):
    (tmp_path / "traces.jsonl").write_text("".join(lines(DOUBLE_WRAPPED)[5:]))  # from the grader of solo's last run
    assert analyse(write(tmp_path / "study.toml", JUDGES)).runs.filter(arm="solo")["tokens"].to_list() == [None]


@pytest.mark.parametrize(
    ("name", "lost"),
    [("langgraph-supervisor", 14), ("langgraph-workers-as-tools", 18), ("openai-agents-handoff-tool", 13)],
)
def test_a_step_or_a_handoff_shows_that_the_work_before_it_is_lost(tmp_path, name, lost):
    spans = content_of(CAPTURES / "otel" / name / "logs/traces.jsonl.zst").decode().splitlines(keepends=True)
    trace = re.search(r'"traceId": ?"(\w+)"', spans[lost + 1])[1]
    log = write(tmp_path / "2.jsonl", "".join(line for line in spans[lost:] if trace in line))
    assert analyse(log).runs["tokens"].to_list() == [None]
    write(tmp_path / "1.jsonl", "".join(line for line in spans[:lost] if trace in line))
    assert analyse(tmp_path).runs["confidence"].to_list() == ["exact"]


def test_a_graph_with_checkpoints_counts_its_steps_on_from_an_earlier_trace(tmp_path):
    spans = content_of(CAPTURES / "otel/langgraph-workers-as-tools/logs/traces.jsonl.zst").decode()
    resumed = spans.replace(r"\"langgraph_step\": ", r"\"thread_id\": \"1\", \"langgraph_step\": 1")
    assert resumed != spans
    assert analyse(write(tmp_path / "traces.jsonl", resumed)).studies["tokens"].item() == 135_935


def node(name, parent, step, namespace, *path, **more):
    metadata = {"langgraph_step": step, "langgraph_path": path, "langgraph_checkpoint_ns": namespace} | more
    return span(name, parent, {"metadata": json.dumps(metadata)})


@pytest.mark.parametrize(
    ("extra", "tokens"),
    [
        (node("task", "b", 2, "b:1|task:1", "__pregel_push", ["__pregel_pull", "b"], 0, True), 110),
        (node("handler", "graph", 2, "b:1|handler:1", "__pregel_pull", "b", "node_error_handler", False), 110),
        (node("untraced", None, 5, "e:1", "__pregel_pull", "e"), 110),
        (node("sent", "graph", 5, "sent:1", "__pregel_push", 0, False), None),
        (node("inner", "b", 2, "b:1|inner:1", "__pregel_pull", "inner"), None),
    ],
)
def test_only_a_graphs_own_nodes_number_its_steps(tmp_path, extra, tokens):
    first = node("a", "graph", 1, "a:1", "__pregel_pull", "a", thread_id="a label")
    spans = span("graph"), first, node("b", "graph", 2, "b:1", "__pregel_pull", "b"), chat("c", "b", 100, 10), extra
    assert analyse(write(tmp_path / "traces.jsonl", [batch(*spans)])).studies["tokens"].item() == tokens


@pytest.mark.parametrize(
    ("result", "later", "tokens"),
    [({}, None, None), ({"output.value": ""}, None, 110), ({}, "t", 132), ({}, "another trace", 132)],
)
def test_a_run_that_ends_waiting_for_approval_may_have_gone_on_untraced(tmp_path, result, later, tokens):
    named = {"experiment.instance": "task"}
    calls = [span("run", None, named), chat("asks", "run", 100, 10)]
    if later:
        calls += [span("run", None, named, later), chat("resumed", "run", 20, 2, trace=later, during=(4, 5))]
    tool = span("tool", "run", {"openinference.span.kind": "TOOL", "input.value": "{}"} | result, during=(2, 3))
    log = [batch(*calls), batch(tool, scope={"name": "openinference.instrumentation.openai_agents"})]
    assert analyse(write(tmp_path / "traces.jsonl", log)).studies["tokens"].item() == tokens
