"""A harness's own files beside its logs: settings, prompts, indexes and caches, which add nothing to the logs."""

import re

from fullcount.formats.source import Source


class SideFiles:
    """`pattern` is for a path below the harness's folder. That folder is known by holding one of the `markers`."""

    def __init__(self, pattern: str, *markers: str) -> None:
        self.pattern = re.compile(rf"(?=/({pattern})$)")
        self.markers = markers

    def include(self, source: Source) -> bool:
        homes = (source / ("../" * (found[1].count("/") + 1)) for found in self.pattern.finditer(source.path))
        return any(home.find(marker) for home in homes for marker in self.markers)
