import json

import pytest

from hermes_gateway.app.on_demand.checkpoints import FolderCheckpoints
from hermes_gateway.app.tools import builtin_tools
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.config.paths import Home
from hermes_gateway.config.settings import Settings
from hermes_gateway.envelope import SessionKey, Source
from hermes_gateway.tools.background import BackgroundCommands
from hermes_gateway.tools.base import ToolContext, ToolError
from hermes_gateway.tools.executor import LocalExecutor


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
        self.more_tools, self.changed = [], []
        self.executor = LocalExecutor()
        self.session_key = "chat-a"
        self.confined, self.attended = False, True
        self.background = BackgroundCommands()

    def context(self):
        async def unchanged(command, output, code):
            return output

        settings = Settings(
            home=Home(self.home),
            workspace=self.workspace,
            environment=self.environment,
            raw={},
            **self.settings,
        )
        return ToolContext(
            settings=settings,
            granted=self.granted,
            hook_scripts=self.hook_scripts,
            source=Source("fake", "chat-1", "ada"),
            session_id="session-1",
            session_key=SessionKey(self.session_key),
            turn_id=1,
            call_id="call-1",
            role="owner",
            person=self,
            children=None,
            state=None,
            confined=self.confined,
            attended=self.attended,
            executor=self.executor,
            checkpoints=FolderCheckpoints(LiveSettings(settings)),
            changed_files=self,
            filter_output=unchanged,
        )

    async def require_approval(self, concern):
        if not (concern.grants and set(concern.grants) <= set(self.granted)):
            raise ToolError(f"This needs approval: {concern.reason}")

    async def tell(self, text):
        self.notices.append(text)

    def report(self, path):
        self.changed.append(path)

    def tool(self, name):
        tools = [*self.more_tools, *builtin_tools(self.context().settings, self.background, sender=None)]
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
    await bench.executor.close()
