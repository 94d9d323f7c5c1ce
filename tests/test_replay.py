"""The published figures of the SWE replay, from the arena's own files and from our tables of them."""

import json
import shutil

import pytest

from arena_data import by, write_json
from support import EXAMPLE, PUBLIC, analyse, needs_public

REPLAY = PUBLIC / "swe-replay"
SOURCES = [
    pytest.param(EXAMPLE, id="tables"),
    pytest.param(REPLAY, id="folder", marks=needs_public),
    pytest.param(REPLAY / "ledger.jsonl", id="ledger", marks=needs_public),
]


@pytest.mark.parametrize("path", SOURCES)
def test_published_figures(path):
    result = analyse(path)
    columns = (
        "arm",
        "tokens",
        "basis",
        "may_hold_cache",
        "wall_s",
        "resolved_raw",
        "n_raw",
        "resolved_valid",
        "n_valid",
    )
    assert result.arms.select(columns).rows() == [
        ("solo", 675_412, "io", False, 3769, 7, 12, 7, 10),
        ("supervisor", 1_722_390, "io", True, 9124, 4, 12, 4, 10),
    ]
    assert by(result.roles.filter(arm="supervisor"), "role", "tokens") == {"driver": 560_554, "worker": 1_161_836}
    assert by(result.arms, "arm", "cache_read_tokens") == {"solo": 15_839_680, "supervisor": None}
    assert result.arms["cost_usd"].to_list() == [None, None]
    ratios = by(result.ratios.filter(denominator="raw"), "metric", "ratio")
    assert [round(ratios[metric], 2) for metric in ("driver_tokens", "tokens", "wall_s")] == [0.83, 2.55, 2.42]
    assert result.comparisons["p_value"].to_list() == pytest.approx([0.25, 0.25])
    assert sorted(result.exclusions["instance"]) == ["psf__requests-2317", "psf__requests-2931"]
    caveats = " ".join(result.problems.filter(kind="caveat")["detail"])
    assert caveats.count("unsettled") == 2
    assert "0 for 514 s" in caveats


@needs_public
def test_the_tables_agree_with_their_source_run_by_run():
    columns = ["run_id", "tokens", "driver_tokens", "input_tokens", "cache_read_tokens", "may_hold_cache", "unlogged"]
    columns += ["wall_s", "resolved", "valid", "price_status"]
    ours, theirs = analyse(EXAMPLE).runs, analyse(REPLAY).runs
    assert ours.select(columns).rows() == theirs.select(columns).rows()
    assert ours["cost_known_usd"].to_list() == pytest.approx(theirs["cost_known_usd"].to_list())
    assert ours["rejudged"].is_null().to_list() == theirs["rejudged"].is_null().to_list()


@needs_public
def test_rematches_are_listed_and_never_merged():
    skipped = analyse(REPLAY).problems.filter(kind="skipped")
    assert sorted(skipped["file"]) == ["rematch.jsonl", "rematch2.jsonl", "rematch3.jsonl"]


def assert_lacks_one_worker_count(folder):
    result = analyse(folder)
    supervisor = result.arms.filter(arm="supervisor").row(0, named=True)
    assert (supervisor["tokens"], supervisor["tokens_known"], supervisor["missing"]) == (None, 1_722_390 - 46_737, 1)
    assert result.ratios.filter(metric="tokens")["ratio"].to_list() == [None, None]


@pytest.mark.parametrize("blank", [True, False], ids=["blank cell", "deleted row"])
def test_a_worker_count_removed_from_the_tables(tmp_path, blank):
    usage = shutil.copytree(EXAMPLE, tmp_path / "replay") / "usage.csv"
    lines = usage.read_text().splitlines(keepends=True)
    usage.write_text("".join(line.replace("46737", "") for line in lines if blank or "46737" not in line))
    assert_lacks_one_worker_count(usage.parent)


@needs_public
def test_a_worker_count_removed_from_the_source(tmp_path):
    for file in REPLAY.iterdir():
        shutil.copyfile(file, tmp_path / file.name)
    workers = json.loads((tmp_path / "worker-tokens.json").read_text())
    del workers["pallets__flask-5014"]
    write_json(tmp_path / "worker-tokens.json", workers)
    assert_lacks_one_worker_count(tmp_path)
