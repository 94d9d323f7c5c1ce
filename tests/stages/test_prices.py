import datetime
import random

import genai_prices
import pytest
from genai_prices.data import providers

from claude_lines import CLAUDE, SONNET, by_role, reply, session_file, usage
from fullcount import summary
from fullcount.stages.ledger import price_list as rates
from support import analyse, write

OPUS = "claude-opus-4-7"


def study(folder, settings="", table=None):
    if table:
        write(folder / "usage.csv", table)
        settings = '[[usage]]\npath = "usage.csv"\n' + settings
    return analyse(write(folder / "study.toml", settings))


def own_rate(model, **prices):
    return f'[[prices.rates]]\nmodel = "{model}"\n' + "".join(f"{name} = {value!r}\n" for name, value in prices.items())


def test_every_call_costs_what_the_library_says(tmp_path):
    chance = random.Random(4)
    makers = [
        p for p in providers if p.id in ("anthropic", "openai", "google", "deepseek", "x-ai", "mistral", "moonshotai")
    ]
    models = [m.id for p in makers for m in p.models if (found := rates.listed_model(None, m.id)) and found[1] is m]
    lines, expected = [], {}
    for number, model in enumerate(models * 3):
        when = datetime.datetime(2025, 6, 1, tzinfo=datetime.UTC) + datetime.timedelta(
            minutes=chance.randrange(900_000)
        )
        fresh, read, hour, short, output = (chance.randrange(1, most) for most in (150_000, 200_000, 9000, 9000, 9000))
        counts = usage(fresh, hour + short, read, output, cache_creation={"ephemeral_1h_input_tokens": hour})
        lines.append(reply(number, counts, model=model, time=when.isoformat()))
        theirs = genai_prices.Usage(
            input_tokens=fresh + read + hour + short,
            cache_read_tokens=read,
            cache_write_tokens=hour + short,
            cache_write_1h_tokens=hour,
            output_tokens=output,
        )
        expected[lines[-1]["message"]["id"]] = float(
            genai_prices.calc_price(theirs, model, genai_request_timestamp=when).total_price
        )
    priced = analyse(write(tmp_path / "s1.jsonl", lines)).calls.drop_nulls("cost_usd")
    assert priced["model"].n_unique() > 150
    assert dict(priced["call_id", "cost_usd"].iter_rows()) == pytest.approx(
        {name: expected[name] for name in priced["call_id"]}
    )


def test_list_prices_agree_with_a_current_client():
    run = analyse(CLAUDE / "fork-agent-and-followup/logs").runs.row(0, named=True)
    assert run["cost_usd"] == pytest.approx(run["cost_reported_usd"], abs=1e-8)


def test_one_hour_writes_have_their_own_rate(tmp_path):
    session_file(
        tmp_path, "s1", usage(0, 37_175, 0, 0, cache_creation={"ephemeral_1h_input_tokens": 37_175}), model="mine"
    )
    settings = own_rate("mine", input_mtok=10, output_mtok=50, cache_write_mtok=12.5)
    assert study(tmp_path, settings).ledger.select("cost_usd", "price_note").row(0) == (None, "no cache_write_1h rate")
    assert study(tmp_path, settings + "cache_write_1h_mtok = 20").runs["cost_usd"].item() == 0.7435


@pytest.mark.parametrize(("fresh", "rate"), [(270_540, (10, 1, 45)), (264_064, (5, 0.5, 30)), (264_065, (10, 1, 45))])
def test_whole_call_takes_the_tier_of_its_whole_prompt(tmp_path, fresh, rate):
    result = analyse(session_file(tmp_path, "s1", usage(fresh, 0, 7936, 630), model="gpt-5.5"))
    assert result.runs["cost_usd"].item() == pytest.approx((fresh * rate[0] + 7936 * rate[1] + 630 * rate[2]) / 1e6)


def test_aggregate_is_estimated_only_where_a_tier_could_matter(tmp_path):
    header = "instance,model,input_tokens,cache_read_tokens,output_tokens\n"
    result = study(tmp_path, table=header + f"a,gpt-5.5,1000,0,10\nb,gpt-5.5,900000,0,10\nc,{OPUS},900000,0,10\n")
    assert result.runs["price_status"].to_list() == ["priced", "estimated", "priced"]


@pytest.mark.parametrize(
    ("model", "mode", "factor"),
    [
        ("claude-opus-5-6", {"speed": "fast"}, 2),
        ("gpt-5.5", {"service_tier": "priority"}, 2.5),
        (SONNET, {"speed": "fast"}, None),
    ],
)
def test_fast_and_priority_modes_never_get_the_standard_price(tmp_path, model, mode, factor):
    log = session_file(tmp_path, "s1", usage(1000), usage(1000, **mode), model=model, time="2026-12-01T00:00:00Z")
    standard, other = analyse(log).calls["cost_usd"]
    assert other == (factor and pytest.approx(factor * standard))


