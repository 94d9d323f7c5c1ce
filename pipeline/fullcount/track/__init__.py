"""Account for a run while it happens. These are `fullcount track` and `fullcount hook` as functions."""

import lazy_loader

# The names in `__init__.pyi` are imported on first use, so that a hook with nothing to do imports almost nothing.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
