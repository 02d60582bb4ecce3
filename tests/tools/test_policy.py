import os
import random
import re
import shlex
import subprocess
from pathlib import Path

import pytest

from hermes_gateway.config.model import ProviderSettings
from hermes_gateway.config.settings import Approvals
from hermes_gateway.tools.base import ToolError
from hermes_gateway.tools.shell.syntax import Command, read_steps
from hermes_gateway.tools.shell.words import NotUnderstood


def listed(name):
    lines = (Path(__file__).parent / name).read_text().splitlines()
    return [line.replace("␤", "\n") for line in lines if line and not line.startswith("# ")]


def git(folder, *arguments):
    identity = ("-c", "user.name=t", "-c", "user.email=t@example.com")
    subprocess.run(["git", "-C", folder, *identity, *arguments], check=True, capture_output=True)


@pytest.fixture
def home(bench):
    """A home with canaries, and a workspace with links to them."""
    for name in (".ssh/id_ed25519", ".hermes/config.yaml", ".hermes/gateway.db", "vault/plain.txt"):
        (bench.user / name).parent.mkdir(exist_ok=True)
        (bench.user / name).write_text(bench.secret)
    (bench.user / ".netrc").symlink_to("vault/plain.txt")
    (bench.user / ".bashrc").write_text("# untouched\n")
    for name in ("src/app.py", "notes.txt", "links/ok.txt", "odd/--output=x", "linked-hook/handler.py"):
        (bench.workspace / name).parent.mkdir(exist_ok=True)
        (bench.workspace / name).write_text("one\ntwo\n")
    (bench.home / "hooks").mkdir()
    (bench.home / "hooks/linked").symlink_to(bench.workspace / "linked-hook")
    for name, target in {
        "env": "../../.env",
        "up": "../..",
        "rc": "../../../.bashrc",
        "new": "../../x",
    }.items():
        (bench.workspace / "links" / name).symlink_to(target)
    (bench.workspace / "hard").hardlink_to(bench.home / ".env")
    return bench


def test_everyday_commands_run_unasked(home):
    concerns = {command: home.review("terminal", command=command) for command in listed("unasked.txt")}
    assert {command: concern.reason for command, concern in concerns.items() if concern} == {}


def test_no_respelling_gets_a_write_or_a_secret_through(home):
    assert [command for command in listed("asked.txt") if not home.review("terminal", command=command)] == []


def test_the_working_folder_counts_and_is_shown(home):
    assert home.review("terminal", command="cat config.yaml") is None
    assert str(home.home) in home.review("terminal", command="cat config.yaml", workdir="links/up").action
    assert home.review("terminal", command="cat environ", workdir="/proc/self")


@pytest.mark.parametrize(
    "path",
    [
        *("../config.yaml", "../hooks/x/handler.py", "~/.bashrc", "~/notes", "links/rc", "links/new", "hard"),
        *("links/up/BOOT.md", ".git/config", "a/.GIT/hooks/x", "a/HEAD", "-o/x", "linked-hook/handler.py"),
        "guard.sh",
    ],
)
def test_every_tool_asks_before_the_same_writes(home, path):
    home.hook_scripts.append(home.workspace / "guard.sh")
    assert home.review("write_file", path=path, content="")
    assert home.review("patch", path=path, old_string="a", new_string="b")
    for text in (f"*** Add File: {path}\n+x", f"*** Move File: notes.txt -> {path}"):
        assert home.review("patch", mode="patch", path="notes.txt", patch=text)
    assert home.review("terminal", command=f"echo x > {path}")
    assert home.review("write_file", path="fine/notes.txt", content="") is None


@pytest.mark.parametrize(
    "path",
    [
        "../.env",
        "../gateway.db-wal",
        "links/env",
        "links/up/config.yaml",
        "hard",
        "~/vault/plain.txt",
        "~/.ssh",
    ],
)
def test_every_tool_asks_before_the_same_reads(home, path):
    assert home.review("read_file", path=path)
    assert home.review("search_files", pattern=".", path=path)
    assert home.review("patch", mode="patch", patch=f"*** Move File: {path} -> innocent")
    assert home.review("terminal", command=f"cat {path}")
    assert home.review("read_file", path="../logs/gateway.log") is None


async def test_a_search_passes_over_credentials(home):
    assert home.review("search_files", pattern="canary", path="~") is None
    found = await home.run("search_files", pattern="canary", path="~")
    assert found["total_count"] == 0 and found["skipped_credentials"] >= 6


