"""Compare AI-agent designs, counting every model call of every child worker."""

import lazy_loader

__version__ = "0.4.0"

# The names in `__init__.pyi` are imported on first use, so that `--help` and the hook never wait for Polars.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
