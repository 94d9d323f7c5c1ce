"""Files of providers' own responses."""

import json
import shutil

import pytest

from support import CAPTURES, analyse, assert_matches_truth, write


def chat(number, tool=None):
    usage = {"prompt_tokens": 100, "completion_tokens": 10, "prompt_tokens_details": {"cached_tokens": 40}}
    message = {"content": "a secret", "tool_calls": [{"function": {"name": tool}}] if tool else None}
    body = {"id": f"chatcmpl-{number:020}", "object": "chat.completion", "created": 1_798_000_000 + number}
    return body | {"model": "gpt-5", "choices": [{"message": message}], "usage": usage}


def message(number):
    body = {"id": f"msg_{number:024}", "type": "message", "model": "claude-sonnet-4-5", "stop_reason": "end_turn"}
    return body | {"content": [], "usage": {"input_tokens": 100, "output_tokens": 10}}


def gemini(output, finish="STOP"):
    usage = {"promptTokenCount": 100, "candidatesTokenCount": output, "totalTokenCount": 100 + output}
    body = {"responseId": "r" * 22, "modelVersion": "gemini-2.5-pro", "usageMetadata": usage}
    return body | {"candidates": [{"finishReason": finish}]}


CONVERSE = {"output": {}, "stopReason": "end_turn", "usage": {"inputTokens": 100, "outputTokens": 10}}
CHUNK = {"object": "chat.completion.chunk"}


def tokens(folder):
    return analyse(folder).runs["tokens", "tokens_known"].rows()


@pytest.mark.parametrize("capture", sorted((CAPTURES / "responses").iterdir()), ids=lambda path: path.name)
def test_what_the_providers_clients_saved(capture):
    assert_matches_truth(capture)


@pytest.mark.parametrize("record", [chat(1), message(1), gemini(10), CONVERSE])
@pytest.mark.parametrize("indent", [None, 2])
def test_one_response_in_a_file(tmp_path, record, indent):
    write(tmp_path / "reply.json", json.dumps(record, indent=indent))
    assert tokens(tmp_path) == [(110, 110)]


def test_a_folder_of_responses_is_one_session(tmp_path):
    for number in range(11):
        write(tmp_path / f"turn{number}.json", json.dumps(chat(number, "ls" if number < 10 else None)))
    assert tokens(tmp_path) == [(1210, 1210)]


def test_a_copy_counts_once(tmp_path):
    for name in ("a.jsonl", "b.jsonl"):
        write(tmp_path / name, [chat(1, "ls"), {"error": {"type": "rate_limit_error"}}, chat(2), chat(2)])
    assert tokens(tmp_path) == [(220, 220)]


@pytest.mark.parametrize(
    ("records", "expected"),
    [
        ([chat(1) | CHUNK | {"usage": None}, chat(1) | CHUNK], (110, 110)),
        ([gemini(4, None), gemini(10)], (110, 110)),
        ([gemini(2, None), gemini(4, None)], (None, 104)),
        ([chat(1), chat(2) | CHUNK | {"usage": None}], (None, 110)),
        ([chat(1, "ls")], (None, 110)),
        ([chat(1), {"error": {"message": "Request timed out"}}, chat(2)], (None, 220)),
        ([chat(1), {"tokens": 5}], (None, 110)),
    ],
)
def test_streams_ends_and_failures(tmp_path, records, expected):
    write(tmp_path / "log.jsonl", records)
    assert tokens(tmp_path) == [expected]


@pytest.mark.parametrize(
    ("plain", "lines"),
    [
        (
            chat(1),
            [{"response": {"status_code": 200, "body": chat(1)}}, {"error": {"code": "batch_expired"}}],
        ),
        (message(1), [{"result": {"type": "succeeded", "message": message(1)}}, {"result": {"type": "expired"}}]),
    ],
)
def test_each_request_of_a_batch_is_a_run_at_half_price(tmp_path, plain, lines):
    write(tmp_path / "batch/out.jsonl", [{"custom_id": f"q{number}"} | line for number, line in enumerate(lines)])
    runs = analyse(tmp_path / "batch").runs
    full = analyse(write(tmp_path / "plain.jsonl", [plain])).runs["cost_usd"][0]
    assert runs["instance", "tokens", "ending"].rows() == [("q0", 110, None), ("q1", 0, "provider_error")]
    assert runs["cost_usd"][0] == pytest.approx(full / 2)


