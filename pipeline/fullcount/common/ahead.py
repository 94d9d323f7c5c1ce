"""Keep a few tasks under way, and no more, so that their answers never pile up in memory."""

from collections import deque
from collections.abc import Callable, Iterator
from itertools import islice
from typing import TypeVar

T = TypeVar("T")


def ahead(started: Iterator[T], how_many: Callable[[], int]) -> Iterator[T]:
    """The same items, with up to so many taken from `started` and not yet given. The first are taken at once."""
    waiting = deque(islice(started, how_many()))

    def in_turn() -> Iterator[T]:
        while waiting:
            yield waiting.popleft()
            waiting.extend(islice(started, max(how_many() - len(waiting), 0)))

    return in_turn()
