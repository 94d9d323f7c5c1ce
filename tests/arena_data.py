"""Arena folders and journals in the shapes that the arena writes, with invented figures."""

import json
import sqlite3
from contextlib import closing

from support import write

AT = "2026-07-20T10:00:{:02}.000Z"


def spawned(node, parent=None, label="root", **fields):
    event = {"kind": "spawned", "id": node, "label": label, "seq": 0, "at": AT.format(0), **fields}
    return event | {"parent": parent} if parent else event


def spend(prompt, output, usd=0, **tokens):
    return {"iterations": 0, "tokens": {"input": prompt, "output": output, **tokens}, "usd": usd, "ms": 0}


def metered(node, seq, *counts, **tokens):
    return {"kind": "metered", "id": node, "spend": spend(*counts, **tokens), "seq": seq, "at": AT.format(seq + 1)}


def settled(node, prompt=0, output=0, **tokens):
    spent = spend(prompt, output, **tokens)
    return {"kind": "settled", "id": node, "status": "done", "spent": spent, "seq": 0, "at": AT.format(50)}


def enveloped(root, events):
    return [{"kind": "begin", "root": root}, *({"kind": "event", "root": root, "event": event} for event in events)]


def write_json(path, value):
    return write(path, json.dumps(value, indent=1))


def write_database(folder, sessions):
    """Sessions as (id, directory, input, output), each with 5 reasoning tokens and 1,000 cache reads."""
    path = folder / "xdg/data/opencode/opencode.db"
    path.parent.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(path)) as database, database:
        database.execute(
            "CREATE TABLE session (id, directory, tokens_input, tokens_output, tokens_reasoning, tokens_cache_read,"
            " tokens_cache_write, cost, parent_id)"
        )
        database.executemany("INSERT INTO session VALUES (?, ?, ?, ?, 5, 1000, 0, 0, NULL)", sessions)


# The driver spends 2,100 tokens. Its two workers report nothing to the journal.
JOURNAL = [
    spawned("r"),
    metered("r", 0, 900, 40, 0.001),
    spawned("r:s0", "r", "fix"),
    spawned("r:s1", "r", "check"),
    settled("r:s0"),
    settled("r:s1"),
    metered("r", 1, 1100, 60, 0.002),
]
SESSIONS = [("ses_fix", "/tmp/clones/fix", 3000, 295), ("ses_check", "/tmp/clones/check", 400, 95)]  # 3,800 on io


def write_supervised(folder, journal=JOURNAL, sessions=SESSIONS, resolved=False, **result):
    home = folder / "ws/.loops/supervisor/sup-1"
    write(home / "journal.jsonl", journal)
    write_json(home / "state.json", {"status": "completed", "result": {"spentTokens": 0, "spentUsd": 0}})
    for name in ("fix", "check"):
        write(home / f"workers/{name}.ndjson", [{"kind": "started", "cwd": f"/tmp/clones/{name}"}])
    write_json(folder / "params.json", {"task": "the secret task"})
    names = {"arm": folder.name, "iid": folder.parent.name}
    write_json(
        folder / "result.json", names | {"wall_s": 300, "spawned": 3, "settled": 2, "spentTokens": 2100} | result
    )
    write_json(folder / "judge.json", {"iid": folder.parent.name, "resolved": resolved})
    if sessions is not None:
        write_database(folder, sessions)
    return home


def usage(fresh, output, reasoning=0, read=0):
    return {"in": fresh, "out": output, "reasoning": reasoning, "cache_w": 0, "cache_r": read, "oc_cost": 0.0}


def ledger_row(instance, **fields):
    solo = {"solo_resolved": True, "solo_wall_s": 100, "solo_tokens": 1000, "solo_usage": usage(800, 150, 50, 9000)}
    supervisor = {"sup_resolved": False, "sup_wall_s": 250, "sup_spentTokens": 700, "sup_spentUsd": 0.01}
    return {"iid": instance, **solo, **supervisor, "sup_spawned": 3, "sup_settled": 2} | fields


def by(table, key, column):
    return dict(table.select(key, column).iter_rows())
