"""Where a line runs and what is asked, judged without running anything."""

import os
import random
import re
import tempfile
from pathlib import Path

import pytest
from msgspec.structs import replace

from hermes_gateway.config.settings import Approvals
from hermes_gateway.tools.builtin.terminal import command_environment
from hermes_gateway.tools.shell.outline import MAX_TOKENS, outline
from hermes_gateway.tools.shell.placement import FULL_RIGHTS, place

_, *SECTIONS = re.split(r"^\[(.+)\]\n", (Path(__file__).parent / "lines.txt").read_text(), flags=re.MULTILINE)
EXPECTED = {
    line.replace("␤", "\n"): verdict
    for verdict, lines in zip(SECTIONS[::2], SECTIONS[1::2], strict=True)
    for line in lines.splitlines()
    if line
}


@pytest.fixture
def home(bench, repository, git):
    bench.confined = True
    bench.granted.append("make deploy")
    git(repository(bench.user / "code/app"), "remote", "add", "origin", "git@example.com:ada/app.git")
    for path in ("docs/a.txt", ".ssh/id_ed25519", ".hermes/workspace/.env", ".hermes/workspace/notes.txt"):
        (bench.user / path).parent.mkdir(exist_ok=True)
        (bench.user / path).write_text("text\n")
    return bench


def placed(home, command, outside=False):
    return place(command, str(home.workspace), outside, home.context())


def verdict(home, command, outside=False):
    is_outside, concern = placed(home, command, outside)
    if concern is None:
        return "host" if is_outside else "inside"
    assert concern.action == command
    if is_outside:
        assert FULL_RIGHTS in concern.reason and not concern.lasting
        return "ask, and offer to remember" if concern.grants else "ask each time"
    assert concern.lasting
    return " ".join(concern.grants).replace(f"write:{home.user}", "trust ~")


def test_realistic_lines_get_their_place_and_question(home):
    found = {command: verdict(home, command) for command in EXPECTED}
    assert {command: each for command, each in found.items() if each != EXPECTED[command]} == {}


def test_what_a_question_offers_ends_the_asking(home):
    for command in [command for command, each in EXPECTED.items() if re.match("trust|.*remember", each)]:
        home.granted.clear()
        home.granted += placed(home, command).concern.grants
        assert placed(home, command).concern is None, command


def test_an_unattended_run_is_not_refused_on_a_guess(home):
    home.attended = False
    assert {verdict(home, line) for line, each in EXPECTED.items() if each.startswith("trust")} == {"inside"}
    assert "allow 'make release'" in placed(home, "make release", outside=True).concern.how_to_allow


def test_the_working_folder_counts_and_is_shown(home):
    concern = home.review("terminal", command="make", workdir="~/code/app/src")
    assert concern.grants == (f"write:{home.user}/code/app",) and "code/app/src" in concern.action
    assert home.review("terminal", command="git log", workdir="~/code/app") is None


@pytest.mark.parametrize(
    "command", ["make test", "npm test", "cargo build", "pytest", "./run", "python3 x.py", "git commit", "ls"]
)
def test_leaving_is_never_remembered_for_what_runs_the_agents_files(home, command):
    assert verdict(home, command, outside=True) == "ask each time"


def test_a_standing_refusal_comes_first(home):
    home.settings["approvals"] = Approvals(deny=("make *", "touch"))
    for command in ("make deploy", "for i in 1; do touch x; done", "cat <<E\nx\nE\ntouch x"):
        assert placed(home, command).concern.forbidden


def test_manual_mode_asks_about_every_command_unless_reading_is_trusted(home):
    home.settings["approvals"] = Approvals(mode="manual")
    assert [placed(home, line).concern.grants for line in ("ls", "make test")] == [("ls",), ("make test",)]
    home.settings["approvals"] = Approvals(mode="manual", trust_read_only=True)
    assert verdict(home, "make test") == "inside"


def test_a_grant_for_one_protected_file_keeps_its_meaning(home):
    home.granted += ["read:.env", "write:~/.bashrc"]
    assert verdict(home, "cat .env") == verdict(home, "echo x >> ~/.bashrc") == "host"


def test_a_file_in_the_machines_tmp_is_still_read_and_a_grant_for_it_still_writes(home):
    with tempfile.NamedTemporaryFile(dir="/tmp") as file:
        assert verdict(home, f"tail {file.name}") == "host"
        assert verdict(home, f"echo x > {file.name}") == verdict(home, f"tail {file.name}-own") == "inside"
        home.granted.append("write:/tmp")
        assert verdict(home, f"echo x > {file.name}") == "host"


