"""Seeded damage to copies of real logs, and what must hold afterwards.

For a longer search than the tests make: python tests/damage.py SEEDS CAPTURE...
"""

import gzip
import json
import random
import shutil
import sqlite3
import sys
import tempfile
from collections import Counter
from contextlib import closing
from functools import partial, wraps
from itertools import product
from pathlib import Path

import polars as pl

from fullcount.common.compression import zipfile
from support import analyse, served_tokens, truth

WRONG_TYPES = (None, "seven", -1, 1.5, True, [], {}, [1], {"a": 1}, 10**30)
HOUSEKEEPING = ("title", "router", "probe")
CRASH = "could not make sense"


def line_at(data, position):
    start = data.rfind(b"\n", 0, position) + 1
    return data[start:].partition(b"\n")[0]


def parses(text):
    try:
        json.loads(text)
    except ValueError:
        return False
    return True


def cut(data, rng):
    """The end is lost, from within a line."""
    at = rng.choice(
        [index for index in rng.choices(range(1, len(data)), k=50) if b"\n" not in data[index - 1 : index + 1]]
    )
    return data[:at], f"at byte {at}"


def torn(data, rng):
    """A span is lost or overwritten, and what is left is not JSON."""
    while True:
        at, size = rng.randrange(len(data)), rng.choice((1, 20, 300, 4096))
        filler = rng.choice((b"", b"\n", b"\0" * size, b"\xff\xfe"))
        left = data[:at] + filler + data[at + size :]
        if (
            not parses(left)
            and line_at(left, at).strip()
            and not parses(b"".join(line_at(left, at).partition(b"{")[1:]))
        ):
            return left, f"{size} bytes at {at} became {filler[:2]}"


def spliced(data, rng):
    """The start of one line runs into the end of a later one, and the two still make JSON."""
    lines = data.splitlines(keepends=True)
    for _ in range(2000 if len(lines) > 1 else 0):
        first = rng.randrange(len(lines) - 1)
        last = min(first + rng.choice((1, 1, 2, 3, 5, 8, 13)), len(lines) - 1)
        # Just after a quote, where a splice is most likely to leave JSON; or a few letters on, inside a string.
        start, end = (
            line.find(b'"', rng.randrange(len(line))) + rng.choice((1, 1, 5)) for line in (lines[first], lines[last])
        )
        joined = lines[first][:start] + lines[last][end:]
        if joined not in lines and parses(joined):
            left = b"".join((*lines[:first], joined, *lines[last + 1 :]))
            return left, f"line {first + 1}:{start} to {last + 1}:{end}"
    return data, "nothing"


def shortened(data, rng):
    """The last lines are lost, whole."""
    lines = data.splitlines(keepends=True)
    kept = rng.randrange(len(lines) or 1)
    return b"".join(lines[:kept]), f"to {kept} lines"


def structural(change):
    """Damage to the parsed content: a list of the lines' records, or of the one document."""

    @wraps(change)
    def apply(data, rng):
        whole = parses(data) and b"\n" in data.strip()
        lines = [line.partition(b"{") for line in ([data] if whole else data.splitlines())]
        # A run's log.md puts a tag before each record.
        tagged = [(tag.decode(), json.loads(brace + rest)) for tag, brace, rest in lines if parses(brace + rest)]
        records, tags = [record for _, record in tagged], {id(record): tag for tag, record in tagged}
        if not records:
            return data, "nothing"
        what = change(records, rng, is_document=len(records) == 1)
        layout = {"indent": 2} if whole else {"separators": (",", ":") if b'":"' in data[:2000] else None}
        return "".join(f"{tags[id(record)]}{json.dumps(record, **layout)}\n" for record in records).encode(), what

    return apply


def members(value, path=""):
    """(holder, key, path) of everything below a JSON value."""
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key, f"{path}/{key}"
        yield from members(value[key], f"{path}/{key}")


def pick_field(records, rng):
    """Half of the time a field near usage, and otherwise each name as likely as any other."""
    fields = [member for member in members(records) if isinstance(member[1], str)]
    near_usage = [member for member in fields if "usage" in member[2].lower() or "token" in member[2].lower()]
    fields = near_usage if near_usage and rng.random() < 0.5 else fields
    if not fields:
        return {"": None}, "", "nothing"
    name = rng.choice(sorted({key for _, key, _ in fields}))
    return rng.choice([member for member in fields if member[1] == name])


@structural
def retyped(records, rng, is_document):
    holder, key, path = pick_field(records, rng)
    holder[key] = rng.choice([value for value in WRONG_TYPES if type(value) is not type(holder[key]) or value == -1])
    return f"{path} = {holder[key]!r}"


@structural
def renamed(records, rng, is_document):
    holder, key, path = pick_field(records, rng)
    holder[f"{key}_v2"] = holder.pop(key)
    return path


def pick_list(records, rng, is_document):
    """The lines of a log, or a list of records in a document."""
    lists = [(holder[key], path) for holder, key, path in members(records) if isinstance(holder[key], list)]
    lists = [(items, path) for items, path in lists if items and isinstance(items[0], dict)]
    return (
        rng.choices(lists, [len(json.dumps(items)) for items, _ in lists])[0]
        if is_document and lists
        else (records, "")
    )


@structural
def repeated(records, rng, is_document):
    items, path = pick_list(records, rng, is_document)
    end = rng.randint(1, len(items))
    start = max(0, end - rng.choice((1, 1, 3, 1000)))
    items[end:end] = items[start:end]
    return f"{path}/{start}:{end}"


@structural
def dropped(records, rng, is_document):
    items, path = pick_list(records, rng, is_document)
    del items[at := rng.randrange(len(items))]
    return f"{path}/{at}"