def test_the_study_file_gives_runs_and_roles(tmp_path):
    write(tmp_path / "a/q1/agent.jsonl", [chat(1)])
    write(tmp_path / "a/q1/judge.jsonl", [message(1)])
    entry = '[[transcripts]]\npath = "{{arm}}/{{instance}}/{}.jsonl"\n'
    write(tmp_path / "study.toml", entry.format("agent") + entry.format("judge") + 'role = "judge"\n')
    result = analyse(tmp_path)
    assert result.runs["arm", "instance", "tokens"].rows() == [("a", "q1", 220)]
    assert sorted(result.calls["role"]) == ["driver", "judge"]


def test_a_sample_response_in_the_project_that_a_run_worked_on_is_not_its_spend(tmp_path):
    write(tmp_path / "a/q1/agent.jsonl", [chat(1)])
    write(tmp_path / "a/q1/repo/.git/HEAD", "ref: refs/heads/main")
    write(tmp_path / "a/q1/repo/docs/reply.json", json.dumps(message(1)))
    write(tmp_path / "study.toml", '[[transcripts]]\npath = "{arm}/{instance}"\n')
    assert analyse(tmp_path).runs["tokens_known"].to_list() == [110]


@pytest.mark.parametrize(("names", "is_exact"), [("", False), ('instance = "task"\n', True)])
def test_only_a_worker_of_the_same_run_stands_for_a_spawned_child(tmp_path, names, is_exact):
    write(tmp_path / "driver.jsonl", [chat(1, "Task"), chat(2)])
    write(tmp_path / "worker.jsonl", [chat(3), chat(4)])
    entries = (f'[[transcripts]]\npath = "{role}.jsonl"\nrole = "{role}"\n{names}' for role in ("driver", "worker"))
    write(tmp_path / "study.toml", "".join(entries))
    assert ("child has no log" not in analyse(tmp_path).ledger["reason"]) == is_exact


def test_a_response_that_goes_on_from_one_that_is_not_saved_is_a_gap(tmp_path):
    write(tmp_path / "later.jsonl", [chat(2) | {"previous_response_id": chat(1)["id"]}])
    assert tokens(tmp_path) == [(None, 110)]
    write(tmp_path / "earlier.jsonl", [chat(1)])
    assert tokens(tmp_path) == [(110, 110)] * 2


@pytest.mark.parametrize(("name", "length"), [("chat-stream.jsonl", 3), ("responses-stream.jsonl", 4)])
def test_a_file_that_begins_in_mid_stream_has_lost_its_start(tmp_path, name, length):
    lines = (CAPTURES / "responses/clients/logs" / name).read_text().splitlines(keepends=True)
    assert tokens(write(tmp_path / "tail.jsonl", "".join(lines[length + 1 :])))[0][0] is None
    last_pieces = write(tmp_path / "last.jsonl", "".join(lines[length - 1 :: length]))
    assert tokens(last_pieces) == tokens(write(tmp_path / "whole.jsonl", "".join(lines)))


# Azure's content filter, in the shapes of Microsoft's "Content streaming" guide. Only some versions have `usage`.
FILTER = {"id": "", "object": "", "created": 0, "model": ""}
ON_PROMPT = FILTER | {"choices": [], "prompt_filter_results": [{"prompt_index": 0}]}
ON_REPLY = FILTER | {"choices": [{"index": 0, "content_filter_offsets": {"check_offset": 44}}]}
BLOCKED = FILTER | {"choices": [{"index": 0, "finish_reason": "content_filter"}]}
HEADING = {"note": "second try", "model": "gpt-5"}
REQUEST = {"model": "gpt-5", "messages": []}
REFUSED = {"error": {"type": "rate_limit_error"}}
OPENING = chat(1) | CHUNK | {"usage": None, "choices": [{"delta": {"role": "assistant"}}]}


