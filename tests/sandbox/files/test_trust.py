"""Which folder a write asks about, and what a grant then covers."""

import subprocess

import pytest

from hermes_gateway.config.settings import Approvals
from hermes_gateway.tools import files
from hermes_gateway.tools.base import ToolError
from hermes_gateway.tools.policy import folders


@pytest.mark.parametrize(
    ("path", "folder"),
    [
        ("code/repo/src/new/a.py", "code/repo"),
        ("code/worktree/a.py", "code/worktree"),
        ("code/plain/a.py", "code/plain"),
        ("code/newproject/src/a.py", "code/newproject"),
        ("projects/first/src/a.py", "projects/first"),
        ("notes/a.txt", "notes"),
    ],
)
async def test_the_first_write_asks_about_the_project(desk, path, folder):
    for each in (".git/HEAD", "code/repo/.git/HEAD", "code/repo/src/x", "code/worktree/.git", "code/plain/x"):
        desk.put(desk.user / each)

    concern, run = desk.prepare("write_file", path=f"~/{path}", content="text")

    assert (concern.grants, concern.lasting) == ((f"write:{desk.user / folder}",), True)
    assert await concern.details() == f"Nothing in {desk.user / folder} is covered."
    desk.granted += concern.grants
    await run()
    await desk.unasked("patch", patch=f"*** Add File: ~/{folder}/other/b.py\n+b")
    assert str(desk.user / folder) in folders.writable_folders(desk.context())
    assert desk.grants_for(hook := desk.user / folder / ".git/hooks/x") == (f"write:{hook}",)


@pytest.mark.parametrize(
    "folder",
    [
        *("~", "~/..", "~/.hermes", "~/.hermes/skills", "~/.config/app", "~/bin", "~/code/keyrings", "/"),
        *("/etc", "/etc/new", "/usr/local/share", "/var/spool/cron", "/opt", "/tmp", "/run/user", "/boot"),
        *("/home/other", "/home/other/.config", "/root", "/proc/1"),
    ],
)
def test_some_folders_cannot_be_trusted(desk, folder):
    desk.confined = False
    (desk.code / "keyrings").mkdir()
    path = files.locate(f"{folder}/a.txt", desk.context())

    concern = desk.review("write_file", path=path, content="")

    assert (concern.grants, concern.lasting) == ((f"write:{path}",), False)
    desk.granted.append(f"write:{folder}")
    assert folders.writable_folders(desk.context()) == [str(desk.workspace)]


@pytest.mark.parametrize("folder", ["/srv/site", "/var/www", "/opt/app", "/mnt/disk", "/home/other/code"])
def test_the_usual_places_of_projects_can_be_trusted(desk, folder):
    context = desk.context()
    assert files.rule_for(context).can_be_writable(folder, files.runnable_paths(context))


def test_old_grants_hold_for_the_file_tools_and_reach_commands_where_that_is_safe(desk):
    notes, rc = desk.put(desk.user / "notes.txt"), desk.put(desk.user / ".bashrc")
    (desk.user / "disk").symlink_to(desk.put(desk.code / "data/x").parent)
    desk.granted += ["write:/etc", "write:/etc/passwd", "write:~/notes.txt", f"write:{rc}", "write:~/disk/"]

    assert not any(map(desk.grants_for, ("/etc/motd", notes, rc, "~/disk/new")))
    assert folders.writable_folders(desk.context()) == [str(desk.workspace), str(desk.code / "data")]
    assert folders.writable_files(desk.context()) == [str(notes)]


def test_trust_does_not_cover_the_hooks_that_a_repository_names(desk):
    subprocess.run(
        "git init -q && git config core.hooksPath .husky",
        shell=True,
        cwd=desk.code,
        env=desk.environment,
        check=True,
    )
    hook = desk.code / ".husky/pre-commit"
    assert desk.grants_for(hook) == (f"write:{hook}",)
    desk.granted.append("write:~/code")
    assert desk.grants_for(hook) == (f"write:{hook}",) and not desk.grants_for(desk.code / "a.py")
    desk.granted.append(f"write:{hook}")
    assert not desk.grants_for(hook)


def test_a_trusted_folder_is_made_only_for_a_command_that_writes_there(desk):
    desk.granted += ["write:~/code/new", "write:~/code/report.txt"]
    folders.create_trusted([f"{desk.code}/new/src", f"{desk.code}/other"], desk.context())
    assert [(each.name, each.is_dir()) for each in desk.code.iterdir()] == [("new", True)]


