"""What a rollback does to files."""

import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from hermes_gateway.tools.checkpoints import restoring, saving, scanning
from hermes_gateway.tools.checkpoints.ignore_rules import IgnoreRules
from hermes_gateway.tools.sandbox.placeholders import Placeholders

NAMES = ["a", "b", "c", "B", "two words", "line\nbreak", os.fsdecode(b"\xff\xfe"), "-rf", "é", "*", "x" * 255]


def change_at_random(root, rng):
    folders = [Path(folder) for folder, _, _ in os.walk(root)]
    for each in folders:
        each.chmod(each.stat().st_mode | 0o700)
    path = rng.choice(sorted(folders)) / rng.choice(NAMES)
    action = rng.choice(["file", "file", "folder", "folder", "link", "delete", "mode", "edit", "move"])
    is_folder = path.is_dir() and not path.is_symlink()
    if action in ("mode", "edit"):
        if path.is_symlink() or not path.exists():
            return
        if action == "mode":
            path.chmod(rng.choice([0o500, 0o700, 0o755, 0o777]))
        elif not is_folder:
            before = path.stat()
            path.chmod(0o600)
            path.write_bytes(rng.randbytes(before.st_size))
            path.chmod(before.st_mode)
            os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    elif action == "move":
        if os.path.lexists(path) and not os.path.lexists(target := root / rng.choice(NAMES)):
            path.rename(target)
    else:
        shutil.rmtree(path) if is_folder else path.unlink(missing_ok=True)
        if action == "file":
            path.write_bytes(rng.choice([b"", b"same\r\n", rng.randbytes(rng.randrange(3000))]))
        elif action == "folder":
            path.mkdir()
        elif action == "link":
            path.symlink_to(rng.choice([*NAMES[:-1], "..", "missing"]))


@pytest.mark.parametrize("seed", range(12))
async def test_every_earlier_state_comes_back(desk, seed):
    rng, states = random.Random(seed), {}
    desk.configure(max_snapshots=100)
    for _ in range(6):
        before, context = desk.state(), await desk.begin()
        for _ in range(rng.randrange(25)):
            change_at_random(desk.project, rng)
        await desk.end(context)
        if desk.state() != before:
            states[context.turn_id] = before
    assert {each.first.id for each in await desk.listed()} == states.keys()
    for turn_id in rng.sample(sorted(states), len(states)):
        number, before = [each.first.id for each in await desk.listed()].index(turn_id) + 1, desk.state()
        outcome = await desk.rollback(number)
        assert (desk.state(), outcome.skipped) == (states[turn_id], {})
        if outcome.has_changed and rng.random() < 0.5:
            await desk.rollback()
            assert desk.state() == before


async def test_a_change_that_leaves_the_times_as_they_were_is_seen(desk, monkeypatch):
    # With a clock that stands still, only the content tells.
    monkeypatch.setattr(saving.time, "time", lambda: 1.5)
    for name in ("st_ctime", "st_mtime"):
        monkeypatch.setattr(os.stat_result, name, 1.5)
    desk.sh("echo 1 > a")
    await desk.turn("echo 2 > a")
    await desk.rollback()
    assert desk.sh("cat a") == "1\n"


async def test_what_no_checkpoint_holds_is_neither_copied_nor_touched(desk):
    desk.configure(max_file_size_mb=0.001)
    desk.sh("""echo canary > ../.hermes/.env; ln ../.hermes/.env innocent; echo canary > .env; mkfifo pipe
        printf 'data/\\n*.log\\n' > .gitignore; mkdir data src; echo canary > data/x; echo 1 > src/a
        yes canary | head -c 2000 > big; echo small > grows; echo canary > old.log""")
    await desk.turn("""echo src/ > .gitignore; echo 2 > src/a; echo changed > data/x
        echo 2 >> .env; echo 2 >> big; yes | head -c 2000 > grows
        mkdir new; touch new/file new/id_rsa; yes | head -c 2000 > new/big; rm old.log""")
    assert b"canary" not in desk.stored()
    outcome = await desk.rollback()
    assert desk.sh("cat src/a data/x; tail -1 .env; wc -c < grows; ls new").split() == (
        ["1", "changed", "2", "2000", "big", "id_rsa"]
    )
    assert outcome.lost == [b"old.log"]
    assert list(outcome.skipped.values()) == [[b"new/big", b"new/id_rsa", b"grows"]]
    await desk.rollback()
    assert desk.sh("cat src/a") == "2\n"


