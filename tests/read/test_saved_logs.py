"""Logs as people save them give the clean log's result, or a gap that names the cause."""

import bz2
import gzip
import io
import json
import lzma
import random
import re
import tarfile
import zipfile
from itertools import permutations, product

import msgspec
import pytest

import fullcount
from fullcount.formats import source
from fullcount.study import ReadOptions
from operations import assert_same_tables, let_file_times_pass
from support import CAPTURES, analyse, write

CLAUDE = CAPTURES / "claude-code/stream-json/logs/run1.stream.jsonl"
RESULT = CAPTURES / "claude-code/solo/stdout/run1.json"
CODEX = CAPTURES / "codex/subagents-stdout/logs/stdout.jsonl"
STREAMS = [CLAUDE, CODEX, *(min(CAPTURES.glob(f"{name}/*/logs/stdout.jsonl")) for name in ("gemini", "opencode"))]
OWN_FILES = [
    min(CAPTURES.glob("claude-code/solo/logs/*/*.jsonl")),
    min(CAPTURES.glob("codex/cut-stream/logs/**/*.jsonl")),
    min(CAPTURES.glob("otel/*/logs/traces.jsonl"), key=lambda path: path.stat().st_size),
]
ONE_RUN = '[[transcripts]]\npath = "{instance}/logs"\n'


def pretty(text):
    return "".join(json.dumps(json.loads(line), indent=2) + "\n" for line in text.splitlines())


def before_each(prefix):
    return lambda text: "".join(prefix.format(n=n * 37) + line for n, line in enumerate(text.splitlines(True)))


def coloured(text):
    return re.sub(r'(?<=[{,])"\w+"(?=:)', "\x1b[34;1m\\g<0>\x1b[0m", before_each("\x1b[1;39m")(text))


timestamps = before_each("2026-03-04T10:11:12.{n}Z ")
SAME_LINES = {
    "timestamps": timestamps,
    "compose": before_each("\x1b[36magent-1  |\x1b[0m "),
    "logger": before_each("[{n:>6}.25] INFO [main] stdout: "),
    "colour": coloured,
    "crlf": lambda text: timestamps(text).replace("\n", "\r\r\n"),
    "progress": lambda text: "10%\r100%\rRunning... " + text,
    "text-after": lambda text: text.rstrip() + "Done in 4s\n",
}
OTHER_LINES = {
    "preamble": lambda text: "Collecting foo {1.2} [ok]\n{'seed': 1}\n" * 9000 + text,
    "settings-first": lambda text: 'Settings: {"retries": 3}\n' + text,
    "pretty": pretty,
    "pretty-timestamps": lambda text: timestamps(pretty(text)),
    "pretty-crlf": lambda text: ("Result: " + pretty(text)).replace("\n", "\r\n"),
    "pretty-run-together": lambda text: pretty(text).replace("}\n{", "}{"),
}


def figures(result, study):
    return result.studies.filter(study=study)["tokens", "tokens_known", "missing", "runs", "cost_known_usd"].row(0)


@pytest.mark.parametrize("log", [*STREAMS, RESULT, *OWN_FILES], ids=lambda path: path.relative_to(CAPTURES).parts[0])
def test_a_saved_log_gives_the_clean_result(tmp_path, log):
    forms = {"clean": str} | SAME_LINES | OTHER_LINES
    for name, change in forms.items():
        write(tmp_path / name / "study.toml", '[[transcripts]]\npath = "logs"')
        write(tmp_path / name / "logs/out.log", change(log.read_text()))
    result = analyse(tmp_path, workers=1)
    assert figures(result, "clean")[1] > 0
    assert {name: figures(result, name) for name in forms} == dict.fromkeys(forms, figures(result, "clean"))
    lines = {name: result.ledger.filter(study=name)["line"].drop_nulls().to_list() for name in forms}
    assert all(lines[name] == lines["clean"] for name in SAME_LINES)
    assert lines["preamble"] == [line + 18000 for line in lines["clean"]]


def read_records(path):
    broken = []
    file = source.Source(str(path), "log", ReadOptions())
    return list(file.records(msgspec.json.Decoder(dict), lambda line, *_: broken.append(line))), broken


