from support import analyse, write


def test_no_lead_within_a_budget_rests_on_absent_grades(tmp_path):
    rows = [
        {"arm": arm, "instance": n, "total_tokens": 100, "resolved": True if arm == "a" or n < 3 else None}
        for arm in "ab"
        for n in range(12)
    ]
    text = " ".join(str(analyse(write(tmp_path / "runs.jsonl", rows))).split())
    assert "over valid runs, b and a are level at every budget of tokens" in text
    assert "leads by" not in text
