"""The one parser of providers' usage, held against genai-prices' own extraction."""

import random

import pytest
from genai_prices import extract_usage

from fullcount.formats.evidence import Evidence
from fullcount.formats.kit.counts import known_tokens
from fullcount.formats.kit.responses import add_response


def bodies(fresh, write, read, said, thought):
    """By genai-prices' provider and flavour."""
    prompt, output = fresh + write + read, said + thought
    cache, thinking = {"cached_tokens": read, "cache_write_tokens": write}, {"reasoning_tokens": thought}
    total = {"total_tokens": prompt + output}
    chat = {"prompt_tokens": prompt, "prompt_tokens_details": cache, "completion_tokens_details": thinking} | total
    responses = {"input_tokens": prompt, "input_tokens_details": cache, "output_tokens_details": thinking} | total
    claude = {"input_tokens": fresh, "cache_creation_input_tokens": write, "cache_read_input_tokens": read}
    converse = {"inputTokens": fresh, "cacheWriteInputTokens": write, "cacheReadInputTokens": read}
    gemini = {
        "promptTokenCount": fresh + read,
        "toolUsePromptTokenCount": write,
        "cachedContentTokenCount": read,
        "candidatesTokenCount": said,
        "thoughtsTokenCount": thought,
        "totalTokenCount": prompt + output,
    }
    grok = chat | {"completion_tokens": said, "prompt_tokens_details": {"cached_tokens": read}}
    return {
        ("openai", "chat"): {"model": "gpt-5", "usage": chat | {"completion_tokens": output}},
        ("openai", "responses"): {"model": "gpt-5", "usage": responses | {"output_tokens": output}},
        ("x-ai", "chat"): {"model": "grok-4", "usage": grok},
        ("anthropic", "default"): {"model": "claude-sonnet-4-5", "usage": claude | {"output_tokens": output}},
        ("aws", "default"): {"usage": converse | {"outputTokens": output, "totalTokens": prompt + output}},
        ("google", "default"): {"modelVersion": "gemini-2.5-pro", "usageMetadata": gemini},
    }


def parsed(value):
    evidence = Evidence()
    return add_response(evidence, value, "agent", "call"), evidence


@pytest.mark.parametrize("seed", range(20))
def test_the_kinds_agree_with_genai_prices(seed):
    draw = random.Random(seed)
    write, read, thought = (draw.choice([0, draw.randint(1, 9999)]) for _ in range(3))
    for (provider, flavor), body in bodies(draw.randint(1, 9999), write, read, draw.randint(1, 999), thought).items():
        theirs = extract_usage(body, provider_id=provider, api_flavor=flavor).usage
        call, evidence = parsed(body)
        assert (call.cache_write_tokens, call.cache_read_tokens, call.output_tokens, known_tokens(call)) == (
            theirs.cache_write_tokens or 0,
            theirs.cache_read_tokens or 0,
            theirs.output_tokens,
            theirs.input_tokens + theirs.output_tokens,
        ), provider
        assert not (evidence.gaps or evidence.problems or call.doubt)


def test_an_input_with_no_cache_count_is_not_split():
    call, _ = parsed({"prompt_tokens": 10, "completion_tokens": 2})
    assert (call.input_tokens, call.unsplit_tokens, call.unsplit_basis) == (None, 10, "processed")


def test_a_cache_count_under_an_unknown_name_is_a_doubt():
    call, _ = parsed({"inputTokens": 10, "outputTokens": 2, "cachedInputTokens": 4})
    assert "cachedInputTokens" in call.doubt


def test_a_bad_cache_count_is_not_an_absent_one():
    call, evidence = parsed({"input_tokens": 10, "output_tokens": 2, "cache_read_input_tokens": "many"})
    assert (call.input_tokens, call.unsplit_tokens) == (None, None)
    assert [problem.kind for problem in evidence.problems] == ["invalid_count"]


def test_a_compaction_is_a_call_of_its_own():
    step = {"input_tokens": 5, "output_tokens": 1, "cache_read_input_tokens": 0}
    steps = [{"type": "compaction", "input_tokens": 900, "output_tokens": 70}, {"type": "message"} | step]
    _, evidence = parsed({"usage": step | {"iterations": steps}})
    assert [(call.role, known_tokens(call)) for call in evidence.calls] == [(None, 6), ("side", 970)]


def test_anything_else_is_no_call():
    assert parsed({"tokens": 5}) == (None, Evidence())
