"""Other harnesses' logs inside a run's folder: find them, read each with its own reader, and put them in the run."""

from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple

from fullcount import formats
from fullcount.common.errors import InputError
from fullcount.formats.evidence import Agent, Call, Evidence, Gap, Role, Total
from fullcount.formats.source import UNDECODABLE, UNREADABLE, Source, decode_cause
from fullcount.read import clearing, mixed, recognise
from fullcount.read.discover import IGNORED, Job
from fullcount.storage import files


class Unread(NamedTuple):
    file: Source
    format: str | None


def files_below(folder: Source, skip: Callable[[Source], object]) -> Iterator[Source]:
    """The files that a walk of the study would read here, less the files and folders to skip."""
    children = folder.children()
    names = {child.name for child in children}
    rules = (module.entry for module in formats.modules().values() if hasattr(module, "entry"))
    only = next(filter(None, (rule(folder, names) for rule in rules)), None)
    for child in [folder / only] if only else children:
        if child.name in IGNORED or child.name.startswith("._") or skip(child) or not (status := child.status()):
            continue
        if not status.is_folder:
            yield child
        elif not files.is_link(child.path):
            yield from files_below(child, skip)


def read_logs(logs: Iterable[Source], evidence: Evidence, leave: Collection[str] = ()) -> list[Unread]:
    """Read each file, and what it refers to, unless its format is one to leave. Returns those that were not read."""
    unread, done = [], set()
    for first in logs:
        pending = [first]
        while pending:
            file = pending.pop()
            if file.path in done:
                continue
            done.add(file.path)
            found = Evidence()
            if left := _read(file, found, leave):
                unread.append(left)
            _take_in(found, file, evidence)
            for path in found.follow:
                other = file / files.relative(path, file.path)
                if status := other.status():
                    pending += files_below(other, lambda _: False) if status.is_folder else [other]
    return unread


def _read(file: Source, evidence: Evidence, leave: Collection[str]) -> Unread | None:
    """A reader that fails keeps what it had found, and costs the run a gap."""
    name = None
    try:
        name = recognise.format_of(Job(file.path, file.label, file.options), file)
        if name is None or name in leave or name in formats.by_hand():
            return Unread(file, name)
        file.is_log, own = True, Evidence()
        try:
            formats.modules()[name].read(file, own)
            names, has_unknown = mixed.formats_in(file, name)
            if names and names != [name]:  # several harnesses wrote to it
                own = Evidence()
                for name in names:
                    share = Evidence()
                    mixed.read_share(file, name, names, share)
                    _take_in(share, file, own)
        finally:
            evidence.merge(own)
            evidence.follow = own.follow
        if has_unknown:
            recognise.add_unknown_records(evidence)
    except (InputError, MemoryError):
        raise
    except Exception as error:
        evidence.problem("unreadable", _cause(error, name))
        evidence.gaps.append(Gap(reason="a file could not be read", closable=False, unit="run"))
    return None


def _take_in(found: Evidence, file: Source, evidence: Evidence) -> None:
    owner = next((agent.agent_id for agent in found.agents if agent.logged), None)
    for gap in found.gaps:
        gap.agent_id = gap.agent_id or owner
    evidence.merge(found, file.label)


def doubt_unread(file: Source, evidence: Evidence) -> None:
    """A gap, unless the file is cleared by what it is."""
    if doubt := clearing.doubt(file, Job(file.path, file.label, file.options)):
        found = Evidence()
        found.problem("unrecognised", doubt.detail)
        found.gaps.append(Gap(reason=doubt.reason, role="unattributed", unit="run"))
        evidence.merge(found, file.label)


def _cause(error: Exception, name: str | None) -> str:
    if isinstance(error, UNREADABLE):
        return files.cause(error)
    if isinstance(error, UNDECODABLE):
        return decode_cause(error)
    return f"the {name} reader could not make sense of it ({type(error).__name__})"


def adopt(found: Evidence, run: Agent, evidence: Evidence, role: Role | None = None) -> None:
    """Add what was read to the run that `run` describes, which has the last word on its name, time and grade."""
    described = {agent.agent_id for agent in found.agents}
    rows: list[Call | Total | Gap] = [*found.calls, *found.totals, *found.gaps]
    mentioned = {row.agent_id for row in rows} | {agent.parent_id for agent in found.agents}
    found.agents += [Agent(agent_id=name, logged=False) for name in sorted(filter(None, mentioned - described))]
    children = {agent.agent_id for agent in found.agents if agent.parent_id}
    for agent in found.agents:
        agent.arm, agent.instance, agent.attempt, agent.try_label = run.arm, run.instance, run.attempt, run.try_label
        agent.variant, agent.suite, agent.batch, agent.duration_s = run.variant, run.suite, run.batch, 0.0
        if role and agent.agent_id not in children:
            agent.role = role
    for total in found.totals:
        total.duration_s = None
    for gap in found.gaps:
        gap.agent_id = gap.agent_id or run.agent_id
    found.outcomes, found.labels = [], []
    evidence.merge(found)