@pytest.mark.parametrize("usage", [{}, {"usage": None}])
def test_what_azures_filter_adds_to_a_stream_is_no_call(tmp_path, usage):
    plain = CAPTURES / "responses/clients/logs/chat-stream.jsonl"
    pieces, records = [json.loads(line) for line in plain.read_text().splitlines()], []
    for start in range(0, len(pieces), 3):
        first, *rest = pieces[start : start + 3]
        records += [ON_PROMPT | usage, first, ON_REPLY | usage, *rest, ON_REPLY | usage]
    filtered, expected = (analyse(log).runs for log in (write(tmp_path / "azure.jsonl", records), plain))
    assert expected["tokens"].null_count() == 0
    assert filtered["tokens", "calls"].rows() == expected["tokens", "calls"].rows()


@pytest.mark.parametrize(
    ("records", "expected"),
    [
        ([ON_PROMPT, ON_PROMPT, chat(1) | CHUNK, chat(2) | CHUNK], (220, 220)),
        ([ON_PROMPT, chat(1) | CHUNK, ON_PROMPT], (None, 110)),
        ([ON_PROMPT, ON_PROMPT, chat(1) | CHUNK | {"usage": None}, chat(1) | CHUNK], (None, 110)),
        ([ON_PROMPT, chat(1)], (None, 110)),
        ([ON_REPLY, ON_PROMPT, chat(1) | CHUNK], (None, 110)),
        ([ON_PROMPT], (None, 0)),
        ([chat(1) | CHUNK, BLOCKED, chat(2) | CHUNK], (None, 220)),
        ([REQUEST, ON_PROMPT, OPENING, chat(1) | CHUNK] * 2, (110, 110)),
        ([REQUEST, chat(1), REQUEST], (None, 110)),
        ([REQUEST, REQUEST, OPENING, chat(1) | CHUNK], (None, 110)),
        ([chat(1), REQUEST, chat(2), REQUEST], (220, 220)),
        ([REQUEST, REFUSED, REQUEST, chat(1)], (110, 110)),
        ([REQUEST, REFUSED, REFUSED, chat(1)], (110, 110)),
        ([REQUEST, REFUSED, chat(1), REQUEST], (None, 110)),
        ([REQUEST, REQUEST, REFUSED, chat(1)], (None, 110)),
    ],
)
def test_a_request_or_azures_filter_shows_a_call_that_is_not_saved(tmp_path, records, expected):
    assert tokens(write(tmp_path / "log.jsonl", records)) == [expected]


@pytest.mark.parametrize("records", [[REQUEST, ON_PROMPT], [REQUEST, ON_PROMPT, OPENING, BLOCKED]])
def test_several_signs_of_one_call_are_one_call(tmp_path, records):
    assert analyse(write(tmp_path / "log.jsonl", [REQUEST, chat(2), *records])).calls.height == 2


@pytest.mark.parametrize(
    ("records", "is_exact"), [([REQUEST, chat(1), chat(1), REQUEST], False), ([REQUEST, chat(1)] * 2, True)]
)
def test_a_copy_of_a_response_answers_no_later_request(tmp_path, records, is_exact):
    assert tokens(write(tmp_path / "log.jsonl", records)) == [(110 if is_exact else None, 110)]


