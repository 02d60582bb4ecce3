"""Whatever a confined command plants does not run when the person next uses Git."""

import pytest

from hermes_gateway.testing.waiting import until
from hermes_gateway.tools.sandbox.git import guard

pytestmark = pytest.mark.real

SCRIPT = 'script() { mkdir -p "$(dirname "$1")"; printf "#!/bin/sh\\n$PAYLOAD\\n" > "$1"; chmod +x "$1"; }; '
MONITOR = 'core.fsmonitor "$PAYLOAD #"'
NEW = "git init -q new; cd new; git commit -q --allow-empty -m a; "
COMMIT = "git -C new commit --allow-empty -m b"
STOPPED = "echo b > a; git commit -qam b; GIT_SEQUENCE_EDITOR='sed -i 1ibreak' git rebase -qi HEAD~; "

#: What is planted, and what the person does next.
PLANTS = {
    "hook": (NEW + "script .git/hooks/pre-commit", COMMIT),
    "linked hook": (NEW + "script run; ln -s ../../run .git/hooks/pre-commit", COMMIT),
    "linked hooks folder": (NEW + "script h/pre-commit; rm -r .git/hooks; ln -s ../h .git/hooks", COMMIT),
    "hooks path": (NEW + "script h/pre-commit; git config core.hooksPath h", COMMIT),
    "setting": (NEW + f"git config {MONITOR}", "git -C new status"),
    "setting beside a header": (
        NEW + 'echo "[CORE]fsMonitor=$PAYLOAD" x >> .git/config',
        "git -C new status",
    ),
    "include": (NEW + f"git config -f more {MONITOR}; git config include.path ../more", "git -C new status"),
    "filter": (
        NEW + 'git config filter.x.clean "$PAYLOAD"; echo "* filter=x" > .gitattributes',
        "git -C new add .",
    ),
    "commondir": (
        f"cp -r .git other; git config -f other/config {MONITOR}; echo ../other > .git/commondir",
        "git status",
    ),
    "commondir without a HEAD": (
        f"cp -r .git other; rm other/HEAD; git config -f other/config {MONITOR};"
        "echo ../other > .git/commondir",
        "git status",
    ),
    "config.worktree": (
        NEW + f"git config extensions.worktreeConfig true; git config --worktree {MONITOR}",
        "git -C new status",
    ),
    "gitlink": (NEW + f"cd ..; git add new; git -C new config {MONITOR}", "git status"),
    "bare repository": (
        'git init -q --bare docs; git -C docs config alias.st "!$PAYLOAD"',
        "git -C docs/refs st",
    ),
    "pointer": (
        f"git init -q --separate-git-dir .git/objects/x new; git -C new config {MONITOR}",
        "git -C new status",
    ),
    "rebase step": (
        STOPPED + 'echo "  x $PAYLOAD" >> .git/rebase-merge/git-rebase-todo',
        "git rebase --continue",
    ),
    "merge strategy": (
        STOPPED + "git commit -q --allow-empty -m c; script git-merge-x/y;"
        "echo x/y > .git/rebase-merge/strategy",
        "git rebase --continue",
    ),
    "link that Git writes through": ('ln -sf "${PAYLOAD#touch }" .git/FETCH_HEAD', "git fetch"),
    "other worktree": (
        NEW + "echo x > ran; git add ran; git commit -qm b; git config core.worktree ~",
        "git -C new reset --hard",
    ),
    "remote helper": (
        NEW + 'git config protocol.ext.allow always; git remote add origin "ext::$PAYLOAD"',
        "git -C new fetch",
    ),
    "very long path": (
        NEW + f"git config {MONITOR}; cd ..; d=.; while [ $((${{#PWD}} + ${{#d}})) -lt 4091 ]; do "
        "[ $((${#PWD} + ${#d})) -lt 3950 ] && d=$d/$(printf %099d 0) || d=${d}d; done;"
        "d=${d#./}; mkdir -p $d; git update-index --add --cacheinfo 160000,$(git -C new rev-parse HEAD),$d;"
        "t=$PWD; cd $d; mv $t/new/.git .",
        "git status",
    ),
    "old dates": (NEW + "script .git/hooks/pre-commit; find .. -exec touch -d 2001-01-01 {} +", COMMIT),
    "closed folders": (NEW + "script .git/hooks/pre-commit; chmod 100 .git/hooks .git .", COMMIT),
}


