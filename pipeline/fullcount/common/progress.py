"""A line on stderr during long work."""

import sys
import time

QUIET_SECONDS = {True: 1.0, False: 30.0}  # before the first line: on a terminal, and in a log


class Progress:
    def __init__(self, shown: bool = False) -> None:
        self.shown = shown
        self.live = shown and sys.stderr.isatty()
        self.next_time = time.monotonic() + QUIET_SECONDS[self.live]
        self.on_screen = False

    def update(self, text: str) -> None:
        if self.shown and (now := time.monotonic()) >= self.next_time:
            self.next_time = now + (0.1 if self.live else 10.0)
            self.on_screen = self.live
            print(f"\r\x1b[K{text}" if self.live else text, end="" if self.live else "\n", file=sys.stderr, flush=True)

    def clear(self) -> None:
        if self.on_screen:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
            self.on_screen = False
