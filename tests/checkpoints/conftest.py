import itertools
import os
import stat
import subprocess
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from hermes_gateway.app.on_demand.checkpoints import FolderCheckpoints
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.config.paths import Home
from hermes_gateway.config.settings import Settings
from hermes_gateway.envelope import SessionKey, Source
from hermes_gateway.tools.checkpoints.folder_store import Author


class Desk:
    """Checkpoints of a project on a throw-away home, with no gateway around them."""

    def __init__(self, user):
        self.user, self.project, home = user, user / "project", user / ".hermes"
        self.project.mkdir(parents=True, exist_ok=True)
        home.mkdir(exist_ok=True)
        self.environment = {"HOME": str(user), "PATH": os.environ["PATH"]}
        self.live = LiveSettings(
            Settings(home=Home(home), workspace=home / "workspace", environment=self.environment, raw={})
        )
        self.store = self.live.now.home.checkpoints
        self.checkpoints = FolderCheckpoints(self.live)
        self.ids, self.notices = itertools.count(1), []

    def configure(self, **limits):
        self.live.now = replace(self.live.now, checkpoints=replace(self.live.now.checkpoints, **limits))

    async def tell(self, text):
        self.notices.append(text)

    def context(self, session="session"):
        return SimpleNamespace(
            settings=self.live.now,
            turn_id=next(self.ids),
            root_turn=None,
            session_id=session,
            session_key=SessionKey("chat"),
            source=Source("fake", "chat", "ada"),
            person=self,
        )

    def sh(self, script):
        who = {f"GIT_{role}_{part}": "a" for role in ("AUTHOR", "COMMITTER") for part in ("NAME", "EMAIL")}
        env = self.environment | who | {"GIT_CONFIG_NOSYSTEM": "1"}
        done = subprocess.run(["bash", "-ec", script], cwd=self.project, env=env, capture_output=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.decode()

    async def begin(self, *folders):
        context = self.context()
        await self.checkpoints.before_change([str(each) for each in folders or [self.project]], context)
        return context

    async def end(self, context):
        self.checkpoints.turn_ended(context.turn_id)
        await self.listed()

    async def turn(self, script, *folders):
        context = await self.begin(*folders)
        self.sh(script)
        await self.end(context)

    async def listed(self):
        return await self.checkpoints.keeper().with_rollbacks(lambda it: it.all())

    async def rollback(self, number=1, path="", force=False):
        turn, undo_id = (await self.listed())[number - 1], next(self.ids)
        keeper = self.checkpoints.keeper()
        return (await keeper.with_rollbacks(lambda it: it.restore(turn, path, force, undo_id, Author())))[0]

    async def not_covered(self, *paths, context=None):
        paths = [str(self.project / each) for each in paths]
        return await self.checkpoints.not_covered(str(self.project), context or self.context(), paths)

    def state(self, below=""):
        """Return the mode and content of every path."""
        found = {}
        for folder, folders, files in os.walk(self.project / below):
            for path in (os.path.join(folder, name) for name in folders + files):
                mode = os.lstat(path).st_mode
                content = os.readlink(path) if stat.S_ISLNK(mode) else None
                if stat.S_ISREG(mode):
                    with open(path, "rb") as file:
                        content = file.read()
                found[os.path.relpath(path, self.project)] = mode, content
        return found

    def stored(self):
        return b"".join(each.read_bytes() for each in self.store.glob("*/*"))


@pytest.fixture
async def desk(tmp_path):
    desk = Desk(tmp_path)
    yield desk
    await desk.checkpoints.close()
