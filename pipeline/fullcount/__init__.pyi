from .api import analyse as analyse
from .api import load as load
from .api import run as run
from .common.errors import InputError as InputError
from .own_runs import from_runs as from_runs
from .result import Result as Result
from .tools.check import check as check
from .tools.diff import diff as diff
from .tools.example import example as example
from .tools.explain import explain as explain
from .tools.init.start import init as init
from .tools.report import write_report as write_report
from .tools.verify import verify as verify

__version__: str