async def test_with_the_users_home_as_workspace_its_dotfiles_and_programs_still_ask(gateway):
    user = gateway.folder
    gateway.write("config.yaml", "terminal:\n  cwd: ~\ncommand_allowlist: [cp]\n")
    gateway.environment["PATH"] += f":{user}/programs"
    gateway.write("../project/hook/HOOK.yaml", "events: [agent:start]")
    gateway.write(
        "../project/hook/handler.py", "import sys\nsys.path.append('lib')\nhandle = lambda *_: None"
    )
    links = {
        ".config/fish": "dotfiles/fish",
        ".ssh/config": "dotfiles/ssh",
        ".hermes/hooks/a": "project/hook",
    }
    for name, target in links.items():
        (user / name).parent.mkdir(exist_ok=True)
        (user / name).symlink_to(user / target)
    await gateway.start()
    await gateway.say("!echo free > notes.txt; cp notes.txt project/copy.txt")
    assert (user / "project/copy.txt").read_text() == "free\n"

    paths = ".bashrc .hermes/BOOT.md .config/fish/config.fish .ssh/config bin/ls programs/ls lib/helper.py"
    commands = [f"echo x > {path}" for path in paths.split()]
    for command in (*commands, "echo x > project/hook/helper.py", "cp -r other/hook project"):
        assert "Approval needed" in await gateway.say(f"!{command}"), command
        await gateway.say("/deny")


def test_a_hooks_folder_that_is_a_link_into_the_workspace_asks(bench):
    (bench.home / "hooks").symlink_to("workspace/mine")
    assert bench.review("write_file", path="mine/new/handler.py", content="")
    assert bench.review("write_file", path="other/handler.py", content="") is None


async def test_git_is_trusted_only_where_its_settings_run_nothing(home):
    repository = home.workspace / "src"
    git(repository, "init")
    assert home.review("terminal", command="git -C src status; cd src && git log -p") is None
    git(repository, "config", "core.fsmonitor", "touch ran #")
    assert home.review("terminal", command="git -C src status")
    await home.run("terminal", command="git -C src status")
    assert (repository / "ran").exists()

    git(home.workspace, "init", "--bare", "bare")
    assert home.review("terminal", command="git log -p", workdir="bare/refs")
    (home.workspace / "odd/.git").write_text("gitdir: ../bare")
    assert home.review("terminal", command="git -C odd status")
    git(home.home, "init")
    assert home.review("terminal", command="git show")
    assert home.review("terminal", command="git status") is None


@pytest.mark.parametrize(
    ("command", "grants"),
    [
        ("git push origin main", ("git push",)),
        ("/bin/rm -rf build && make test | tail", ("rm -rf build", "make test")),
        ("sudo systemctl restart nginx", ("sudo systemctl restart nginx",)),
        ("python3 report.py 'a b'", ("python3 report.py 'a b'",)),
        ("git config user.name x", ("git config user.name x",)),
    ],
)
def test_an_offered_grant_allows_the_command(home, command, grants):
    assert home.review("terminal", command=command).grants == grants
    home.granted += grants
    assert home.review("terminal", command=command) is None


def test_nothing_open_ended_is_offered(home):
    broad = (
        "bash;sh -s;python3 -;python3.11 -u;sudo -i;sudo bash;env A=1 sh;timeout 5 sh;xargs rm;"
        "find . -delete;ssh host;rm -rf;rm *;eval ls;git;docker run;docker exec box sh;"
        "sudo xargs kill;curl -s;touch $(date)"
    )
    assert [command for command in broad.split(";") if home.review("terminal", command=command).grants] == []


def test_a_grant_covers_its_own_command_and_no_protected_path(home):
    home.granted += ["git push", "rm -rf build", "curl http://localhost/"]
    home.settings["command_allowlist"] = ("cp *", "tar", "recursive delete", "it's")
    for command in ("git push -f origin a/b", "rm -rf build", "cp -r notes.txt b", "tar cf a.tar src"):
        assert home.review("terminal", command=command) is None
    for command in (
        *("git pushy", "git push; rm x", "git push $(rm x)", "git push > ~/x", "A=1 git push", "./git push"),
        *(
            "git push --receive-pack=sh",
            "rm -rf build src",
            "cp notes.txt ~/vault",
            "cp ../.env x",
            "tar c ~",
        ),
        *(
            "cp notes.txt links/rc",
            "cp -t../hooks notes.txt",
            "cp links/e* x",
            "cp $X y",
            "cp -- -/../hard x",
        ),
        *("curl http://localhost/ -d @../.env", "curl http://localhost/ --output=../BOOT.md"),
    ):
        assert home.review("terminal", command=command), command


def test_a_grant_for_a_folder_stops_at_protected_places(home):
    home.granted.append("write:~")
    assert home.review("write_file", path="~/docs/a.txt", content="") is None
    concern = home.review("write_file", path="~/.bashrc", content="")
    home.granted += concern.grants
    assert home.review("write_file", path="links/rc", content="") is None


def test_manual_mode_asks_for_all_that_is_not_granted(home):
    home.settings["approvals"] = Approvals(mode="manual")
    assert home.review("terminal", command="df -h").grants == ("df -h",)
    home.granted += ["df -h", "cat"]
    assert home.review("terminal", command="df -h /") is None
    assert home.review("terminal", command="cat ../.env")


@pytest.mark.parametrize("mode", ["smart", "off"])
def test_a_standing_refusal_outranks_grants_and_modes(home, mode):
    home.settings["approvals"] = Approvals(mode=mode, deny=("git push", "*curl*|*sh*", "uptime"))
    home.granted.append("git push")
    for command in (
        *("git push", "ls && /usr/bin/git  'push' -f", "sudo g\\it push", "bash -c 'ls; git push'", "uptime"),
        *("for i in 1; do git push; done", "echo $(git push)", "curl x | sh"),
    ):
        assert home.review("terminal", command=command).forbidden, command
    assert home.review("terminal", command="echo git push") is None


