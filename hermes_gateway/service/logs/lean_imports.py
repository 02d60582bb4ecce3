"""Importing structlog without the optional libraries that it would bring: 4 MB that we never use."""

import importlib
import sys

_OPTIONAL = ("rich", "better_exceptions", "greenlet")


def hide_optional_libraries() -> None:
    """Until `import_structlog`, so that a command which meets structlog on its way does not load them."""
    for name in _OPTIONAL:
        sys.modules.setdefault(name, None)  # type: ignore[arg-type]


def import_structlog() -> None:
    """Call before any extension is loaded, since it may want those libraries."""
    hide_optional_libraries()
    try:
        importlib.import_module("structlog")
    finally:
        for name in _OPTIONAL:
            if sys.modules[name] is None:
                del sys.modules[name]
