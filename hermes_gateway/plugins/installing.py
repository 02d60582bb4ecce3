"""Bringing plugins and libraries into the home folder, and taking plugins out. No plugin's code is run."""

import contextlib
import importlib.util
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from click import ClickException

from hermes_gateway.config.paths import Home
from hermes_gateway.plugins.manifest import FoundPlugin, read_folder


@contextlib.contextmanager
def fetched(home: Home, source: str) -> Iterator[FoundPlugin]:
    """Copy or clone a plugin to where no gateway sees it. Unless `put_in_place` moves it, it is deleted."""
    home.root.mkdir(mode=0o700, parents=True, exist_ok=True)
    local = Path(source).expanduser()
    is_folder = local.is_dir() and not (local / "HEAD").is_file()
    name = (
        local.resolve().name if is_folder else re.split("[/:]", source.rstrip("/"))[-1].removesuffix(".git")
    )
    if is_folder and (error := read_folder(local.resolve(), name, "home").declared.error):
        raise ClickException(f"{source} was not installed: {error}")
    with tempfile.TemporaryDirectory(prefix=".installing-", dir=home.root) as staging:
        folder = Path(staging, name.lstrip(".") or "plugin")
        if is_folder:
            shutil.copytree(
                local, folder, symlinks=True, ignore=shutil.ignore_patterns(".venv", "__pycache__")
            )
        else:
            is_github_name = re.fullmatch(r"\w[\w-]*/[\w.-]+", source) and not local.exists()
            url = f"https://github.com/{source}" if is_github_name else source
            _run("git", "clone", "-q", "--", url, str(folder))
        found = read_folder(folder, folder.name, "home")
        if error := found.declared.error.replace(f"{folder}/", ""):
            raise ClickException(f"{source} was not installed: {error}")
        if not re.fullmatch(r"\w[\w. -]{0,99}", found.manifest.key):
            raise ClickException(
                f"{source} was not installed: its name may hold only letters, digits, - and _."
            )
        yield found


def put_in_place(found: FoundPlugin, target: Path) -> None:
    target.parent.mkdir(exist_ok=True)
    shutil.move(found.declared.path, target)


def pull(found: FoundPlugin) -> None:
    """Update a plugin that was installed from git."""
    if not (_folder_of(found) / ".git").exists():
        raise ClickException(f"{found.declared.path} did not come from git. Remove it, and install it again.")
    _run("git", "-C", found.declared.path, "pull", "-q", "--ff-only")


def delete(found: FoundPlugin) -> None:
    """Delete the plugin's folder. If that is a link, only the link is deleted."""
    folder = _folder_of(found)
    if folder.is_symlink() or folder.is_file():
        folder.unlink()
    else:
        shutil.rmtree(folder)


def add_libraries(home: Home, requirements: Sequence[str]) -> None:
    """Install Python packages into the home folder, replacing earlier versions of them."""
    if importlib.util.find_spec("pip"):
        installer = [sys.executable, "-P", "-m", "pip", "install", "--disable-pip-version-check"]
    elif shutil.which("uv"):
        installer = ["uv", "pip", "install", "--python", sys.executable]
    else:
        raise ClickException(f"Neither pip nor uv is there. Run `{sys.executable} -m ensurepip` first.")
    home.root.mkdir(mode=0o700, parents=True, exist_ok=True)
    # Installing straight into the folder would delete what others keep in a shared package, like `google`.
    with tempfile.TemporaryDirectory(prefix=".installing-", dir=home.root) as staging:
        _run(*installer, "-q", "--target", staging, "--", *requirements)
        for info in Path(staging).glob("*.dist-info"):
            _remove_library(home.libraries, info.name.partition("-")[0])
        for file in [path for path in Path(staging).rglob("*") if path.is_file()]:
            (target := home.libraries / file.relative_to(staging)).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(file, target)


def _remove_library(libraries: Path, name: str) -> None:
    """Delete the files that an installed package lists as its own."""
    # It is slow to import.
    from importlib.metadata import Distribution

    for info in libraries.glob("*.dist-info"):
        if info.name.lower().startswith(f"{name.lower()}-"):
            for file in Distribution.at(info).files or ():
                # A package's scripts are listed with paths outside the folder.
                if ".." not in file.parts and not file.is_absolute():
                    (libraries / file).unlink(missing_ok=True)
                    with contextlib.suppress(OSError):  # An empty folder would still import.
                        os.removedirs((libraries / file).parent)
            shutil.rmtree(info, ignore_errors=True)


def _folder_of(found: FoundPlugin) -> Path:
    if found.origin == "installed":
        raise ClickException(f"{found.manifest.key} is a Python package. Use pip on it, or disable it.")
    return Path(found.declared.path)


def _run(*command: str) -> None:
    try:
        if code := subprocess.run(command, check=False).returncode:
            raise ClickException(f"{Path(command[0]).name} ended with status {code}. Its reason is above.")
    except FileNotFoundError:
        raise ClickException(f"This needs {command[0]}. Install it first.") from None