async def test_the_home_folder_is_left_out_and_attachments_stay(desk):
    workspace = desk.live.now.workspace
    desk.sh("echo canary > ../.hermes/notes")
    await desk.turn("touch a", desk.user)
    assert b"canary" not in desk.stored()
    await desk.turn(f"mkdir -p {workspace}/attachments; touch {workspace}/{{a,attachments/photo}}", workspace)
    await desk.rollback()
    assert [each.name for each in workspace.rglob("*")] == ["attachments", "photo"]


async def test_the_placeholder_of_a_running_command_stays(desk):
    await desk.turn("touch a")
    (held := Placeholders()).hold(str(desk.project / "bin/hook"))
    try:
        await desk.rollback()
        assert sorted(desk.state()) == ["bin", "bin/hook"]
    finally:
        held.release()


async def test_one_path_and_a_folder_that_is_gone(desk):
    desk.sh("mkdir -p d/e; echo 1 | tee d/e/a d/b > c")
    before = desk.state()
    await desk.turn("rm -r d; echo 2 > c; touch added")
    await desk.rollback(1, "d/e/a")
    await desk.rollback(2, str(desk.project / "added"))
    assert desk.sh("find . -type f | sort; cat c").split() == ["./c", "./d/e/a", "2"]
    shutil.rmtree(desk.project)
    await desk.rollback(3, force=True)
    assert desk.state() == before


async def test_only_the_folders_that_the_turn_changed_are_restored(desk):
    desk.sh("mkdir one two three")
    await desk.turn("touch one/a two/a", *(desk.project / name for name in ("one", "two", "three")))
    desk.sh("touch three/by-hand")
    await desk.rollback()
    assert desk.sh("find . -type f") == "./three/by-hand\n"


async def test_a_folder_within_a_folder_goes_back_to_the_start_of_the_turn(desk):
    desk.sh("mkdir inner; echo 1 > inner/a")
    context = await desk.begin(desk.project / "inner")
    desk.sh("echo 2 > inner/a")
    await desk.checkpoints.before_change([str(desk.project)], context)
    desk.sh("echo 3 > inner/a")
    await desk.end(context)
    for expected in ("1\n", "3\n"):
        await desk.rollback()
        assert desk.sh("cat inner/a") == expected


@pytest.mark.parametrize(
    "swap", ["mv d moved; ln -s ../outside d", "cd ..; mv project p; ln -s outside project"]
)
async def test_a_link_that_appears_during_a_rollback_is_not_followed(desk, monkeypatch, swap):
    desk.sh("mkdir -p d ../outside/d; echo 1 > d/a")
    await desk.turn("rm d/a")
    restore = restoring.Restorer.restore
    monkeypatch.setattr(restoring.Restorer, "restore", lambda *it: desk.sh(swap) or restore(*it))
    outcome = await desk.rollback()
    assert not outcome.restored and (outcome.skipped or outcome.notes)
    assert [each.name for each in (desk.user / "outside").rglob("*")] == ["d"]


async def test_a_file_that_changes_during_a_rollback_is_kept(desk, monkeypatch):
    desk.sh("echo 1 | tee a > b")
    await desk.turn("echo 2 | tee a > c; rm b")
    restore = restoring.Restorer.restore
    monkeypatch.setattr(
        restoring.Restorer, "restore", lambda *it: desk.sh("echo late | tee a b > c") or restore(*it)
    )
    assert (await desk.rollback()).skipped == {"something is changing it": [b"c", b"a", b"b"]}
    assert desk.sh("cat *; ls -A").split() == ["late"] * 3 + ["a", "b", "c"]


