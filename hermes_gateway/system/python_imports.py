"""Keeps a Python one-liner in an operator's command from importing what the agent left in its folder."""

import re
import sys

_ONE_LINER = re.compile(r"\bpython[\d.]*(?: +-[uBs])* +(?:-c|-(?!\S)|<<|-m +(\w+))")


def safe_import_variables(command: str) -> dict[str, str]:
    """Return the variables to add for a shell command that starts in a folder which the agent can write.

    `python3 -c` and `python3 -m json.tool` look for every module in the working folder first. A command that
    runs a project's own module or tests needs that, and is left as it is.
    """
    modules = _ONE_LINER.findall(command)
    needs_folder = any(name == "unittest" or name not in sys.stdlib_module_names for name in modules if name)
    return {"PYTHONSAFEPATH": "1"} if modules and not needs_folder else {}