@pytest.mark.parametrize(
    ("error", "is_free"),
    [
        ({"type": "invalid_request_error"}, True),
        ({"type": "overloaded_error"}, False),
        ({"type": "overloaded_error", "status_code": 529}, True),
        ("Error code: 429 - {'error': {'type': 'rate_limit_error'}}", True),
        ("Error code: 408 - {'error': {'type': 'invalid_request_error'}}", False),
        ("Connection error.", False),
        ({"code": "429"}, True),
        ({"code": 429, "status": "RESOURCE_EXHAUSTED"}, True),
        ({"code": 499, "status": "CANCELLED"}, False),
        ({"message": "Connection reset by peer"}, False),
        ({"code": "content_filter", "status": 400, "param": "prompt"}, False),
    ],
)
@pytest.mark.parametrize("before", [[chat(1)], [], [HEADING]], ids=["amid", "first", "below a heading"])
def test_an_error_is_free_only_if_it_shows_a_refusal(tmp_path, error, is_free, before):
    log = write(tmp_path / "log.jsonl", [*before, {"error": error}, chat(1), chat(2)])
    assert tokens(log) == [(220 if is_free else None, 220)]


@pytest.mark.parametrize(
    ("record", "is_free"),
    [
        ({"error": {"message": "slow down"}, "status_code": 429}, True),
        ({"error": {"type": "server_error"}, "status_code": 504}, False),
        ({"error": {"type": "rate_limit_error"}, "status": 200}, False),
        ({"error": "Error code: 500", "object": "error", "usage": {"prompt_tokens": 5}}, False),
        ({"error": "litellm.MidStreamFallbackError: Overloaded", "status": 500}, False),
        ({"error": "InternalServerError", "message": "Error code: 504"}, False),
        ({"error": "BadRequestError", "detail": "our content management policy"}, False),
        ({"error": "OverloadedError", "message": "Error code: 529"}, True),
        ({"message": "slow down", "type": "tokens", "code": "rate_limit_exceeded"}, True),
        ({"message": "filtered", "code": "content_filter", "status": 400}, False),
    ],
)
def test_what_is_saved_around_an_error_counts_too(tmp_path, record, is_free):
    assert tokens(write(tmp_path / "log.jsonl", [record, chat(1)])) == [(110 if is_free else None, 110)]


@pytest.mark.parametrize(
    ("records", "is_exact"),
    [
        ([HEADING, REQUEST, chat(1)], True),
        ([HEADING, REQUEST, REQUEST, chat(1)], False),
        ([HEADING, {"created": 1, "output_tokens": 5}, chat(1)], False),
        ([REQUEST | {"error": "Error code: 429"}, REQUEST, chat(1)], True),
        ([REQUEST | {"error": "Error code: 429"}, REQUEST, chat(1), REQUEST], False),
    ],
)
def test_records_above_the_first_response_are_read(tmp_path, records, is_exact):
    assert tokens(write(tmp_path / "log.jsonl", records)) == [(110 if is_exact else None, 110)]


@pytest.mark.parametrize("position", [1, 2, 3])
@pytest.mark.parametrize(
    ("line", "is_exact"),
    [
        ("retrying in 2 s", True),
        ("Request timed out.", False),
        ("httpx.ReadTimeout", False),
        ('{"level": "error", "message": "Request timed out."}', False),
        ("Usage(id='chatcmpl-9', prompt_tokens=5)", False),
    ],
)
def test_text_counts_below_a_heading_too(tmp_path, line, is_exact, position):
    lines = [json.dumps(record) for record in (HEADING, chat(1), chat(2))]
    lines.insert(position, line)
    assert tokens(write(tmp_path / "log.jsonl", "\n".join(lines))) == [(220 if is_exact else None, 220)]


@pytest.mark.parametrize("lists", [1, 3])
def test_a_list_of_chunks_to_a_line(tmp_path, lists):
    plain = CAPTURES / "responses/clients/logs/chat-stream.jsonl"
    pieces = [json.loads(line) for line in plain.read_text().splitlines()]
    size = len(pieces) // lists
    text = "".join(json.dumps(pieces[start : start + size]) + "\n" for start in range(0, len(pieces), size))
    assert tokens(write(tmp_path / "lists.jsonl", text)) == tokens(plain)


