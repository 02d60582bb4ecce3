"""Take a snapshot of an extension's Python files, and import from that snapshot.

Nothing is read from `.pyc` files, which trust size and whole seconds and so can run old code after
a quick edit. Each snapshot has modules of its own, so two hooks can each have a `helper.py`, and a
version that is still running never sees half of the next one.
"""

import builtins
import hashlib
import importlib.util
import os
import sys
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from hermes_gateway.hooks.extension import ExtensionLoadError

MAX_FILES = 2000
MAX_BYTES = 16 << 20
MAX_FOLDERS = 2000
NOT_SOURCE = frozenset({"__pycache__", "node_modules", "venv", "site-packages"})


def may_be_extension(folder_name: str) -> bool:
    return folder_name[0] != "." and folder_name not in NOT_SOURCE


def may_be_package(folder_name: str) -> bool:
    return folder_name.isidentifier() and folder_name not in NOT_SOURCE


def is_python_source(file_name: str) -> bool:
    return file_name.endswith(".py") and file_name[0] != "."


def subfolders(parent: Path) -> list[Path]:
    """Return the folders that may hold an extension, and broken links, so that those get reported."""
    children = sorted(parent.iterdir()) if parent.is_dir() else []
    return [
        child for child in children if may_be_extension(child.name) and (child.is_dir() or not child.exists())
    ]


def manifest_in(folder: Path, *names: str) -> Path | None:
    """Return the first of these files that is in the folder, in any letter case."""
    present = {path.name.lower(): path for path in sorted(folder.iterdir(), reverse=True)}
    return next(filter(None, map(present.get, names)), None)


class Sources:
    """The Python files of one folder at one moment, with a fingerprint that also covers the manifest."""

    def __init__(self, folder: Path, manifest: Path | None = None) -> None:
        self.folder = folder
        #: The content of each file, by its path inside the folder.
        self.files: dict[str, bytes] = {}
        #: Resolved targets of the links among them.
        self.links = [path.resolve() for path in (folder, manifest) if path and path.is_symlink()]
        self._read()
        digest = hashlib.sha256(manifest.read_bytes() if manifest and manifest.is_file() else b"")
        for name, source in sorted(self.files.items()):
            digest.update(f"\0{name}\0".encode(errors="replace") + source)
        self.fingerprint = digest.hexdigest()

    def _read(self) -> None:
        size = 0
        for count, (parent, folders, names) in enumerate(os.walk(self.folder, followlinks=True)):
            folders[:] = filter(may_be_package, folders)
            self.links += [path.resolve() for name in folders if (path := Path(parent, name)).is_symlink()]
            for name in names:
                if is_python_source(name) and (path := Path(parent, name)).is_file():
                    size += path.stat().st_size
                    if size <= MAX_BYTES:
                        self.files[path.relative_to(self.folder).as_posix()] = path.read_bytes()
                    if path.is_symlink():
                        self.links.append(path.resolve())
            if size > MAX_BYTES or len(self.files) > MAX_FILES or count > MAX_FOLDERS:
                raise ExtensionLoadError(
                    f"{self.folder}: it holds over {MAX_FILES} Python files or folders, or over "
                    f"{MAX_BYTES >> 20} MB of source. Install libraries with `hermes plugins add-library`."
                )


class Package:
    """One import of a snapshot, as the package `name` whose own body is the file `main`."""

    def __init__(self, name: str, sources: Sources, main: str) -> None:
        self._name = name
        self._sources = sources
        self._main = main
        self._modules: dict[str, ModuleType] = {}
        self._lock = threading.RLock()
        self._builtins = vars(builtins) | {"__import__": self._import}
        self._folders = {str(parent) for file in sources.files for parent in Path(file).parents}

    def load(self) -> ModuleType:
        """Run the main file. If that fails, `sys.modules` is left as it was."""
        displaced = {name: sys.modules.pop(name) for name in list(sys.modules) if self._is_mine(name)}
        try:
            return self._module(self._name)
        except BaseException:
            self.forget()
            sys.modules.update(displaced)
            raise

    def forget(self) -> None:
        for name, module in list(self._modules.items()):
            if sys.modules.get(name) is module:
                del sys.modules[name]

    def _is_mine(self, name: str) -> bool:
        return name == self._name or name.startswith(f"{self._name}.")

    def _file_of(self, name: str) -> str | None:
        """Return a module's file in the snapshot. A folder counts as having an empty `__init__.py`."""
        if name == self._name:
            return self._main
        stem = name[len(self._name) + 1 :].replace(".", "/")
        for file in (f"{stem}/__init__.py", f"{stem}.py"):
            if file in self._sources.files:
                return file
        return f"{stem}/__init__.py" if stem in self._folders else None

    def _module(self, name: str) -> ModuleType:
        with self._lock:
            parent_name, _, leaf = name.rpartition(".")
            parent = None if name == self._name else self._module(parent_name)
            if name in self._modules:
                return self._modules[name]
            file = self._file_of(name)
            if file is None:
                # It has no source, but may be a compiled module in the same folder.
                return importlib.import_module(name)
            if parent and file == self._main:
                return self._modules[self._name]
            path = self._sources.folder / file
            inside = [str(path.parent)] if parent is None or path.name == "__init__.py" else None
            spec = importlib.util.spec_from_file_location(name, path, submodule_search_locations=inside)
            assert spec is not None
            module = importlib.util.module_from_spec(spec)
            vars(module)["__builtins__"] = self._builtins
            # Dataclasses and circular imports look the module up while its body runs.
            sys.modules[name] = self._modules[name] = module
            try:
                source = self._sources.files.get(file, b"")
                exec(compile(source, str(path), "exec", dont_inherit=True), vars(module))
            except BaseException:
                del self._modules[name]
                sys.modules.pop(name, None)
                raise
            if parent:
                setattr(parent, leaf, module)
            return module

    def _import(
        self,
        name: str,
        globals: Mapping[str, Any] | None = None,
        locals: Mapping[str, Any] | None = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> ModuleType:
        """Stand in for `__import__` in the snapshot's modules, so that they find each other in it."""
        top = name.partition(".")[0]
        if level and globals:
            full = first = importlib.util.resolve_name("." * level + name, globals["__package__"])
        else:
            full, first = f"{self._name}.{name}", f"{self._name}.{top}"
            if not self._shadows(top, self._file_of(first)):
                return builtins.__import__(name, globals, locals, fromlist or (), level)
        if not self._is_mine(full):
            return builtins.__import__(name, globals, locals, fromlist or (), level)
        module = self._module(full)
        for item in fromlist or ():
            if not hasattr(module, item) and self._file_of(f"{full}.{item}"):
                self._module(f"{full}.{item}")
        return module if fromlist else self._module(first)

    def _shadows(self, top: str, file: str | None) -> bool:
        """Whether a plain `import top` means the file beside the main one. Installed modules come first."""
        if file is None or top in sys.stdlib_module_names:
            return False
        try:
            spec = importlib.util.find_spec(top)
        except ValueError:
            return False
        # Hooks often put their own folder on `sys.path`; what is found there is not installed.
        locations = [*(spec.submodule_search_locations or [spec.origin or ""])] if spec else []
        own_folders = (self._sources.folder.parent, self._sources.folder.resolve())
        return all(any(Path(location).is_relative_to(home) for home in own_folders) for location in locations)
