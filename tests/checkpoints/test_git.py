"""What checkpoints and rollbacks do to Git repositories."""

import os

import pytest

pytestmark = pytest.mark.slow

LOG = "git for-each-ref; git log --format=%H; git status --porcelain; git stash list; git fsck --no-dangling"


@pytest.fixture
def repo(desk):
    desk.sh("""git init -qb main; for n in 1 2 3 4 5 6 7; do echo $n > a; git add a; git commit -qm $n; done
        git checkout -qb topic; touch t; git add t; git commit -qm t; git checkout -q main
        echo stashed > a; git stash -q; echo staged > b; git add b; echo unstaged >> b""")
    return desk


GC = "git reflog expire --expire=now HEAD main; git gc -q --prune=now"


@pytest.mark.parametrize("packed", ["", "git gc -q"])
@pytest.mark.parametrize(
    "damage",
    [
        "rm -rf .git",
        "rm -rf .git ./*",
        f"git branch -D topic; {GC}",
        f"git branch -D topic; git stash clear; git reset -q --hard HEAD~5; {GC}",
        "rm -rf .git/objects",
        "rm -rf .git/refs .git/packed-refs",
        "for f in $(find .git/objects/?? .git/objects/pack -type f); do chmod u+w $f; echo x > $f; done",
    ],
)
async def test_lost_history_comes_back(repo, packed, damage):
    before = repo.sh(f"{packed}\n{LOG}")
    await repo.turn(damage)
    outcome = await repo.rollback()
    assert (repo.sh(LOG), outcome.skipped) == (before, {})
    assert "back" in outcome.notes[0]


async def test_an_ordinary_rollback_leaves_git_byte_for_byte(repo):
    def stamps():
        return {
            each: (each.stat().st_ctime_ns, each.stat().st_nlink) for each in repo.project.glob(".git/**/*")
        }

    untouched = stamps()
    await repo.turn("true")
    assert stamps() == untouched
    await repo.turn("touch a; git status")
    assert not await repo.listed()
    await repo.turn("echo 8 > a; git commit -qam 8; git checkout -qb other; git gc -q")
    untouched = stamps()
    outcome = await repo.rollback()
    assert repo.sh("cat a") == "7\n" and stamps() == untouched
    assert "and tags stay" in outcome.notes[0] and "switch to `other` stays" in outcome.notes[0]


async def test_a_rewritten_branch_stays_and_its_old_commits_get_a_name(repo):
    old = repo.sh("git rev-parse main")
    await repo.turn("rm -rf .git; git init -qb main; git add .; git commit -qm fresh")
    new = repo.sh("git rev-parse main")
    label = (await repo.listed())[0].label
    await repo.rollback()
    assert repo.sh(f"git rev-parse main main-before-{label}; git fsck --no-dangling") == new + old


async def test_nothing_from_the_repository_runs_or_comes_back_into_effect(repo):
    ran = f"touch {repo.user}/ran"
    repo.sh(f"""printf '* text eol=crlf filter=f\\n' > .gitattributes; printf 'x\\ny\\r\\n' > mixed
        git remote add origin https://me:canary@example.org/r.git; git remote add odd 'ext::{ran}'
        printf '#!/bin/sh\\n{ran}' > .git/hooks/reference-transaction; chmod +x .git/hooks/*
        mkdir -p bare/{{objects,refs}} sub; cp .git/HEAD bare; echo 'gitdir: ../bare' > sub/.git
        for file in .git/config bare/config ../.gitconfig; do
          for key in filter.f.clean filter.f.smudge core.fsmonitor; do git config -f $file $key '{ran}'; done
        done""")
    repo.sh(r"""git config user.name $'A "b" \\ #c\n[core]' """)
    await repo.turn("rm -rf mixed .git/refs/heads/topic .git/objects")
    await repo.rollback()
    await repo.turn("rm -rf .git bare sub mixed ../.gitconfig")
    outcome = await repo.rollback()
    assert repo.sh(
        "git status >/dev/null; git branch new; git remote get-url origin; ls -A bare sub"
    ).split() == (["https://example.org/r.git", "bare:", "HEAD", "objects", "refs", "sub:"])
    assert "https://example.org/r.git" in outcome.notes[0]
    assert repo.sh("git config user.name") == 'A "b" \\ #c\n[core]\n'
    assert (repo.project / "mixed").read_bytes() == b"x\ny\r\n"
    assert not (repo.user / "ran").exists()
    assert b"canary" not in repo.stored() and b"ext::" not in repo.stored()


