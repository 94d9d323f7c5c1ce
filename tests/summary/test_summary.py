"""The summary gives the decision first, and claims no more than is known."""

import functools
import json
import math
import random
import re
import uuid

import polars as pl
import pytest

import fullcount
import report_cases as cases
from compare_support import run, tables
from fullcount import summary
from fullcount.analysis.tables import Tables
from fullcount.report import macros
from fullcount.summary import cells, why
from fullcount.summary.document import Table
from fullcount.summary.pairs import pairs_of
from fullcount.tools.init.advice import arm_folders
from support import CAPTURES, EXAMPLE, write

NUMBER = re.compile(r"(?<![\w.])[-+]?\d[\d,]*(?:\.\d+)?")


@functools.cache
def replay():
    return fullcount.analyse(EXAMPLE)


def section(result, name):
    return next((part for part in summary.describe(result).sections if part.name == name), None)


def table(result, name):
    blocks = (block for part in summary.describe(result).sections for block in part.blocks)
    found = next(block for block in blocks if getattr(block, "name", None) == name)
    return [dict(zip(found.headers, (cell.text for cell in row), strict=True)) for row in found.rows]


def opening(result):
    return summary.opening(result).sections[0].blocks[0].items


def study(instances=20, **arms):
    """Each arm is (instances resolved, tokens a run). Runs vary a little, and a size of None is unknown."""
    chance = random.Random(0)
    rows = [
        (arm, f"t{number}", number < resolved, size and int(size * chance.uniform(0.8, 1.2)))
        for arm, (resolved, size) in arms.items()
        for number in range(instances)
    ]
    return fullcount.from_runs(pl.DataFrame(rows, ["arm", "instance", "resolved", "tokens"], orient="row"))


def assert_numbers_are(sentences, expected):
    """In order, each number is its cell to the digits that it is written with."""
    found = NUMBER.findall(" ".join(sentences).replace("95% interval", ""))
    assert len(found) == len(expected), (found, expected)
    for text, cell in zip(found, expected, strict=True):
        assert abs(float(text.replace(",", "")) - cell) <= 0.5001 * 10 ** -len(text.partition(".")[2]), (text, cell)


def of_ratio(result, arm, metric):
    row = result.ratios.filter(arm=arm, metric=metric, denominator="raw").row(0, named=True)
    return [row["ratio"], row["low"], row["high"]]


def test_every_number_in_the_replays_opening_is_its_table_cell():
    result = replay()
    test = result.comparisons.filter(denominator="valid").row(0, named=True)
    crossing = result.crossings.filter(metric="tokens", denominator="raw").row(0, named=True)
    solo, supervisor = result.arms.to_dicts()
    expected = [solo["resolved_valid"], test["n"], supervisor["resolved_valid"], test["n"]]
    expected += [100 * test[name] for name in ("diff", "diff_low", "diff_high")]
    expected += [test["p_value"], test["discordant"], test["discordant_needed"]]
    expected += [*of_ratio(result, "supervisor", "tokens"), *of_ratio(result, "supervisor", "wall_s")]
    expected += [of_ratio(result, "supervisor", "driver_tokens")[0]]
    assert_numbers_are(opening(result), [*expected, 100 * crossing["baseline_lead"], crossing["baseline_lead_at"]])
    assert opening(result)[0].startswith("The evidence favours solo: it used fewer tokens")
    for row, arm in zip(table(result, "arms"), (solo, supervisor), strict=True):
        counts = [arm[name] for name in ("resolved_raw", "n_raw", "resolved_valid", "n_valid", "tokens", "wall_s")]
        assert_numbers_are([row[name] for name in ("Resolved, raw", "Resolved, valid", "Tokens", "Wall time")], counts)


@pytest.mark.parametrize("seed", range(4))
def test_every_number_in_an_opening_is_a_cell_of_the_arms_that_it_names(tmp_path, seed):
    arms = ["ant", "bee", "cat", "dog"][: 2 + seed]
    result = fullcount.analyse(
        cases.study(tmp_path, arms, cases.tasks(12), attempts=1 + seed % 2, blank=0.02, seed=seed)
    )
    for sentence in opening(result):
        named = pl.col("arm").is_in([arm for arm in arms if arm in sentence])
        names = ("comparisons", "ratios", "crossings", "strategies", "differences", "arms")
        rows = (getattr(result, name).filter(named).select(pl.selectors.numeric().cast(float)) for name in names)
        known = {abs(cell) for frame in rows for row in frame.rows() for cell in row if cell is not None}
        for text in NUMBER.findall(re.sub(r"95% interval|under 1%|\d+ arms", "", sentence)):
            shown, room = abs(float(text.replace(",", ""))), 0.5001 * 10 ** -len(text.partition(".")[2])
            room = 0.005 * shown if f"about {text}" in sentence and shown > 1000 else room
            assert any(min(abs(shown - cell), abs(shown - 100 * cell)) <= room for cell in known), (text, sentence)


