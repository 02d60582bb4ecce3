"""No module of the package imports itself by way of others. Type-only and late imports count."""

import ast
import graphlib
from pathlib import Path

ROOT = Path(__file__).parents[1]


def imported_by(file, modules):
    """Yield the modules that a file imports, of those given."""
    package = file.relative_to(ROOT).parent.parts
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names if each.name in modules)
        elif isinstance(node, ast.ImportFrom):
            parent = package[: len(package) + 1 - node.level] if node.level else ()
            source = ".".join(filter(None, (*parent, node.module)))
            for each in node.names:
                if (submodule := f"{source}.{each.name}") in modules:
                    yield submodule
                elif source in modules:
                    yield source


def test_there_is_no_import_cycle():
    modules = {
        ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): file
        for file in ROOT.glob("hermes_gateway/**/*.py")
    }
    imports = {name: set(imported_by(file, modules)) for name, file in modules.items()}
    assert "hermes_gateway.app.core" in imports["hermes_gateway.app.gateway"]
    # This raises a `CycleError` that names the modules.
    graphlib.TopologicalSorter(imports).prepare()
