"""The study file: its keys, and errors that name the mistyped one."""

import datetime
import re
import tomllib
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct, field

from fullcount.common import limits
from fullcount.common.errors import InputError, LimitError, suggestion
from fullcount.common.terms import Basis, Role
from fullcount.storage import files

FORMAT_VERSION = 1
Amount = Annotated[float, Meta(ge=0, lt=1e15)]
Text = Annotated[str, Meta(min_length=1)]
Value = str | int | float | bool


class Section(Struct, kw_only=True, forbid_unknown_fields=True, frozen=True):
    pass


class Input(Section, kw_only=True, frozen=True):
    """Files to read. `arm`, `instance` and `attempt` are names, or templates such as "{model}/{setup}"."""

    path: Text
    skip: list[Text] = []  # files and folders that the path fits, and that are no part of the study
    arm: Text | None = None
    instance: Text | int | None = None
    attempt: Text | int | None = None


class Transcripts(Input, kw_only=True, frozen=True):
    role: Role | None = None


class Table(Input, kw_only=True, frozen=True):
    columns: dict[str, str] = {}
    sheet: str | None = None
    decimal: Literal[".", ","] | None = None
    basis: Basis | None = None
    role: Role | None = None
    model: str | None = None
    infrastructure: list[str] = []
    transcripts: Text | None = None  # where each row's log is: "sessions/{session_id}.jsonl"
    # With any of the rest, `formats.described` reads the file.
    rows: Text | None = None  # the way from each record to its rows: "systems.*.results.{instance}"
    where: dict[str, Value | list[Value]] = {}  # only rows with these values are read
    calls: Text | None = None  # the way from each row to its calls
    call_columns: dict[str, str] = {}
    resolved_if: list[Value] = []  # the verdicts that mean resolved; any other is a loss
    input_holds_cache: bool | Literal["maybe"] | None = None
    estimated: bool = False  # the counts are not the provider's


class Rejudgement(Section, kw_only=True, frozen=True):
    arm: Text
    instance: Text | int
    attempt: Text | int | None = None
    resolved: bool
    score: float | None = None
    reason: Text


class Exclusion(Section, kw_only=True, frozen=True):
    instance: Text | int
    arm: Text | None = None
    attempt: Text | int | None = None
    reason: Text


class Otel(Section, kw_only=True, frozen=True):
    """Which span or resource attributes place a trace, and which agents are judges."""

    arm: str = "experiment.arm"
    instance: str = "experiment.instance"
    attempt: str = "experiment.attempt"
    resolved: str = "experiment.resolved"
    score: str = "experiment.score"
    judges: list[str] = []


class Inspect(Section, kw_only=True, frozen=True):
    scorer: str | list[str] | None = None  # of a list, the first that a log has, else its headline score


class Writer(Section, kw_only=True, frozen=True):
    """What the counts of a program that writes usage mean: a row of our table, or one that the user vouches for."""

    name: Text
    since: str | None = None  # the first version that the row describes
    before: str | None = None  # the first that it no longer does
    providers: list[str] = []  # the row is only for providers whose lower-case names start with one of these
    verified: str | None = None  # how: "Ran 1.2 against a scripted server", or "Source of 1.2: usage.py"
    tokenizer: bool = False  # the counts are its own guesses
    input_holds_cache: bool = True
    # With no cache count, there was none (zero), it is somewhere in the input count (unsplit), or it is in no count.
    absent_cache: Literal["zero", "unsplit", "lost"] = "unsplit"
    output_holds_reasoning: bool = True
    absent_reasoning: Literal["zero", "lost"] = "zero"  # where output leaves it out and no count gives it
    output_excess: int = 0  # tokens that it adds to each streamed output
    running_totals: bool = False  # a resumed session's total goes on from the last one
    spawning_tools: list[str] = []  # they start children
    calling_tools: list[str] = []  # they call a model themselves
    finishing_tools: list[str] = []  # a log may end on one


class Rate(Section, kw_only=True, frozen=True):
    """US dollars per million tokens, and per thousand searches."""

    model: Text
    mode: str | None = None
    input_mtok: Amount
    output_mtok: Amount
    cache_read_mtok: Amount | None = None
    cache_write_mtok: Amount | None = None
    cache_write_1h_mtok: Amount | None = None
    web_searches_kcount: Amount | None = None


class Prices(Section, kw_only=True, frozen=True):
    date: datetime.date | None = None
    prefer: Literal["list", "reported"] = "list"  # "reported" takes a source's own dollars where it gives them
    aliases: dict[str, str] = {}
    rates: list[Rate] = []


class Caps(Section, kw_only=True, frozen=True):
    """The most that one missing call, worker or run can have spent."""

    call_tokens: Annotated[int, Meta(ge=0, le=10**13)] | None = None
    worker_tokens: Annotated[int, Meta(ge=0, le=10**13)] | None = None
    run_tokens: Annotated[int, Meta(ge=0, le=10**13)] | None = None
    call_usd: Amount | None = None
    worker_usd: Amount | None = None
    run_usd: Amount | None = None