@pytest.mark.parametrize(
    "swap", ["rm -r d; ln -s ../outside d", "ln -sf ../../outside/a d/a", "rm d/a; mkfifo d/a"]
)
async def test_a_link_that_appears_during_a_checkpoint_is_not_followed(desk, monkeypatch, swap):
    desk.sh("mkdir d ../outside; echo 1 > d/a; echo canary > ../outside/a")
    scan = scanning.Scanner.scan
    monkeypatch.setattr(scanning.Scanner, "scan", lambda *it: (scan(*it), desk.sh(swap))[0])
    await desk.begin()
    assert b"canary" not in desk.stored() and not desk.notices


AS_AN_ORDINARY_USER = """
import asyncio, os, pathlib, tempfile, encodings.utf_8
from tests.checkpoints.conftest import Desk
import hermes_gateway.tools.checkpoints.keeper

async def main(folder):
    desk = Desk(pathlib.Path(folder))
    desk.sh("mkdir shut dim fixed; echo 1 | tee secret dim/a fixed/a")
    desk.sh("chmod 0 shut secret; chmod 400 dim; chmod 500 fixed")
    assert "what cannot be read (`dim`, `secret`, `shut`)" in await desk.not_covered()
    await desk.turn("chmod 700 fixed; mv fixed/a fixed/b; chmod 500 fixed")
    await desk.rollback()
    assert desk.sh("ls . fixed; stat -c %a fixed").split()[1:] == "dim fixed secret shut fixed: a 500".split()

if os.getuid() == 0:
    os.setgid(65534), os.setuid(65534)
with tempfile.TemporaryDirectory() as folder:
    asyncio.run(main(os.path.realpath(folder)))
"""


def test_unreadable_and_read_only_things_as_an_ordinary_user():
    subprocess.run([sys.executable, "-c", AS_AN_ORDINARY_USER], cwd=Path(__file__).parents[2], check=True)


def test_ignore_rules_agree_with_git(desk):
    rng = random.Random(1)
    pieces = [*"aba//**?. []-!", "/**/", "[ab]", "[!a]", "[a-c]", "[[:alpha:]]", "\\*"]
    names = ["a", "b", "ab", "ba", "aab", "a.b", "*", "c", "a b", "]"]
    cases = {}
    for number in range(300):
        starts, ends = ["", "", "", "!", "/", "**/", "#"], ["", "", "", "/", "/**", " ", "\r"]
        lines = [
            rng.choice(starts) + "".join(rng.choices(pieces, k=rng.randint(1, 4))) + rng.choice(ends)
            for _ in range(4)
        ]
        (desk.project / str(number)).mkdir()
        (desk.project / f"{number}/.gitignore").write_text(text := "\n".join(lines))
        rules = IgnoreRules(b"").with_file(b"%d/" % number, text.encode())
        for _ in range(20):
            parts = [str(number), *rng.choices(names, k=rng.randint(1, 3))]
            cases["/".join(parts)] = rules.ignores("/".join(parts).encode(), False), text
    (desk.user / "paths").write_text("\0".join(cases))
    ignored = set(desk.sh("git init -q; git check-ignore -z --stdin < ../paths").split("\0"))
    assert len(ignored) > 500
    assert [(path, text) for path, (ours, text) in cases.items() if ours != (path in ignored)] == []


@pytest.mark.parametrize(
    "repository",
    [
        "git init -q",
        "git init -q --object-format=sha256",
        "git init -q; git config index.version 4",
        "git init -q ../main; git -C ../main commit -qm a --allow-empty; git -C ../main worktree add -q $PWD",
    ],
)
async def test_what_git_tracks_is_covered_even_if_ignored(desk, repository):
    desk.sh(f"""{repository}; printf 'dist/\\n*.log\\n' > .gitignore; mkdir -p dist/in; touch {"a" * 200} new
        echo canary | tee dist/junk dist/in/junk > junk.log; echo 1 | tee dist/in/kept > kept.log""")
    await desk.turn("git add a*; git add -N new; git add -f dist/in/kept kept.log")
    await desk.turn("rm -r dist *.log")
    assert (await desk.rollback()).restored == [b"dist/in/kept", b"kept.log"]
    assert b"canary" not in desk.stored()


def test_no_pattern_takes_for_ever():
    rules = IgnoreRules(b"").with_file(b"", b"*a" * 100 + b"b\n" + b"**/a*/" * 40 + b"b")
    assert not rules.ignores(b"aa/" * 90 + b"a" * 250, False)
