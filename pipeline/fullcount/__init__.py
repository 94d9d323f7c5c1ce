"""Compare AI-agent designs, counting every model call of every child worker."""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0"

if TYPE_CHECKING:
    from fullcount.api import analyse as analyse
    from fullcount.api import load as load
    from fullcount.api import run as run
    from fullcount.common.errors import InputError as InputError
    from fullcount.own_runs import from_runs as from_runs
    from fullcount.result import Result as Result
    from fullcount.tools.check import check as check
    from fullcount.tools.explain import explain as explain
    from fullcount.tools.init import example as example
    from fullcount.tools.init import init as init
    from fullcount.tools.report import write_report as write_report
    from fullcount.tools.verify import verify as verify

# Imported on first use, so that `--help` and the hook never wait for Polars.
_HOMES = {
    "analyse": "api",
    "load": "api",
    "run": "api",
    "InputError": "common.errors",
    "Result": "result",
    "explain": "tools.explain",
    "check": "tools.check",
    "init": "tools.init",
    "example": "tools.init",
    "from_runs": "own_runs",
    "write_report": "tools.report",
    "verify": "tools.verify",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'fullcount' has no attribute {name!r}")
    return getattr(importlib.import_module(f"fullcount.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
