"""Places for the labels of points, such that none covers another label or a point."""

import math
from typing import NamedTuple

from fullcount.report.figures.canvas import width_of

Spot = tuple[float, float]
NEAREST = 5
ANGLES = (0, 180, 40, -40, 140, -140, 90, -90, 20, -20, 160, -160, 65, -65, 115, -115)
# Where a label may stand, nearest first: a distance in points, and an angle.
PLACES = [(far, math.radians(angle)) for far in range(NEAREST, 130, 8) for angle in ANGLES]


class Box(NamedTuple):
    left: float
    top: float
    right: float
    bottom: float

    @classmethod
    def around(cls, x: float, y: float, width: float, height: float) -> "Box":
        return cls(x - width / 2, y - height / 2, x + width / 2, y + height / 2)

    def overlaps(self, other: "Box") -> bool:
        across = self.left < other.right and other.left < self.right
        return across and self.top < other.bottom and other.top < self.bottom

    def holds(self, other: "Box") -> bool:
        across = self.left <= other.left and other.right <= self.right
        return across and self.top <= other.top and other.bottom <= self.bottom

    def nearest(self, spot: Spot) -> Spot:
        return min(max(spot[0], self.left), self.right), min(max(spot[1], self.top), self.bottom)


class Label(NamedTuple):
    box: Box
    distance: float


def place(texts: list[str], spots: list[Spot], lines: list[Box], frame: Box) -> list[Label | None]:
    """Each label in turn takes the nearest free place, or a further one that hides no line.

    An empty text gets None, and so does one that has no room.
    """
    taken = [Box.around(*spot, 6, 6) for spot in spots]
    labels: list[Label | None] = []
    leaders: list[Box] = []
    for text, spot in zip(texts, spots, strict=True):
        best, least, width = None, math.inf, width_of(text) + 2
        for far, angle in PLACES if text else ():
            if far >= least:
                break
            across, up = math.cos(angle), math.sin(angle)
            side = 0 if abs(across) < 0.1 else math.copysign(width / 2, across)
            box = Box.around(spot[0] + (far - 1) * across + side, spot[1] - (far + 3) * up, width, 8)
            if frame.holds(box) and not any(map(box.overlaps, taken)):
                # Beside its point with no line, a label must be nearer to that point than to any other.
                own = math.dist(spot, box.nearest(spot))
                misleads = far == NEAREST and any(math.dist(other, box.nearest(other)) < own for other in spots)
                harm = far + 5 * min(sum(map(box.overlaps, lines)), 2) + 20 * misleads
                harm += 25 * any(dot.overlaps(other.box) for dot in _leader(spot, box) for other in labels if other)
                harm += 25 * any(map(box.overlaps, leaders))
                if harm < least:
                    best, least = Label(box, far), harm
        labels.append(best)
        if best:
            taken.append(best.box)
            leaders += _leader(spot, best.box)
    return labels


def _leader(spot: Spot, box: Box) -> list[Box]:
    """The line from a point to its label, as dots."""
    (x, y), (to_x, to_y) = spot, box.nearest(spot)
    steps = int(math.dist(spot, (to_x, to_y)) // 4)
    return [Box.around(x + (to_x - x) * n / steps, y + (to_y - y) * n / steps, 1, 1) for n in range(1, steps)]
