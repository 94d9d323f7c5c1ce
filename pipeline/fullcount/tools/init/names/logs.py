"""The entries for a folder's logs: which names in their paths say whose run each is."""

import posixpath
import re
from collections import defaultdict
from typing import NamedTuple

from fullcount.formats.described import last_name
from fullcount.formats.table.grid import flatten
from fullcount.study.patterns import PLACEHOLDERS
from fullcount.tools.init.draft import Entry
from fullcount.tools.init.names.layout import SUFFIX, Layout, covering, placeholders
from fullcount.tools.init.names.naming import ARM_WORDS, TASK_WORDS, Factor, Known, Naming, name_runs
from fullcount.tools.init.names.run_paths import Path, run_paths
from fullcount.tools.init.records.documents import Document
from fullcount.tools.init.records.factors import as_factor
from fullcount.tools.init.records.families import Family
from fullcount.tools.init.survey import Log

JUDGE = re.compile(r"judge|grader")
OWN_RUNS = 'Each session is a run of its own. To compare arms, use a path such as "{arm}/{instance}/{attempt}".'


class Placing(NamedTuple):
    entries: list[Entry]
    runs: int = 0  # how many they must give; with 0, as many as the logs give by themselves


def placing(logs: list[Log], known: Known, documents: list[Document], others: list[str]) -> Placing | None:
    """How the logs' paths name their runs, if they do. `others` are home-made files that each hold one run."""
    own = [log for log in logs if log.runs]
    tops = {log.label.partition("/")[0] for log in own}
    plain = {log.label: log.sessions for log in logs if log.sessions and log.label.partition("/")[0] not in tops}
    if not plain:
        return Placing([entry]) if own and (entry := _arm_folders(own)) else None
    paths = run_paths(plain, known)
    sessions: dict[Path, set[str]] = defaultdict(set)
    for label, path in paths.items():
        sessions[path] |= plain[label]
    if (found := _by_path(sessions, known, documents, others)) is None:
        return None
    judges = {label for label, path in paths.items() if JUDGE.search("/".join(label.split("/")[len(path) :]))}
    entries = [*found.entries, *_judges(found.entries, judges), *(Entry("transcripts", top) for top in sorted(tops))]
    return Placing(entries, found.runs + len(set().union(*(log.runs for log in own))))


def doubts_about_all(logs: list[Log]) -> list[str]:
    """For logs read as they are. Launches that name their runs alike are repeats, yet may differ in what none logs."""
    if not any(log.runs for log in logs):
        return [OWN_RUNS]
    batches: dict[object, dict[str, str]] = defaultdict(dict)
    for log in logs:
        for run in log.runs:
            if run[4]:
                batches[run[:3]].setdefault(run[4], log.label)
    twins = next((sorted(own.values()) for own in batches.values() if len(set(own.values())) > 1), None)
    question = '{} and {} are read as repeats of the same arms. If they are not, use a path such as "{{arm}}/".'
    return [question.format(twins[0], twins[-1])] if twins else []


def logs_named_in(family: Family, logs: list[Log]) -> str | None:
    """The pattern of logs that are named by a field of the rows, such as a session's or a run's id."""
    paths = [log.label.split("/") for log in logs if log.sessions and not log.runs]
    without_suffix = {part: SUFFIX.sub("", part) for part in set().union(*paths)}
    for name, values in family.fields.items():
        ids = [last_name(value) for value in values if isinstance(value, str) and value]
        if not name.isidentifier() or name in PLACEHOLDERS or len(own := set(ids)) < len(ids):
            continue
        stem = {part: part if part in own else bare for part, bare in without_suffix.items()}
        found = [path[: at + 1] for path in paths for at, part in enumerate(path) if stem[part] in own]
        stems = {stem[path[-1]] for path in found}
        endings = {(len(path), path[-1].removeprefix(stem[path[-1]])) for path in found}
        homes = {"/".join(path if not SUFFIX.search(path[-1]) else path[:-1]) for path in found}
        is_beside = family.is_one_run_a_file and not homes.isdisjoint(map(posixpath.dirname, family.labels))
        if len(endings) == 1 and 2 * len(stems) > len(values) and not is_beside:
            return "/".join((*covering(found)[:-1], f"{{{name}}}{endings.pop()[1]}"))
    return None


def _by_path(
    sessions: dict[Path, set[str]], known: Known, documents: list[Document], others: list[str]
) -> Placing | None:
    by_depth = defaultdict(list)
    for path in sessions:
        by_depth[len(path)].append(path)
    if 0 in by_depth:
        return None
    shared = len(posixpath.commonprefix(list(sessions)))
    entries, runs = [], 0
    for depth, logged in by_depth.items():
        lasts = {path[-1] for path in logged}
        beside = {
            path[:depth]
            for label in others
            if len(path := tuple(label.split("/"))) > depth and path[depth - 1] in lasts
        }
        group = sorted({*logged, *beside})
        layout = Layout(group, known)
        sides = [side for side in _side_factors(group, documents) if not side.explain(layout.factors)]
        naming = name_runs(len(group), [*layout.factors, *sides], known)
        has_many = 2 * sum(len(sessions[path]) > 1 for path in logged) > len(logged)
        is_numbered = any(factor.hint == "attempt" for factor in naming.attempt)
        is_task = any(f.reads_like(TASK_WORDS) or f.share(known.instances) for f in naming.instance)
        if has_many and not (naming.arm or is_numbered or is_task):
            naming.arm, naming.instance = naming.instance, []
        comments = []
        are_own_runs = not naming.instance and not is_numbered and (has_many or bool(naming.attempt))
        if are_own_runs:
            naming.attempt = []
            if not naming.arm:
                return None
            comments.append("Nothing names a task, so each session is an instance of its own, and arms are not paired.")
        given, templates = placeholders(naming)
        if not (naming.instance or are_own_runs):
            if not naming.used:
                return None
            templates["instance"] = "task"
            comments.append("Nothing names a task, so all runs are read as attempts at one.")
        if len(by_depth) > 1 and not naming.arm and shared < depth and len({path[shared] for path in group}) == 1:
            templates["arm"] = group[0][shared]
        several = sum(len(sessions[path]) > 1 for path in logged)
        if several and not are_own_runs:
            comments.append(f"{several:,} of these runs have several sessions, which are added. Are they one run each?")
        entries.append(Entry("transcripts", layout.pattern(given), templates, comments, ["/".join(p) for p in group]))
        runs += len(set().union(*(sessions[path] for path in logged))) if are_own_runs else len(group)
    return Placing(entries, runs)