async def test_a_hook_that_was_disarmed_since_does_not_come_back(desk):
    desk.sh("mkdir .husky; echo planted > .husky/pre-push")
    await desk.turn("mv .husky/pre-push .husky/pre-push.disarmed~")
    await desk.rollback()
    assert not (desk.project / ".husky/pre-push").exists()


async def test_clones_and_submodules_are_covered(repo):
    repo.sh("""git clone -q . ../upstream; git clone -q ../upstream clone; echo '*.txt' > .gitignore
        git -c protocol.file.allow=always submodule -q add ../upstream libs/sub; echo 1 > clone/x.txt""")
    check = "git -C clone log --format=%H; git -C libs/sub log --format=%H; cat clone/x.txt libs/sub/a"
    before = repo.sh(check)
    for damage in (
        "rm -rf clone libs .git",
        "rm -rf libs .git/modules",
        "git -C libs/sub reset -q --hard HEAD~2",
    ):
        await repo.turn(damage)
        await repo.rollback()
        assert repo.sh(check) == before
    await repo.turn("git clone -q ../upstream later")
    assert list((await repo.rollback()).skipped.values()) == [[b"later/.git"]]
    assert os.listdir(repo.project / "later") == [".git"]


async def test_without_git_files_and_a_deleted_repository_come_back(repo, monkeypatch):
    before = repo.sh(LOG)
    await repo.turn("rm -rf .git a")
    with monkeypatch.context() as patch:
        patch.setitem(repo.environment, "PATH", "/nowhere")
        await repo.rollback()
    assert repo.sh(LOG) == before
    await repo.turn("git reset -q --hard HEAD~1")
    monkeypatch.setitem(repo.environment, "PATH", "/nowhere")
    assert "Git is not installed" in next(iter((await repo.rollback()).skipped))


async def test_a_history_that_is_too_large_costs_only_itself(repo):
    repo.configure(max_total_size_mb=1)
    repo.sh("head -c 500000 /dev/urandom | git hash-object -w --stdin")
    await repo.turn("rm a")
    assert "not its Git history" in repo.notices[0]
    assert "Git history that is too large" in await repo.not_covered(".git")
    assert (await repo.rollback()).restored == [b"a"]


@pytest.mark.parametrize("agent", ["touch new", "git commit -qm agent; git gc -q"])
@pytest.mark.parametrize(
    "person",
    [
        "git branch -qD topic; git stash drop -q",
        "git reset -q --hard HEAD~3",
        f"git branch -qD topic; git stash clear; git reset -q --hard HEAD~3; {GC}",
        "git commit -q --amend -m mine",
        "rm -rf .git",
    ],
)
async def test_what_the_person_did_to_the_history_stays(repo, agent, person):
    await repo.turn(agent)
    repo.sh(person)
    before = repo.state(".git")
    outcome = await repo.rollback()
    assert (repo.state(".git"), outcome.skipped) == (before, {})


@pytest.mark.parametrize("person", ["touch mine; git add mine", "git commit -qm mine --allow-empty"])
async def test_a_reset_branch_stays_if_the_person_has_built_on_it(repo, person):
    old = repo.sh("git rev-parse main")
    await repo.turn("git reset -q --hard HEAD~2")
    mine = repo.sh(f"{person}; git rev-parse main; git ls-files -s")
    label = (await repo.listed())[0].label
    await repo.rollback()
    assert repo.sh(f"git rev-parse main-before-{label} main; git ls-files -s") == old + mine


async def test_a_branch_is_not_moved_under_a_linked_worktree(repo):
    repo.sh("git worktree add -q ../linked topic")
    await repo.turn("git -C ../linked reset -q --hard HEAD~2")
    assert "`topic-before-" in (await repo.rollback()).notes[0]
    assert repo.sh("git -C ../linked status --porcelain") == ""


@pytest.mark.parametrize("agent", ["git stash drop -q", "git stash drop -q 'stash@{1}'"])
async def test_one_dropped_stash_of_several_comes_back(repo, agent):
    before = repo.sh("git stash -qm second; git stash list --format=%H")
    await repo.turn(agent)
    mine = repo.sh("echo mine > a; git stash -q; git rev-parse stash")
    await repo.rollback()
    assert repo.sh("git stash list --format=%H; git fsck --no-dangling") == mine + before


async def test_losses_of_several_turns_come_back(repo):
    await repo.turn("git reset -q --hard HEAD~1")
    repo.sh("git branch mine")
    await repo.turn("git reset -q --hard HEAD~1; git branch -qD mine")
    await repo.rollback(2)
    assert repo.sh("git show main:a mine:a; cat a; git status --porcelain").split() == [
        "7",
        "6",
        "7",
        "AM",
        "b",
    ]
