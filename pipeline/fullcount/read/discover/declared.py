"""The files that a study file names, each with the run that its path gives it."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Literal

from msgspec.structs import astuple, replace

from fullcount.common.errors import InputError
from fullcount.formats.described import records, runs_by
from fullcount.formats.source import UNDECODABLE, UNREADABLE, Source, outside_label
from fullcount.formats.table import cells
from fullcount.read.discover.jobs import STUDY_FILE, Job, Place, Study
from fullcount.read.discover.walk import ask_formats, is_ignored, jobs_below, stem
from fullcount.storage import files
from fullcount.storage.marker import MARKER, inputs_in
from fullcount.storage.privacy import hide_name, hide_path, hide_text, hide_value
from fullcount.study import Input, ReadOptions, StudyFile, Table, Transcripts, load_study_file, patterns


def declared_study(path: str) -> Study:
    root = files.join(path, "..")
    file_name = path.rpartition("/")[2]
    study = Study(stem(root) if file_name == STUDY_FILE else stem(path), root, study_file=path)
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
    """Each job with how closely the entry names it. `places` has a table's run for each set of placeholder values."""
    if places is None:
        patterns.check(entry)
    templates = patterns.path_names(entry)
    options = _options(study.settings, section, entry, templates)
    role = entry.role if isinstance(entry, Transcripts) else None
    missed: list[files.Entry] = []
    found = patterns.matches(study.root, entry.path, missed if section == "transcripts" else None)
    is_skipped = partial(patterns.is_skipped, root=study.root, skip=entry.skip)
    matches = [match for match in found if not (is_skipped(match.path) or (match.is_folder and _is_output(match.path)))]
    if not matches:
        raise InputError(f"`{entry.path}` matches nothing; paths are relative to the study file")
    last = entry.path.rstrip("/").rpartition("/")[2]
    fit: Literal["outright", "beside"] | None = "outright" if patterns.names_outright(last) else None
    if options.table is None and patterns.placeholders(last) and any(match.is_folder for match in matches):
        fit = "beside"
    placeholders, file_fields = patterns.placeholders(entry.path), patterns.file_fields(entry)

    for path, is_folder, values in matches:
        listed = (places or {}).get(tuple(map(values.get, placeholders)))
        values = {name: hide_name(value, "projects" * (f"/projects/{value}" in path)) for name, value in values.items()}
        for name in file_fields:
            values[name] = _file_field(Source(path if is_folder else files.join(path, ".."), "", options), name)
        # A folder that cannot be listed matches only the start of the pattern.
        filled = {name: text for name, text in templates.items() if values.keys() >= {*patterns.FIELD.findall(text)}}
        names = {name: hide_value(patterns.fill(template, values)) for name, template in filled.items()}
        place = listed or Place(*map(names.get, patterns.PLACEHOLDERS))
        label = _label(study, entry, path, (values | names).values())
        own = replace(options, names=values | names) if options.table else options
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
        if not (above in read_whole or is_ignored(name) or is_skipped(path)):
            label = _label(study, entry, path, [hide_path(above).rpartition("/")[2]])
            near = Job(path, label, replace(options, placed=()), fit="missed")
            below = jobs_below(near) if is_folder else [near]
            study.near += [job for job in below if not (job.in_checkout or is_skipped(job.path))]


def _options(settings: StudyFile, section: Any, entry: Input, templates: dict[str, str]) -> ReadOptions:
    return ReadOptions(
        section=None if section == "runs" else section,
        table=replace(entry, basis=entry.basis or settings.basis) if isinstance(entry, Table) else None,
        placed=tuple(name for name in patterns.PLACEHOLDERS if name in templates),
        otel=settings.otel,
        inspect=settings.inspect,
        writers=settings.writers,
    )


def _label(study: Study, entry: Input, path: str, names: Iterable[str]) -> str:
    is_absolute = entry.path.startswith(("/", "~")) or files.is_remote(entry.path)
    if is_absolute and not files.holds(study.root, path):
        return "/".join(("external", *names, outside_label(path).rpartition("/")[2]))
    return files.relative(hide_path(path), hide_path(study.root))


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
    return bool(ask_formats("entry", Source(above, "", ReadOptions()), {name}) == name)


def _is_output(folder: str) -> bool:
    """Whether fullcount wrote all that the folder holds."""
    try:
        if files.status(f"{folder}/{MARKER}"):
            return not inputs_in(folder)
        below = files.entries(folder) if folder.endswith(("/derived", "/reports")) else []
    except OSError:
        return False
    return bool(below) and all(_is_output(f"{folder}/{entry.name}") for entry in below)
