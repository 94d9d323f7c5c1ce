"""The order in which Gemini CLI appends a session's lines, which shows where some were lost or ran together.

A prompt or a tool's result; a response without its tools; the response again with its tools, `scheduled` and then
done; their result. Each new message is followed by a `$set` of `lastUpdated`.
"""

from fullcount.formats.gemini.records import Record


class Order:
    def __init__(self) -> None:
        self.breach: int | None = None  # the first line that is out of order
        self.times: dict[str | None, str | None] = {}  # by message
        self.tool_ids: set[str | None] = set()
        # What this version of the client is seen to write. Older ones do not keep to the order.
        self.has_stamps = self.has_results = self.has_scheduled = False
        # What must come next.
        self.needs_input, self.needs_tools, self.needs_stamp = True, False, False

    def broken_at(self) -> int | None:
        return self.breach if self.has_scheduled else None

    def stops_short(self) -> bool:
        return self.has_stamps and (self.needs_stamp or self.needs_tools)

    def add(self, record: Record, line: int | None) -> None:
        if record.set:
            if record.id or record.model:  # two lines ran together
                self.breach = self.breach or line
            self.has_stamps |= bool(record.set.last_updated)
            self.needs_stamp = False
            if record.set.session_id and not self.has_results:  # a resume, perhaps of an older version's session
                self.breach = None
        elif record.id:
            is_new = record.id not in self.times
            self.needs_stamp = is_new and not record.tool_calls
            if record.timestamp is None or not self._take(record, is_new):
                self.breach = self.breach or line
            self.times.setdefault(record.id, record.timestamp)

    def _take(self, message: Record, is_new: bool) -> bool:
        """Note what the message leaves due. False if it cannot have come next."""
        if message.type == "user":
            return self._take_input(message)
        if message.type != "gemini":
            return message.type is not None
        if message.model is None:  # the client's own turns are lists of parts, which a damaged response is not
            return message.opening.startswith(b"[")
        fits = not self.needs_input if is_new else message.timestamp == self.times[message.id]
        tools = message.tool_calls or []
        self.tool_ids.update(tool.id for tool in tools)
        self.has_scheduled |= any(tool.status == "scheduled" for tool in tools)
        self.needs_input |= is_new
        self.needs_tools = not tools and message.opening == b'""'  # a response with neither is retried, and not kept
        return fits

    def _take_input(self, message: Record) -> bool:
        opening = message.opening
        if b"<session_context>" not in opening:
            self.needs_input = self.needs_tools = False
        if result_id := message.result_id:
            self.has_results = True
            return result_id in self.tool_ids
        return not opening.startswith(b"{")
