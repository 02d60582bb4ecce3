import re

import click
import pytest
from click.testing import CliRunner

from hermes_gateway import __version__
from hermes_gateway.cli.hermes_agent_commands import ADVICE, SAME_AS, translated, with_chat_first
from hermes_gateway.cli.main import COMMANDS, hermes
from tests.docs.manual import ROOT
from tests.docs.test_commands import commands_under

#: Every command of hermes-agent 0.19.0.
THEIRS = """acp auth backup bundles chat checkpoints claw completion computer-use config console cron curator
    dashboard debug desktop doctor dump fallback gateway gui help hooks import insights journey kanban
    learning login logout logs lsp mcp memory memory-graph migrate moa model pairing pets plugins portal
    postinstall profile project prompt-size proxy secrets security send serve sessions setup skills slack
    status tools uninstall update version webhook whatsapp whatsapp-cloud"""
PLUGIN = """
    def register(ctx):
        ctx.register_cli_command("model", "", None, lambda _: print("the plugin's model"))
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setenv("HERMES_HOME", str(tmp_path))
    return lambda line: CliRunner().invoke(hermes, line, prog_name="hermes")


def test_each_of_their_commands_is_ours_or_has_an_answer_and_hides_none_of_ours():
    assert set(THEIRS.split()) - {*COMMANDS, *SAME_AS, *ADVICE} == set()
    assert {*SAME_AS, *ADVICE} & {*COMMANDS, *commands_under(hermes)} == set()


def test_the_answers_name_commands_and_pages_that_exist(run):
    advice = " ".join(ADVICE.values())
    for line in (*SAME_AS.values(), *re.findall(r"`hermes ([^`]+)`", advice)):
        assert run(f"{line} --help").exit_code == 0, line
    assert [page for page in re.findall(r"docs/\w+\.md", advice) if not (ROOT / page).exists()] == []


@pytest.mark.parametrize(
    ("line", "code", "said"),
    [
        ("status", 3, "No gateway is running"),
        ("status --json", 3, '"running": false'),
        ("version", 0, __version__),
        ("-V", 0, __version__),
        ("help", 0, "Commands:"),
        ("config env-path", 0, ".env"),
        ("cron add --help", 0, "--deliver"),
        ("gateway setup --help", 0, "--platform"),
        ("gateway --help", 0, "install"),
        ("--log-level info -c --help", 0, "hermes chat"),
        ("-m fast chat --help", 0, "hermes chat"),
        ("--accept-hooks gateway --accept-hooks status", 3, "No gateway is running"),
        ("--yolo gateway", 2, "an option of `hermes chat`"),
        ("-m fast status", 2, "an option of `hermes chat`"),
        ("model", 2, "hermes config set model.default"),
        ("mcp add files --command npx", 2, "mcp_servers"),
        ("gateway start --system", 2, "user service"),
        ("nonsense", 2, "No such command"),
    ],
)
def test_it_works_or_points_to_ours(run, line, code, said):
    result = run(line)
    assert (result.exit_code, said in result.output) == (code, True), result.output


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("-p work -c", "-p work chat -c"),
        ("-c chat", "chat -c"),
        ("-c status", "chat -c status"),
        ("-r chat", "chat -r chat"),
        ("-z status", "chat -z status"),
        ("--yolo -q chat", "chat --yolo -q chat"),
        ("--model=fast chat -q hi", "chat --model=fast -q hi"),
        ("-p chat logs -c", "-p chat logs -c"),
    ],
)
def test_options_of_chat_may_come_first(typed, meant):
    assert with_chat_first(typed.split(), COMMANDS) == meant.split()


def test_bare_gateway_runs_it():
    assert translated(["gateway"]) == ["gateway", "run"]
    assert translated(["gateway", "--replace"]) == ["gateway", "run", "--replace"]
    with pytest.raises(click.UsageError, match="--profile"):
        translated(["gateway", "list"])


def test_status_works_with_a_bad_config(run, tmp_path):
    (tmp_path / "config.yaml").write_text("model: [")
    assert run("status").exit_code == 3


async def test_a_plugins_command_comes_first(gateway):
    gateway.write("plugins/mine/plugin.yaml", "name: mine\nenabled: true")
    gateway.write("plugins/mine/__init__.py", PLUGIN)
    assert (await gateway.cli("model")).out == "the plugin's model\n"
    assert (await gateway.cli("status")).code == 3
