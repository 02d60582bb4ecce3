"""Making hermes-agent's module names, and the libraries added to a home, importable."""

import os
import site
import sys
from pathlib import Path

MODULES = os.path.join(os.path.dirname(__file__), "modules")


def extend_import_path(libraries: Path) -> None:
    """Our modules go first, in case hermes-agent is installed. Libraries go last, so none replaces ours."""
    if MODULES not in sys.path:
        sys.path.insert(0, MODULES)
    if libraries.is_dir():
        site.addsitedir(str(libraries))