def test_web_searches_are_billed(tmp_path):
    plain, searching = analyse(
        session_file(tmp_path, "s1", usage(), usage(server_tool_use={"web_search_requests": 3}))
    ).calls["cost_usd"]
    assert searching - plain == pytest.approx(0.03)


def test_unknown_model_leaves_cost_null_and_the_summary_says_how_to_fix_it(tmp_path):
    write(tmp_path / "s1.jsonl", [reply("a", usage(1000, output=0)), reply("b", model="house-7b")])
    result = study(tmp_path)
    assert result.arms.select("tokens", "cost_usd", "cost_known_usd", "price_status").row(0) == (
        1015,
        None,
        0.003,
        "partial",
    )
    text = summary.as_markdown(summary.describe(result))
    assert "no rate applies to house-7b" in text
    fix = text.partition("```toml")[2].partition("```")[0].replace("= ...", "= 1000")
    assert study(tmp_path, fix).arms["cost_usd"].item() == 0.018


def test_each_call_has_its_own_dates_price_unless_the_study_fixes_one(tmp_path):
    long = usage(300_000, output=0)
    write(
        tmp_path / "s1.jsonl",
        [reply("a", long, time="2026-03-12T23:59:59Z"), reply("b", long, time="2026-03-13T00:00:00Z")],
    )
    result = study(tmp_path)
    assert result.calls["cost_usd"].to_list() == [1.8, 0.9]
    assert result.studies["price_data"].item() == f"genai-prices {genai_prices.__version__}"
    assert study(tmp_path, "[prices]\ndate = 2026-03-01").calls["cost_usd"].to_list() == [1.8, 1.8]


def test_undated_call_takes_its_runs_date_and_then_the_price_datas(tmp_path):
    undated = reply("b", usage(300_000, output=0)) | {"timestamp": None}
    write(tmp_path / "s1.jsonl", [reply("a", time="2026-03-01T00:00:00Z"), undated])
    assert analyse(tmp_path).calls["cost_usd"][1] == 1.8
    write(tmp_path / "s1.jsonl", [undated])
    assert analyse(tmp_path).calls["cost_usd"].item() == 0.9
    assert rates.data_date() > datetime.date(2026, 10, 1)


def test_children_are_priced_by_their_own_model(tmp_path):
    session_file(tmp_path, "s1", usage(1000, output=0), model=OPUS)
    write(
        tmp_path / "s1/subagents/agent-a.jsonl",
        [reply("c", usage(1000, output=0), model="claude-haiku-4-5", agentId="a")],
    )
    assert by_role(analyse(tmp_path), "cost_usd") == {"driver": 0.005, "worker": 0.001}


def test_users_rate_then_list_price_then_the_sources_figure(tmp_path):
    table = "instance,model,input_tokens,cache_read_tokens,output_tokens,cost_usd\n" + "".join(
        f"{name},{model},1000,0,0,{dollars}\n"
        for name, model, dollars in (("a", OPUS, 9), ("b", "gate/big", 9), ("c", "mystery", 9), ("d", "mystery", 0))
    )
    settings = f'[prices.aliases]\n"gate/big" = "{SONNET}"\n' + own_rate(OPUS, input_mtok=1, output_mtok=1)
    assert study(tmp_path, settings, table).ledger.select("cost_usd", "price_source", "price_status").rows() == [
        (0.001, "user", "priced"),
        (0.003, "list", "priced"),
        (9, "reported", "estimated"),
        (None, None, "unpriced"),
    ]


@pytest.mark.parametrize(
    ("damage", "status"),
    [
        ({"speed": 5}, "unpriced"),
        ({"server_tool_use": {"web_search_requests": -3}}, "unpriced"),
        ({"cache_creation": {"ephemeral_1h_input_tokens": "x"}}, "estimated"),
    ],
)
def test_unreadable_billing_detail_is_never_taken_as_zero_or_standard(tmp_path, damage, status):
    result = analyse(session_file(tmp_path, "s1", usage(10, 1000, **damage)))
    assert result.runs["tokens", "price_status"].row(0) == (1015, status)


@pytest.mark.parametrize(
    ("model", "status"),
    [
        ("us-gov.anthropic.claude-sonnet-4-5-20250929-v1:0", "estimated"),
        ("openai/gpt-oss-120b", "estimated"),
        ("groq/openai/gpt-oss-120b", "priced"),
        ("/weights/devstral-small-2505", "unpriced"),
        ("models/gemini-2.5-pro", "priced"),
    ],
)
def test_a_models_name_shows_who_sold_it(tmp_path, model, status):
    table = f"instance,model,input_tokens,cache_read_tokens,cache_write_tokens,output_tokens\n1,{model},1000,0,0,50\n"
    assert study(tmp_path, table=table).runs["price_status"].item() == status


def test_an_unknown_service_tier_is_not_priced_as_standard(tmp_path):
    result = analyse(session_file(tmp_path, "s1", usage(10, 1000, service_tier="reserved")))
    assert result.runs["price_status"].item() == "unpriced"
