import os

from hermes_gateway.testing.waiting import until
from hermes_gateway.tools.sandbox.git.walker import Walker, is_settled


async def test_only_a_changed_folder_is_listed_again_whatever_its_mtime_says(tmp_path):
    for name in ("a/b", "c/d"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "link").symlink_to("a")
    await until(lambda: is_settled(tmp_path.stat().st_ctime_ns), "the clock to move on")
    asked = []
    walker = Walker(lambda path: asked.append(path) or path.endswith(".env"))
    assert walker.scan(str(tmp_path)).matches == []

    asked.clear()
    folder = tmp_path / "a/b"
    before = folder.stat()
    (folder / ".env").touch()
    (folder / ".git").touch()
    os.utime(folder, ns=(before.st_atime_ns, before.st_mtime_ns))
    found = walker.scan(str(tmp_path))
    assert (found.matches, found.worktrees) == ([f"{folder}/.env"], [str(folder)])
    assert sorted(asked) == [f"{folder}/.env", f"{folder}/.git"]
