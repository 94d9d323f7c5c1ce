"""Agent Trajectory Interchange Format, outside a Harbor trial. A file that no other refers to is a session."""

import re

from fullcount.evidence import Agent, Evidence
from fullcount.formats.atif.document import Document, load
from fullcount.formats.atif.tree import TERMINUS, Tree
from fullcount.source import Source

SIGN = re.compile(rb'"schema_version":\s*"ATIF-')
CUT_REPLIES = "Terminus replies cut off at the output limit"


TRUSTING = True


def recognises(source: Source) -> bool:
    return bool(SIGN.search(source.head)) and source.head.lstrip().startswith(b"{")


def read(source: Source, evidence: Evidence) -> None:
    root = load(source)
    tree = Tree(source, evidence, root.name, second_hand=True)
    terminus = root.trajectory.agent.name == TERMINUS
    evidence.agents.append(Agent(agent_id=root.name, unlogged=CUT_REPLIES if terminus else None))
    tree.add(root, root.name)
    if not _is_continuation_of_sibling(root):
        tree.close(tree.final)


def _is_continuation_of_sibling(document: Document) -> bool:
    """Its totals run on from the first file's, which holds them against the whole chain."""
    first = re.sub(r"\.cont-\d+\.json$", ".json", document.source.name)
    return first != document.source.name and document.source.parent.find(first) is not None
