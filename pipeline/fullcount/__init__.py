"""Compare AI-agent designs, counting every model call of every child worker."""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0"

if TYPE_CHECKING:
    from fullcount.api import analyse as analyse
    from fullcount.api import load as load
    from fullcount.api import run as run
    from fullcount.errors import InputError as InputError
    from fullcount.explanation import explain as explain
    from fullcount.gate import check as check
    from fullcount.own_runs import from_runs as from_runs
    from fullcount.report.rebuild import write_report as write_report
    from fullcount.report.verification import verify as verify
    from fullcount.result import Result as Result
    from fullcount.starter import example as example
    from fullcount.starter import init as init

# Imported on first use, so that `--help` and the hook never wait for Polars.
_HOMES = {
    "analyse": "api",
    "load": "api",
    "run": "api",
    "InputError": "errors",
    "Result": "result",
    "explain": "explanation",
    "check": "gate",
    "init": "starter",
    "example": "starter",
    "from_runs": "own_runs",
    "write_report": "report.rebuild",
    "verify": "report.verification",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'fullcount' has no attribute {name!r}")
    return getattr(importlib.import_module(f"fullcount.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
