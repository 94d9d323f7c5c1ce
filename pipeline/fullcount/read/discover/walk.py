"""The files below a folder, and the folders that a format reads whole."""

from collections.abc import Callable
from functools import cache
from typing import Any

from msgspec.structs import replace

from fullcount import formats
from fullcount.formats.kit.clearing import IGNORED
from fullcount.formats.source import UNREADABLE, Source
from fullcount.read.discover.jobs import Job
from fullcount.storage import files
from fullcount.storage.forms import SYSTEM_FILE
from fullcount.storage.marker import inputs_in
from fullcount.storage.privacy import hide_name, hide_path
from fullcount.study import ReadOptions

# A folder with one of these files, or one of these names, is a project that an agent worked on.
PROJECT_FILES = frozenset(
    (
        *(".git", "pyproject.toml", "setup.py", "package.json", "Cargo.toml"),
        *("go.mod", "pom.xml", "Gemfile", "CMakeLists.txt"),
    )
)
PROJECT_NAMES = frozenset(("workspace", "ws", "workdir", "repo", "checkout", "testbed", "sandbox"))


def files_below(root: str, label: str, options: ReadOptions) -> list[tuple[str, str]]:
    """Each file's path, and its true name from `label` on, which no output may show."""
    return [(job.path, (label + job.path[len(root) :]).lstrip("/")) for job in jobs_below(Job(root, label, options))]


def jobs_below(top: Job, is_taken: Callable[[Source, set[str]], object] = lambda *_: False) -> list[Job]:
    """A job like `top` for each file below it, but for those in a folder that `is_taken(folder, names)`."""
    root, real_root = top.path, files.real(top.path)
    jobs: list[Job] = []
    walked, pending = {real_root}, [(top, real_root)]
    files.list_tree(root)
    while pending:
        here, real = pending.pop()
        path, label, inside = here.path, here.label, here.in_checkout
        try:
            entries = inputs_in(path)
        except OSError:
            jobs.append(replace(here, label=label or stem(path)))  # reading it fails again, and is reported there
            continue
        folder, names = Source(path, label, top.options), {name for name, _ in entries}
        if is_taken(folder, names):
            continue
        if only := ask_formats("entry", folder, names):
            entries = [files.Entry(only, False)]
        if inside is None and (path != root or top.place.instance or top.fit) and _is_checkout(folder.name, names):
            inside = ""
        below = []
        for name, is_folder in entries:
            if is_ignored(name):
                continue
            shown = hide_name(name, path)
            child = replace(top, path=f"{path}/{name}", label=f"{label}/{shown}" if label else shown)
            if inside is not None and (is_folder or path != root):  # a run's own files lie at its top
                child = replace(child, in_checkout=f"{inside}/{name}")
            if not is_folder:
                jobs.append(child)
                continue
            is_link = files.is_link(child.path)
            target = files.real(child.path) if is_link else f"{real}/{name}"
            if is_link and (target in walked or files.holds(real_root, target) or files.holds(target, real_root)):
                jobs.append(child)  # it would repeat the walk or loop; reading it lists it as skipped
            elif target not in walked:
                walked.add(target)
                below.append((child, target))
        pending += reversed(below)
    return jobs


def is_ignored(name: str) -> bool:
    return name in IGNORED or SYSTEM_FILE.fullmatch(name) is not None


def _is_checkout(name: str, names: set[str]) -> bool:
    return name in PROJECT_NAMES or not PROJECT_FILES.isdisjoint(names)


def ask_formats(question: str, folder: Source, names: set[str]) -> Any:
    """The first answer that a format's function of this name gives about a folder."""
    for rule in _rules(question):
        try:
            if answer := rule(folder, names):
                return answer
        except UNREADABLE:  # the file at fault is met again in the walk, and costs only itself
            continue
    return None


@cache
def _rules(name: str) -> list[Any]:
    return [getattr(module, name) for module in formats.modules().values() if hasattr(module, name)]


def stem(path: str) -> str:
    """A name for a study, from that of its file or folder."""
    name = Source(hide_path(path), "", ReadOptions()).name
    try:
        is_file = (found := files.status(path)) is not None and not found.is_folder
    except OSError:  # reported where the path is opened
        is_file = False
    return ((name.rpartition(".")[0] if is_file else "") or name).lstrip(".") or "logs"
