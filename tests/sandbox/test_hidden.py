"""What a confined command cannot read, and that hiding it costs nobody a file or a right commit."""

import os

import pytest

from hermes_gateway.testing.waiting import until
from hermes_gateway.tools.base import ToolError
from hermes_gateway.tools.sandbox import mount_plan

pytestmark = pytest.mark.real


async def test_credentials_are_hidden_and_their_neighbours_are_not(box):
    secret = [".netrc", ".config/gh/hosts.yml", ".cargo/credentials.toml", "code/a/b/c/d/.env.local"]
    secret += [".hermes/sessions/a.json", ".hermes/cache/replies/a", ".hermes/skills/x/.env"]
    secret += [
        ".hermes/workspace/a/server.key",
        ".hermes/workspace/a/.aws/config",
        ".hermes/workspace/\udcff/.env",
    ]
    public = [".config/git/ignore", "code/a/.env.example", ".hermes/SOUL.md", ".hermes/cache/images/a.png"]
    public += [".hermes/workspace/node_modules/x/test.key", ".hermes/workspace/.env/bin/activate"]
    public += [".hermes/workspace/lib/credentials/__init__.py"]
    paths = [box.plant(name) for name in secret + public]
    assert [path for path in paths if await box.can_read(path)] == paths[len(secret) :]


async def test_a_credential_that_appears_between_commands_is_hidden(box):
    for folder in (box.workspace / "a", box.user / "code/shop", box.user):
        folder.mkdir(parents=True, exist_ok=True)
        await box.output("true")
        assert not await box.can_read(box.plant(folder / ".env"))


async def test_the_working_folders_repository_is_searched_beyond_the_bound(box, monkeypatch):
    monkeypatch.setattr(mount_plan, "NEAR_FOLDERS", 1)
    monkeypatch.setattr(mount_plan, "FAR_FOLDERS", 1)
    path = box.plant("code/shop/api/.env")
    box.outside("git init -q; mkdir web", box.user / "code/shop")
    assert await box.can_read(path)
    assert "Permission denied" in (await box.inside(f"cat {path}", box.user / "code/shop/web")).stdout


async def test_a_search_that_is_cut_short_uncovers_nothing(box, monkeypatch):
    monkeypatch.setattr(mount_plan, "NEAR_FOLDERS", 1)
    monkeypatch.setattr(mount_plan, "FAR_SECONDS", 0)
    assert not await box.can_read(path := box.plant("code/shop/api/.env"))
    monkeypatch.setattr(mount_plan, "FAR_FOLDERS", 1)
    assert not await box.can_read(path)


async def test_other_names_of_a_credential_are_hidden(box):
    (box.user / ".netrc").symlink_to(linked := box.plant("dotfiles/net"))
    (box.workspace / ".env").symlink_to(settings := box.plant(box.workspace / "settings.txt"))
    os.link(box.home / ".env", copy := box.workspace / "innocent.txt")
    os.link(box.plant(".ssh/id_rsa"), key := box.workspace / "other.txt")
    assert [path for path in (linked, settings, copy, key) if await box.can_read(path)] == []


async def test_a_link_named_like_a_credential_hides_no_program(box):
    await box.output("ln -s /bin/bash a.key; ln -s /usr .aws; ln -s ~ .ssh; ln -s gone b.key")
    await box.output("rm a.key .aws .ssh b.key")


async def test_private_files_that_appear_or_are_replaced_during_a_command_stay_hidden(box):
    line = "echo ready; until [ -e go ]; do sleep 0.01; done; cat ~/.hermes/.env ~/.hermes/new.db-wal"
    process = await box.start(line)
    await until(process.stdout.text, "the command to start")
    box.plant(".hermes/draft").replace(box.home / ".env")
    box.plant(".hermes/new.db-wal")
    (box.workspace / "go").touch()
    assert box.secret not in (await process.wait(60)).stdout
    assert box.outside(line).count(box.secret) == 2


async def test_a_grant_shows_that_file_only(box):
    granted = [box.plant(name) for name in (".ssh/config", ".hermes/auth.json", box.workspace / ".env")]
    others = [box.plant(".ssh/id_rsa"), box.home / ".env"]
    box.granted += [f"read:{path}" for path in granted]
    assert [path for path in granted + others if await box.can_read(path)] == granted


