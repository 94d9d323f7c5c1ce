"""Inspect's two containers, decoded to the few fields that accounting needs."""

import io
import re
import zlib
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, TypeVar

import msgspec
from msgspec import Struct, field

from fullcount.common import limits
from fullcount.common.compression import zipfile, zstd
from fullcount.common.errors import LimitError
from fullcount.formats.evidence import Evidence
from fullcount.formats.kit.documents import NOT_FINITE, parse
from fullcount.formats.source import COMPRESSED, UNDECODABLE, Source, decode, decode_cause

T = TypeVar("T")
Figures = dict[str, Any]

# A sample is one member, or a folder of them with its events in chunks.
SAMPLE_MEMBER = re.compile(r"(samples/.*_epoch_\d+)(?:\.json|/sample\.json|/events/(\d+)\.json)", re.DOTALL)
RECOVERED = re.compile(r"recovered from crashed eval|in progress when the eval process was terminated")
NULL = msgspec.Raw(b"null")


class Reply(Struct, gc=False):
    tool_calls: Any = None


class Choice(Struct, gc=False):
    message: Reply | None = None
    stop_reason: Any = None


class Fallback(Struct, gc=False):
    model: str | None = None
    fallback_model: str | None = None
    metadata: Any = None


class Output(Struct, gc=False):
    model: Any = None  # the one that served the call
    usage: Any = None
    metadata: Any = None
    response_id: Any = None
    error: Any = None
    choices: list[Choice] = []
    fallback: Fallback | None = None


class Response(Struct, gc=False):
    """The provider's own. By default, newer versions keep it only for a sample's first few calls."""

    usage: Any = None
    google_usage: Any = field(default=None, name="usageMetadata")
    service_tier: Any = None
    stop_reason: Any = None


class RawCall(Struct, gc=False):
    error: Any = None
    response: Response | None = None


class Request(Struct, gc=False):
    header: Any = None
    status: Any = None


class Generation(Struct, gc=False):
    batch: Any = None
    extra_body: Any = None


class Event(Struct, gc=False):
    """Any kind of event. Kinds give one name different types, so most stay unchecked."""

    event: str
    uuid: str | None = None
    span_id: str | None = None
    timestamp: str | None = None
    id: Any = None
    parent_id: Any = None
    type: Any = None
    name: Any = None
    model: Any = None
    role: Any = None
    origin: Any = None
    utility: Any = None
    cache: Any = None
    error: Any = None
    pending: Any = None
    retries: Any = None
    request_ids: list[Request] | None = None
    config: Generation | None = None
    output: msgspec.Raw = NULL
    result: msgspec.Raw = NULL  # a tool's
    sample: msgspec.Raw = NULL  # as the dataset gave it
    data: msgspec.Raw = NULL  # what a solver or scorer chose to log
    call: RawCall | None = None
    events: "list[Event] | None" = None  # before there were spans, tools and subtasks held their own events


class Score(Struct, gc=False):
    value: Any = None
    reason: Any = None
    metadata: msgspec.Raw = NULL


class Failure(Struct, gc=False):
    message: str = ""
    traceback: str = ""
    events: list[Event] | None = None


class Sample(Struct, gc=False):
    """A sample, or its summary, which has no events."""

    id: int | str
    epoch: int
    uuid: str | None = None
    events: list[Event] = []
    output: msgspec.Raw = NULL
    metadata: msgspec.Raw = NULL
    store: msgspec.Raw = NULL
    scores: dict[str, Score] | None = None
    model_usage: dict[str, Figures] | None = None
    started_at: str | None = None
    completed_at: str | None = None
    total_time: Any = None
    error: Failure | str | None = None
    error_retries: list[Failure] | None = None
    invalidation: Any = None
    limit: Any = None  # the one that stopped it
    damaged: bool = False  # only the summary could be read

    @property
    def key(self) -> tuple[str, int]:
        return str(self.id), self.epoch

    @property
    def failure(self) -> str | None:
        return self.error.message if isinstance(self.error, Failure) else self.error

    @property
    def was_recovered(self) -> bool:
        """`inspect log recover` rebuilt it, from a buffer that may lack its last events."""
        return isinstance(self.error, Failure) and RECOVERED.search(self.error.traceback) is not None


class Dataset(Struct):
    name: str | None = None
    sample_ids: list[int | str] | None = None


class Config(Struct):
    epochs: int | None = None


