import re
import shlex

import click
import pytest

from hermes_gateway.cli.hermes_agent_commands import ADVICE, translated
from hermes_gateway.cli.main import hermes
from tests.docs.manual import PAGES, ROOT, blocks, spans

#: From the program's name to the end of its command: a comment, a pipe, a redirection or another command.
COMMAND = re.compile(r"""(?:^|[\s(]|/bin/)hermes ((?:'[^']*'|"[^"]*"|[^#|;&<>)\n])*)""")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HERMES_HOME", str(tmp_path))


def parse(line, *, whole):
    """Runs nothing. Unless it is `whole`, it may lack arguments and hold placeholders in capitals."""
    words = shlex.split(line if whole else re.sub(r"[][]|\.\.\.", "", line))
    command = hermes
    if not whole and words:
        if {words[0], " ".join(words[:2])} & ADVICE.keys():
            return
        words = translated(words)
    while isinstance(command, click.Group):
        context = click.Context(command)
        _, words, _ = command.make_parser(context).parse_args([word for word in words if word != "--help"])
        if not words or words[0].isupper():
            assert not whole, "it lacks a subcommand"
            return
        name, *words = words
        assert name in command.list_commands(context), f"there is no command {name}"
        command = command.get_command(context, name)
    if whole:
        command.make_context(name, words)
    else:
        _, extra, _ = command.make_parser(click.Context(command)).parse_args(words)
        assert extra == []


def test_every_command_line_parses():
    lines = [
        (line.strip(), "[" not in line and "--help" not in line)
        for block in blocks("sh", "console", "text")
        for line in COMMAND.findall(block.text)
    ]
    lines += [(line, False) for page in PAGES for span in spans(page) for line in COMMAND.findall(span)]
    assert len(lines) > 100
    wrong = {}
    for line, whole in lines:
        try:
            parse(line, whole=whole)
        except (AssertionError, click.ClickException) as error:
            wrong[line] = str(error)
    assert wrong == {}


@pytest.mark.parametrize("line", ["hook list", "hooks list --yaml", "logs -n many", "cron pause", "gateway"])
def test_a_wrong_command_line_does_not_parse(line):
    with pytest.raises((AssertionError, click.ClickException)):
        parse(line, whole=True)


def commands_under(group):
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        if isinstance(command, click.Group):
            yield from (f"{name} {rest}" for rest in commands_under(command))
        elif not command.hidden:
            yield name


def test_the_table_of_commands_holds_all_and_no_others():
    table = (ROOT / "docs/reference/cli.md").read_text().partition("\n## ")[0]
    rows = re.findall(r"(?m)^\| `hermes (\w+)` \|(.*?)\|", table)
    listed = {f"{name} {sub}".strip() for name, cell in rows for sub in re.findall(r"[\w-]+", cell) or [""]}
    assert listed == set(commands_under(hermes))
