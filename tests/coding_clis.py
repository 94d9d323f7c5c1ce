"""What the tests of OpenCode, Codex and Gemini CLI share."""

import json
import random
import shutil

from support import CAPTURES, analyse, write


def captures(harness):
    return sorted((CAPTURES / harness).iterdir())


def copy_logs(name, folder):
    """A capture's logs in a folder that the test may change."""
    return shutil.copytree(CAPTURES / name / "logs", folder, dirs_exist_ok=True)


def load(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def count(*paths):
    return analyse(*paths, basis="total")


def exact(result):
    """All runs' tokens, or None unless every run is exact."""
    assert result.runs.height
    return None if result.runs["tokens"].has_nulls() else result.runs["tokens"].sum()


def known(result):
    return result.runs["tokens_known"].sum()


def by_role(result):
    return {role: tokens for role, tokens in result.roles.select("role", "tokens_known").iter_rows() if tokens}


def gaps(result):
    return sorted(result.ledger.filter(kind="gap")["reason"])


def damaged(content, seed):
    """JSON lines with one piece cut off, dropped, repeated or retyped."""
    rng = random.Random(seed)
    lines = content.splitlines(keepends=True)
    at = rng.randrange(len(lines))
    match seed % 6:
        case 0:
            return content[: rng.randrange(1, len(content))]
        case 1:
            del lines[at]
        case 2:
            lines[at:at] = lines[max(0, at - rng.randint(1, 8)) : at]
        case 3:
            lines[at] = lines[at][: rng.randrange(len(lines[at]))] + b"\n"
        case 4:
            start = rng.randrange(len(content))
            return content[:start] + content[start + rng.randint(1, 1500) :]
        case 5:
            at = rng.choice([index for index, line in enumerate(lines) if b"token" in line] or [at])
            record = json.loads(lines[at])
            owner, key = rng.choice(list(_fields(record)))
            value = owner.pop(key)
            owner.update(rng.choice([{key + "_v2": value}, *({key: bad} for bad in (None, "7", -1, 1.5, [], {}))]))
            lines[at] = json.dumps(record).encode() + b"\n"
    return b"".join(lines)


def _fields(record):
    for key, value in record.items():
        yield record, key
        if isinstance(value, dict):
            yield from _fields(value)


def assert_damage_is_never_exact_and_wrong(logs, folder, seeds):
    """Each seed is a study of its own: a copy of the logs, with one file damaged."""
    right = exact(count(logs))
    assert right
    for seed in seeds:
        files = sorted(shutil.copytree(logs, folder / f"seed{seed}" / "run").rglob("*.jsonl"))
        victim = random.Random(-seed).choice(files)
        victim.write_bytes(damaged(victim.read_bytes(), seed))
        write(folder / f"seed{seed}" / "study.toml", '[[transcripts]]\npath = "run"\narm = "a"\ninstance = "i"\n')
    runs = count(*sorted(folder.glob("seed*"))).runs
    assert not [
        (study, tokens) for study, tokens in runs.select("study", "tokens").rows() if tokens not in (right, None)
    ]
    assert set(runs["tokens"]) == {right, None}
