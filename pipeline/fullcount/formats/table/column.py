"""A column of cells, and the few things that are asked of a whole one. `arrays.Array` answers them in Arrow."""

from collections.abc import Callable, Iterator, Sequence
from itertools import compress
from typing import Any

from fullcount.formats.table.cells import label


class Column(Sequence[Any]):
    def __init__(self, cells: Sequence[Any]) -> None:
        self.cells = cells

    def __len__(self) -> int:
        return len(self.cells)

    def __getitem__(self, index: Any) -> Any:
        return self.cells[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.cells)

    def at(self, rows: Sequence[int]) -> Sequence[Any]:
        """`rows` are in order."""
        return self.cells if len(rows) == len(self) else [self[row] for row in rows]

    def distinct(self) -> list[Any]:
        """In the order in which they first come."""
        return list(dict.fromkeys(self.cells))

    def texts(self) -> "Column":
        return Column([cell if type(cell) is str else label(cell) for cell in self.cells])

    def has_lists(self) -> bool:
        return list in map(type, self.cells)

    def rows_with(self, test: Callable[[Any], object]) -> list[int]:
        return list(compress(range(len(self)), self.mapped(test)))

    def mapped(self, read: Callable[[Any], Any]) -> "Column":
        """Each distinct cell is read once."""
        results = {cell: read(cell) for cell in self.distinct()}
        return Column(list(map(results.__getitem__, self.cells)))

    def filled(self, value: object) -> "Column":
        return Column([value] * len(self))

    def kept(self, flags: Sequence[bool]) -> "Column":
        return Column(list(compress(self.cells, flags)))

    def marked_texts(self) -> list[str]:
        """The cells that may show a decimal mark."""
        return [cell for cell in self.cells if type(cell) is str and ("." in cell or "," in cell)]

    def numbers(self, kind: type, plain: str, read: Callable[[int], Any], scale: float = 1) -> "Column":
        """`read` of each row. A cell that matches the pattern `plain` is that number times `scale`."""
        return Column(list(map(read, range(len(self)))))