def _side_factors(folders: list[Path], documents: list[Document]) -> list[Factor]:
    """Names in a file that each run's folder has, such as meta.json."""
    by_name: dict[str, dict[Path, dict[str, object]]] = defaultdict(dict)
    for document in documents:
        *folder, name = document.label.split("/")
        if name.endswith(".json") and len(document.records) == 1 and isinstance(document.records[0], dict):
            by_name[name][tuple(folder)] = document.records[0]
    factors = []
    for name, held in by_name.items():
        if sum(folder in held for folder in folders) >= 0.9 * len(folders):
            flat = [flatten(held.get(folder, {})) for folder in folders]
            for key in {key: None for record in flat for key in record}:
                values = [
                    record.get(key, None if record else path[-1]) for record, path in zip(flat, folders, strict=True)
                ]
                if (factor := as_factor(key, values, f"{name}:")) and "#" not in factor.template:
                    factors.append(factor)
    return [f for f in factors if f.hint in ("arm", "instance", "attempt", "model") and len(f.distinct) > 1]


def _judges(entries: list[Entry], labels: set[str]) -> list[Entry]:
    found = {
        (index, label.removeprefix(folder))
        for index, entry in enumerate(entries)
        for folder in (entry.wanted if labels else ())
        for label in labels
        if label.startswith(f"{folder}/")
    }
    names = {(index, re.sub(rf"(.*?(?:{JUDGE.pattern})).*", r"\1*", rest)) for index, rest in found}
    return [
        Entry("transcripts", entries[i].path + rest, entries[i].keys | {"role": "judge"}) for i, rest in sorted(names)
    ]


def _cell_folders(above: list[str], runs: dict[str, set[tuple[str | None, ...]]]) -> Entry | None:
    """One launch for each task and arm, as in task--arm, may give each run a set-up of its own."""
    named = {run[:3] for own in runs.values() for run in own}
    tasks = Known(instances={posixpath.basename(str(run[2])).casefold() for run in named})
    folders = [(*above, name) for name in sorted(runs)]
    layout = Layout(folders, tasks)
    naming = name_runs(len(folders), layout.factors, tasks)
    is_by_task = len(tasks.instances) > 1 and all(factor.share(tasks.instances) for factor in naming.instance)
    if not (naming.arm and naming.instance and is_by_task and len({run[:2] for run in named}) == len(named)):
        return None
    naming.instance = []
    given, templates = placeholders(naming)
    comment = "No set-up in these logs has two tasks, so the folders name the arms. Is that right?"
    return Entry("transcripts", layout.pattern(given), templates, [comment], ["/".join(path) for path in folders])


def _arm_folders(logs: list[Log]) -> Entry | None:
    """Logs that name their runs may name two set-ups alike. The folders at which they part then name the arms."""
    paths = [log.label.split("/") for log in logs]
    depth = len(posixpath.commonprefix(paths))
    if len(logs) < 2:
        return None
    are_files = any(len(path) < depth + 2 for path in paths)  # before.json is an arm, and launch-2.json a repeat
    if are_files and not Factor([path[depth] for path in paths]).reads_like(ARM_WORDS):
        return None
    runs: dict[str, set[tuple[str | None, ...]]] = defaultdict(set)
    for log, path in zip(logs, paths, strict=True):
        runs[path[depth]] |= log.runs
    if entry := _cell_folders(paths[0][:depth], runs):
        return entry
    holders = defaultdict(set)
    for folder, own in runs.items():
        for run in own:
            holders[run[:3]].add(folder)
    if all(len(folders) == 1 for folders in holders.values()) or any(
        len({r[:2] for r in own}) > 1 for own in runs.values()
    ):
        return None
    folders = [(*paths[0][:depth], name) for name in sorted(runs)]
    layout = Layout(folders, Known())
    if any(str(run[2]).casefold() in folder.casefold() for folder, own in runs.items() for run in own):
        return None  # each is one trial's folder
    arms = [factor for factor in layout.factors if factor.hint is None]
    is_told_apart = any(run[3] or run[4] for own in runs.values() for run in own)
    naming = Naming(len(folders), arms, attempt=[] if is_told_apart else [f for f in layout.factors if f not in arms])
    if not naming.used:
        return None
    given, templates = placeholders(naming)
    comment = "These paths hold runs that the logs name alike, so the paths' names tell them apart. Is that right?"
    return Entry("transcripts", layout.pattern(given), templates, [comment], ["/".join(path) for path in folders])
