import json
import os

import pytest
from msgspec.structs import replace

from tests.tools.conftest import Bench


class Desk(Bench):
    """A bench on which a call's review and run share a context, as they do in the gateway."""

    def __init__(self, folder):
        super().__init__(folder)
        self.confined = True
        self.code = self.user / "code"
        self.code.mkdir()
        #: The folders of each checkpoint that was asked for, with the files that each then held.
        self.checkpoints = []

    def context(self):
        return replace(super().context(), checkpoints=self)

    async def before_change(self, folders, context, **_):
        self.checkpoints.append({it: os.listdir(it) if os.path.isdir(it) else None for it in folders})

    async def not_covered(self, folder, context, paths=()):
        return f"Nothing in {folder} is covered."

    def prepare(self, name, /, **arguments):
        """Return the call's question, and a function that runs it."""
        tool, context = self.tool(name), self.context()

        async def run():
            # The gateway reviews a call again after its question.
            tool.review(arguments, context)
            return json.loads(await tool.run(arguments, context))

        return tool.review(arguments, context), run

    async def unasked(self, name, /, **arguments):
        concern, run = self.prepare(name, **arguments)
        assert concern is None
        return await run()

    def grants_for(self, path):
        concern = self.review("write_file", path=str(path), content="")
        return concern and concern.grants

    def put(self, path, text=""):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path


@pytest.fixture
async def desk(tmp_path):
    desk = Desk(tmp_path)
    yield desk
    await desk.background.close()
    await desk.executor.close()


@pytest.fixture
def tmp_name():
    """A path at the top of /tmp that the machine does not have."""
    return f"/tmp/hermes-test-{os.urandom(6).hex()}"
