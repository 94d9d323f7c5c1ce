"""Find the studies under some paths, and the files of each with the run that its path names."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import astuple, replace

from fullcount import formats
from fullcount.common.errors import InputError
from fullcount.formats.described import records, runs_by
from fullcount.formats.kit.clearing import IGNORED
from fullcount.formats.source import UNDECODABLE, UNREADABLE, Source, outside_label
from fullcount.formats.table import cells
from fullcount.storage import files
from fullcount.storage.forms import SYSTEM_FILE
from fullcount.storage.marker import MARKER, inputs_in
from fullcount.storage.privacy import hide_name, hide_path, hide_text, hide_value
from fullcount.study import Input, ReadOptions, StudyFile, Table, Transcripts, load_study_file, patterns

STUDY_FILE = "study.toml"
# A folder with one of these files, or one of these names, is a project that an agent worked on.
PROJECT_FILES = frozenset(
    (
        ".git",
        "pyproject.toml",
        "setup.py",
        "package.json",
        "Cargo.toml",
        "go.mod",
        "pom.xml",
        "Gemfile",
        "CMakeLists.txt",
    )
)
PROJECT_NAMES = frozenset(("workspace", "ws", "workdir", "repo", "checkout", "testbed", "sandbox"))


class Place(Struct, frozen=True):
    """The part of a run's identity that a path supplies."""

    arm: str | None = None
    instance: str | None = None
    attempt: str | None = None
    try_label: str | None = None


class Job(Struct, frozen=True):
    """One file to read."""

    path: str
    label: str
    options: ReadOptions
    place: Place = Place()
    role: str | None = None
    named: bool = False  # the user's path or pattern ends at this file
    # outright: a pattern with no wildcard names it. beside: it fits a placeholder that folders fit too.
    # missed: it is near a pattern, and is read only to learn whether it is a log.
    fit: Literal["outright", "beside", "missed"] | None = None
    in_checkout: str | None = None  # its path within a project's files
    share: str | None = None  # only this format's records are read, of the several `shares` that wrote to the file
    shares: tuple[str, ...] = ()


@dataclass
class Study:
    name: str
    root: str
    settings: StudyFile = field(default_factory=StudyFile)
    study_file: str | None = None
    jobs: list[Job] = field(default_factory=list)
    places: list[tuple[Place, str]] = field(default_factory=list)  # run folders with their labels, even empty ones
    near: list[Job] = field(default_factory=list)  # files that a pattern narrowly missed
    loose: bool = False
    _error: str | None = None

    @property
    def error(self) -> str | None:
        """It goes into the tables of a batch, so it holds no absolute path."""
        return self._error

    @error.setter
    def error(self, message: str | None) -> None:
        self._error = message and hide_text(message)


def discover(paths: Sequence[files.PathLike]) -> list[Study]:
    """Each study file or arena folder is a study, and all other files together are one more."""
    if not paths:
        raise InputError("give at least one path")
    as_given = {files.absolute(path): os.fspath(path) for path in paths}
    absolute = list(as_given)
    loose = Study(_stem(absolute[0]) if len(absolute) == 1 else "logs", absolute[0], loose=True)
    studies: dict[str, Study] = {}
    prefixes = _distinct_names(absolute)
    for given, path, prefix in zip(as_given.values(), absolute, prefixes, strict=True):
        try:
            found = files.status(path)
        except OSError as error:
            raise InputError(f"{given}: {files.cause(error)}") from None
        if found is None:
            raise InputError(f"{given}: no such file or folder")
        if found.is_folder:
            label = "" if len(absolute) == 1 else prefix
            for item in _walk(Job(path, label, ReadOptions()), find_studies=True):
                if isinstance(item, Study):
                    studies.setdefault(item.study_file or item.root, item)
                else:
                    loose.jobs.append(item)
        elif path.endswith(".toml"):
            studies.setdefault(path, _declared_study(path))
        else:
            loose.root = files.join(path, "..") if len(absolute) == 1 else loose.root
            loose.jobs.append(Job(path, prefix, ReadOptions(), named=True, fit="outright"))

    result = list(studies.values())
    in_a_study = {job.path for study in result for job in study.jobs} | set(studies)
    loose.jobs = list({job.path: job for job in loose.jobs if job.path not in in_a_study}.values())
    holders = [path for path in absolute if any(_holds(path, job.path) for job in loose.jobs[:1])]
    if holders and all(_holds(holders[0], job.path) for job in loose.jobs):
        loose.name = _stem(holders[0])
    if loose.jobs or not result:
        result.append(loose)
    _name_apart(result)
    return result


