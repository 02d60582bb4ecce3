"""Ordinary use of Git works in the sandbox, and the guard has nothing to say about it."""

import pytest

pytestmark = pytest.mark.real

WORK = (
    "git switch -qc work && echo b > b && git add b && git commit -qm b && git tag -a v1 -m v1",
    "echo c >> b && git stash -q && git stash pop -q && git commit -qam c",
    "git switch -qc side HEAD~2 && echo d > d && git add d && git commit -qm d && git rebase -q work",
    "git rebase -q --exec 'sleep 0.1' HEAD~2",
    "git switch -q work && git merge -q --no-ff side -m m && git gc -q",
    "git checkout -q -b topic origin/topic && git config branch.topic.remote",
    "git branch -m topic renamed && git switch -q work && git branch -d renamed 2>&1 | tail -1",
    "git config user.name Bo",
    "git worktree add -q inner -b inner",
    "cd inner && echo e > e && git add e && git commit -qm e",
    "git -C inner sparse-checkout set x",
    "git worktree remove inner",
    "git -c protocol.file.allow=always submodule -q add ~/remote.git sub || true",
)


async def run_quietly(box, lines, folder=None):
    for line in lines:
        output = await box.output(line, folder)
        assert box.notes == [] and "error" not in output, line


async def test_in_the_persons_repository(box, repo):
    box.outside("printf '#!/bin/sh\\n' > .git/hooks/pre-commit; chmod +x .git/hooks/pre-commit", repo)
    await run_quietly(box, WORK[:-1], repo)
    assert box.outside("git config user.name", repo) == "Bo\n"


async def test_with_a_linked_worktree_as_the_trusted_folder(box, repo):
    box.outside("git worktree add -q ../linked", repo)
    linked = repo.parent / "linked"
    box.granted[:] = [f"write:{linked}"]
    await run_quietly(box, WORK[:-1], linked)
    for path in (".git", "../app/.git/hooks/x", "../app/.git/config", "../app/a"):
        assert "Read-only" in (await box.inside(f"echo x >> {path}", linked)).stdout


async def test_with_a_submodule_as_the_trusted_folder(box, repo):
    box.outside("git -c protocol.file.allow=always submodule -q add ~/remote.git sub", repo)
    box.granted[:] = [f"write:{repo}/sub"]
    await run_quietly(box, WORK[:2], repo / "sub")


async def test_in_a_clone_of_the_sandboxs_own(box, repo):
    await run_quietly(box, ["git clone -q ~/remote.git clone"])
    lines = (*WORK, "git mv sub moved", "git commit -qm sub && git rm -q moved")
    await run_quietly(box, [f"python3 -V >/dev/null 2>&1; {line}" for line in lines], box.workspace / "clone")
    await run_quietly(box, ["for d in *; do mv $d old; done", "find old -delete"])


async def test_a_new_repository_is_set_up_step_by_step_even_across_a_restart(box, repo):
    await run_quietly(box, ["git init -q .", "git config user.name Bo"])
    await box.executor.close()
    box.executor = type(box.executor)()
    await run_quietly(box, ["git remote add origin git@example.org:a/b.git", "git init -q --bare b.git"])
    assert "example.org" in box.outside("git remote -v")


async def test_a_clone_of_the_persons_can_be_removed_and_made_anew(box, repo):
    box.outside("git clone -q ~/remote.git clone")
    assert (await box.inside("rm -rf clone/.git/hooks")).code
    await run_quietly(box, ["rm -rf clone && git clone -q ~/remote.git clone", "git -C clone fetch"])


async def test_the_persons_template_and_committed_hooks_come_along(box, repo):
    box.plant("template/hooks/pre-commit", "#!/bin/sh\n")
    box.plant("code/app/.githooks/pre-push", "#!/bin/sh\n")
    box.outside(
        "git config --global init.templateDir ~/template; git config core.hooksPath .githooks;"
        "git add .; git commit -qm hooks",
        repo,
    )
    await run_quietly(box, ["git init -q new", "git worktree add -q tree"], repo)
    assert (repo / "new/.git/hooks/pre-commit").exists() and (repo / "tree/.githooks/pre-push").exists()


async def test_global_settings_and_hooks_in_a_writable_folder_stay_the_persons(box):
    (box.workspace / "hooks").mkdir()
    (box.workspace / "hooks/pre-commit").write_text("#!/bin/sh\n")
    (box.workspace / "shared").write_text(f"[alias]\na = !a\n[core]\nhooksPath = {box.workspace}/hooks\n")
    box.outside(f"git config --global include.path {box.workspace}/shared")
    await run_quietly(box, ["git init -q -b main new", "git init -q -b main ."])
    assert (await box.inside("echo >> shared || echo >> hooks/pre-commit")).code
