"""What every memory provider must do, through a running gateway."""

import contextlib

import pytest

from hermes_gateway.testing.waiting import until
from tests.memory.servers import LOCAL_MODEL, Server
from tests.memory.talk import faults, request_for, use

pytestmark = pytest.mark.slow

THREE_METHODS = """
    import json, pathlib

    FILE = pathlib.Path("shelf.json")

    class Shelf:
        def _all(self):
            if pathlib.Path("down").exists():
                raise OSError("the shelf is down")
            return json.loads(FILE.read_text()) if FILE.exists() else {}

        def store(self, user, key, text):
            everything = self._all()
            everything.setdefault(user, {})[key] = text
            FILE.with_suffix(".new").write_text(json.dumps(everything))
            FILE.with_suffix(".new").replace(FILE)

        def retrieve(self, user, key):
            return self._all().get(user, {}).get(key)

        async def search(self, user, query, limit):
            words = {word for word in query.lower().split() if len(word) > 3}
            return [it for it in self._all().get(user, {}).items() if words & set(it[1].lower().split())]
"""
SERVED = [pytest.param(name, marks=pytest.mark.real) for name in ("redis", "chromadb")]


class Switch:
    """Takes the plugin down and brings it back, as a `Server` does for the others."""

    def __init__(self, path):
        self._path = path

    async def kill(self):
        self._path.touch()

    async def start(self):
        self._path.unlink()


@pytest.fixture
async def server(request, gateway, model, tmp_path):
    name = request.param
    gateway.configure(memory={"provider": name, "timeout": 20, "sqlite": {"path": "~/kept/memory.db"}})
    async with contextlib.AsyncExitStack() as stack:
        if name in ("redis", "chromadb"):
            server = await stack.enter_async_context(Server(name, tmp_path))
            gateway.configure(memory={name: {"url": server.url}})
            gateway.set_env(**LOCAL_MODEL)
        else:
            server = Switch(tmp_path / "down")
        if name == "shelf":
            gateway.write("plugins/shelf/plugin.yaml", "name: shelf\nkind: exclusive\n")
            gateway.write("plugins/shelf/__init__.py", THREE_METHODS)
        yield name, server
    assert not model.refused


@pytest.mark.parametrize("server", ["sqlite", "shelf", *SERVED], indirect=True)
async def test_facts_are_kept_found_changed_and_private(gateway, model, server, tmp_path):
    await gateway.start()
    for fact in (
        "The boiler service is due in March",
        "Ada's passport expires in 2031",
        "Bins go out on Tuesday",
    ):
        assert (await use(gateway, model, action="add", target="archive", content=fact))[
            "message"
        ] == "Saved."
    await use(gateway, model, action="add", target="archive", content="Bins go out on Tuesday")
    await use(gateway, model, user="friend", action="add", target="archive", content="My boiler leaks")
    await use(
        gateway,
        model,
        action="replace",
        target="archive",
        old_text="due in March",
        content="The boiler service is due in May",
    )
    await use(gateway, model, action="remove", target="archive", old_text="passport expires")
    await gateway.kill()
    await gateway.start()
    await gateway.say("/new")

    sent = await request_for(gateway, model, "When is the boiler service")
    assert "due in May" in sent
    assert "March" not in sent and "leaks" not in sent and "Tuesday" not in sent
    assert "2031" not in await request_for(gateway, model, "Ada's passport expires when")
    assert (await use(gateway, model, action="search", target="archive", content="Bins"))["entries"] == [
        "Bins go out on Tuesday"
    ]
    assert "May" not in await request_for(gateway, model, "When is the boiler service", user="friend")
    assert (await use(gateway, model, action="search", target="archive", content='" OR * NEAR( -- \\'))[
        "success"
    ]
    assert not await faults(gateway)
    assert (tmp_path / "kept/memory.db").exists() == (server[0] == "sqlite")


@pytest.mark.parametrize("server", ["shelf", *SERVED], indirect=True)
async def test_writes_outlast_an_outage_and_a_crash(gateway, model, server):
    name, server = server
    await gateway.start()
    await use(gateway, model, action="add", target="archive", content="Bins go out on Tuesday")
    await server.kill()

    answer = await use(gateway, model, action="add", target="archive", content="The spare key is with Noor")
    assert answer["success"] and "Kept" in answer["message"]
    assert f"{name} fails" in await faults(gateway)
    await gateway.kill()
    await server.start()
    await gateway.start()
    await gateway.say("/new")

    async def recalled():
        return "with Noor" in await request_for(gateway, model, "Where is the spare key")

    await until(recalled, "the write to arrive")
    assert not await faults(gateway)


async def test_a_plugin_that_knows_no_users_serves_only_the_owner(gateway, model):
    source = """
        class Box:
            entries = {}

            def store(self, key, value, metadata=None):
                self.entries[key] = value

            def retrieve(self, key):
                return self.entries.get(key)

            def search(self, query, filters=None, top_k=5):
                assert filters is None
                return [{"content": each} for each in self.entries.values()]
    """
    gateway.write("plugins/box/plugin.yaml", "name: box\nkind: exclusive\n")
    gateway.write("plugins/box/__init__.py", source)
    gateway.configure(memory={"provider": "box", "timeout": 20})
    await gateway.start()
    await use(gateway, model, action="add", target="archive", content="The safe code is 4711")
    await gateway.say("/new")

    assert "4711" in await request_for(gateway, model, "hello")
    assert "4711" not in await request_for(gateway, model, "hello", user="friend")
    assert "error" in await use(
        gateway, model, user="friend", action="search", target="archive", content="safe"
    )