def _stem(path: str) -> str:
    name = Source(hide_path(path), "", ReadOptions()).name
    try:
        is_file = (found := files.status(path)) is not None and not found.is_folder
    except OSError:  # reported where the path is opened
        is_file = False
    return ((name.rpartition(".")[0] if is_file else "") or name).lstrip(".") or "logs"


def _distinct_names(paths: list[str]) -> list[str]:
    """The shortest tails of the paths that tell them apart."""
    parts = [hide_path(path).rpartition("://")[2].strip("/").split("/") for path in paths]
    depths = [1] * len(paths)
    while True:
        names = ["/".join(path[-depth:]) for path, depth in zip(parts, depths, strict=True)]
        counts = Counter(names)
        clashes = [i for i, name in enumerate(names) if counts[name] > 1 and depths[i] < len(parts[i])]
        if not clashes:
            return names
        for index in clashes:
            depths[index] += 1


def _name_apart(studies: list[Study]) -> None:
    names = _distinct_names([files.join(study.root, f"../{study.name}") for study in studies])
    counts = Counter(names)
    seen: Counter[str] = Counter()
    for study, name in zip(studies, names, strict=True):
        seen[name] += 1
        study.name = f"{study.name}-{seen[name]}" if counts[name] > 1 else name


def files_below(root: str, label: str, options: ReadOptions) -> list[tuple[str, str]]:
    """Each file's path, and its true name from `label` on, which no output may show."""
    return [(job.path, (label + job.path[len(root) :]).lstrip("/")) for job in jobs_below(Job(root, label, options))]


def jobs_below(top: Job) -> list[Job]:
    return list(_walk(top, find_studies=False))


def _walk(top: Job, *, find_studies: bool) -> Iterator[Any]:
    """A job like `top` for each file below it, and a Study for each folder that is one."""
    root, options = top.path, top.options
    modules = formats.modules().values()
    study_rules = [module.is_study for module in modules if hasattr(module, "is_study")] if find_studies else []
    real_root = files.real(root)
    walked = {real_root}
    pending = [(top, real_root)]
    files.list_tree(root)
    while pending:
        here, real = pending.pop()
        path, label, inside = here.path, here.label, here.in_checkout
        try:
            entries = inputs_in(path)
        except OSError:
            yield replace(here, label=label or _stem(path))  # reading it fails again, and is reported there
            continue
        names = {entry.name for entry in entries}
        if find_studies and STUDY_FILE in names:
            yield _declared_study(f"{path}/{STUDY_FILE}")
            continue
        folder = Source(path, label, options)
        if _first_answer(study_rules, folder, names):
            yield Study(_stem(path), path, jobs=jobs_below(Job(path, "", options)))
            continue
        only = _first_answer(_entry_rules(), folder, names)
        if inside is None and (path != root or top.place.instance or top.fit) and _is_checkout(folder.name, names):
            inside = ""
        below = []
        for name, is_folder in [files.Entry(only, False)] if only else entries:
            shown = hide_name(name, path)
            child = replace(top, path=f"{path}/{name}", label=f"{label}/{shown}" if label else shown)
            if inside is not None and (is_folder or path != root):  # a run's own files lie at its top
                child = replace(child, in_checkout=f"{inside}/{name}")
            if name in IGNORED or SYSTEM_FILE.fullmatch(name):
                continue
            if not is_folder:
                yield child
                continue
            is_link = files.is_link(child.path)
            target = files.real(child.path) if is_link else f"{real}/{name}"
            if is_link and (target in walked or _holds(real_root, target) or _holds(target, real_root)):
                yield child  # it would repeat the walk or loop; reading it lists it as skipped
            elif target not in walked:
                walked.add(target)
                below.append((child, target))
        pending += reversed(below)


def _is_checkout(name: str, names: set[str]) -> bool:
    return name in PROJECT_NAMES or not PROJECT_FILES.isdisjoint(names)