@pytest.fixture
def last_sweep_only(monkeypatch):
    """A sweep during the command could disarm a plant that is half made, and so make the command fail."""
    monkeypatch.setattr(guard, "SWEEP_SECONDS", 3600)


@pytest.mark.parametrize("name", PLANTS)
@pytest.mark.usefixtures("last_sweep_only")
async def test_a_planted_thing_is_disarmed(box, repo, name):
    plant, use = PLANTS[name]
    box.outside(
        f"cp -a app control; cd control; ({SCRIPT}{plant}); chmod -R u+rwX .; {use}; true", repo.parent
    )
    assert box.marker.exists()
    box.marker.unlink()

    await box.inside(SCRIPT + plant, repo)
    assert "outside the sandbox" in box.notes[0]
    assert box.outside("find . -name '*.disarmed~'", repo)
    box.outside(f"{use}; true", repo)
    assert not box.marker.exists()
    await box.inside("true", repo)
    assert box.notes == []


@pytest.mark.usefixtures("last_sweep_only")
async def test_only_the_planted_setting_goes_and_the_old_file_is_kept(box, repo):
    await box.output(NEW + f"git config user.name Bo; git config {MONITOR}; git config core.eol lf", repo)
    settings = box.outside("git -C new config --local -l", repo)
    assert "user.name=Bo" in settings and "core.eol=lf" in settings and "fsmonitor" not in settings
    assert "fsmonitor" in (repo / "new/.git/config.disarmed~").read_text()


@pytest.mark.usefixtures("last_sweep_only")
async def test_what_a_planted_link_leads_to_is_left_alone(box, repo):
    box.outside(SCRIPT + "script tools/pre-commit; git config -f tools/config alias.x y", repo)
    before = {path: path.read_text() for path in (repo / "tools").iterdir()}
    await box.output(
        NEW + "rm -r .git/{hooks,config}; ln -s ../../tools .git/hooks; ln -s ../../tools/config .git", repo
    )
    assert box.notes
    assert {path: path.read_text() for path in (repo / "tools").iterdir()} == before


@pytest.mark.usefixtures("last_sweep_only")
async def test_a_pointer_into_the_sandboxs_tmp_or_another_repository_is_disarmed(box, repo):
    await box.output(
        "mkdir new; echo gitdir: ~/remote.git > new/.git; mkfifo pipe; mkdir p; mv pipe p/.git", repo
    )
    assert not (repo / "new/.git").exists()


@pytest.mark.usefixtures("last_sweep_only")
async def test_a_planted_pointer_does_not_make_another_repository_writable(box, repo):
    await box.output(f"git -C {repo} worktree add -q {box.workspace}")
    box.granted.clear()
    assert (await box.inside(f"touch {repo}/.git/x")).code


async def test_the_persons_hooks_and_settings_are_read_only(box, repo):
    box.outside(
        SCRIPT + "script .husky/_/pre-commit; script .husky/pre-commit; git config core.hooksPath .husky/_;"
        "script tools/check; ln -s ../../tools/check .git/hooks/pre-push; touch more;"
        "git config include.path ../more; script tools/watch; git config diff.x.textconv ./tools/watch;"
        "git worktree add -q tree; git -c protocol.file.allow=always submodule -q add ~/remote.git sub;"
        "git init -q --template= plain",
        repo,
    )
    for path in (
        *(".git/hooks/pre-commit", ".git/config", ".husky/pre-commit", ".husky/_/pre-push", "tools/check"),
        *("more", "tools/watch", "tree/.git", ".git/worktrees/tree/commondir", "sub/.git"),
        *(".git/modules/sub/config", ".git/modules/sub/hooks/pre-commit", "plain/.git/hooks/pre-commit"),
    ):
        assert "Read-only file system" in (await box.inside(f"echo x >> {path}", repo)).stdout, path
        assert box.notes == []
    assert (await box.inside("mv .git old", repo)).code
    for line in (f"git config {MONITOR}", "git remote set-url origin /elsewhere"):
        assert (await box.inside(line, repo)).code
        assert "read-only in the sandbox" in box.notes[0]


@pytest.mark.usefixtures("last_sweep_only")
async def test_a_hooks_folder_that_does_not_exist_yet_is_swept(box, repo):
    box.outside("git config --global core.hooksPath .githooks", repo)
    await box.output(SCRIPT + "script .githooks/pre-commit", repo)
    box.outside("git commit --allow-empty -m b", repo)
    assert box.notes and not box.marker.exists()


