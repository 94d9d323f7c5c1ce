"""Input of any size for the eval-harness readers: the test captures, repeated under fresh ids."""

import hashlib
import json
import re
from collections.abc import Callable
from itertools import count
from pathlib import Path

from fullcount.common.compression import zipfile

CAPTURES = Path(__file__).resolve().parents[2] / "tests" / "captures"
RESPONSE_ID = re.compile(r"(chatcmpl-|msg_)([0-9a-f-]{20,})")
SPAN_ID = re.compile(r'("(?:traceId|spanId|parentSpanId)":\s*")([0-9a-f]+)')
EVENT_ID = re.compile(r'("(?:uuid|span_id|parent_id|id)":\s*")([0-9A-Za-z]{22})(?=")')
SAMPLES_PER_LOG = 480
TRACE_FILE_BYTES = 32 * 2**20


def renew(text: str, copy: int, *patterns: re.Pattern[str]) -> str:
    def fresh(match: re.Match[str]) -> str:
        return match[1] + hashlib.sha256(f"{copy}{match[2]}".encode()).hexdigest()[: len(match[2])]

    for pattern in (RESPONSE_ID, *patterns):
        text = pattern.sub(fresh, text)
    return text


def write(path: Path, text: str) -> int:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.write_text(text)


def fill(megabytes: int, add_copy: Callable[[int], int]) -> None:
    size, copies = 0, count()
    while size < megabytes * 2**20:
        size += add_copy(next(copies))


def otel(folder: Path, megabytes: int) -> Path:
    """Rotated by size, in mid-trace, as a collector does."""
    capture = (CAPTURES / "otel/delegate/logs/traces.jsonl").read_text()
    folder.mkdir(parents=True, exist_ok=True)
    written = 0

    def add_copy(copy: int) -> int:
        nonlocal written
        for line in renew(capture, copy, SPAN_ID).replace('"q-', f'"q{copy}-').splitlines(keepends=True):
            with (folder / f"traces-{written // TRACE_FILE_BYTES:04}.jsonl").open("a") as file:
                written += file.write(line)
        return len(capture)

    fill(megabytes, add_copy)
    return folder


def inspect_eval(folder: Path, megabytes: int) -> Path:
    """`megabytes` of JSON, which the archives store in about a fifth of that."""
    folder.mkdir(parents=True, exist_ok=True)
    for capture in sorted((CAPTURES / "inspect/two-arm-eval/logs").iterdir()):
        with zipfile.ZipFile(capture) as archive:
            header = json.loads(archive.read("header.json"))
            samples = [archive.read(name).decode() for name in archive.namelist() if name.startswith("samples/")]
        copies = range(max(1, round(megabytes * 2**19 / sum(map(len, samples)))))
        per_log = SAMPLES_PER_LOG // len(samples)
        for first in copies[::per_log]:
            _write_eval(folder, header, samples, copies[first : first + per_log])
    return folder


def _write_eval(folder: Path, header: dict, samples: list[str], copies: range) -> None:
    spec = header["eval"]
    task_id = f"{spec['task_id'][:16]}{copies[0]:06}"
    ids = [f"{name}-{copy}" for copy in copies for name in spec["dataset"]["sample_ids"]]
    usage = {
        model: {kind: tokens * len(copies) for kind, tokens in figures.items()}
        for model, figures in header["stats"]["model_usage"].items()
    }
    spec = spec | {"task_id": task_id, "eval_id": task_id, "dataset": {"samples": len(ids), "sample_ids": ids}}
    summaries = []
    name = f"2027-01-02T07-10-03-00-00_{spec['task']}_{task_id}.eval"
    with zipfile.ZipFile(folder / name, "w", zipfile.ZIP_ZSTANDARD) as archive:
        for copy in copies:
            for text in samples:
                sample = json.loads(renew(text, copy, EVENT_ID))
                sample["id"] += f"-{copy}"
                content = json.dumps(sample, separators=(",", ":"))
                archive.writestr(f"samples/{sample['id']}_epoch_{sample['epoch']}.json", content)
                summaries.append({key: sample[key] for key in ("id", "epoch", "input", "target", "uuid")})
        archive.writestr("summaries.json", json.dumps(summaries))
        stats = header["stats"] | {"model_usage": usage}
        archive.writestr("header.json", json.dumps(header | {"eval": spec, "stats": stats}))


def inspect_json(folder: Path, megabytes: int) -> Path:
    [capture] = (CAPTURES / "inspect/solo-json/logs").iterdir()
    text = capture.read_text()
    task_id = json.loads(text)["eval"]["task_id"]

    def add_copy(copy: int) -> int:
        log = re.sub(r'"(q\d)"', rf'"\1-{copy}"', renew(text, copy, EVENT_ID))
        return write(folder / f"{copy:06}.json", log.replace(task_id, f"{task_id[:16]}{copy:06}"))

    fill(megabytes, add_copy)
    return folder


def _copy_trials(folder: Path, megabytes: int, pattern: str) -> Path:
    jobs = CAPTURES / "harbor/job/logs/jobs"
    files = {str(path.relative_to(jobs)): path.read_text() for path in jobs.glob(pattern) if path.is_file()}

    def add_copy(copy: int) -> int:
        task = f"task{copy}-"
        return sum(
            write(folder / name.replace("answer-", task), text.replace("answer-", task)) for name, text in files.items()
        )

    fill(megabytes, add_copy)
    return folder


def harbor(folder: Path, megabytes: int) -> Path:
    return _copy_trials(folder, megabytes, "*/*__*/**/*")


def atif(folder: Path, megabytes: int) -> Path:
    return _copy_trials(folder, megabytes, "*/*/agent/*.json")


def mini_swe_agent(folder: Path, megabytes: int) -> Path:
    logs = CAPTURES / "mini-swe-agent/batch/logs"
    files = {str(path.relative_to(logs)): path.read_text() for path in logs.rglob("*.traj.json")}

    def add_copy(copy: int) -> int:
        repo = f"repo{copy}-"
        return sum(
            write(folder / name.replace("repo-", repo), renew(text, copy).replace("repo-", repo))
            for name, text in files.items()
        )

    fill(megabytes, add_copy)
    return folder


GENERATORS: dict[str, Callable[[Path, int], Path]] = {
    "otel": otel,
    "inspect-eval": inspect_eval,
    "inspect-json": inspect_json,
    "harbor": harbor,
    "atif": atif,
    "mini-swe-agent": mini_swe_agent,
}
