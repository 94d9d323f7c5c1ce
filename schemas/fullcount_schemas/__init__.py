"""One Pandera model per table, and the list of metrics, which loads without Pandera."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fullcount_schemas.tables import TABLES as TABLES
    from fullcount_schemas.tables import TablesDisagree as TablesDisagree


def __getattr__(name: str) -> Any:
    if name not in ("TABLES", "TablesDisagree"):
        raise AttributeError(f"module 'fullcount_schemas' has no attribute {name!r}")
    return getattr(importlib.import_module("fullcount_schemas.tables"), name)
