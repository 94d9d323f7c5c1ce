"""What each instrumentation's spans mean, and which of them are one call."""

import json
import random
from collections import Counter, defaultdict

import pytest

from eval_support import assert_roles_match, by_run, served_by_run
from fullcount.common.compression import zstd
from otel_spans import ANTHROPIC, CLIENT, batch, chat, span, usage
from support import CAPTURES, analyse, assert_matches_truth, served_tokens, truth, write

OTEL = CAPTURES / "otel"
WRITERS = OTEL / "instrumentations"
LANGGRAPH = OTEL / "langgraph-workers-as-tools"
OTHER = {"name": "someone-else", "version": "1.0"}
READ = "gen_ai.usage.cache_read.input_tokens"
KINDS = ("input", "cache_write", "cache_read", "output")


@pytest.fixture
def read(tmp_path):
    def result(*batches, study=""):
        write(tmp_path / "traces.jsonl", batches)
        return analyse(write(tmp_path / "study.toml", study), basis="total")

    return result


def tokens(result):
    return result.runs["tokens"].to_list()


def single_spans(capture):
    """A batch for each span, in the order that they ended."""
    lines = zstd.decompress((capture / "logs/traces.jsonl.zst").read_bytes()).splitlines()
    groups = [scoped for line in lines for group in json.loads(line)["resourceSpans"] for scoped in group["scopeSpans"]]
    spans = [(item, scoped["scope"]) for scoped in groups for item in scoped["spans"]]
    return [batch(item, scope=scope) for item, scope in sorted(spans, key=lambda pair: pair[0]["endTimeUnixNano"])]


def test_real_instrumentations():
    """Each arm is an instrumentation, and each instance an API used in one way. `whole`: its spans show all of it."""
    result = analyse(WRITERS / "traces.jsonl.zst", basis="total")
    served = defaultdict(list)
    for row in truth(WRITERS):
        served[row["arm"], row["instance"]].append(row)
    runs = {(run["arm"], run["instance"]): run for run in result.runs.iter_rows(named=True)}
    by_workers = Counter()
    for run_id, count in result.calls.filter(role="worker").select("run_id", "total_tokens").drop_nulls().rows():
        by_workers[run_id] += count
    for name, rows in served.items():
        run, total = runs[name], sum(map(served_tokens, rows))
        assert run["tokens_known"] <= total, name
        assert run["tokens"] == (total if rows[0]["whole"] == "1" else None), name
        if run["tokens"]:
            assert all(run[f"{kind}_tokens"] in (None, sum(int(row[kind]) for row in rows)) for kind in KINDS), name
            assert by_workers[run["run_id"]] == sum(served_tokens(row) for row in rows if row["role"] == "worker"), name


@pytest.mark.parametrize("capture", sorted(OTEL.glob("*/logs/*.zst")), ids=lambda path: path.parts[-3])
def test_real_frameworks(capture):
    capture = capture.parent.parent
    result = assert_matches_truth(capture)
    if capture.name != "triple-wrapped":  # its judge is not declared
        assert_roles_match(capture, result)
    lacking = {(row["arm"], row["instance"], 1) for row in truth(capture) if row["on_disk"] == "none" and row["input"]}
    assert Counter(tokens(result)) == Counter(
        None if run in lacking else n for run, n in served_by_run(capture).items()
    )


@pytest.mark.parametrize("spans_per_file", [1, 5])
@pytest.mark.parametrize("name", ["langgraph-supervisor", LANGGRAPH.name, "openai-agents-handoff-tool"])
def test_twins_and_roles_survive_rotation(tmp_path, name, spans_per_file):
    spans = single_spans(OTEL / name)
    for start in range(0, len(spans), spans_per_file):
        write(tmp_path / f"traces.jsonl.{start}", spans[start : start + spans_per_file])
    result = analyse(tmp_path)
    assert Counter(tokens(result)) == Counter(served_by_run(OTEL / name).values())
    assert_roles_match(OTEL / name, result)


@pytest.mark.parametrize("name", ["langgraph-supervisor", LANGGRAPH.name])
def test_each_instrumentation_in_a_file_of_its_own(tmp_path, name):
    files = defaultdict(list)
    for item in single_spans(OTEL / name):
        files["langchain" in item["resourceSpans"][0]["scopeSpans"][0]["scope"]["name"]].append(item)
    for key, batches in files.items():
        write(tmp_path / f"{key}.jsonl", batches)
    assert Counter(tokens(analyse(tmp_path))) == Counter(served_by_run(OTEL / name).values())