class Spec(Struct):
    task: str
    task_id: str = ""
    created: str = ""
    model: str | None = None
    model_base_url: Any = None
    model_args: Any = None
    model_roles: Any = None
    packages: Any = None
    solver: str | None = None
    task_args: Any = None
    solver_args: Any = None
    model_generate_config: dict[str, Any] = {}
    dataset: Dataset = field(default_factory=Dataset)
    config: Config = field(default_factory=Config)
    metadata: dict[str, Any] | None = None


class Headline(Struct):
    scorer: str | None = None
    score: str | None = None


class Results(Struct):
    headline: Headline | None = None
    completed_samples: Any = None


class Stats(Struct):
    started_at: str = ""
    model_usage: dict[str, Figures] = {}


class Header(Struct):
    eval: Spec
    status: str = "started"
    results: Results | None = None
    stats: Stats = field(default_factory=Stats)
    samples: list[msgspec.Raw] | None = None


HEADER = msgspec.json.Decoder(Header)
SAMPLE = msgspec.json.Decoder(Sample)
SUMMARIES = msgspec.json.Decoder(list[Sample])
EVENTS = msgspec.json.Decoder(list[Event])
OUTPUT: msgspec.json.Decoder[Output | None] = msgspec.json.Decoder(Output | None)


def load_json(source: Source, evidence: Evidence) -> Iterator[tuple[Header, list[Sample]]]:
    """Each log in the file, which holds several where dumps were appended."""
    content = source.read()
    try:
        headers = HEADER.decode_lines(content)
    except UNDECODABLE:
        headers = decode(HEADER.decode_lines, NOT_FINITE.sub(b"null", content))
    for header in headers:
        samples = []
        for number, sample in enumerate(header.samples or (), 1):
            try:
                samples.append(parse(SAMPLE, sample))
            except UNDECODABLE as error:
                evidence.problem("unreadable", f"sample {number}: {decode_cause(error)}")
        yield header, samples


def load_archive(source: Source, evidence: Evidence, header_only: bool = False) -> tuple[Header, list[Sample]]:
    with io.BytesIO(source.read()) if source.path.endswith(COMPRESSED) else source.open_raw() as stream:
        try:
            archive = zipfile.ZipFile(stream)
        except zipfile.BadZipFile:
            raise OSError("the archive has no index, so it is cut short or still being written") from None
        members = archive.infolist()
        # ZipFile never returns more than the size that a member declares.
        limits.check_archive([member.file_size for member in members], stream.seek(0, io.SEEK_END))

        def load(decoder: msgspec.json.Decoder[T], member: zipfile.ZipInfo) -> T | None:
            try:
                if member.header_offset < 0:  # bytes before it were lost
                    raise zipfile.BadZipFile
                return parse(decoder, archive.read(member))
            except UNDECODABLE as error:
                cause = decode_cause(error)
            except (zipfile.BadZipFile, zstd.ZstdError, zlib.error, EOFError, RuntimeError):
                cause = "the member is corrupt"
            evidence.problem("unreadable", f"{member.filename}: {cause}")
            return None

        # A name that is written again supersedes the earlier member.
        latest = {member.filename: member for member in members}
        headers = (load(HEADER, latest[name]) for name in ("header.json", "_journal/start.json") if name in latest)
        header = next(filter(None, headers), None)
        if header is None:
            raise OSError("the archive has no readable header")
        if header_only:
            return header, []

        chunks = defaultdict(list)
        for name, member in latest.items():
            if (match := SAMPLE_MEMBER.fullmatch(name)) and match[2]:
                chunks[match[1]].append((int(match[2]), member))
        samples = []
        for member in members:  # superseded records too: they may be tries that spent tokens
            match = SAMPLE_MEMBER.fullmatch(member.filename)
            if match and not match[2] and (sample := load(SAMPLE, member)):
                for _, chunk in sorted(chunks.get(match[1], ()), key=lambda numbered: numbered[0]):
                    events = load(EVENTS, chunk)
                    sample.events += events or []
                    sample.damaged |= events is None
                samples.append(sample)

        found = {sample.key for sample in samples}
        if "summaries.json" in latest and len(found) < len(planned(header)):
            for summary in load(SUMMARIES, latest["summaries.json"]) or ():
                if summary.key not in found:
                    summary.damaged = True
                    samples.append(summary)
    return header, samples


def planned(header: Header) -> list[tuple[str, int]]:
    """Each sample and epoch that the eval set out to run."""
    ids, epochs = header.eval.dataset.sample_ids or [], header.eval.config.epochs or 1
    if len(ids) * epochs > 10**7:
        raise LimitError("it plans over 10,000,000 samples, past the limit")
    return [(str(name), epoch) for name in ids for epoch in range(1, epochs + 1)]