@pytest.mark.parametrize("seed", range(20))
def test_records_come_with_their_first_line_wherever_blocks_end(tmp_path, monkeypatch, seed):
    rng, text, expected = random.Random(seed), "", []
    for number in range(30):
        record = {"n": number, "text": rng.choice(('}\n{"', "é {", "]")), "items": [{"a": [1, {}]}, "x"]}
        text += "warning [x]\n" * rng.randrange(2)
        expected.append((text.count("\n") + 1, record))
        line = json.dumps(record) + "\n"
        text += rng.choice((str, *SAME_LINES.values(), pretty, OTHER_LINES["pretty-timestamps"]))(line)
    monkeypatch.setattr(source, "BLOCK_BYTES", rng.choice((7, 100, 1000)))
    assert read_records(write(tmp_path / "log", text))[0] == expected


@pytest.mark.parametrize(
    "line",
    [
        '12:00 {"a": {"n": 2}',
        'text", "usage": {"n": 2}',
        'x {"n": 2}, "b": 3}',
        '\0\0{"n": 2}',
        '+{"n": 2}',
        '{\n  "n": 2,',
    ],
)
def test_a_torn_record_is_broken_and_gives_no_inner_object(tmp_path, line):
    records, broken = read_records(write(tmp_path / "log", f'{{"n": 1}}\n{line}\n{{\n  "n": 3\n}}\n'))
    assert ([record["n"] for _, record in records], broken) == ([1, 3], [2])


