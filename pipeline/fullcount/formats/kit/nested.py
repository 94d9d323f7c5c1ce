"""Other harnesses' logs inside a run's folder: find them, read each with its own reader, and put them in the run."""

from collections.abc import Callable, Collection, Iterable, Iterator

from fullcount import files, formats
from fullcount.discover import IGNORED
from fullcount.errors import InputError
from fullcount.evidence import Agent, Call, Evidence, Gap, Role, Total
from fullcount.source import UNDECODABLE, UNREADABLE, Source, decode_cause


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


def read_logs(logs: Iterable[Source], evidence: Evidence, leave: Collection[str] = ()) -> list[Source]:
    """Read each file, and what it refers to, unless its format is one to leave. Returns those in no known format."""
    unknown, done = [], set()
    for first in logs:
        pending = [first]
        while pending:
            file = pending.pop()
            if file.path in done:
                continue
            done.add(file.path)
            found = Evidence()
            if not _read(file, found, leave):
                unknown.append(file)
            evidence.merge(found, file.label)
            for path in found.follow:
                other = file / files.relative(path, file.path)
                pending += files_below(other, lambda _: False) if other.children() else filter(_is_file, [other])
    return unknown


def _is_file(source: Source) -> bool:
    return (status := source.status()) is not None and not status.is_folder


def _read(file: Source, evidence: Evidence, leave: Collection[str]) -> bool:
    """False if no reader knows the file. One that fails keeps what it had found, and costs the run a gap."""
    name = None
    try:
        readers = ((name, module) for name, module in formats.modules().items() if name not in formats.by_hand())
        name = next((name for name, module in readers if module.recognises(file)), None)
        if name is None:
            return False
        if name not in leave:
            formats.modules()[name].read(file, evidence)
    except (InputError, MemoryError):
        raise
    except Exception as error:
        evidence.problem("unreadable", _cause(error, name))
        evidence.gaps.append(Gap(reason="a file could not be read", closable=False, unit="run"))
    owner = next((agent.agent_id for agent in evidence.agents if agent.logged), None)
    for gap in evidence.gaps:
        gap.agent_id = gap.agent_id or owner
    return True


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
