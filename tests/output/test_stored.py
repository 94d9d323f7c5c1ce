"""What a release stored opens whole. Never regenerate these files; add a folder for each new format version."""

import polars as pl
import pytest

import fullcount
from fullcount import track
from fullcount.formats.bureau import log
from fullcount.output.parquet import FORMAT_VERSION, VERSION_KEY
from fullcount_schemas import TABLES
from support import EXAMPLE, ROOT

STORED = ROOT / "tests" / "stored"


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_stored_tables_open_with_todays_columns(version):
    result = fullcount.load(STORED / str(version))
    for name, model in TABLES.items():
        assert model.checked(result.tables[name]).equals(result.tables[name])
    assert result.arms["tokens_known"].to_list() == [297_919, 675_412, 1_722_390]
    assert "2.55x" in str(result.study("swe-replay"))
    for name in (path.stem for path in (STORED / str(version)).glob("*.parquet")):
        stored = pl.read_parquet(STORED / str(version) / f"{name}.parquet")
        assert result.tables[name].select(stored.columns).equals(stored)


def test_stored_tables_can_be_compared_and_written_again(tmp_path):
    result = fullcount.load(STORED / "1").study("swe-replay")
    again = result.filter(pl.col("valid")).compare(baseline="supervisor")
    assert again.budgets.filter(arm="solo", metric="tokens", denominator="raw")["rate"].max() == 0.7
    result.write(tmp_path)
    assert fullcount.load(tmp_path).ratios.equals(result.ratios)


def test_tables_of_a_later_format_are_refused(tmp_path):
    fullcount.run(EXAMPLE, out=tmp_path, report=False)
    path = tmp_path / "derived/arms.parquet"
    pl.read_parquet(path).write_parquet(path, metadata={VERSION_KEY: str(FORMAT_VERSION + 1)})
    with pytest.raises(fullcount.InputError, match="needs a newer fullcount"):
        fullcount.load(tmp_path)


@pytest.mark.parametrize("version", range(1, log.FORMAT_VERSION + 1))
def test_a_stored_run_log_gives_its_counts_without_its_transcripts(version):
    result = fullcount.analyse(STORED / "run-logs" / str(version))
    assert result.roles["role", "tokens"].rows() == [("driver", 2_342_889), ("worker", 2_472_332)]
    assert result.runs["rework_tokens"].item() == 618_083
    assert result.problems.is_empty()


def test_a_run_log_is_stamped_and_one_of_a_later_format_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("FULLCOUNT_HOME", str(tmp_path / "state"))
    track.start(tmp_path / "run")
    file = tmp_path / "run/log.md"
    stamp = f'"format_version":{log.FORMAT_VERSION}'
    file.write_text(file.read_text().replace(stamp, '"format_version":99'))
    for use in (fullcount.analyse, track.status):
        with pytest.raises(fullcount.InputError, match=r"log\.md:1: format version 99 needs a newer fullcount"):
            use(tmp_path / "run")
