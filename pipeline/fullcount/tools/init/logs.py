"""The entries for a folder's logs: where one run's files end, and which names on the way there say whose it is."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from fullcount.formats.described import last_name
from fullcount.formats.table.grid import flatten
from fullcount.study.patterns import PLACEHOLDERS
from fullcount.tools.init.draft import Entry
from fullcount.tools.init.families import Document, Family, as_factor
from fullcount.tools.init.layout import NUMBERED, STAMP, SUFFIX, Layout, literal, placeholders
from fullcount.tools.init.naming import ARM_WORDS, TASK_WORDS, Factor, Known, name_runs
from fullcount.tools.init.survey import Log

Path = tuple[str, ...]
# Where a run's own path ends and the harness's layout begins.
HOME = re.compile(
    r"(?:^|/)(?:\.(?:claude|codex|gemini|local|pi|copilot)/|xdg/|(?:projects/)?-[^/]*/|sessions/\d{4}/\d\d/"
    r"|tmp/[^/]+/chats/|chats/|subagents/|opencode\.db|storage/(?:session|message|part)/).*"
)
ROLES = re.compile(
    r"(?<![a-z])(?:driver|worker|supervisor|orchestrator|judge|grader|phase|step|turn|stage|plan(?:ner)?|review(?:er)?"
    r"|implement|subagent|child|lead|main|resume|stdout|stream|transcript|output)(?![a-z])|^agent$"
)
JUDGE = re.compile(r"judge|grader")
ATTEMPT = re.compile(rf"(?:.*[-_.])?{NUMBERED}\d+|\d{{1,2}}", re.IGNORECASE)
OWN_RUNS = 'Each session is a run of its own. To compare arms, use a path such as "{arm}/{instance}/{attempt}".'


class Placing(NamedTuple):
    entries: list[Entry]
    runs: int = 0  # how many they must give; with 0, as many as the logs give by themselves


def placings(logs: list[Log], known: Known, documents: list[Document], others: list[str]) -> Iterator[Placing]:
    """Ways to read the logs, the best first. `others` are home-made files that each hold one run."""
    own = [log for log in logs if log.runs]
    tops = {log.label.partition("/")[0] for log in own}
    plain = [log for log in logs if log.sessions and not log.runs and log.label.partition("/")[0] not in tops]
    rest = [Entry("transcripts", top) for top in sorted(tops)] if plain else []
    if plain:
        paths = run_paths(plain, known)
        if placing := _by_path(paths, known, documents, others):
            judges = {
                log.label for log, path in paths.items() if JUDGE.search("/".join(log.label.split("/")[len(path) :]))
            }
            entries = placing.entries + _judges(placing.entries, judges)
            yield Placing(entries + rest, placing.runs + len(set().union(*(log.runs for log in own))))
    elif own and (entry := _arm_folders(own)):
        yield Placing([entry])
    yield Placing([Entry("transcripts", ".", comments=_launches(own) if own else [OWN_RUNS])])


def _launches(logs: list[Log]) -> list[str]:
    """Launches that name their runs alike are read as repeats, though what differed may be in no log."""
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
    for name, values in family.fields.items():
        ids = [last_name(value) for value in values if isinstance(value, str) and value]
        if not name.isidentifier() or name in PLACEHOLDERS or len(own := set(ids)) < len(ids):
            continue
        stem = {part: part if part in own else SUFFIX.sub("", part) for path in paths for part in path}
        found = [path[: at + 1] for path in paths for at, part in enumerate(path) if stem[part] in own]
        stems = {stem[path[-1]] for path in found}
        endings = {(len(path), path[-1].removeprefix(stem[path[-1]])) for path in found}
        homes = {"/".join(path if not SUFFIX.search(path[-1]) else path[:-1]) for path in found}
        is_beside = family.is_one_run_a_file and not homes.isdisjoint(map(posixpath.dirname, family.labels))
        if len(endings) == 1 and 2 * len(stems) > len(values) and not is_beside:
            folders = list(zip(*found, strict=True))[:-1]
            above = (literal(names[0]) if len(set(names)) == 1 else "*" for names in folders)
            return "/".join((*above, f"{{{name}}}{endings.pop()[1]}"))
    return None


def arm_folders(labels: list[str]) -> list[str]:
    """The names that look like arms in the paths of some sessions' logs."""
    paths = set(run_paths([Log(label, frozenset([label]), set()) for label in labels], Known()).values())
    depths = Counter(map(len, paths))
    depth = min((depth for depth, count in depths.items() if 10 * count >= len(paths)), default=0)
    heads = sorted({path[:depth] for path in paths if len(path) >= depth})
    naming = name_runs(len(heads), Layout(heads, Known()).factors, Known())
    pairs = {(arm, task) for arm, task, _ in naming.runs() if task}
    is_repeated = len({task for _, task in pairs}) < 0.8 * len(pairs) or any(
        f.hint == "attempt" for f in naming.attempt
    )
    has_design = is_repeated or all(factor.reads_like(ARM_WORDS) for factor in naming.arm)
    arms = sorted({arm for arm, *_ in naming.runs() if arm})
    return arms if has_design and len(arms) > 1 else []


