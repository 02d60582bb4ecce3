"""What the policy is told about a repository."""

import pytest

from hermes_gateway.tools.policy.repositories import is_obeyed_by_git
from hermes_gateway.tools.sandbox.git.outside import describe, destination_concern, remote_urls


def test_a_question_names_the_remote_and_the_hooks(box, repo):
    box.plant("code/app/.git/hooks/pre-push", "#!/bin/sh\nmake test\n").chmod(0o755)
    box.outside(
        "git remote set-url --push origin hub:a/b; git config url.https://me:pw@example.org/.insteadOf hub:",
        repo,
    )
    text = describe(str(repo), ["push"], box.context())
    assert "https://***@example.org/a/b" in text and ".git/hooks/pre-push" in text
    assert remote_urls(str(repo), ["pull"], box.context()) == [f"{box.user}/remote.git"]
    assert describe(str(repo), ["status"], box.context()) == ""


@pytest.mark.parametrize(
    ("line", "is_covered"),
    [
        ("push", True),
        ("push -u origin main", True),
        ("fetch --all --prune", True),
        ("push https://example.org/x main", False),
        ("push other", False),
        ("push --repo=https://example.org/x", False),
        ("push -fo origin https://example.org/x", False),
    ],
)
def test_a_standing_approval_covers_the_persons_remotes(box, repo, line, is_covered):
    assert (destination_concern(str(repo), line.split(), box.context()) is None) == is_covered


@pytest.mark.real
async def test_a_remote_that_the_sandbox_wrote_needs_its_own_approval(box, repo):
    await box.output("git init -q new; git -C new remote add origin https://example.org/a", repo)
    await box.output("mv new moved", repo)
    folder = str(repo / "moved")
    box.granted += destination_concern(folder, ["push"], box.context()).grants
    assert destination_concern(folder, ["push"], box.context()) is None
    await box.output("git remote set-url --push origin https://example.org/b", folder)
    assert "example.org/b" in destination_concern(folder, ["push"], box.context()).reason


def test_the_file_tools_learn_what_git_obeys(box, repo):
    box.outside(
        "git config core.hooksPath .husky/_; git config include.path ../more; git init -q --bare b;"
        "ln -s ../../check .git/hooks/pre-push; mkdir half; touch half/HEAD",
        repo,
    )
    for path in (".husky/pre-commit", "more", "check", "b/config", "half/objects/x"):
        assert is_obeyed_by_git(f"{repo}/{path}", box.context()), path
    for path in ("a", "src/hooks/use.js", "config"):
        assert not is_obeyed_by_git(f"{repo}/{path}", box.context()), path