@pytest.mark.parametrize("records", [[ON_PROMPT, chat(1) | CHUNK], [chat(1) | {"prompt_filter_results": []}]])
def test_the_content_filter_shows_that_azure_sold_a_call(tmp_path, records):
    assert analyse(write(tmp_path / "log.jsonl", records)).calls["provider"].to_list() == ["azure"]


TRACEBACK = (
    "Traceback (most recent call last):\n  raise APITimeoutError(request)\nopenai.APITimeoutError: Request timed out."
)
PRINTED = "ChatCompletion(id='chatcmpl-{:020}', choices=[], usage=CompletionUsage(completion_tokens=10))"


@pytest.mark.parametrize("is_first", [False, True])
@pytest.mark.parametrize(
    ("text", "gaps"),
    [
        ("Request timed out.", 1),
        ('"Connection error."', 1),
        ("Error code: 504 - {'error': {'message': 'no answer'}}", 1),
        (TRACEBACK, 1),
        (PRINTED.format(3), 1),
        (repr(chat(3)), 1),
        ("null", 1),
        ("[]", 1),
        ("google.genai.errors.ServerError: 504 DEADLINE_EXCEEDED.", 1),
        (PRINTED.format(2), 0),
        ("done: APITimeoutError=0", 0),
        ("Error code: 429 - slow down", 0),
        ("Task 3 is done, total_tokens=220", 0),
    ],
)
def test_printed_text_may_be_all_that_is_left_of_a_call(tmp_path, text, gaps, is_first):
    lines = [json.dumps(chat(1)), json.dumps(chat(2))]
    lines.insert(0 if is_first else 1, text)
    result = analyse(write(tmp_path / "log.jsonl", "\n".join(lines)))
    assert result.runs["tokens", "tokens_known"].rows() == [(None if gaps else 220, 220)]
    assert result.ledger.filter(kind="gap").height == gaps


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("item", [None, "Request timed out."])
def test_a_failure_in_a_list_of_responses(tmp_path, item, indent):
    assert tokens(write(tmp_path / "log.json", json.dumps([chat(1), item, chat(2)], indent=indent))) == [(None, 220)]


@pytest.mark.parametrize("name", ["errors.jsonl", "002.json", "errors.log"])
@pytest.mark.parametrize(
    ("error", "is_free"),
    [
        ("Request timed out.", False),
        ({"code": "content_filter", "status": 400}, False),
        ({"type": "rate_limit_error"}, True),
        ("the container did not start", True),
    ],
)
def test_an_error_in_a_file_of_its_own(tmp_path, name, error, is_free):
    write(tmp_path / "a/q1/001.json", [chat(1)])
    write(tmp_path / "a/q1" / name, [{"error": error}])
    write(tmp_path / "study.toml", '[[transcripts]]\npath = "{arm}/{instance}"\n')
    assert tokens(tmp_path) == [(110 if is_free else None, 110)]


def test_a_failure_in_another_runs_or_a_harnesss_side_file_is_no_lost_call(tmp_path):
    write(tmp_path / "a/q1/001.json", [chat(1)])
    shutil.copytree(CAPTURES / "claude-code/solo/logs", tmp_path / "a/q2")
    for path in ("a/q2/grade.json", "a/notes.json"):
        write(tmp_path / path, [{"error": "Request timed out."}])
    write(tmp_path / "study.toml", '[[transcripts]]\npath = "{arm}/{instance}"\n')
    result = analyse(tmp_path)
    assert result.studies["tokens"].to_list() == [result.calls["total_tokens"].sum()]


@pytest.mark.parametrize("is_first", [False, True])
def test_a_list_of_responses_in_a_harnesss_output_is_counted(tmp_path, is_first):
    stdout = CAPTURES / "claude-code/stream-json/logs/run1.stream.jsonl"
    parts = [stdout.read_text(), json.dumps([chat(1), chat(2)]) + "\n"]
    both = analyse(write(tmp_path / "out.jsonl", "".join(parts[::-1] if is_first else parts)))
    assert both.runs["tokens_known"].sum() == analyse(stdout).runs["tokens_known"].sum() + 220
