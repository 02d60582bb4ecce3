"""Finding out whether the sandbox works, and what to do if not."""

import asyncio
import platform
import shutil

import pytest

from hermes_gateway.config.settings import Terminal
from hermes_gateway.tools.sandbox import bubblewrap, probe


@pytest.fixture(autouse=True)
def fresh_probe():
    probe.forget_probe()
    yield
    probe.forget_probe()


@pytest.fixture
def programs(tmp_path, monkeypatch):
    """An empty folder that stands for the system's programs."""
    (folder := tmp_path / "bin").mkdir()
    monkeypatch.setattr(bubblewrap, "SYSTEM_FOLDERS", (str(folder),))
    return folder


def install_failing(programs, message):
    for name in ("bwrap", "nsenter"):
        (programs / name).write_text(f"#!/bin/sh\necho >> {programs}/runs; echo '{message}' >&2; exit 1\n")
        (programs / name).chmod(0o755)


async def status(box):
    return await probe.probe(box.context().settings)


@pytest.mark.parametrize(
    ("release", "cure"),
    [
        ({"ID": "linuxmint", "ID_LIKE": "ubuntu debian"}, "sudo apt install bubblewrap"),
        ({"ID": "fedora"}, "sudo dnf install bubblewrap"),
        ({"ID": "arch"}, "sudo pacman -S bubblewrap"),
        ({"ID": "other"}, "package bubblewrap"),
    ],
)
async def test_the_cure_names_the_systems_installer(box, programs, monkeypatch, release, cure):
    monkeypatch.setattr(platform, "freedesktop_os_release", lambda: release)
    found = await status(box)
    assert (found.works, found.reason) == (False, "bwrap is not installed")
    assert cure in found.cure


@pytest.mark.parametrize(
    ("name", "value", "reason"), [("system", "Darwin", "Linux"), ("machine", "riscv64", "riscv64")]
)
async def test_other_systems(box, monkeypatch, name, value, reason):
    monkeypatch.setattr(platform, name, lambda: value)
    assert reason in (await status(box)).reason


async def test_switched_off(box):
    box.settings["terminal"] = Terminal(sandbox=False)
    assert "terminal.sandbox" in (await status(box)).reason
    assert not await box.executor.can_confine(box.context().settings)


async def test_an_old_bubblewrap_is_tried_once_for_all_callers(box, programs):
    install_failing(programs, "bwrap: Unknown option --ro-bind-fd")
    found = await asyncio.gather(*(status(box) for _ in range(5)))
    assert all("too old" in each.reason for each in found)
    assert (programs / "runs").read_text() == "\n"


@pytest.mark.parametrize(
    ("facts", "cure"),
    [
        ({"/.dockerenv": ""}, "--security-opt"),
        ({"/proc/sys/kernel/apparmor_restrict_unprivileged_userns": "1"}, "apparmor_parser"),
        ({"/proc/sys/user/max_user_namespaces": "0"}, "sysctl user.max_user_namespaces="),
        ({}, "RestrictNamespaces"),
    ],
)
async def test_the_cure_for_forbidden_namespaces(box, programs, monkeypatch, facts, cure):
    install_failing(programs, "bwrap: setting up uid map: Permission denied")
    monkeypatch.setattr(probe, "_system_file", facts.get)
    monkeypatch.setenv("INVOCATION_ID", "1")
    found = await status(box)
    assert "uid map" in found.reason and cure in found.cure


@pytest.mark.real
async def test_installing_takes_effect_without_a_restart(box, programs, monkeypatch):
    monkeypatch.setattr(probe, "RETRY_SECONDS", 0)
    for name in ("bwrap", "nsenter"):
        assert (await status(box)).reason == f"{name} is not installed"
        (programs / name).symlink_to(shutil.which(name))
    assert (await status(box)).works


@pytest.mark.real
async def test_a_bwrap_on_the_path_is_never_run(box, monkeypatch):
    install_failing(box.workspace, "planted")
    monkeypatch.setenv("PATH", f"{box.workspace}:/usr/bin:/bin")
    assert (await status(box)).works
    await box.output("true")


@pytest.mark.real
async def test_a_sandbox_that_breaks_is_noticed(box, programs):
    for name in ("bwrap", "nsenter"):
        (programs / name).symlink_to(shutil.which(name))
    assert (await status(box)).works
    await box.output("true")
    (programs / "bwrap").unlink()
    with pytest.raises(OSError):
        await box.start("touch ran")
    assert not await box.executor.can_confine(box.context().settings)
