"""`fullcount track`."""

import argparse
import json
import os
from typing import Any, get_args

from fullcount import track
from fullcount.common.terms import SpawnEnd
from fullcount.common.text import printable
from fullcount.track import state


def configure(parser: argparse.ArgumentParser) -> None:
    def action(among: Any, name: str, summary: str, function: str, *ids: str) -> argparse.ArgumentParser:
        command: argparse.ArgumentParser = among.add_parser(name, help=summary, description=summary)
        command.add_argument("run_dir", metavar="RUN_DIR", nargs="?" if name == "status" else None)
        for argument in ids:
            command.add_argument(argument, metavar=argument.upper())
        command.set_defaults(function=function)
        return command

    def pair(name: str, summary: str) -> Any:
        return actions.add_parser(name, help=summary).add_subparsers(metavar="ACTION", required=True)

    parser.epilog = "Times are stamped here and tokens are counted by the hooks; see `fullcount hook --help`."
    actions = parser.add_subparsers(metavar="ACTION", required=True)
    start = action(actions, "start", "open a run, or join an open one from a new session", "start")
    start.add_argument("--arm", help="the run's arm in a comparison")
    start.add_argument("--instance", help="the run's task (default: the folder's name)")

    spawn = pair("spawn", "record a spawn's start or end")
    begin = action(spawn, "start", "before spawning; prints the lines for the prompt", "start_spawn", "attempt_id")
    begin.add_argument("--role", help="default: the attempt id without its number")
    begin.add_argument("--rework", action="store_true", help="it redoes an earlier attempt's work")
    end = action(spawn, "end", "when the child has ended", "end_spawn", "attempt_id")
    end.add_argument("--status", choices=get_args(SpawnEnd), default="complete")

    checkpoint = pair("checkpoint", "record that a wait for a person begins or ends")
    action(checkpoint, "raise", "the run now waits for a person", "raise_checkpoint", "checkpoint_id")
    action(checkpoint, "resolve", "the person has answered", "resolve_checkpoint", "checkpoint_id")

    action(actions, "close", "close out and write accounting.json", "close")
    status = action(actions, "status", "recount a run and show it; with no folder, list the active runs", "status")
    status.add_argument("--json", action="store_true", help="print the accounting as JSON")


def main(arguments: argparse.Namespace) -> int:
    options = {name: value for name, value in vars(arguments).items() if name not in ("main", "function", "json")}
    if arguments.function == "status":
        shown: Any = track.status(arguments.run_dir) if arguments.run_dir else track.active_runs()
        if arguments.json:
            print(json.dumps(shown, indent=2))
            return 0
        lines = _describe(shown) if arguments.run_dir else shown or ["No run is active."]
    else:
        receipt = getattr(track, arguments.function)(**options)
        folder = state.resolved(arguments.run_dir)
        lines = [f"Recorded ({receipt})." if receipt else "The run was already closed."]
        if arguments.function == "start_spawn":
            lines += ["Begin the child's prompt with:", f"RUN_DIR: {folder}", f"Attempt ID: {arguments.attempt_id}"]
        elif arguments.function == "close":
            with open(os.path.join(folder, "accounting.json"), "rb") as written:
                lines += _describe(json.load(written))
    print(*map(printable, lines), sep="\n")
    return 0


def _describe(accounting: dict[str, Any]) -> list[str]:
    tokens, conductor = accounting["tokens"], accounting["conductor_tokens"]
    rows = [
        ("Processed tokens", tokens["processed_total"], ","),
        ("  conductor", conductor | {"value": conductor["tokens"]["processed"]}, ","),
        *((f"  {spawn['attempt_id']}", spawn["tokens"]["processed"], ",") for spawn in accounting["specialist_spawns"]),
        ("  unattributed", tokens["unattributed_total"], ","),
        ("Output tokens", tokens["output_total"], ","),
        ("Turns", tokens["turns"], ","),
        ("Conductor's share", tokens["conductor_share"], ".1%"),
        ("Rework ratio", tokens["rework_ratio"], ".1%"),
        ("Active spawn time (s)", accounting["wall_clock"]["active_spawn_time_s"], ",.1f"),
        ("Human wait (s)", accounting["checkpoints"]["human_wait_total_s"], ",.1f"),
    ]
    stage = "open" if accounting["run"]["closed_at"]["value"] is None else "closed"
    lines, said = [f"Run {accounting['run']['slug']['value']}: {stage}"], set()
    width = max(len(name) for name, _, _ in rows)
    for name, figure, layout in rows:
        value = "unknown" if figure["value"] is None else format(figure["value"], layout)
        new = [reason for reason in figure.get("_note", "").split("; ") if reason and reason not in said]
        said.update(new)
        lines.append(f"{name:<{width}}  {value:>12}  {figure['confidence']}" + (f": {'; '.join(new)}" if new else ""))
    lines += [f"{item['file']}:{item['line'] or 1}: {item['detail']}" for item in accounting["problems"][:10]]
    return [*lines, f"Not logged, so outside these figures: {tokens['unlogged']}."]