@pytest.mark.parametrize("seed", range(4))
def test_a_killed_graph_leaves_no_exact_stray(tmp_path, seed):
    spans = single_spans(LANGGRAPH)
    result = analyse(write(tmp_path / "traces.jsonl", spans[: random.Random(seed).randrange(2, len(spans))]))
    assert set(tokens(result)) <= {None, *served_by_run(LANGGRAPH).values()}


def test_the_console_exporter_among_other_output(tmp_path):
    printed = (WRITERS / "console.txt").read_text().replace("\n}\n", "\n}\nStep done\n")
    write(tmp_path / "stdout.txt", f"Starting\n{printed}")
    served = served_by_run(WRITERS)
    with_reply, without = ("oi-oa", "as-tool", 1), ("oi-oa", "chat", 1)
    result = analyse(tmp_path)
    assert by_run(result, "tokens") == {with_reply: served[with_reply], without: None}
    assert result.calls.filter(role="worker").height == 1
    vouched = analyse(write(tmp_path / "study.toml", '[[writers]]\nname = "spans with no scope"'))
    assert by_run(vouched, "tokens")[without] == served[without]


def test_an_unknown_writer_is_exact_only_if_vouched_for(read):
    spans = batch(chat("a", None, 100, 10, {READ: 40}), scope=OTHER)
    result = read(spans)
    assert tokens(result) == [None]
    assert "someone-else, which is not verified" in result.ledger.write_csv()
    vouching = '[[writers]]\nname = "someone-else"\ninput_holds_cache = false\nabsent_cache = "zero"'
    assert tokens(read(spans, study=vouching)) == [150]


def test_a_convention_holds_for_all_of_a_writers_calls(read):
    """The first input is less than its cache, and the second is not."""
    spans = [span("root"), chat("a", "root", 4, 200, {READ: 5000}), chat("b", "root", 7000, 300, {READ: 5000})]
    botocore = {"name": "opentelemetry.instrumentation.botocore.bedrock-runtime", "version": "0.66b2"}
    assert tokens(read(batch(*spans, scope=botocore))) == [17_504]
    assert read(batch(*spans)).runs.select("tokens", "tokens_known").rows() == [(None, 0)]


def test_gemini_cli_leaves_out_thoughts(read):
    values = {"gen_ai.operation.name": "llm_call", "gen_ai.request.model": "gemini-2.5-flash", **usage(4000, 1000)}
    result = read(batch(span("a", None, values), scope={"name": "gemini-cli", "version": "v1"}))
    assert result.runs.select("tokens", "tokens_known").rows() == [(None, 5000)]


@pytest.mark.parametrize(
    ("second", "scope", "expected"),
    [
        (chat("b", "root", 100, 10), ANTHROPIC, [110]),
        (chat("b", None, 100, 10, trace="u"), ANTHROPIC, [110]),
        (chat("b", "root", 100, 10), CLIENT, [220]),
        (chat("b", "root", 100, 11), ANTHROPIC, [221]),
        (chat("b", "root", 100, 10, during=(2, 3)), ANTHROPIC, [220]),
        (chat("b", "root", 100, 10, {"gen_ai.response.id": "msg_2"}), ANTHROPIC, [220]),
        (chat("b", "root", 100, 10, {"gen_ai.response.id": "aitxt-2"}), ANTHROPIC, [110]),
    ],
)
def test_same_counts_at_the_same_time_from_another_instrumentation(read, second, scope, expected):
    first = chat("a", "root", 100, 10, {"gen_ai.response.id": "msg_1"})
    assert tokens(read(batch(span("root"), first), batch(second, scope=scope))) == expected


def test_equal_calls_side_by_side_each_take_one_twin(read):
    ours, theirs = ([chat(name + number, "root", 100, 10) for number in "12"] for name in "ab")
    assert tokens(read(batch(span("root"), *ours), batch(*theirs, scope=ANTHROPIC))) == [220]


def test_equal_calls_of_two_named_runs_are_two(read):
    one, other = (chat("a", None, 100, 10, {"experiment.instance": name}, trace=name) for name in "pq")
    assert tokens(read(batch(one), batch(other, scope=ANTHROPIC))) == [110, 110]


def test_a_call_that_lost_its_context_casts_doubt_on_the_run_under_way(read):
    run = [span("root", None, {"experiment.instance": "q"}, during=(0, 9)), chat("a", "root", 100, 10)]
    for during, expected in (((3, 4), None), ((10, 11), 110)):
        result = read(batch(*run, chat("b", None, 50, 5, trace="u", during=during)))
        assert result.runs.filter(instance="q")["tokens"].item() == expected


POST = {"http.request.method": "POST", "url.full": "https://api.openai.com/v1/responses"}