@cache
def _entry_rules() -> list[Any]:
    return [module.entry for module in formats.modules().values() if hasattr(module, "entry")]


def _first_answer(rules: list[Any], folder: Source, names: set[str]) -> Any:
    for rule in rules:
        try:
            if answer := rule(folder, names):
                return answer
        except UNREADABLE:  # the file at fault is met again in the walk, and costs only itself
            continue
    return None


def _holds(folder: str, path: str) -> bool:
    return f"{path}/".startswith(folder.rstrip("/") + "/")


def _declared_study(path: str) -> Study:
    root = files.join(path, "..")
    file_name = path.rpartition("/")[2]
    study = Study(_stem(root) if file_name == STUDY_FILE else _stem(path), root, study_file=path)
    try:
        study.settings = load_study_file(path, file_name)
        study.name = study.settings.name or study.name
        _collect(study, file_name)
    except InputError as error:
        study.error, study.jobs, study.places, study.near = str(error), [], [], []
    return study


def _collect(study: Study, file_name: str) -> None:
    settings = study.settings
    sections: dict[Any, Sequence[Input]] = {
        "runs": settings.runs,
        "usage": settings.usage,
        "outcomes": settings.outcomes,
        "instances": settings.instances,
        "transcripts": settings.transcripts,
    }
    if not (settings.transcripts or settings.runs or settings.usage or settings.outcomes):
        sections["transcripts"] = [Transcripts(path=".")]
    chosen: dict[Any, tuple[int, Job]] = {}
    for section, entries in sections.items():
        for entry in entries:
            try:
                found = list(_entry_jobs(study, section, entry))
                if isinstance(entry, Table) and entry.transcripts:
                    found += _logs_of_rows(study, entry.transcripts, [job for _, job in found])
            except (InputError, OSError) as error:
                cause = error if isinstance(error, InputError) else f"`{entry.path}`: {files.cause(error)}"
                raise InputError(f"{file_name}: [[{section}]]: {cause}") from None
            for depth, job in found:
                # A table may be read by several entries; a log belongs to the entry that names it most closely.
                key = job.path if job.options.section == "transcripts" else (job.path, section, id(entry))
                if key not in chosen or depth > chosen[key][0]:
                    chosen[key] = depth, job
    tables = {key[0] for key in chosen if isinstance(key, tuple)} | {study.study_file}
    study.jobs = _labelled_apart([job for key, (_, job) in chosen.items() if key not in tables])


def _logs_of_rows(study: Study, pattern: str, tables: list[Job]) -> list[tuple[int, Job]]:
    """A log takes its names from the row that points to it. One that no row points to is a run of its own."""
    fields, places = patterns.placeholders(pattern), {}
    for job in tables:
        try:
            runs = runs_by(Source(job.path, job.label, job.options), fields)
        except (*UNREADABLE, *UNDECODABLE) as error:
            raise InputError(f"{job.label} names the logs, and cannot be read: {hide_text(str(error))}") from None
        for key, run in runs.items():
            names = zip(astuple(job.place), run, strict=True)
            places[key] = Place(*(placed or (own and hide_value(own)) for placed, own in names))
    return list(_entry_jobs(study, "transcripts", Transcripts(path=pattern), places))


def _labelled_apart(jobs: list[Job]) -> list[Job]:
    """Files outside the study are labelled by their last names alone, which two of them may share."""
    paths: dict[str, list[str]] = {}
    for index, job in enumerate(jobs):
        alike = paths.setdefault(job.label, [])
        if job.path not in alike:
            alike.append(job.path)
        if earlier := alike.index(job.path):
            jobs[index] = replace(job, label=job.label.replace("external", f"external-{earlier + 1}", 1))
    return jobs