@pytest.mark.parametrize("confined", [True, False])
def test_a_planted_link_widens_no_grant(desk, confined):
    desk.confined = confined
    victim, key = desk.put(desk.user / "documents/a"), desk.put(desk.user / ".ssh/id_rsa")
    (desk.code / "project").symlink_to(victim.parent)
    (desk.workspace / "out").symlink_to(victim.parent)
    (desk.workspace / ".env").symlink_to(key)
    desk.granted += [f"write:{desk.code}/project", "write:out", "read:.env"]
    # With the sandbox, it may be another conversation that trusts the folder above.
    desk.granted += [] if confined else [f"write:{desk.code}"]

    assert desk.grants_for(victim) and desk.review("read_file", path=str(key))
    assert str(victim.parent) not in folders.writable_folders(desk.context())


def test_a_folder_is_not_writable_if_a_link_in_it_leads_to_the_workspace_or_a_hook(desk):
    (desk.code / "current").symlink_to(desk.workspace)
    real, desk.workspace = desk.workspace, desk.code / "current"
    (link := desk.put(desk.user / "tools/v1.sh").with_name("hook.sh")).symlink_to("v1.sh")
    desk.hook_scripts.append(link)
    desk.granted += ["write:~/code", "write:~/tools"]
    assert folders.writable_folders(desk.context()) == [str(real)]


async def test_a_workspace_that_is_the_users_home_is_trusted_folder_by_folder(desk):
    desk.workspace = desk.user
    await desk.unasked("write_file", path="code/a.py", content="")
    assert desk.checkpoints == [{str(desk.code): []}]
    assert folders.writable_folders(desk.context()) == []
    assert folders.trust_concern(f"{desk.code}/a.py", desk.context()).grants == (f"write:{desk.code}",)


def test_without_a_sandbox_manual_mode_and_commands_ask_about_each_file(desk):
    desk.confined, each_file = False, (f"write:{desk.code}/a",)
    assert desk.grants_for("~/code/a") == (f"write:{desk.code}",)
    assert desk.review("terminal", command="echo > ~/code/a").grants == each_file
    desk.settings["approvals"] = Approvals(mode="manual")
    assert desk.grants_for("~/code/a") == each_file


async def test_a_patch_asks_once_and_a_plain_yes_keeps_no_protected_file(desk):
    text = "*** Add File: ~/code/a\n+a\n*** Add File: ~/code/b\n+b\n"
    concern = desk.review("patch", patch=text)
    assert (concern.grants, concern.lasting) == ((f"write:{desk.code}",), True)
    assert (await concern.details()).count("covered") == 1
    assert not desk.review("patch", patch=text + "*** Add File: ~/.bashrc\n+c").lasting


async def test_a_checkpoint_comes_before_a_change_to_a_folder_that_can_be_trusted(desk, tmp_name):
    await desk.run("write_file", path="sub/a", content="")
    await desk.run("patch", patch="*** Delete File: sub/a\n*** Add File: ~/code/new/src/b\n+b")
    await desk.run("write_file", path="~/notes.txt", content="")
    await desk.run("write_file", path=tmp_name, content="")
    workspace = str(desk.workspace)
    assert desk.checkpoints == [{workspace: []}, {workspace: ["sub"], f"{desk.code}/new": None}]


async def test_what_will_be_obeyed_is_shown_whole(desk):
    text, skill = "x" * 5000 + "the end", "~/.hermes/skills/a/SKILL.md"
    assert "the end" in desk.review("write_file", path=skill, content=text).action
    assert "the end" not in desk.review("write_file", path="~/code/a", content=text).action

    draft = desk.put(desk.workspace / "draft", text)
    concern, run = desk.prepare("patch", patch=f"*** Update File: draft\n*** Move to: {skill}")
    assert text in concern.action
    draft.write_text("something else")
    with pytest.raises(ToolError, match="changed since it was shown"):
        await run()
    draft.write_text(text)
    assert (await run())["files_created"]


def test_the_private_paths_are_listed_for_the_sandbox(desk):
    private = [".ssh", ".config/gh", ".docker/config.json", ".hermes/gateway.db", ".hermes/rollback", "vault"]
    private += [".hermes/cache/sandbox", ".hermes/profiles/work/config.yaml"]
    for name in (*private, ".config/git", ".hermes/cache/bin", ".hermes/skills/a"):
        desk.put(desk.user / name)
    (desk.user / ".netrc").symlink_to("vault")
    listed = {it for it in files.rule_for(desk.context()).private_paths if it.startswith(str(desk.user))}
    assert listed == {str(desk.user / name) for name in (*private, ".hermes/.env")}