class Budgets(Section, kw_only=True, frozen=True):
    """Spends per run at which to give each arm's resolve rate and the paired test."""

    tokens: list[Amount] = []
    cost_usd: list[Amount] = []
    wall_s: list[Amount] = []


class Statistics(Section, kw_only=True, frozen=True):
    all_pairs: bool = False
    detect: Annotated[float, Meta(gt=0)] | None = None


class StudyFile(Section, kw_only=True, frozen=True):
    format_version: int = FORMAT_VERSION
    name: Annotated[str, Meta(pattern=r"^[^/\\.][^/\\]*$")] | None = None
    baseline: str | None = None
    basis: Basis | None = None
    transcripts: list[Transcripts] = []
    runs: list[Table] = []  # usage and outcomes together
    usage: list[Table] = []
    outcomes: list[Table] = []
    instances: list[Table] = []
    rejudgements: list[Rejudgement] = []
    exclusions: list[Exclusion] = []
    otel: Otel = field(default_factory=Otel)
    inspect: Inspect = field(default_factory=Inspect)
    writers: list[Writer] = []
    prices: Prices = field(default_factory=Prices)
    caps: Caps = field(default_factory=Caps)
    budgets: Budgets = field(default_factory=Budgets)
    statistics: Statistics = field(default_factory=Statistics)


class ReadOptions(Struct, kw_only=True, frozen=True):
    """What the study file tells a reader about one file."""

    section: Literal["transcripts", "usage", "outcomes", "instances"] | None = None  # None: in [[runs]], or found
    table: Table | None = None  # the entry, for the sections that name tables
    names: dict[str, str] = {}  # for a table, what the path's placeholders stand for
    placed: tuple[str, ...] = ()  # which of arm, instance, attempt and try the path or entry supplies
    otel: Otel = field(default_factory=Otel)
    inspect: Inspect = field(default_factory=Inspect)
    writers: list[Writer] = []


def read_toml(path: str, label: str, **options: Any) -> dict[str, Any]:
    try:
        return tomllib.loads(_read_text(path), **options)
    except OSError as error:
        raise InputError(f"{label}: {files.cause(error)}") from None
    except UnicodeDecodeError:
        raise InputError(f"{label}: not UTF-8 text; save it as UTF-8") from None
    except RecursionError:
        raise InputError(f"{label}: nested past the limit") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{label}: not valid TOML: {error}") from None


def _read_text(path: str) -> str:
    with files.open_bytes(path) as stream:
        content = stream.read(limits.SETTINGS_BYTES + 1)
    if len(content) > limits.SETTINGS_BYTES:
        raise LimitError(f"over the limit of {limits.SETTINGS_BYTES // 2**20} MiB")
    return content.decode("utf-8-sig")


def load_study_file(path: str, label: str) -> StudyFile:
    """The file's settings, or an InputError that names the place and the cause."""
    content = read_toml(path, label)
    if isinstance(version := content.get("format_version"), int) and version > FORMAT_VERSION:
        raise InputError(f"{label}: format_version {version} needs a newer fullcount")
    try:
        return msgspec.convert(content, StudyFile)
    except msgspec.ValidationError as error:
        raise InputError(_explain(str(error), label, _read_text(path))) from None


def _explain(message: str, label: str, text: str) -> str:
    cause, _, place = message.partition(" - at ")
    keys = re.findall(r"\.(\w+)", place)
    where = re.sub(r"\[(\d+)]", lambda index: f" (entry {int(index[1]) + 1})", place.strip("`$."))
    where = f" in {where}" if where else ""
    expected = _type_at(msgspec.inspect.type_info(StudyFile), keys)
    if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", cause):
        hint = suggestion(unknown[1], [item.encode_name for item in expected.fields])
        if unknown[1] in StudyFile.__struct_encode_fields__:  # TOML puts a line at the file's end in the last section
            hint = "it belongs at the top of the file, above the first section"
        found = re.search(rf"^[ \t\[]*(\w+\.)*{re.escape(unknown[1])}\b", text, re.MULTILINE)
        line = f":{text.count(chr(10), 0, found.start()) + 1}" if found else ""
        return f"{label}{line}: unknown key `{unknown[1]}`{where}; {hint}"
    if isinstance(expected, msgspec.inspect.LiteralType):
        cause += f" (use one of {', '.join(map(str, expected.values))})"
    if cause == "Expected `array`, got `object`":
        cause = f"write [[{'.'.join(keys)}]], with double brackets"
    return f"{label}: {cause.replace('Object missing required field', 'missing key')}{where}"


def _type_at(info: Any, keys: list[str]) -> Any:
    while inner := getattr(info, "item_type", None) or next(iter(getattr(info, "types", ())), None):
        info = inner
    member = next((item for item in getattr(info, "fields", ()) if keys and item.encode_name == keys[0]), None)
    return _type_at(member.type, keys[1:]) if member else info
