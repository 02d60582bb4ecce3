import glob

import pytest

from hermes_gateway.testing.waiting import until


async def swept(gateway):
    """Wait until no command is left to sweep for. `Path.glob` would fail when a folder goes meanwhile."""
    await until(lambda: not glob.glob("git-guard/*/*.open", root_dir=gateway.home), "the sweep")


@pytest.fixture
def repo(box):
    """The person's trusted clone in ~/code/app, with a branch `topic` on its remote."""
    box.marker = box.user / "ran"
    box.environment |= {"PAYLOAD": f"touch {box.marker}", "GIT_EDITOR": "true"}
    box.outside(
        "git config --global init.defaultBranch main; git init -q --bare remote.git; mkdir code; cd code;"
        "git clone -q ~/remote.git app; cd app; echo a > a; git add a; git commit -qm a;"
        "git push -qu origin main; git push -q origin main:topic",
        box.user,
    )
    box.granted.append(f"write:{box.user}/code/app")
    return box.user / "code/app"
