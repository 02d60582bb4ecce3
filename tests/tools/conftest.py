import json

import pytest

from hermes_gateway.config.paths import Home
from hermes_gateway.config.settings import Settings
from hermes_gateway.envelope import SessionKey, Source
from hermes_gateway.tools.base import ToolContext
from hermes_gateway.tools.builtin.background import BackgroundCommands
from hermes_gateway.tools.builtin.catalog import builtin_tools


class Bench:
    """The built-in tools on a throw-away home, with no gateway around them."""

    secret = "canary-7f3a9c1e5b2d8f60"

    def __init__(self, folder):
        self.user = folder / "user"
        self.home = self.user / ".hermes"
        self.workspace = self.home / "workspace"
        self.workspace.mkdir(parents=True)
        (self.home / ".env").write_text(f"SERVICE_TOKEN={self.secret}\n")
        self.environment = {"HOME": str(self.user), "PATH": "/usr/bin:/bin", "SERVICE_TOKEN": self.secret}
        self.settings, self.granted, self.hook_scripts, self.notices = {}, [], [], []
        self.more_tools = []
        self.session_key = "chat-a"
        self.background = BackgroundCommands()

    def context(self):
        async def unchanged(command, output, code):
            return output

        async def notify(text):
            self.notices.append(text)

        settings = Settings(
            home=Home(self.home),
            workspace=self.workspace,
            environment=self.environment,
            raw={},
            **self.settings,
        )
        source = Source("fake", "chat-1", "ada")
        return ToolContext(
            *(settings, source, "session-1", SessionKey(self.session_key), "owner", "call-1"),
            *(self.granted, self.hook_scripts, unchanged, notify),
        )

    def tool(self, name):
        tools = [*self.more_tools, *builtin_tools(self.background)]
        return next(tool for tool in tools if tool.schema.name == name)

    async def run(self, name, /, **arguments):
        return json.loads(await self.tool(name).run(arguments, self.context()))

    def review(self, name, /, **arguments):
        return self.tool(name).review(arguments, self.context())


@pytest.fixture
async def bench(tmp_path):
    bench = Bench(tmp_path)
    yield bench
    await bench.background.close()