@pytest.mark.parametrize(
    ("extra", "expected"),
    [
        (span("x", "root", {"input_tokens": 50}), None),
        (span("x", "root", {"langfuse.observation.usage_details": '{"input": 50, "output": 5}'}), None),
        (span("x", "root", {"mlflow.chat.tokenUsage": '{"input_tokens": 50}'}), None),
        (chat("x", "root", 50, 5, {"anthropic.usage.compaction.input_tokens": 9000}), None),
        (chat("x", "root", 50, 5, {"http.request.resend_count": 1}), None),
        (span("x", "root", POST, during=(2, 3)), None),
        (span("x", "root", POST | {"http.response.status_code": 429}, during=(2, 3)), 110),
        (span("x", "root", POST), 110),
        (span("x", "a", {"input_tokens": 100}), 110),
        (span("x", "root", {"max_output_tokens": 50, "process.memory.usage.bytes": 9, "input_tokens": 0}), 110),
    ],
)
def test_signs_of_a_call_that_is_not_read(read, extra, expected):
    root = span("root", None, {"app.total_tokens": 110})
    assert tokens(read(batch(root, chat("a", "root", 100, 10), extra))) == [expected]


@pytest.mark.parametrize(("name", "exact"), [("input_tokens", False), ("gen_ai.usage.input_tokens", True)])
def test_counts_in_log_records_are_missing_unless_they_repeat_spans(read, name, exact):
    record = {"attributes": [{"key": name, "value": {"intValue": "5"}}]}
    result = read(batch(chat("a", None, 100, 10)), {"resourceLogs": [{"scopeLogs": [{"logRecords": [record]}]}]})
    assert (result.studies["missing"].item() == 0) == exact


def test_an_interrupted_run_has_no_end(read):
    root = span("root", status={"code": 2, "message": "KeyboardInterrupt: "})
    assert tokens(read(batch(root, chat("a", "root", 100, 10)))) == [None]


@pytest.mark.parametrize(
    ("values", "status"),
    [
        ({}, "priced"),
        ({"server.address": "api.openai.com"}, "priced"),
        ({"server.address": "gateway.example"}, "estimated"),
        ({"server.address": "localhost", "server.port": 11434}, "unpriced"),
        ({"gen_ai.usage.audio.input_tokens": 90}, "estimated"),
        ({"gen_ai.usage.audio.input_tokens": 0}, "priced"),
        ({"openai.response.service_tier": "scale"}, "estimated"),
        ({"gen_ai.provider.name": "aws.bedrock", "gen_ai.request.model": "anthropic.claude-sonnet-4-6"}, "estimated"),
    ],
)
def test_what_bears_on_the_price(read, values, status):
    model = {"gen_ai.request.model": "gpt-5", READ: 0, "gen_ai.usage.cache_write.input_tokens": 0}
    result = read(batch(chat("a", None, 100, 10, model | values)))
    assert result.runs["price_status"].item() == status
    assert "example" not in result.calls.write_csv()


def test_a_tier_a_profile_and_an_embedding_set_the_price(read):
    def cost(*spans):
        return read(batch(*spans, scope=ANTHROPIC)).runs["cost_usd"].item()

    bedrock = {"gen_ai.provider.name": "aws.bedrock", "gen_ai.response.model": "claude-sonnet-4-6"}
    for profile, dollars in (("global", 0.0255), ("us", 0.02805)):
        model = {"gen_ai.request.model": f"{profile}.anthropic.claude-sonnet-4-6"}
        assert cost(chat("a", None, 7000, 300, bedrock | model)) == pytest.approx(dollars)
    embedding = {"openinference.span.kind": "EMBEDDING", "embedding.model_name": "text-embedding-3-small"}
    assert cost(span("a", None, embedding | {"llm.token_count.prompt": 7000, "llm.system": "openai"})) == pytest.approx(
        0.00014
    )
    flex = read(batch(chat("a", None, 100, 10, {"openai.response.service_tier": "flex"})))
    assert flex.calls["mode"].item() == "flex"


@pytest.mark.parametrize("name", ["langgraph-supervisor", "openai-agents-handoff-tool"])
def test_a_step_shows_that_its_call_is_lost(tmp_path, name):
    spans = single_spans(OTEL / name)
    calls = [item for item in spans if "llm.token_count.prompt" in (text := json.dumps(item)) and "claude" not in text]
    for number, lost in enumerate(calls):
        write(tmp_path / f"{number}/study.toml", "")
        write(tmp_path / f"{number}/traces.jsonl", [item for item in spans if item is not lost])
    runs = analyse(*tmp_path.iterdir()).runs
    assert runs["tokens"].null_count() == len(calls) > 5
