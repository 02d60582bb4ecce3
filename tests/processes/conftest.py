import contextlib
import os

import pytest

from tests.sandbox.commands.conftest import chat  # noqa: F401
from tests.tools.conftest import bench  # noqa: F401


@pytest.fixture(params=["outside", pytest.param("confined", marks=pytest.mark.real)])
def anywhere(request, bench):  # noqa: F811
    """The bench without a sandbox, and with one."""
    bench.confined = request.param == "confined"
    return bench


def running(folder):
    """Return the processes that work in the folder, inside the sandbox or outside it."""
    found = []
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            if os.readlink(f"/proc/{pid}/cwd") == str(folder):
                found.append(pid)
    return found