def run_paths(logs: Sequence[Log], known: Known) -> dict[Log, Path]:
    """The folder of each log's run, or the log itself where a folder holds several runs."""
    paths = {log: tuple(filter(None, HOME.sub("", log.label).split("/"))) for log in logs}
    folders = defaultdict(list)
    for log, path in paths.items():
        if "/".join(path) == log.label:
            folders[len(path)].append(log)
    for alike in folders.values():
        if _is_one_run_a_folder(alike, known):
            paths |= {log: paths[log][:-1] for log in alike}
    ends = set(paths.values())
    paths = {
        log: next(path[:n] for n in range(len(path) + 1) if path[:n] in ends and (n or not path))
        for log, path in paths.items()
    }
    # A last folder that every run has, such as `logs`, names nothing.
    while len(set(paths.values())) > 1 and len({path[-1:] for path in paths.values()}) == 1:
        if Factor(next(iter(paths.values()))[-1:]).share(known.arms | known.instances):
            break
        paths = {log: path[:-1] for log, path in paths.items()}
    return paths


def _is_one_run_a_folder(logs: list[Log], known: Known) -> bool:
    folders = defaultdict(list)
    for log in logs:
        folders[posixpath.dirname(log.label)].append(log)
    stems = Factor([SUFFIX.sub("", posixpath.basename(log.label)) for log in logs])
    if len(folders) == 1 or stems.share(known.arms | known.instances) >= 0.5:
        return False
    are_ids = all(re.search(STAMP, stem) for stem in stems.distinct)
    is_named = (
        stems.reads_like(TASK_WORDS) or stems.reads_like(ARM_WORDS) or all(map(ATTEMPT.fullmatch, stems.distinct))
    )
    if all(len({log.sessions for log in own}) == 1 for own in folders.values()):
        return are_ids or len(stems.distinct) == 1 or stems.reads_like(ROLES) or not is_named
    if are_ids:  # several sessions are one run's only where its folder says that it is one
        names = Factor([posixpath.basename(folder) for folder in folders])
        is_graded_once = names.share(known.arms | known.instances) >= 0.5 and known.instances and not known.attempts
        return all(map(ATTEMPT.fullmatch, names.distinct)) or bool(is_graded_once)
    return (
        all(map(ROLES.search, stems.distinct))
        and not stems.reads_like(TASK_WORDS)
        and not any(map(ATTEMPT.fullmatch, stems.distinct))
    )


def _by_path(paths: dict[Log, Path], known: Known, documents: list[Document], others: list[str]) -> Placing | None:
    sessions: dict[Path, set[str]] = defaultdict(set)
    for log, path in paths.items():
        sessions[path] |= log.sessions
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
                if (factor := as_factor(key, values, f"{name}:")) and factor.hint and "#" not in factor.template:
                    factors += (
                        [factor] if factor.hint not in ("id", "suite", "number") and len(factor.distinct) > 1 else []
                    )
    return factors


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
    naming = name_runs(len(folders), [], Known())
    naming.arm, naming.attempt = arms, [] if is_told_apart else [f for f in layout.factors if f not in arms]
    if not naming.used:
        return None
    given, templates = placeholders(naming)
    comment = "These paths hold runs that the logs name alike, so the paths' names tell them apart. Is that right?"
    return Entry("transcripts", layout.pattern(given), templates, [comment], ["/".join(path) for path in folders])
