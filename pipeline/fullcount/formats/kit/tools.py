"""Which tools a call used, and how large their results were. Their arguments are never kept."""

import re
from functools import lru_cache

from msgspec import Struct

from fullcount.formats.evidence import Call

NAME = re.compile(r"\w[\w.:/-]{0,127}")
MALFORMED = "(malformed name)"


class Use(Struct, gc=False):
    call: Call | None  # None until the log shows which call it was
    name: str
    result_bytes: int | None = None


class ToolLog:
    """For a log in which a tool's result comes some lines after its use."""

    def __init__(self) -> None:
        self.uses: list[Use] = []
        self.by_id: dict[str | None, Use] = {}  # the latest, since a gateway may give every use one id

    def used(self, call: Call | None, use_id: str | None, name: str) -> Use:
        use = self.by_id.get(use_id)
        if use is None or use.call is not call or use_id is None:  # else the line was written again
            use = self.by_id[use_id] = Use(call, name)
            self.uses.append(use)
        return use

    def answered(self, use_id: str | None, size: int) -> None:
        if use := self.by_id.get(use_id):
            use.result_bytes = size

    def finish(self) -> None:
        for use in self.uses:
            if use.call is not None:
                add_tool(use.call, use.name, use.result_bytes)


def add_tool(call: Call, name: str, result_bytes: int | None) -> None:
    """A call has sizes only if all its results do."""
    if call.tools is None:
        call.tools, call.result_bytes = _plain(name), None if result_bytes is None else f"{result_bytes}"
    else:
        call.tools += f"\n{_plain(name)}"
        call.result_bytes = (
            None if result_bytes is None else call.result_bytes and f"{call.result_bytes},{result_bytes}"
        )


@lru_cache(maxsize=1024)
def _plain(name: str) -> str:
    """A confused model may write its arguments where the name belongs."""
    return name if NAME.fullmatch(name) else MALFORMED