@pytest.mark.parametrize(
    ("arms", "decision"),
    [
        ({"a": (5, 900), "b": (15, 300)}, "The evidence favours b: it resolved more and used fewer tokens than a."),
        ({"a": (5, 300), "b": (15, 900)}, "It is a trade-off: b resolved more, while a used fewer tokens."),
        ({"a": (9, 300), "b": (11, 900)}, "a used fewer tokens; b resolved more here, but that lead could be chance."),
        ({"a": (9, 300), "b": (11, 300)}, "The evidence favours neither arm"),
        ({"a": (5, 300), "b": (15, None)}, "The evidence favours b: it resolved more than a; which arm used fewer"),
        ({"a": (5, 600), "b": (15, 300), "c": (9, 900)}, "As observed, b leads: no arm has a higher resolve rate, and"),
        ({"a": (5, 600), "b": (15, 900), "c": (9, 300)}, "As observed, no arm has a higher resolve rate than b (its"),
        ({"a": (0, 300), "b": (0, 900)}, "Neither arm resolved anything; a used fewer tokens."),
        ({"a": (9, 600), "b": (9, 300), "c": (9, 900)}, "As observed, b leads: no arm has a higher resolve rate"),
    ],
)  # fmt: skip
def test_the_first_sentence_is_the_decision(arms, decision):
    assert opening(study(**arms))[0].startswith(decision)


def test_no_arm_is_called_cheapest_or_unbeaten_while_another_is_unknown():
    result = study(a=(5, 600), b=(15, 300), c=(9, None))
    assert "The tokens of c cannot be ranked, and could be lower." in opening(result)[0]
    assert not re.search("fewest|cheapest|no arm beats", str(result))


def test_many_arms_fit_a_screen_as_a_ranked_table(monkeypatch):
    monkeypatch.setenv("COLUMNS", "120")
    result = study(**{f"arm{number:02}": (number, 100 * (25 - number)) for number in range(20)})
    assert [row["Arm"] for row in table(result, "arms")][:2] == ["arm19", "arm18"]
    text = summary.as_text(result, whole=False)
    assert len(text.splitlines()) <= 32
    assert text.index("Token counts are exact") < text.index("Resolved")
    assert len(table(result, "arms")) == 20


@pytest.mark.parametrize("columns", [60, 80])
def test_a_wide_table_continues_below_with_its_names(monkeypatch, columns):
    monkeypatch.setenv("COLUMNS", str(columns))
    text = summary.as_text(replay(), whole=False)
    assert max(map(len, text.splitlines())) <= columns
    assert re.search(r"\n  supervisor .*2.55x \(1.30x to 5.02x\)", text)


def test_arms_that_tie_have_no_leader():
    rows = [(arm, f"t{n}", n % 2 == 0, 100 + n) for arm in "abc" for n in range(6)]
    result = fullcount.from_runs(pl.DataFrame(rows, ["arm", "instance", "resolved", "tokens"], orient="row"))
    assert opening(result)[0] == "As observed, the arms are level in resolve rate and in tokens."


def test_the_opening_says_what_the_best_arm_costs():
    assert "\nc used" in "\n".join(opening(study(a=(5, 300), b=(6, 400), c=(18, 600), d=(7, 900))))


def test_a_rounded_estimate_is_never_below_what_is_certain():
    chance = random.Random(0)
    for _ in range(2000):
        known = int(10 ** chance.uniform(0, 10))
        estimate = known + int(known * chance.choice([0, 1e-4, 1e-3, 0.1]))
        shown = int(cells.best("tokens", None, estimate, known).figure.replace(",", ""))
        assert shown >= known
        assert abs(shown / estimate - 1) <= 0.005


def test_a_share_reads_as_none_or_all_only_if_it_is():
    shown = [macros.PERCENT(share) for share in (0, 0.0004, 0.000003, 0.5, 0.9996, 1)]
    assert shown == ["0.0%", "0.04%", "0.0003%", "50.0%", "99.96%", "100.0%"]