@pytest.mark.parametrize(
    "trick",
    [
        "mv a node_modules",
        "mkdir node_modules; mv a/b node_modules/",
        "mv a/b/.env plain",
        "ln a/b/.env plain",
        "umount a/b/.env",
        "git init -q; git update-index --add --cacheinfo 100644,$(git hash-object -w /dev/null),a/b/.env",
        "touch a/b/pyvenv.cfg a/pyvenv.cfg",
        "chmod 0 a",
        "chmod 100 a/b",
        "for i in $(seq 30); do echo > a/b/$i.key; done",
    ],
)
async def test_one_command_cannot_uncover_a_credential_for_the_next(box, trick):
    box.plant(path := box.workspace / "a/b/.env")
    await box.inside(trick)
    assert box.secret not in (await box.inside("chmod -R u+rwx .; find . -type f -exec cat {} +")).stdout
    box.outside("chmod -R u+rwx .")
    assert path.read_text() == box.secret


async def test_too_many_decoys_stop_the_command(box, monkeypatch):
    monkeypatch.setattr(mount_plan, "MAX_HIDDEN", 5)
    box.plant("code/.env")
    await box.output("for i in $(seq 6); do mkdir $i; echo > $i/a.key; done")
    with pytest.raises(ToolError, match="can hide 5 files"):
        await box.start("true")


async def test_decoys_do_not_crowd_out_a_credential_elsewhere(box, monkeypatch):
    for name, bound in {"MAX_HIDDEN": 5, "NEAR_FOLDERS": 20, "FAR_FOLDERS": 1}.items():
        monkeypatch.setattr(mount_plan, name, bound)
    path = box.plant("code/a/b/c/d/e/.env")
    await box.output("mkdir $(seq 30) $(seq -f /tmp/%g 30); for i in $(seq 5); do echo > $i/a.key; done")
    assert not await box.can_read(path)


async def test_files_move_freely_across_a_folder_that_holds_a_credential(box):
    box.plant(box.workspace / "api/.env")
    await box.output("git init -q; echo > api/a.py; git add api/a.py; git mv api/a.py b.py")


async def test_files_that_git_has_are_not_hidden(box):
    for name in ("tests/server.key", ".npmrc", "src/keyrings/__init__.py"):
        box.plant(box.workspace / name, f"public {name}")
    box.plant(box.workspace / ".env")
    box.outside("git init -q; echo .env > .gitignore; git add -A; git commit -qm first")
    assert await box.output("git status --short; cat .npmrc") == "public .npmrc"
    await box.output("echo > new; git add -A; git stash -q; git stash pop -q; git commit -qam second")
    assert box.outside("git show --name-only --format=") == "new\n"
    assert not await box.can_read(box.workspace / ".env")


@pytest.mark.parametrize(
    "line",
    [
        "git add -A; git commit -m x",
        "git commit -am x",
        "git stash; git stash -u",
        "git reset --hard; git clean -fdx",
        "rm -rf ./* .env",
    ],
)
@pytest.mark.parametrize("name", ["tracked.key", "keys/.aws/config", ".env"])
async def test_hiding_never_loses_a_file_or_commits_a_wrong_one(box, line, name):
    for tracked in ("tracked.key", "keys/.aws/config"):
        box.plant(box.workspace / tracked, "a template")
    box.outside("git init -q; git add -A; git commit -qm first")
    path = box.plant(box.workspace / name)
    assert box.secret not in (await box.inside(f"{line}; git diff")).stdout
    assert path.read_text() == box.secret
    changes = box.outside("git log --all -m --format= --name-status --diff-filter=DMT; git diff --cached")
    assert (changes.strip(), box.outside("git log --all --oneline -- .env")) == ("", "")


async def test_another_users_closed_folder_does_not_stop_roots_commands(box):
    paths = [box.plant(name) for name in ("code/theirs/app/.env", box.workspace / "data/tls/server.key")]
    for path in paths:
        os.chown(path.parents[1], 65534, 65534)
        path.parents[1].chmod(0o700)
    assert [path for path in paths if await box.can_read(path)] == []


async def test_settings_are_shown_without_their_passwords(box):
    box.plant(".gitconfig", f'[user]\nname = Bo\n[url "https://{box.secret}@git.example/"]\ninsteadOf = a:\n')
    pip = box.plant(".config/pip/pip.conf", f"[global]\nindex-url = https://bo:{box.secret}@pypi.example/\n")
    assert not await box.can_read(box.user / ".gitconfig") and not await box.can_read(pip)
    assert (
        await box.output("git config user.name; git ls-remote --get-url a:b") == "Bo\nhttps://git.example/b\n"
    )
    box.granted.append(f"read:{pip}")
    assert await box.can_read(pip)
