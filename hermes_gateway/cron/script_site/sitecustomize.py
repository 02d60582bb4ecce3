"""Lets any Python that a job's script starts find the libraries of `hermes plugins add-library`.

Python imports this module by itself, since its folder is on the script's PYTHONPATH. The libraries go last
on the search path, because that Python may have its own versions, which must keep working.
"""

import importlib
import os
import sys

if "HERMES_HOME" in os.environ:
    sys.path.append(os.path.join(os.environ["HERMES_HOME"], "libraries"))

# This module hides that Python's own of the same name, which is now imported in its place.
sys.path[:] = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
_this = sys.modules.pop(__name__)
try:
    importlib.import_module(__name__)
except ImportError:
    sys.modules[__name__] = _this
