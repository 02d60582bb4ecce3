"""Importing structlog without the optional libraries that it would bring: 4 MB that we never use."""

import importlib
import sys

_OPTIONAL = ("rich", "better_exceptions", "greenlet")


def hide_optional_libraries() -> None:
    """Hide the libraries until `import_structlog`, in case a command imports structlog before that."""
    for name in _OPTIONAL:
        sys.modules.setdefault(name, None)  # type: ignore[arg-type]


def import_structlog() -> None:
    """Import structlog, and make the libraries importable again. Extensions may want them."""
    hide_optional_libraries()
    try:
        importlib.import_module("structlog")
    finally:
        for name in _OPTIONAL:
            if sys.modules[name] is None:
                del sys.modules[name]
