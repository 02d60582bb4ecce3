"""Runs the story of unasked_script.py as root, as an ordinary user and under the systemd unit. Needs root."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
NOBODY = 65534
pytestmark = pytest.mark.real


def tell_story(*wrapper, uid=0, started_by="test", **variables):
    pytest_there = (sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider")
    done = subprocess.run(
        (*map(str, wrapper), *pytest_there, "tests/sandbox/unasked_script.py"),
        cwd=ROOT,
        env=os.environ | {"EXPECTED_UID": str(uid), "STARTED_BY": started_by, **variables},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_as_root(tmp_path):
    (tmp_path / "shadow").write_text("root:planted:::::::\n")
    with_shadow = ("bwrap", "--dev-bind", "/", "/", "--bind", tmp_path / "shadow", "/etc/shadow")
    tell_story(*with_shadow, PLANTED_SHADOW="/etc/shadow")


def test_as_an_ordinary_user():
    # Python may lie below a folder that only root can enter. A private mount namespace opens the way to it.
    needed = [Path(path).resolve() for path in (sys.base_prefix, sys.prefix, ROOT)]
    closed = {folder for path in needed for folder in path.parents if not folder.stat().st_mode & 0o001}
    mounts = [word for folder in sorted(closed) for word in ("--tmpfs", folder)]
    mounts += ["--perms", "1777", "--tmpfs", "/tmp"]
    mounts += [word for path in needed for word in ("--dir", path, "--ro-bind", path, path)]
    become = ("setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups")
    tell_story("bwrap", "--dev-bind", "/", "/", *mounts, *become, uid=NOBODY, HOME="/tmp", TMPDIR="/tmp")


def test_under_the_systemd_unit():
    tell_story(ROOT / ".ci/with-user-systemd", started_by="systemd")
