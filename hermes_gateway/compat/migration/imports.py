"""Imports that will fail, found by reading source files and never by running them."""

import ast
import os
import re
import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import PathFinder
from pathlib import Path

from hermes_gateway.compat.host_api.import_path import MODULES
from hermes_gateway.config.paths import Home
from hermes_gateway.config.settings import Settings
from hermes_gateway.extensions.loaders.sources import Sources, subfolders
from hermes_gateway.hooks.extension import ExtensionLoadError
from hermes_gateway.hooks.missing_imports import cure_for, cure_for_script

_HOST_MODULES = Path(MODULES)


def missing_in_extensions(home: Home) -> list[str]:
    """Describe each import of a hook or plugin that will fail, with its file, line and cure."""
    found = []
    for folder in (*subfolders(home.hooks), *subfolders(home.plugins)):
        try:
            files = Sources(folder).files
        except (ExtensionLoadError, OSError) as error:
            found.append(str(error))
            continue
        own = {part.removesuffix(".py") for file in files for part in file.split("/")} | {"hermes_plugins"}
        missing: dict[str, str] = {}
        for file, source in files.items():
            if re.search(r"(^|/)(tests?[/_]|conftest)", file):
                continue
            for module, line in _imports(source):
                if module.partition(".")[0] not in own and (name := _missing_for_extension(module, home)):
                    cure = cure_for(ModuleNotFoundError(name=name))
                    missing.setdefault(name, f"{folder / file}:{line}: imports {name}{cure}")
        found += missing.values()
    return found


def missing_in_script(script: Path, settings: Settings) -> list[str]:
    """Describe the imports that will fail in a job's script and in the modules beside it that it uses.

    Raises `OSError` if a file cannot be read.
    """
    inherited = filter(None, settings.environment.get("PYTHONPATH", "").split(os.pathsep))
    installed = (each for each in sys.path if each not in ("", os.getcwd(), MODULES))
    search_path = [str(script.parent), str(settings.home.libraries), *inherited, *installed]
    missing: dict[str, str] = {}
    files = [script]
    for file in files:
        source = file.read_bytes()
        for module, line in _imports(source):
            files += [each for each in _own_files(module, script.parent) if each not in files]
            if name := _missing(module, search_path):
                # Where a script that changes sys.path looks is known only when it runs.
                doubt = ""
                if b"sys.path" in source:
                    doubt = ", unless the script's own change to sys.path finds it"
                text = f"{file}:{line}: imports {name}, which is missing{doubt}{cure_for_script(name)}"
                missing.setdefault(name, text)
    return list(missing.values())


def _own_files(module: str, folder: Path) -> list[Path]:
    parts = module.split(".")
    stems = [folder.joinpath(*parts[:depth]) for depth in range(1, len(parts) + 1)]
    candidates = (file for stem in stems for file in (stem.with_suffix(".py"), stem / "__init__.py"))
    return [file for file in candidates if file.is_file()]


def _imports(source: bytes) -> list[tuple[str, int]]:
    try:
        return list(_needed_imports(ast.parse(source)))
    except (SyntaxError, ValueError, RecursionError):
        return []  # Running it says so, with the line.


def _needed_imports(node: ast.AST) -> Iterator[tuple[str, int]]:
    """Yield each imported module with its line, except optional ones and those only for type checkers."""
    children: Sequence[ast.AST] = list(ast.iter_child_nodes(node))
    if isinstance(node, ast.Import):
        yield from ((alias.name, node.lineno) for alias in node.names)
    elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
        # A name after `import` may be a module too.
        yield from ((f"{node.module}.{alias.name}", node.lineno) for alias in node.names if alias.name != "*")
        yield node.module, node.lineno
    elif isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING"):
        children = node.orelse
    elif isinstance(node, ast.Try) and any(_carries_on_without(node, each) for each in node.handlers):
        children = [*node.handlers, *node.finalbody]
    elif isinstance(node, ast.With) and re.search(
        r"suppress\(.*(Import|NotFound)", ast.unparse(node.items[0])
    ):
        children = []
    for child in children:
        if not isinstance(child, ast.expr):
            yield from _needed_imports(child)


def _carries_on_without(attempt: ast.Try, handler: ast.ExceptHandler) -> bool:
    """Whether an `except` clause makes the imports in its `try` optional.

    A broad clause counts only around bare imports. Around real work, it just reports the failure.
    """
    caught = ast.unparse(handler.type) if handler.type else "Exception"
    only_imports = all(isinstance(each, ast.Import | ast.ImportFrom | ast.Assign) for each in attempt.body)
    expects = re.search("ImportError|ModuleNotFoundError", caught) or (only_imports and "Exception" in caught)
    return bool(expects) and not re.search(r"^\s*raise\b|exit\(", ast.unparse(handler), re.MULTILINE)


def _missing_for_extension(module: str, home: Home) -> str | None:
    if (_HOST_MODULES / module.partition(".")[0]).is_dir():
        parts = module.split(".")
        for depth in range(2, len(parts) + 1):
            path = _HOST_MODULES.joinpath(*parts[:depth])
            if not path.is_dir():
                return None if path.with_suffix(".py").exists() else ".".join(parts[:depth])
        return None
    return _missing(module, [MODULES, str(home.libraries), *sys.path])


def _missing(module: str, search_path: Sequence[str]) -> str | None:
    """Return a module's name up to the first part that is missing, or None if it is there.

    The top level is not enough, since libraries share namespace packages such as `google`.
    """
    parts = module.split(".")
    if parts[0] in (*sys.stdlib_module_names, "__main__", "hermes_gateway"):
        return None
    for depth, part in enumerate(parts, start=1):
        spec = PathFinder.find_spec(part, list(search_path))
        if spec is None:
            return ".".join(parts[:depth])
        if spec.origin:
            break
        search_path = [os.path.join(folder, part) for folder in search_path]
    return None