DAMAGE = (cut, torn, retyped, repeated, dropped, renamed)
LOST_LINES = (spliced, shortened)
# Records or an optional field that are gone cleanly may leave no trace, so in general these are held to "no crash".
TRACELESS = ("dropped", "renamed", "spliced", "shortened")


def damage_archive(path, change, rng):
    with zipfile.ZipFile(path) as archive:
        content = {name: archive.read(name) for name in archive.namelist()}
    name = rng.choice(sorted(content))
    content[name], what = change(content[name], rng)
    with zipfile.ZipFile(path, "w") as archive:
        for member, data in content.items():
            archive.writestr(member, data)
    return f"{name} {what}"


def damage_database(path, change, rng):
    with closing(sqlite3.connect(path)) as database, database:
        table = rng.choice(("message", "part"))
        row, data = rng.choice(database.execute(f"SELECT id, data FROM {table} ORDER BY id").fetchall())
        data, what = change(data.encode(), rng)
        if change is dropped:
            database.execute(f"DELETE FROM {table} WHERE id = ?", (row,))
        else:
            database.execute(f"UPDATE {table} SET data = CAST(? AS TEXT) WHERE id = ?", (data, row))
    return f"{table} {row} {what}"


def damage(folder, seed, kinds):
    """Damage one file below the folder. Returns the kind of damage and where it is."""
    rng = random.Random(seed)
    change = kinds[seed % len(kinds)]
    kind = change.__name__
    paths = [path for path in sorted(folder.rglob("*")) if path.is_file() and path.stat().st_size > 50]
    path = rng.choices(paths, [path.stat().st_size ** 0.5 for path in paths])[0]
    inner = damage_archive if path.suffix == ".eval" else None
    if path.suffix == ".db" and b"CREATE TABLE `part`" in path.read_bytes():
        inner = damage_database
    if inner and (kind not in ("cut", "torn") or rng.random() < 0.5):
        what = inner(path, change, rng)
    else:
        whole = path.read_bytes()
        data, what = change(whole, rng)
        if kind == "cut" and (chance := rng.random()) < 0.3:
            path.unlink()
            path, packed = path.with_name(f"{path.name}.gz"), gzip.compress(whole, mtime=0)
            data, what = packed[: int(len(packed) * chance / 0.3)], f"to {chance / 0.3:.0%}"
        elif kind == "cut" and chance < 0.4:
            data, what = b"", "to nothing"
        path.write_bytes(data)
    return kind, f"{path.relative_to(folder)} {what}"


def right_totals(capture):
    """The tokens that the model server served to each run, housekeeping aside; without its record, the logs' own."""
    if not (capture / "truth.csv").exists():
        runs = analyse(capture / "logs", basis="total").runs
        return Counter({row[:3]: row[3] for row in runs["arm", "instance", "attempt", "tokens_known"].rows()})
    served = Counter()
    for row in truth(capture):
        if row["on_disk"] != "none" or row["agent"] not in HOUSEKEEPING:
            served[row.get("arm"), row.get("instance"), row.get("attempt")] += served_tokens(row)
    return served


def faults(capture, seeds, scratch, kinds=DAMAGE):
    """(kind of fault, kind of damage, description) for each damaged copy that goes wrong, and how many stay exact."""
    changes = [(partial(damage, seed=seed, kinds=kinds), seed // len(kinds) % 2) for seed in seeds]
    return faults_of(capture, changes, scratch)


def faults_of(capture, changes, scratch):
    """Each change is a function that damages a folder, and whether a study file names that folder as one run."""
    served = right_totals(capture)
    one_run = '\narm = "a"\ninstance = "i"' if (None, None, None) in served else ""
    applied = {}
    for number, (change, placed) in enumerate(changes):
        study = scratch / f"copy{number}"
        shutil.copytree(capture / "logs", study / "logs", copy_function=shutil.copyfile)
        applied[study.name] = change(study / "logs")
        (study / "study.toml").write_text(f'[[transcripts]]\npath = "logs"{one_run if placed else ""}\n')
    shutil.copytree(capture / "logs", scratch / "whole/logs", copy_function=shutil.copyfile)
    (scratch / "whole/study.toml").write_text('[[transcripts]]\npath = "logs"\n')
    result = analyse(*(scratch / name for name in (*applied, "whole")), basis="total", workers=1)

    crashed = {
        *result.problems.filter(pl.col("detail").str.contains(CRASH))["study"],
        *result.studies.filter(pl.col("error").str.contains(CRASH))["study"],
    }
    found, exact = [("crash", *applied[name]) for name in sorted(crashed)], 0
    for (name,), runs in result.runs.filter(pl.col("study") != "whole").group_by("study", maintain_order=True):
        tokens = runs["tokens"].to_list()
        exact += None not in tokens
        wrong_sum = result.studies.filter(study=name)["tokens"].item() not in (None, served.total())
        wrong_run = not one_run and Counter(filter(None, tokens)) - Counter(served.values())
        if wrong_sum or wrong_run:
            kind, what = applied[name]
            fault = "wrong" if wrong_run or one_run else "runs lost"  # whole runs, while each of the others is right
            found.append((fault, kind, f"{what} ({name}: {sum(filter(None, tokens)):,} of {served.total():,})"))
    return found, exact


if __name__ == "__main__":
    captures = [given for given in sys.argv[2:] if Path(given, "logs").is_dir()]
    for given, kinds in product(captures, (DAMAGE, LOST_LINES)):
        with tempfile.TemporaryDirectory() as temporary:
            for fault in faults(Path(given), range(int(sys.argv[1])), Path(temporary), kinds)[0]:
                print(*Path(given).parts[-2:], *fault, flush=True)