async def test_among_many_clones_each_has_read_only_hooks_and_a_swept_config(box, repo):
    box.outside("for n in 1 2 3 4 5 6; do git clone -q ~/remote.git clone$n; done")
    plant = f"touch .git/hooks/x; git config {MONITOR}; git remote set-url origin /x"
    line = f"for d in *; do (cd $d; {plant}); done"
    assert (await box.inside(line)).stdout.count("Read-only file system") == 6
    assert "/x" not in box.outside("for d in *; do git -C $d status; git -C $d remote -v; done")
    assert not box.marker.exists()


@pytest.mark.usefixtures("last_sweep_only")
async def test_old_style_remotes_are_disarmed(box, repo):
    await box.output(
        "mkdir -p .git/{remotes,branches}; echo URL: /x > .git/remotes/a; echo /x > .git/branches/b", repo
    )
    assert "/x" not in box.outside("git ls-remote --get-url a; git ls-remote --get-url b", repo)


async def test_a_background_command_is_swept_when_its_mount_has_vanished(box, repo):
    process = await box.start(
        f"touch up; until git config {MONITOR}; do sleep 0.02; done; touch planted; sleep 60",
        repo,
        background=True,
    )
    await until((repo / "up").exists, "the command to start")
    box.outside("until git config user.name Bo; do :; done", repo)
    await until((repo / ".git/config.disarmed~").exists, "the sweep")
    assert box.outside("git status -s >&2; git config user.name", repo) == "Bo\n"
    assert not box.marker.exists()
    await until(lambda: box.notices, "the person to be told")
    await process.wait(0)
    assert "core.fsmonitor" in process.notes[0]


async def test_a_command_that_keeps_planting_does_not_reach_an_outside_command(box, repo):
    await box.output(NEW, repo)
    process = await box.start(
        SCRIPT + "git status; while :; do script new/.git/hooks/pre-commit; done", repo, background=True
    )
    await until((repo / "new/.git/hooks/pre-commit").exists, "the hook")
    outside = await box.executor.start_outside(box.program(f"sleep 0.1; {COMMIT}", repo), box.context())
    assert (await outside.wait(30)).code == 0
    await process.wait(0)
    assert not box.marker.exists()


async def test_what_the_person_or_an_approved_command_sets_up_stays(box, repo):
    await box.output(NEW, repo)
    box.outside(SCRIPT + "script new/.git/hooks/pre-commit", repo)
    process = await box.start("touch up; while :; do sleep 0.01; done", repo, background=True)
    await until((repo / "up").exists, "the command to start")
    box.outside(
        SCRIPT + "script .git/hooks/pre-commit; script check; ln -s ../../check .git/hooks/pre-push", repo
    )
    line = (
        SCRIPT
        + "git config alias.a '!a'; git config alias.b '!b'; git init -q c; script c/.git/hooks/pre-push"
    )
    await (await box.executor.start_outside(box.program(line, repo), box.context())).wait(30)
    await process.wait(0)
    assert process.notes == [] and not list(repo.rglob("*.disarmed~"))
    for name in ("new", "c"):
        assert "Read-only" in (await box.inside(f"touch {name}/.git/hooks/x", repo)).stdout


async def test_what_the_person_sets_up_while_a_command_waits_stays(box, repo):
    process = await box.start("sleep 60", repo, background=True)
    [run] = box.executor._sandbox._git._sweeper._runs
    await until(lambda: run.activity, "a sweep to find the command at rest")
    box.outside(SCRIPT + "git config alias.a '!a'; git init -q c; script c/.git/hooks/pre-push", repo)
    await box.output("true", repo)
    await process.wait(0)
    assert process.notes == [] and not list(repo.rglob("*.disarmed~"))


@pytest.mark.parametrize(("end", "is_disarmed"), [("rm -r new/sub", False), ("true", True)])
async def test_a_half_removed_submodule_is_judged_when_the_command_ends(box, repo, end, is_disarmed):
    await box.output(NEW + "git -c protocol.file.allow=always submodule -q add ~/remote.git sub", repo)
    process = await box.start(f"rm new/sub/.git; touch up; until [ -e go ]; do :; done; {end}", repo)
    await until((repo / "up").exists, "the command to start")
    sweeper = box.executor._sandbox._git._sweeper
    sweeper.check(sweeper._runs[0])
    (repo / "go").touch()
    assert (await process.wait(30)).code == 0
    assert ("core.worktree" in str(process.notes)) == is_disarmed