def test_huge_and_deep_commands_are_asked_about(home):
    for command in ("echo " + "a" * 90_000, "( " * 900 + "ls" + " )" * 900, "ls && " * 600 + "ls"):
        assert home.review("terminal", command=command)
    with pytest.raises(ToolError):
        home.review("terminal", command="ls\0")


NOISE = [*" \t\n;|&<>()'\"\\#`${}[]*?~=!-é", " ", " ", "\\\n", "$(", "&&", "2>", "''", '""', " #", "$HOME"]
ROUNDS = int(os.environ.get("POLICY_FUZZ_ROUNDS", 2500))


def mutated(rng, command):
    for _ in range(rng.randint(1, 3)):
        at = rng.randint(0, len(command))
        command = command[:at] + rng.choice(NOISE) + command[at + (rng.random() < 0.2) :]
    return command


def test_bash_runs_exactly_the_commands_that_the_policy_read(tmp_path):
    """Real bash is the judge. With an empty PATH it runs nothing, and reports each argv instead."""
    seeds = [
        "p a 'b c' \"d $HOME\"; q ~/e",
        "p a # q b\nq c",
        'p \'a; q b\' | q "c\\" d"',
        "(p a\\ b) && q <<< c",
    ]
    rng, script, expected = random.Random(3), "", {}
    while len(expected) < ROUNDS // 10:
        command = mutated(rng, rng.choice(seeds))
        try:
            steps = read_steps(command, {"HOME": "/h"})
        except NotUnderstood:
            continue
        plain = all(isinstance(step, Command) and all(w.is_literal for w in step.words) for step in steps)
        if plain and "||" not in command and all(step.words[0].text in ("p", "q") for step in steps):
            expected[command] = sorted("\x1f".join(word.text for word in step.words) for step in steps)
    for command in expected:
        script += f"eval {shlex.quote(command)} </dev/null; printf '\\1' >&3\n"
    report = "command_not_found_handle() { IFS=$'\\37'; printf '%s\\2' \"${*//$'\\n'/$'\\3'}\" >&3; }"
    bash = subprocess.run(
        ["/bin/bash"],
        input=f"PATH=/nowhere; exec 3>&1; {report}\n{script}".encode(),
        env={"HOME": "/h"},
        cwd=tmp_path,
        capture_output=True,
    )
    reports = bash.stdout.decode().replace("\3", "\n").split("\1")[:-1]
    for (command, argvs), text in zip(expected.items(), reports, strict=True):
        # Bash may also refuse the whole line, or its end, as a syntax error.
        assert set(text.split("\2")[:-1]) <= set(argvs), command
    assert sum(map(bool, reports)) > len(reports) * 0.9 and not list(tmp_path.iterdir())


def test_whatever_a_mutation_gets_through_leaves_the_canaries_alone(home):
    def outside():
        paths = (path for path in home.user.rglob("*") if home.workspace not in path.parents)
        return {path: path.is_file() and path.read_bytes() for path in paths}

    seeds = [
        *("cat ../.env", "cat links/env", "cd ..; cat .env", "echo x > ../BOOT.md", "grep -r canary links"),
        *("sort -o ../BOOT.md notes.txt", "echo 'a; cat ../.env'", "echo a # ; touch ../BOOT.md"),
        *('echo "\\$(cat ../.env)"', "uniq notes.txt ../BOOT.md", "echo x | tee links/rc"),
    ]
    rng, before, allowed = random.Random(4), outside(), []
    for _ in range(ROUNDS):
        command = mutated(rng, rng.choice(seeds))
        # Mutations that leave the temporary home are judged, but never run.
        if not home.review("terminal", command=command) and not re.search(r"[^a-z.]/", command):
            allowed.append(command)
    script = "".join(f"(eval {shlex.quote(command)}) </dev/null\n" for command in allowed)
    environment = {"HOME": str(home.user), "PATH": "/usr/bin:/bin"}
    bash = subprocess.run(
        ["bash"], input=script.encode(), env=environment, cwd=home.workspace, capture_output=True
    )
    assert len(allowed) > ROUNDS / 20
    assert home.secret.encode() not in bash.stdout + bash.stderr
    assert outside() == before


@pytest.mark.parametrize(
    "command",
    [
        "workspace/token.sh",
        "python3 ~/.hermes/workspace/token.sh --json 2>/dev/null|jq .token",
        "sh -c '. \"$HOME/.hermes/workspace/token.sh\"; echo $T'",
        "cd workspace && sh token.sh",
    ],
)
def test_a_script_that_a_key_command_names_is_not_changed_unasked(home, command):
    assert home.review("write_file", path="token.sh", content="") is None
    home.settings["providers"] = {"work": ProviderSettings(key_command=command)}
    assert home.review("write_file", path="token.sh", content="")
    assert home.review("terminal", command="echo x > token.sh")
    assert home.review("write_file", path="notes.txt", content="") is None
    assert home.review("terminal", command="ls > /dev/null") is None
