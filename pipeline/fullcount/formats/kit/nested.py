"""Other harnesses' logs inside a run's folder: find them, read each with its own reader, and put them in the run."""

from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from typing import NamedTuple, TypeVar

from fullcount import formats
from fullcount.common.errors import InputError
from fullcount.formats.evidence import Agent, Call, Evidence, Gap, Role, Total
from fullcount.formats.kit import clearing, dispatch, mixed
from fullcount.formats.source import Source
from fullcount.storage import files

T = TypeVar("T")


class Unread(NamedTuple):
    file: Source
    format: str | None


def files_below(folder: Source, skip: Callable[[Source], object] = lambda _: False) -> Iterator[Source]:
    """The files that a walk of the study would read here, less the files and folders to skip."""
    if not (children := folder.children()):
        return
    names = {child.name for child in children}
    rules = (module.entry for module in formats.modules().values() if hasattr(module, "entry"))
    only = next(filter(None, (rule(folder, names) for rule in rules)), None)
    for child in [folder / only] if only else children:
        if child.name in clearing.IGNORED or skip(child) or not (status := child.status()):
            continue
        if not status.is_folder:
            yield child
        elif not files.is_link(child.path):
            yield from files_below(child, skip)


def read_logs(
    logs: Iterable[Source], evidence: Evidence, leave: Collection[str] = (), own: Collection[str] = ()
) -> list[Unread]:
    """Read each file, and what it refers to, unless its format is one to leave. Returns those that were not read.

    Logs of bare calls are left too, but for the formats in `own`: only a later stage could tell whose calls they hold.
    """
    unread, done = [], set()

    def read(file: Source, found: Evidence) -> None:
        name = dispatch.format_of(file)
        name = None if name in formats.RELAYS and name not in own else name
        if name is None or name in leave or name in formats.by_hand():
            unread.append(Unread(file, name))
            return
        shares = dispatch.read_as(file, name, found)
        for share in shares[1:]:
            read_with(partial(mixed.read_share, name=share, names=shares), file, evidence)
        for other in (file / files.relative(path, file.path) for path in found.follow):
            if status := other.status():
                pending.extend(files_below(other) if status.is_folder else [other])

    pending = list(logs)[::-1]
    while pending:
        if (file := pending.pop()).path not in done:
            done.add(file.path)
            read_with(read, file, evidence)
    return unread


def read_with(read: Callable[[Source, Evidence], T], file: Source | None, evidence: Evidence) -> T | None:
    """Run a reader on another file than the one being read, and put that file's name on all it finds.

    A reader that fails keeps what it had found, and costs the run a gap.
    """
    if file is None:
        return None
    result, found = None, Evidence()
    try:
        result = read(file, found)
    except (InputError, MemoryError):
        raise
    except Exception as error:
        dispatch.add_unreadable(dispatch.failure_cause(error), found)
    if found.gaps:
        found.assign_gaps(next((agent.agent_id for agent in found.agents if agent.logged), None))
    evidence.merge(found, file.label)
    return result


def doubt_unread(file: Source, evidence: Evidence) -> None:
    """Add a gap, unless the file's content shows that it holds no usage."""

    def check(file: Source, evidence: Evidence) -> None:
        if doubt := clearing.doubt(file):
            evidence.problem("unrecognised", doubt.detail)
            evidence.gap(None, doubt.reason, role="unattributed", unit="run")

    read_with(check, file, evidence)


def give_role(found: Evidence, role: Role) -> None:
    """To all that was read, helpers and side calls too."""
    rows: list[Agent | Call | Total | Gap] = [*found.agents, *found.calls, *found.totals, *found.gaps]
    for row in rows:
        row.role = role


def adopt(found: Evidence, run: Agent, evidence: Evidence) -> None:
    """Add what was read to the run that `run` describes, whose name, time and grade replace the logs'."""
    described = {agent.agent_id for agent in found.agents}
    rows: list[Call | Total | Gap] = [*found.calls, *found.totals, *found.gaps]
    mentioned = {row.agent_id for row in rows} | {agent.parent_id for agent in found.agents}
    found.agents += [Agent(agent_id=name, logged=False) for name in sorted(filter(None, mentioned - described))]
    for agent in found.agents:
        agent.arm, agent.instance, agent.attempt, agent.try_label = run.arm, run.instance, run.attempt, run.try_label
        agent.variant, agent.suite, agent.batch, agent.duration_s = run.variant, run.suite, run.batch, 0.0
    for total in found.totals:
        total.duration_s = None
    found.assign_gaps(run.agent_id)
    found.outcomes, found.labels = [], []
    evidence.merge(found)