def test_no_output_decodes_a_whole_table_of_calls(tmp_path):
    made = fullcount.analyse(cases.KILLED)
    result = fullcount.Result("lazy", {name: made.scan(name) for name in made.sources}, made.options)
    claims = write(tmp_path / "claims.toml", '[[arms]]\narm = "default"\nn_raw = 1\n')
    assert all([str(result), repr(result), result._repr_html_(), summary.as_json(result), macros.numbers(result)])
    fullcount.check(result, claims=claims)
    assert not {"calls", "ledger"} & vars(result).keys()


def test_projects_are_not_taken_for_arms():
    def logs(names):
        return [f"project-{n}/{name}.jsonl" for n in range(3) for name in names(n)]

    assert not arm_folders(logs(lambda n: [uuid.UUID(int=random.Random(f"{n}{k}").getrandbits(128)) for k in "abcdef"]))
    assert arm_folders(logs(lambda n: [f"task-{k}" for k in range(6)]))


def test_a_caveat_is_in_the_opening_and_on_its_runs():
    text = " ".join(summary.as_text(replay(), whole=False).split())
    assert "caveats on 5 runs of supervisor" in text
    assert "0 for 514 s of work" in text
    assert "are exact" not in str(replay())
    listed = next(block for block in section(replay(), "incomplete").blocks if isinstance(block, Table))
    assert "supervisor/sphinx-doc__sphinx-9658/1" in listed.run_ids


def test_the_replay_says_whether_the_supervisor_leads_at_any_budget():
    assert "supervisor does not lead in resolve rate at any budget" in section(replay(), "budgets").blocks[2].items[0]
    plans = {row["Plan"]: row for row in table(replay(), "strategies")}
    assert plans["solo, then supervisor"]["Tokens per instance"] == f"{1_062_258 / 12:,.0f}"
    assert "if failure can be checked" in section(replay(), "strategies").blocks[1]


def test_an_estimate_never_looks_like_a_count():
    result = fullcount.analyse(CAPTURES / "claude-code/sigkill/logs")
    (arm,) = result.arms.to_dicts()
    rough = cells.tokens(arm).figure
    assert abs(int(rough.replace(",", "")) / arm["tokens_estimate"] - 1) < 0.005
    assert rough.endswith("000")
    assert table(result, "arms")[0]["Tokens"] == f"about {rough}"
    assert rf"\fcDefaultTokens}}{{\ensuremath{{\approx}}\,{rough.replace(',', '{,}')}}}" in macros.numbers(result)
    (listed,) = table(result, "incomplete")
    assert (listed["Counted"], listed["Estimate"]) == (f"at least {arm['tokens_known']:,}", f"about {rough}")
    assert "taken to have stopped with its agent" in " ".join(summary.as_text(result, whole=False).split())
    assert json.loads(summary.as_json(result))["incomplete"][0]["tokens"] is None
    assert table(result, "context")[0]["Median run's peak"].startswith("at least")
    assert opening(result)[0].startswith(f"The 1 run used about {rough} tokens")
    assert not fullcount.check(result, allow=["unpriced"])


def test_a_study_of_dollars_is_reported_on_dollars(tmp_path):
    rows = [f"{arm},t{n},{n % 2},{cost * (1 + n % 3)}" for arm, cost in (("a", 0.5), ("b", 0.11)) for n in range(9)]
    result = fullcount.analyse(write(tmp_path / "t.csv", "\n".join(["arm,instance,resolved,cost_usd", *rows])))
    assert "b used about 0.22x the dollars of a" in " ".join(opening(result))
    assert opening(result)[0].startswith("The evidence favours b: it cost less")
    assert "unknown" not in str(result)
    assert re.findall(r"[^.\n]*[Tt]oken[^.]*", str(result)) == ["  - No run has a token count"]


@pytest.mark.parametrize(
    ("calls", "size", "said"),
    [(2, 300, "1.50x is 0.50x the calls at 3.00x"), (8, 105, "2.10x is mostly more calls: 2.00x the calls at 1.05x")],
)
def test_a_token_ratio_splits_into_calls_and_their_size(calls, size, said):
    sides = (("a", 4, 100), ("b", calls, size))
    rows = [run(arm, 0, tokens=n * each, calls=n, calls_estimate=n, calls_complete=True) for arm, n, each in sides]
    (pair,) = pairs_of(Tables("s", tables(rows) | {"endings": pl.DataFrame({"ending": ["finished"]})}, {}))
    assert why.calls_and_size(pair, "raw") == [f"In tokens, b's {said} the size."]