@pytest.mark.parametrize("form", ["timestamps", "pretty", "pretty-timestamps"])
def test_a_saved_log_that_is_cut_is_right_or_not_exact(tmp_path, form):
    rng, text = random.Random(1), (SAME_LINES | OTHER_LINES)[form](RESULT.read_text() + CLAUDE.read_text())
    write(tmp_path / "whole/out.log", text)
    for number in range(15):
        write(tmp_path / f"cut{number}/out.log", text[: rng.randrange(len(text) // 10, len(text) - 5)])
    for folder in tmp_path.iterdir():
        write(folder / "study.toml", '[[transcripts]]\npath = "."\ninstance = "i"')
    assert analyse(tmp_path, workers=1).studies.drop_nulls("tokens")["study"].to_list() == ["whole"]


def test_the_outputs_of_several_harnesses_in_one_file_are_all_read(tmp_path):
    for number, logs in enumerate([STREAMS, *permutations(STREAMS, 2)]):
        for index, log in enumerate(logs):
            write(tmp_path / f"apart{number}/i/logs/{index}.jsonl", log.read_text())
        change = timestamps if number % 2 else str
        write(tmp_path / f"joined{number}/i/logs/all.jsonl", change("".join(log.read_text() for log in logs)))
    for folder in tmp_path.iterdir():
        write(folder / "study.toml", ONE_RUN)
    result = analyse(tmp_path, workers=1)
    rows = result.runs["tokens", "tokens_known", "missing"].rows()
    assert rows[:13] == rows[13:]
    assert {"claude_code", "codex"} <= set(result.agents.filter(study="joined0")["harness"])


def test_a_mixed_file_is_cached_and_verified(tmp_path):
    log = write(tmp_path / "logs/all.jsonl", OWN_FILES[0].read_text() + CODEX.read_text())
    log.rename(log.with_name(OWN_FILES[0].name))
    let_file_times_pass()
    first, again = (fullcount.run(tmp_path / "logs", out=tmp_path / "out", report=False, workers=2) for _ in range(2))
    assert (first.runs.height, first.inputs.height) == (2, 1)
    assert_same_tables(first, again)
    assert fullcount.verify(tmp_path / "out")


def beside_a_log(folder, name, content):
    write(folder / "i/logs/first.json", RESULT.read_text())
    (folder / "i/logs" / name).write_bytes(content)
    return analyse(write(folder / "study.toml", ONE_RUN))


def test_counts_in_an_unknown_format_after_a_log_are_a_gap(tmp_path):
    foreign = b'{"type":"turn_end","turn":{"usage":{"input":5,"totalTokens":9}}}\n'
    result = beside_a_log(tmp_path, "second.jsonl", CLAUDE.read_bytes() + foreign)
    assert result.runs["tokens", "tokens_known"].row(0) == (None, 101_246 + 379_936)


WHOLE_STREAMS = [
    CLAUDE,
    *(CAPTURES / name / "logs/stdout.jsonl" for name in ("codex/v0.63-resume-stdout", "gemini/subagents-stdout")),
    *(CAPTURES / name / "logs/stdout.jsonl" for name in ("opencode/denied-stdout", "pi/compaction")),
    min(CAPTURES.glob("copilot-cli/resume-compact/logs/**/events.jsonl")),
]
WRAPPERS = {
    "untyped": lambda event: {"worker": 1, "event": event},
    "typed": lambda event: {"type": "agent_event", "message": event},
    "dotted": lambda event: {"type": "worker.event", "session_id": "s", "data": event},
    "named": lambda event: {"type": "worker", "id": "w1", "sessionId": "s", "event": event},
    "deep": lambda event: {"type": "log", "extra": {"events": [event]}},
    "quoted": lambda event: {"type": "log", "line": json.dumps(event)},
}


@pytest.mark.parametrize("log", WHOLE_STREAMS, ids=lambda path: path.relative_to(CAPTURES).parts[0])
def test_a_programs_own_records_are_a_gap_only_if_they_show_spend(tmp_path, log):
    text = log.read_text()
    start, end = '{"type": "run_start", "item": {"id": "t1"}, "model": "m"}\n', '{"type": "run_end", "exit_code": 0}\n'
    forms = {"clean": text, "framed": start + text + end}
    for (name, wrap), worker in product(WRAPPERS.items(), WHOLE_STREAMS):
        events = [{"note": "starting"}, *map(json.loads, worker.read_text().splitlines())]
        lines = [json.dumps(wrap(event)) + "\n" for event in events]
        forms[f"{name}{len(forms)}"] = text + "".join(lines)
        forms[f"{name}{len(forms)}-prefixed"] = timestamps(text + "".join(lines))
        forms[f"{name}{len(forms)}-killed"] = "".join(lines[: len(lines) // 2]) + text
    for name, content in forms.items():
        write(tmp_path / name / "study.toml", ONE_RUN)
        write(tmp_path / name / "i/logs/out.jsonl", content)
    result = analyse(tmp_path, workers=1)
    assert figures(result, "framed") == figures(result, "clean")
    assert result.studies.drop_nulls("tokens")["study"].to_list() == ["clean", "framed"]
    assert result.studies["tokens_known"].min() > 0


def test_a_log_after_a_long_preamble_of_records_is_read(tmp_path):
    result = beside_a_log(tmp_path, "w.log", b'{"level":"info","msg":"pulling"}\n' * 9000 + CLAUDE.read_bytes())
    assert result.runs["tokens"].item() == 101_246 + 379_936


def as_tar(data):
    packed, member = io.BytesIO(), tarfile.TarInfo("log.jsonl")
    member.size = len(data)
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        archive.addfile(member, io.BytesIO(data))
    return packed.getvalue()


def as_zip(data):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.writestr("log.jsonl", data)
    return packed.getvalue()


def lfs(data):
    return b"version https://git-lfs.github.com/spec/v1\noid sha256:%b\nsize %d\n" % (b"a" * 64, len(data))


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("w.json", lambda data: data.decode().encode("utf-16"), "UTF-16 text; save it as UTF-8"),
        ("w.txt", lambda data: data.decode().encode("utf-16-be"), "UTF-16"),
        ("w.jsonl", lambda data: data.decode().encode("utf-32"), "UTF-32"),
        ("w.jsonl.xz", lzma.compress, "xz; decompress it"),
        ("w.jsonl.bz2", bz2.compress, "bzip2; decompress it"),
        ("w.jsonl", gzip.compress, "add .gz"),
        ("w.tar.gz", as_tar, "tar archive; unpack it"),
        ("w.zip", as_zip, "zip archive; unpack it"),
        ("w.jsonl", lfs, "git lfs pull"),
        (OWN_FILES[1].name, lfs, "git lfs pull"),
        ("opencode.db", lfs, "git lfs pull"),
        ("w.eval", lambda _: b"/annex/objects/SHA256E-s5--aa.eval\n", "git annex get"),
    ],
)
def test_a_form_that_is_not_read_is_a_gap_that_names_the_fix(tmp_path, name, change, message):
    result = beside_a_log(tmp_path, name, change(CLAUDE.read_bytes()))
    assert result.runs["tokens", "tokens_known"].row(0) == (None, 101_246)
    assert result.problems["detail"].str.contains(message, literal=True).any()
    assert result.ledger["reason"].str.contains(message, literal=True).any()


def test_an_annexed_file_that_was_not_fetched(tmp_path):
    (tmp_path / "w.jsonl").symlink_to(".git/annex/objects/ab/cd/SHA256E-s5--aa.jsonl")
    with pytest.raises(fullcount.InputError, match=r"w\.jsonl: the file is a git-annex pointer"):
        analyse(tmp_path)