def test_a_standing_push_covers_only_the_persons_remote(home):
    home.granted.append("git push")
    assert verdict(home, "cd ~/code/app && git push -u origin main") == "host"
    for rest in ("git@example.org:x.git", "--repo=../x", "$(cat where)", "or*", "../../docs", "$X main"):
        assert verdict(home, f"cd ~/code/app && git push {rest}").startswith("ask"), rest
    assert verdict(home, "cd ~/code/app && git -c remote.origin.url=x push") == "ask each time"
    concern = placed(home, "cd ~/code/app && git push git@example.org:x.git").concern
    assert concern.grants == ("remote:git@example.org:x.git",) and "the agent chose" in concern.reason


def test_a_push_that_runs_a_hook_says_so_and_is_not_remembered(home):
    hook = home.user / "code/app/.git/hooks/pre-push"
    hook.write_text("#!/bin/sh\nmake test\n")
    hook.chmod(0o755)
    concern = placed(home, "cd ~/code/app && git push").concern
    assert str(hook) in concern.reason and "git@example.com:ada/app.git" in concern.reason
    assert not concern.grants


def test_a_host_form_cannot_take_a_write_to_a_hook_outside(home, repository, git):
    git(repository(home.workspace / "app"), "config", "core.hooksPath", ".husky")
    assert verdict(home, "df > app/space.txt") == "host"
    assert verdict(home, "df; echo x > app/.husky/pre-push") == "inside"


def test_a_line_too_long_to_show_cannot_leave(home):
    long = f"echo {'x' * 50_000}"
    assert verdict(home, long) == "inside"
    concern = placed(home, f"{long}; git push").concern
    assert concern.forbidden and "too long" in concern.reason


def test_only_a_yes_to_the_same_reasons_lets_a_line_leave(home):
    def may_leave(command, *approved):
        return placed(home, command).may_leave(replace(home.context(), approved=approved))

    command = "cat link; ssh backup uptime"
    question = placed(home, command).concern
    assert may_leave(command, question) and not may_leave(command)
    assert not may_leave(command, placed(home, "touch ~/docs/x").concern)
    (home.workspace / "link").symlink_to(home.user / ".ssh/id_ed25519")
    assert not may_leave(command, question)


NOISE = [*" \t\n;|&<>()'\"\\#`${}[]*?~=!-é\1", "\\\n", "$(", "<<", "((", "[[", "case ", "for ", " -C ", "cd "]


def test_no_mangled_line_breaks_the_review_or_leaves_unasked_against_the_unconfined_rules(home):
    rng, lines, context = random.Random(5), list(EXPECTED), home.context()
    terminal, unconfined = home.tool("terminal"), replace(context, confined=False)
    for _ in range(1500):
        command = rng.choice(lines)
        for _ in range(rng.randint(1, 4)):
            at = rng.randint(0, len(command))
            command = command[:at] + rng.choice(NOISE) + command[at + rng.choice((0, 0, 1, 9)) :]
        if place(command, str(home.workspace), False, context) == (True, None):
            assert terminal.review({"command": command}, unconfined) is None, command


@pytest.mark.parametrize(
    "piece",
    ["(", "$(", '"$(', "`", "<<E\n$(", "a=$a$a;", "cd a;", "a ", "${a", "((a", "sh -c ", "touch $a/b;"],
)
def test_a_huge_line_is_read_in_bounded_depth_and_size(piece):
    steps = outline("a=x;" + piece * (99_000 // len(piece)), "/w", "/u", "/h")
    assert sum(len(step.words) for step in steps) <= 2 * MAX_TOKENS
    assert all(len(word.text) <= 4096 for step in steps for word in step.words)


def test_git_does_not_read_a_store_of_credentials_unasked(home, repository):
    repository(home.user / ".password-store")
    assert verdict(home, "make deploy && git -C ~/.password-store log -p") != "host"
    home.confined = False
    assert "credentials" in home.review("terminal", command="git -C ~/.password-store show").reason


@pytest.mark.parametrize("name", ["PATH", "LD_LIBRARY_PATH", "PYTHONPATH"])
async def test_a_line_outside_loads_no_code_from_where_the_model_writes(home, name):
    home.environment[name] = f"/usr/bin::.:lib:{home.workspace}/lib"
    found = command_environment(home.context().settings)[name].split(":")
    assert found[-2:] == ["/usr/bin", f"{home.workspace}/lib"] and all(map(os.path.isabs, found))
    assert home.review("write_file", path="lib/sitecustomize.py", content="")