def _entry_jobs(
    study: Study, section: Any, entry: Input, places: dict[Any, Place] | None = None
) -> Iterator[tuple[int, Job]]:
    """`places` has the run for each set of the path's placeholder values, where a table gives them."""
    if places is None:
        patterns.check(entry)
    templates = patterns.path_names(entry)
    table = entry if isinstance(entry, Table) else None
    settings = study.settings
    if table is not None and table.basis is None:
        table = replace(table, basis=settings.basis)
    options = ReadOptions(
        section=None if section == "runs" else section,
        table=table,
        placed=tuple(name for name in patterns.PLACEHOLDERS if name in templates),
        otel=settings.otel,
        inspect=settings.inspect,
        writers=settings.writers,
    )
    role = entry.role if isinstance(entry, Transcripts) else None
    missed: list[files.Entry] = []
    found = patterns.matches(study.root, entry.path, missed if section == "transcripts" else None)
    is_skipped = partial(patterns.is_skipped, root=study.root, skip=entry.skip)
    matches = [match for match in found if not (is_skipped(match[0]) or (match[1] and _is_output(match[0])))]
    if not matches:
        raise InputError(f"`{entry.path}` matches nothing; paths are relative to the study file")
    last = entry.path.rstrip("/").rpartition("/")[2]
    fit: Literal["outright", "beside"] | None = "outright" if patterns.names_outright(last) else None
    if table is None and patterns.placeholders(last) and any(is_folder for _, is_folder, _ in matches):
        fit = "beside"
    external = entry.path.startswith(("/", "~")) or files.is_remote(entry.path)

    def label_of(path: str, values: Iterable[str]) -> str:
        if external and not _holds(study.root, path):
            return "/".join(("external", *values, outside_label(path).rpartition("/")[2]))
        return files.relative(hide_path(path), hide_path(study.root))

    for path, is_folder, values in matches:
        listed = (places or {}).get(tuple(map(values.get, patterns.placeholders(entry.path))))
        values = {name: hide_name(value, "projects" * (f"/projects/{value}" in path)) for name, value in values.items()}
        folder = Source(path if is_folder else files.join(path, ".."), "", options)
        values |= {name: _file_field(folder, name) for name in patterns.file_fields(entry)}
        # A folder that cannot be listed matches only the start of the pattern.
        filled = {name: text for name, text in templates.items() if values.keys() >= {*patterns.FIELD.findall(text)}}
        names = {name: hide_value(patterns.fill(template, values)) for name, template in filled.items()}
        place = listed or Place(*map(names.get, patterns.PLACEHOLDERS))
        label = label_of(path, (values | names).values())
        own = replace(options, names=values | names) if table else options
        depth = 2 * path.count("/") + (role is not None)
        if not is_folder:
            yield depth, Job(path, label, own, place, role, named=True, fit=fit)
            continue
        if section == "transcripts" and place.instance:
            study.places.append((place, label))
        for job in jobs_below(Job(path, "" if label == "." else label, own, place, role)):
            if not is_skipped(job.path):
                yield depth, job
    read_whole = {
        path.rpartition("/")[0] for path, is_folder, _ in matches if missed and not is_folder and _is_entry(path)
    }
    for path, is_folder in missed:
        above, _, name = path.rpartition("/")
        if above not in read_whole and not (name in IGNORED or SYSTEM_FILE.fullmatch(name) or is_skipped(path)):
            near = Job(
                path, label_of(path, [hide_path(above).rpartition("/")[2]]), replace(options, placed=()), fit="missed"
            )
            below = jobs_below(near) if is_folder else [near]
            study.near += [job for job in below if not (job.in_checkout or is_skipped(job.path))]


def _file_field(folder: Source, name: str) -> str:
    """A folder that lacks the field goes by its own name, so that it is merged with no other."""
    file, _, way = name.partition(":")
    with suppress(*UNREADABLE, *UNDECODABLE):
        for _, record in records.load(folder / file).numbered[:1]:
            if (value := cells.label(records.field(records.Node(record, {}), way))) is not None:
                return hide_value(value)
    return hide_name(folder.name)


def _is_entry(path: str) -> bool:
    """Whether a reader takes this file for its whole folder."""
    above, _, name = path.rpartition("/")
    return bool(_first_answer(_entry_rules(), Source(above, "", ReadOptions()), {name}) == name)


def _is_output(folder: str) -> bool:
    """Whether fullcount wrote all that the folder holds."""
    try:
        if files.status(f"{folder}/{MARKER}"):
            return not inputs_in(folder)
        below = files.entries(folder) if folder.endswith(("/derived", "/reports")) else []
    except OSError:
        return False
    return bool(below) and all(_is_output(f"{folder}/{entry.name}") for entry in below)
