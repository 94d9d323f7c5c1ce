"""Agent Trajectory Interchange Format, outside a Harbor trial. A file that no other refers to is a session."""

import re

from fullcount.formats.atif.converters import TERMINUS
from fullcount.formats.atif.document import Document, load
from fullcount.formats.atif.terminus import uncounted_calls
from fullcount.formats.atif.tree import Tree
from fullcount.formats.evidence import Agent, Evidence
from fullcount.formats.source import Source

SIGN = re.compile(rb'"schema_version":\s*"ATIF-')
CUT_REPLIES = "Terminus replies cut off at the output limit"


def recognises(source: Source) -> bool:
    return bool(SIGN.search(source.head)) and source.head.lstrip().startswith(b"{")


def read(source: Source, evidence: Evidence) -> None:
    root = load(source)
    producer = root.trajectory.agent.name
    agent = Agent(agent_id=root.name, role="side" if "summarization" in producer else None)
    evidence.agents.append(agent)
    tree = Tree(source, evidence, root.name)
    tree.add(root, root.name)
    if _is_continuation_of_sibling(root):
        return
    tree.close(tree.final)
    if producer == TERMINUS:
        if source.parent.name == "agent" and (log := source.find("../../trial.log")):
            evidence.gaps += uncounted_calls(log, root.name, tree.turns)
        else:
            agent.unlogged = CUT_REPLIES


def _is_continuation_of_sibling(document: Document) -> bool:
    """Its totals include the earlier files', so they are checked when the first file is read."""
    first = re.sub(r"\.cont-\d+\.json$", ".json", document.source.name)
    return first != document.source.name and document.source.parent.find(first) is not None
