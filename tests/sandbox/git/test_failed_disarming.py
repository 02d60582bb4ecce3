"""What the guard does when the file system does not let it disarm a plant."""

import errno
import os
import subprocess
import sys

import pytest

from hermes_gateway.tools.base import ToolError

pytestmark = pytest.mark.real

ON_A_FULL_DISK = """
import subprocess, sys
from hermes_gateway.tools.sandbox.git.disarm import disarm
from hermes_gateway.tools.sandbox.git.repository import Repository, Surroundings
folder = sys.argv[1]
plant = "git init -q --template=; git config core.fsmonitor planted; cat /dev/zero > filler"
subprocess.run(plant, shell=True, cwd=folder)
[finding] = Repository(folder, True, Surroundings((folder,), folder, ())).findings
print(disarm(finding.path, [finding]))
subprocess.run("git config core.fsmonitor; grep -c planted .git/config.disarmed~", shell=True, cwd=folder)
"""


def test_on_a_full_disk_the_whole_config_is_set_aside(tmp_path):
    small_disk = ("bwrap", "--dev-bind", "/", "/", "--size", "65536", "--tmpfs", tmp_path)
    done = subprocess.run(
        (*small_disk, sys.executable, "-uc", ON_A_FULL_DISK, tmp_path), capture_output=True, text=True
    )
    assert "No space left" in done.stderr
    assert done.stdout.endswith("was renamed to 'config.disarmed~'.\n1\n")


async def test_nothing_runs_outside_until_the_plant_is_gone(box, monkeypatch):
    rename = os.rename

    def refuse_hooks(source, *others, **options):
        if source == "pre-commit":
            raise OSError(errno.EIO, "Input/output error")
        rename(source, *others, **options)

    async def run_outside():
        return await (await box.executor.start_outside(box.program("touch ran"), box.context())).wait(30)

    monkeypatch.setattr(os, "rename", refuse_hooks)
    await box.output("git init -q new; touch new/.git/hooks/pre-commit")
    assert "could not be disarmed" in box.notes[0]
    with pytest.raises(ToolError, match=r"Nothing can run outside.*pre-commit"):
        await run_outside()
    assert not (box.workspace / "ran").exists()
    await box.output("rm -rf new")
    assert (await run_outside()).code == 0
