"""Where in a log's path the names of its run end."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Mapping

from fullcount.tools.init.names.layout import NUMBERED, ONE_REPEAT, STAMP, SUFFIX
from fullcount.tools.init.names.naming import ARM_WORDS, TASK_WORDS, Factor, Known

Path = tuple[str, ...]
Sessions = Mapping[str, object]  # of each log, by its label
# Where a run's own path ends and the harness's layout begins.
HOME = re.compile(
    r"(?:^|/)(?:\.(?:claude|codex|gemini|local|pi|copilot)/|xdg/|(?:projects/)?-[^/]*/|sessions/\d{4}/\d\d/"
    r"|tmp/[^/]+/chats/|chats/|subagents/|opencode\.db|storage/(?:session|message|part)/).*"
)
ROLES = re.compile(
    r"(?<![a-z])(?:driver|worker|supervisor|orchestrator|judge|grader|phase|step|turn|stage|plan(?:ner)?|review(?:er)?"
    r"|implement|subagent|child|lead|main|resume|stdout|stream|transcript|output)(?![a-z])|^agent$"
)
ATTEMPT = re.compile(rf"(?:.*[-_.])?{NUMBERED}\d+|\d{{1,2}}", re.IGNORECASE)


def run_paths(logs: Sessions, known: Known) -> dict[str, Path]:
    """The folder of each log's run, or the log itself where a folder holds several runs."""
    paths = {log: tuple(filter(None, HOME.sub("", log).split("/"))) for log in logs}
    folders = defaultdict(list)
    for log, path in paths.items():
        if "/".join(path) == log:
            folders[len(path)].append(log)
    for alike in folders.values():
        if _is_one_run_a_folder({log: logs[log] for log in alike}, known):
            paths |= {log: paths[log][:-1] for log in alike}
    ends = set(paths.values())
    paths = {
        log: next(path[:n] for n in range(len(path) + 1) if path[:n] in ends and (n or not path))
        for log, path in paths.items()
    }
    # A last folder that every run has, such as `logs`, names nothing. But `run1` may get a `run2` beside it.
    while len(set(paths.values())) > 1 and len({path[-1:] for path in paths.values()}) == 1:
        last = next(iter(paths.values()))[-1]
        if ONE_REPEAT.fullmatch(last) or Factor([last]).share(known.arms | known.instances):
            break
        paths = {log: path[:-1] for log, path in paths.items()}
    return paths


def _is_one_run_a_folder(logs: Sessions, known: Known) -> bool:
    folders = defaultdict(list)
    for log in logs:
        folders[posixpath.dirname(log)].append(log)
    stems = Factor([SUFFIX.sub("", posixpath.basename(log)) for log in logs])
    if len(folders) == 1 or stems.share(known.arms | known.instances) >= 0.5:
        return False
    if len(stems.distinct) == 1 and all(map(ONE_REPEAT.fullmatch, stems.distinct)):
        return False
    are_ids = all(re.search(STAMP, stem) for stem in stems.distinct)
    is_named = (
        stems.reads_like(TASK_WORDS) or stems.reads_like(ARM_WORDS) or all(map(ATTEMPT.fullmatch, stems.distinct))
    )
    if all(len({logs[log] for log in own}) == 1 for own in folders.values()):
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
