"""How far estimates are from the truth: damage real Claude Code sessions whose counts are known, and compare.

usage: backtest.py FOLDER [--rounds N]

Only calls whose final counts are on disk are judged. Exits 1 if any kind of damage leaves the total off by more than
0.5% in tokens or 3% in dollars.
"""

import argparse
import json
import random
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import polars as pl

import fullcount

Line = dict[str, Any]
Damage = Callable[[list[Line], str], list[Line]]  # takes a session, and the id of one of its replies
TOLERANCE = {"tokens": 0.005, "usd": 0.03}
UNANSWERED = "request:"


def reply_id(line: Line) -> str | None:
    message = line.get("message")
    return message.get("id") if isinstance(message, dict) and "usage" in message and "requestId" in line else None


def start_of(lines: list[Line], reply: str) -> int:
    return next(index for index, line in enumerate(lines) if reply_id(line) == reply)


def with_placeholder(line: Line) -> Line:
    if not reply_id(line):
        return line
    usage = line["message"]["usage"] | {"output_tokens": 1}
    return line | {"message": line["message"] | {"stop_reason": None, "usage": usage}}


def hide_outputs(lines: list[Line], _: str) -> list[Line]:
    return [with_placeholder(line) for line in lines]


def cut_in_reply(lines: list[Line], reply: str) -> list[Line]:
    """Only its first block reaches the disk. The truth is the whole reply, as if the model had run on."""
    start = start_of(lines, reply)
    return [*lines[:start], with_placeholder(lines[start])]


def cut_before_reply(lines: list[Line], reply: str) -> list[Line]:
    start = start_of(lines, reply)
    return [*lines[:start], request_of(lines[start])]


def lose_reply(lines: list[Line], reply: str) -> list[Line]:
    """The session goes on, with that request unanswered."""
    start, damaged = start_of(lines, reply), []
    for index, line in enumerate(lines):
        if reply_id(line) == reply:
            link = {key: line[key] for key in ("uuid", "parentUuid")} | {"type": "attachment"}
            damaged += [request_of(line), link] if index == start else [link]
        else:
            damaged.append(line | {"requestRef": reply_id(line)} if reply_id(line) else line)
    return damaged


def request_of(line: Line) -> Line:
    own = {key: line[key] for key in ("sessionId", "timestamp", "isSidechain", "agentId") if key in line}
    return own | {"type": "api-request", "id": reply_id(line)}


DAMAGES: dict[str, Damage] = {
    "every output hidden": hide_outputs,
    "cut in mid-reply": cut_in_reply,
    "cut before the reply": cut_before_reply,
    "one reply lost": lose_reply,
}


def sessions_in(folder: Path) -> Iterator[tuple[Path, list[Line]]]:
    """Without the client's totals, and the relayed copies of calls: both would give the answer away."""
    for path in sorted(folder.rglob("*.jsonl")):
        try:
            lines = [json.loads(text) for text in path.read_bytes().splitlines()]
        except ValueError:
            continue
        kept = [line | {"data": None} if "data" in line else line for line in lines if line.get("type") != "cost-state"]
        yield path.relative_to(folder), kept


def spend_by_call(sessions: dict[Path, list[Any]]) -> pl.DataFrame:
    """What is known of each call, and what its estimate adds."""
    with tempfile.TemporaryDirectory() as folder:
        for name, lines in sessions.items():
            (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text("".join(json.dumps(line) + "\n" for line in lines))
        ledger = fullcount.analyse(folder, basis="total").ledger.drop_nulls("call_id")
    is_gap = pl.col("kind") == "gap"
    return ledger.group_by(pl.col("call_id").str.strip_prefix(UNANSWERED)).agg(
        pl.col("run_id").first(),
        whole=~is_gap.any(),
        method=pl.col("estimate_method").first(ignore_nulls=True),
        known_tokens=pl.col("tokens_known").filter(~is_gap).sum(),
        known_usd=pl.col("cost_known_usd").filter(~is_gap).sum(),
        added_tokens=pl.col("tokens_estimate").filter(is_gap).sum(),
        added_usd=pl.col("cost_estimate_usd").filter(is_gap).sum(),
    )


def backtest(folder: Path, rounds: int) -> pl.DataFrame:
    """A row for each judged call of each damaged copy."""
    sessions, chance = dict(sessions_in(folder)), random.Random(0)
    truth = spend_by_call(sessions).filter("whole").select("call_id", tokens="known_tokens", usd="known_usd")
    known, judged = set(truth["call_id"]), []
    replies = {
        name: sorted({reply for line in lines if (reply := reply_id(line)) and reply in known})
        for name, lines in sessions.items()
    }
    for label, damage in DAMAGES.items():
        for number in range(1 if damage is hide_outputs else rounds):
            damaged = {name: damage(sessions[name], chance.choice(ids)) for name, ids in replies.items() if ids}
            judged.append(
                spend_by_call(damaged).join(truth, on="call_id").with_columns(damage=pl.lit(label), round=number)
            )
    return pl.concat(judged)


def error(unit: str) -> pl.Expr:
    return (pl.col(f"known_{unit}") + pl.col(f"added_{unit}")).sum() / pl.col(unit).sum() - 1


def overall(calls: pl.DataFrame) -> pl.DataFrame:
    """Errors as shares of all that the damaged sessions spent, over those that have an estimate."""
    calls = calls.filter((pl.col("whole") | pl.col("method").is_not_null()).all().over("damage", "round", "run_id"))
    runs = calls.group_by("damage", "round", "run_id").agg(tokens=error("tokens").abs(), usd=error("usd").abs())
    typical = runs.group_by("damage").agg(
        runs=pl.len(), median_run_usd=pl.col("usd").median(), nine_in_ten_tokens=pl.col("tokens").quantile(0.9)
    )
    floor = pl.col("known_usd").sum() / pl.col("usd").sum() - 1
    totals = calls.group_by("damage", maintain_order=True).agg(
        tokens=error("tokens"), usd=error("usd"), floor_usd=floor
    )
    return totals.join(typical, on="damage", maintain_order="left")


def by_method(calls: pl.DataFrame) -> pl.DataFrame:
    """Errors as shares of the missing part alone."""
    added, missing = pl.col("added_tokens"), pl.col("tokens") - pl.col("known_tokens")
    return (
        calls.filter(~pl.col("whole"))
        .group_by("damage", "method", maintain_order=True)
        .agg(
            calls=pl.len(),
            tokens=added.sum() / missing.sum() - 1,
            usd=pl.col("added_usd").sum() / (pl.col("usd") - pl.col("known_usd")).sum() - 1,
            median_call_tokens=(added / missing.clip(1) - 1).abs().median(),
        )
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rounds", type=int, default=5, help="how often each session is damaged at a random call")
    arguments = parser.parse_args()
    calls = backtest(arguments.folder, arguments.rounds)
    totals = overall(calls)
    with pl.Config(tbl_rows=-1, tbl_cols=-1, tbl_width_chars=160, tbl_formatting="MARKDOWN", float_precision=2):
        for table in (totals, by_method(calls)):
            print(table.with_columns(pl.col(pl.Float64) * 100), "(errors in per cent)\n")
    return int(any((totals[unit].abs() > most).any() for unit, most in TOLERANCE.items()))


if __name__ == "__main__":
    raise SystemExit(main())
