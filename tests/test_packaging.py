import ast
import re
import sys
import tomllib
from importlib import metadata
from pathlib import Path

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "hermes_gateway"
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
#: The only code that may import what an extra installs.
EXTRA_OF = {
    "testing/": "testing",
    "tools/browser/worker/": "browser",
    "memory/providers/redis.py": "redis",
    "models/embeddings/worker.py": "embeddings",
    "models/speech/whisper_worker.py": "whisper",
}


def distributions(requirements):
    return {re.sub(r"[-_.]+", "-", re.match(r"[\w.-]+", each)[0]).lower() for each in requirements}


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module.partition(".")[0]


def test_every_library_that_is_imported_is_declared():
    host_modules = {path.stem for path in (PACKAGE / "compat/host_api/modules").iterdir()}
    own = {"hermes_gateway", *host_modules, *sys.stdlib_module_names}
    providers = metadata.packages_distributions()
    undeclared = set()
    for path in [*PACKAGE.rglob("*.py"), *ROOT.glob("hooks_builtin/**/*.py")]:
        declared = distributions(PROJECT["dependencies"])
        for place, extra in EXTRA_OF.items():
            if path.is_relative_to(PACKAGE / place):
                declared |= distributions(PROJECT["optional-dependencies"][extra])
        for module in set(imported_by(path)) - own:
            if not distributions(providers.get(module, [module])) & declared:
                undeclared.add(f"{path.relative_to(ROOT)}: {module}")
    assert undeclared == set()


def test_every_dependency_has_a_tested_version():
    pinned = distributions((ROOT / "constraints.txt").read_text().split())
    extras = (each for extra in PROJECT["optional-dependencies"].values() for each in extra)
    assert distributions([*PROJECT["dependencies"], *extras]) - pinned == {PROJECT["name"]}
