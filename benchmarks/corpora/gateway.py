"""Input of any size for the readers of bare calls: the test captures, repeated under fresh ids."""

import re
from pathlib import Path

from corpora.eval_harnesses import CAPTURES, fill, renew, write

IDS = re.compile(r"(msg_|resp_)(\w{20,})"), re.compile(r"(-949b-)([0-9a-f]{12})")


def _repeated(capture: str, folder: Path, megabytes: int) -> Path:
    logs = {path.name: path.read_text() for path in (CAPTURES / capture / "logs").iterdir()}
    fill(
        megabytes,
        lambda copy: sum(write(folder / f"{copy}-{name}", renew(text, copy, *IDS)) for name, text in logs.items()),
    )
    return folder


GENERATORS = {
    "litellm": lambda folder, megabytes: _repeated("litellm/alone", folder, megabytes),
    "responses": lambda folder, megabytes: _repeated("responses/clients", folder, megabytes),
}
