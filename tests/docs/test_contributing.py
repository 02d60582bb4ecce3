"""The steps in docs/contributing.md, followed on a copy of the package."""

import ast
import re
import shutil
import textwrap

from hermes_gateway.testing.model import MockModel
from tests.docs.manual import ROOT, blocks

PAGE = ROOT / "docs/contributing.md"
ADD_LINE = re.compile(r"Add the line `(.+?)` to `(\w+)` in `(.+?)`(, and import the class)?")
ADD_METHOD = re.compile(r"Add this method to `(\w+)` in `(.+?)`:\n\n```python\n(.*?)```", re.DOTALL)


def append_to(file, name, text):
    """Add a text at the end of the class of this name, or of the list or tuple that is assigned to it."""
    lines = file.read_text().splitlines()
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.ClassDef) and node.name == name:
            lines.insert(node.end_lineno, textwrap.indent(text, "    "))
        elif isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == name:
            lines.insert(node.end_lineno - 1, text)
    file.write_text("\n".join(lines))


def follow_the_page(copy):
    package = shutil.copytree(ROOT / "hermes_gateway", copy / "hermes_gateway")
    shutil.copytree(ROOT / "hooks_builtin", copy / "hooks_builtin")
    examples = [block for block in blocks("python", pages=[PAGE]) if block.file]
    for example in examples:
        file = copy / example.file
        file.parent.mkdir(exist_ok=True)
        file.with_name("__init__.py").touch()
        file.write_text(example.text)
    for group, path, method in ADD_METHOD.findall(PAGE.read_text()):
        append_to(package / path, group, method)
    for line, name, path, needs_import in ADD_LINE.findall(PAGE.read_text()):
        append_to(package / path, name, line)
        if needs_import:
            group = line.partition("(")[0]
            [defined_in] = [each.file for each in examples if f"class {group}(" in each.text]
            with (package / path).open("a") as file:
                file.write(f"\nfrom {defined_in.removesuffix('.py').replace('/', '.')} import {group}\n")


async def test_the_toy_platform_tool_and_commands_work(gateway, tmp_path):
    follow_the_page(tmp_path / "copy")
    gateway.environment["PYTHONPATH"] = str(tmp_path / "copy")
    gateway.write("workspace/notes.md", "one\ntwo\nthree\n")
    await gateway.start()
    assert re.search(r'"lines": ?3\b', await gateway.say('!count_lines {"path": "notes.md"}'))
    assert await gateway.say("/echo hi") == "hi"
    assert re.fullmatch(r"Unsent messages: \d+", await gateway.say("/unsent"))
    assert "Repeat what you say" in await gateway.say("/help")
    await gateway.stop()

    (spool := tmp_path / "spool").mkdir()
    (spool / "ada.txt").write_text("Hello")
    gateway.set_env(SPOOL_FOLDER=str(spool), SPOOL_ALLOWED_USERS="ada")
    async with MockModel() as model:
        gateway.use(model)
        model.will_say("Hello, Ada.")
        await gateway.start()
        assert await gateway.lines("spool/ada.log") == ["Hello, Ada."]