def test_what_repeats_or_is_unknown_throughout_is_left_out():
    text = str(study(a=(5, 600), b=(15, 300)))
    assert not re.search("valid|[Dd]river|  unknown", text)


def test_problems_that_affect_no_figure_are_only_counted(tmp_path):
    folder = cases.study(tmp_path, ["solo"], cases.tasks(2))
    result = fullcount.analyse(folder)
    rows = [(result.name, f"f{n}", None, "skipped", "not a log") for n in range(50)]
    rows.append((result.name, "log", 3, "disagreement", "two totals differ"))
    result.problems = pl.DataFrame(rows, result.problems.schema, orient="row")
    listed, counted = section(result, "problems").blocks
    assert listed.items == ["log:3 (disagreement): two totals differ"]
    assert counted.endswith(": skipped (50).")


def test_estimated_dollars_of_earlier_tries_read_as_an_estimate(tmp_path):
    rows = "arm,instance,try,total_tokens,cost_usd\na,x,1,5,2\na,x,2,7,3\n"
    result = fullcount.analyse(write(tmp_path / "t.csv", rows))
    assert table(result, "arms")[0]["Dollars"] == "about $3.00"
    assert table(result, "superseded")[0]["Their dollars"] == "about $2.00"


def test_the_total_basis_is_not_recommended_to_those_who_use_it():
    assert "--basis total" not in str(fullcount.from_runs({"arm": ["a"], "instance": ["x"], "tokens": [5]}))


def test_a_lower_bound_is_never_rounded_up():
    result = fullcount.from_runs({"arm": ["a", "a"], "instance": ["x", "y"], "wall_s": [100.6, None]})
    assert table(result, "arms")[0]["Wall time"] == "at least 100 s"
    assert (cells.usd(1.999, math.floor), cells.usd(1.991, math.ceil)) == ("$1.99", "$2.00")


def test_money_is_rounded_one_way_in_a_column_and_never_to_zero():
    shown = [cells.usd(amount) for amount in (0, 3e-7, 0.05, 0.1754204, 0.9999999)]
    assert shown == ["$0.00", "$0.0000003", "$0.05", "$0.18", "$1.00"]
    rows = [{"cost": cost} for cost in (12.345678, 0.25, 0.1, 0.0321, 0.0004, -0.0004)]
    column = Table.of("t", rows, [("Dollars", lambda row: cells.amount(row["cost"], "usd"))]).rows
    assert [cell.text for (cell,) in column] == ["$12.35", "$0.25", "$0.10", "$0.03", "under $0.01", "under $0.01"]
    assert cells.amount(0, "usd", "≈").text == "none found"


def test_a_cell_has_its_parts():
    cell = cells.best("tokens", None, None, 1234, 2)
    forms = (cell.text, cell.signed, cell.brief, cell.bare.text)
    assert forms == ("at least 1,234 (2 missing)", "≥ 1,234 (2 missing)", "≥ 1,234", "at least 1,234")


def test_macros_cover_splits_budgets_and_plans(tmp_path):
    folder = cases.study(tmp_path, ["solo", "a-1", "a_1"], cases.tasks(6), settings="[budgets]\ntokens = [90000]\n")
    result = fullcount.analyse(folder)
    defined = re.findall(r"\\newcommand\{\\fc([A-Za-z]+)\}\{(.*)\}", macros.numbers(result))
    figures = dict(defined)
    assert len(figures) == len(defined)
    within = result.budgets.filter("named", arm="solo", denominator="raw")["rate"].item()
    assert (figures["SoloTokenBudgetOne"], figures["SoloTokenBudgetOneRate"]) == ("90{,}000", rf"{100 * within:.1f}\%")
    plan = result.strategies.filter(arm="solo", then="a_1", denominator="raw")["tokens"].item()
    assert figures["SoloThenAOneNoTwoTokens"] == f"{plan:,.0f}".replace(",", "{,}")
    workers = result.roles.filter(arm="a-1", role="worker")["tokens"].item()
    assert figures["AOneTokenFromRoleWorkerDiff"] == f"{workers:,}".replace(",", "{,}")
