import os
import random
import shutil
from types import SimpleNamespace

import pytest

from hermes_gateway.config.paths import Home
from hermes_gateway.extensions.loaders.folders import find_hook_folders
from hermes_gateway.extensions.reloading import file_index
from hermes_gateway.extensions.reloading.file_index import FileIndex, SweepLimits
from hermes_gateway.platforms.registry import load_settings
from hermes_gateway.plugins.discovery import discover
from hermes_gateway.service.loaded_paths import loaded_paths

FOLDERS = ["a", "b", "my-group", ".git", "node_modules"]
FILES = ["handler.py", "__init__.py", "HOOK.yaml", "plugin.yml", "notes.txt"]


@pytest.fixture
def home(tmp_path, request):
    """A home folder, and a sweep that returns the names in it that have changed."""
    (root := tmp_path / "home").mkdir()
    settings, index = load_settings(Home(root)), FileIndex(getattr(request, "param", None))

    def write(name, text=""):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
        return root / name

    def sweep():
        return {os.path.relpath(path, root) for path in index.sweep(loaded_paths(settings, []))}

    return SimpleNamespace(root=root, settings=settings, index=index, write=write, sweep=sweep)


@pytest.mark.parametrize("seed", range(4))
def test_whatever_changes_what_the_loaders_find_is_noticed(home, seed):
    chance, changes = random.Random(seed), 0

    def found():
        hooks = [
            (it.declared.id, it.fingerprint) for it in find_hook_folders(home.settings, load_isolated=None)
        ]
        return hooks + [(it.declared.id, it.fingerprint, it.declared.error) for it in discover(home.settings)]

    def somewhere():
        top = chance.choice(["hooks", "plugins", "elsewhere"])
        return home.root.joinpath(top, *chance.choices(FOLDERS, [4, 2, 2, 1, 1], k=chance.randint(1, 3)))

    before = found()
    for step in range(60):
        home.sweep()
        folder, action = somewhere(), chance.random()
        if action < 0.7 and (folder.is_dir() or not os.path.lexists(folder)):
            home.write(folder / chance.choice(FILES), f"# {'x' * step}")
        elif action < 0.85 and not os.path.lexists(folder) and "elsewhere" not in folder.parts:
            (target := home.root / "elsewhere" / chance.choice(FOLDERS)).mkdir(parents=True, exist_ok=True)
            folder.parent.mkdir(parents=True, exist_ok=True)
            if "elsewhere" not in folder.parent.resolve().parts:
                folder.symlink_to(target)
        elif folder.parent.resolve().name != "elsewhere":
            shutil.rmtree(folder, ignore_errors=True)
        if before != (before := found()):
            changes += 1
            assert home.sweep(), f"step {step} in {folder}"
    assert changes > 5


def test_data_beside_the_code_is_neither_watched_nor_a_change(home):
    for name in ("plugins/p/__init__.py", "plugins/p/data/a.json", "plugins/p/node_modules/x/setup.py"):
        home.write(name)
    home.write("plugins/state/2030/01/a.json")
    (home.root / "plugins/p/again").symlink_to(".")
    home.sweep()
    watched = {os.path.relpath(path, home.root) for path in home.index.paths_to_watch()}
    assert {name.removeprefix("plugins") for name in watched if name.startswith("plugins")} == {
        *("", "/p", "/p/data", "/p/again", "/state", "/state/2030")
    }
    for name in ("plugins/p/log.txt", "plugins/p/data/b.json", "plugins/p/node_modules/x/setup.py"):
        home.write(name, "new")
    (home.root / "plugins/p/__init__.py").touch()
    assert home.sweep() == set()


def test_an_edit_is_noticed_on_a_file_system_that_keeps_no_times(home, monkeypatch):
    status_of, now = file_index.status_of, [0]
    monkeypatch.setattr(file_index, "status_of", lambda path: (it := status_of(path)) and it[:5])
    monkeypatch.setattr(file_index, "time", SimpleNamespace(monotonic=lambda: now[0], thread_time=lambda: 0))
    names = {".env", "hooks/h/handler.py", "skills/s/SKILL.md"}
    for text in ("one", "two", "six"):
        for name in names:
            home.write(name, text)
        assert home.sweep() >= names
        now[0] += 2
        assert home.sweep() == set()


@pytest.mark.parametrize("home", [SweepLimits(paths=10)], indirect=True)
def test_a_link_to_a_huge_tree_is_followed_only_so_far(home):
    for number in range(30):
        home.write(f"disk/d{number}/a.py")
    home.write("hooks/other/handler.py")
    (home.root / "hooks/huge").symlink_to(home.root / "disk")
    noticed = home.sweep()
    assert sum(name.startswith("hooks/huge") for name in noticed) == 10
    assert "hooks/other/handler.py" in noticed
