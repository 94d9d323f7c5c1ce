"""Tables that name one run in different ways are never added as if they were two."""

import pytest

from fullcount import InputError
from support import analyse, write

ROW = {"arm": "solo", "instance": "007", "role": "driver", "input_tokens": 10, "output_tokens": 1}
SPELLINGS = [
    ({"instance": "7"}, ""),
    ({"arm": "Solo"}, ""),
    ({"arm": None}, 'arm = "solo"'),
    ({}, 'attempt = "1"'),
    ({"role": "main"}, ""),
]


def study(folder, changes, entry, first=({},)):
    write(folder / "u.jsonl", [ROW | change for change in first])
    write(folder / "v.jsonl", [{name: cell for name, cell in (ROW | changes).items() if cell is not None}])
    return write(folder / "study.toml", f'[[usage]]\npath = "u.jsonl"\n[[usage]]\npath = "v.jsonl"\n{entry}')


@pytest.mark.parametrize(("spelling", "entry"), SPELLINGS)
def test_a_copy_counts_once_and_other_counts_conflict(tmp_path, spelling, entry):
    assert analyse(study(tmp_path, spelling, entry)).runs["tokens"].to_list() == [11]
    with pytest.raises(InputError, match=r"u.jsonl:1 and v.jsonl:1 conflict"):
        analyse(study(tmp_path, spelling | {"input_tokens": 20}, entry))


@pytest.mark.parametrize(("spelling", "entry"), SPELLINGS[:4])
def test_other_parts_are_added_unless_one_may_sum_up_the_other(tmp_path, spelling, entry):
    assert analyse(study(tmp_path, spelling | {"role": "worker"}, entry)).runs["tokens"].to_list() == [22]
    by_model = [{"model": "a"}, {"model": "b"}]
    assert analyse(study(tmp_path, spelling | {"model": "c"}, entry, by_model)).runs["tokens"].to_list() == [33]
    assert analyse(study(tmp_path, spelling | {"model": "b"}, entry, by_model)).runs["tokens"].to_list() == [22]
    with pytest.raises(InputError, match="under different names"):
        analyse(study(tmp_path, spelling | {"input_tokens": 20, "output_tokens": 2}, entry, by_model))
    with pytest.raises(InputError, match="under different names"):
        analyse(study(tmp_path, spelling | {"cost_usd": 2}, entry, [{"cost_usd": 1}]))


@pytest.mark.parametrize("labels", [("1", "+1"), ("-1", "-01"), ("0", "-0")])
def test_attempts_that_only_a_cast_would_merge_stay_apart(tmp_path, labels):
    runs = analyse(write(tmp_path / "u.jsonl", [ROW | {"attempt": label} for label in labels])).runs
    assert runs["attempt", "tokens"].rows() == [(1, 11), (2, 11)]
