"""A restore into a home folder that has mount points in it, as in a container."""

import subprocess
import sys

import pytest


@pytest.mark.real
def test_mounted_folders_are_restored_in_place_and_mounted_files_are_left(old, tmp_path):
    """Only this test's processes see the mounts, which needs root."""
    old.write("workspace/my site/index.html", "as backed up")
    old.write("workspace/notes.txt", "as backed up")
    old.write("cache/uploads/photo.png")
    archive = old.back_up()
    old.write("workspace/notes.txt", "later")
    (old.home / "workspace/project").mkdir()
    for name in ("memories/MEMORY.md", "memories/USER.md", "site/index.html", "project/main.py", "cache/x"):
        old.write(f"../host/{name}", "later")
    old.write("../host/config.yaml", "timezone: Asia/Tokyo\n")
    script = f"""
        cd {old.home}
        for name in memories config.yaml cache; do mount --bind ../host/$name $name; done
        mount --bind ../host/site "workspace/my site"
        mount --bind ../host/project workspace/project
        {sys.executable} -m hermes_gateway restore {archive} --force
    """
    ended = subprocess.run(
        ["unshare", "-m", "bash", "-ec", script],
        env={"HOME": str(old.folder), "PATH": "/usr/bin:/bin"},
        capture_output=True,
        text=True,
    )
    assert ended.returncode == 0, ended.stderr

    def texts(top):
        return {name: text for name, (text, _) in old.files(top).items() if text is not True}

    assert texts(old.folder / "host") == {
        "memories/MEMORY.md": b"The cat is called Alpha.",
        "site/index.html": b"as backed up",
        "project/main.py": b"later",
        "cache/x": b"later",
        "cache/uploads/photo.png": b"text",
        "config.yaml": b"timezone: Asia/Tokyo\n",
    }
    assert (old.home / "workspace/notes.txt").read_text() == "as backed up"
    (kept,) = (old.home / "backups").iterdir()
    assert {name for name, text in texts(kept).items() if text == b"later"} == {
        "memories/MEMORY.md",
        "memories/USER.md",
        "workspace/my site/index.html",
        "workspace/notes.txt",
    }
    assert "config.yaml is mounted" in ended.stdout
