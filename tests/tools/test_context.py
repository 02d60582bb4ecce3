"""What a tool can ask of its turn, in a real agent with a mock model."""

import asyncio
import json
from contextlib import asynccontextmanager

import pytest
from msgspec import Struct

from hermes_gateway.agent.tool_calls import INTERRUPTED
from hermes_gateway.agent.tool_services import MAX_STATE_BYTES
from hermes_gateway.app.core import Core
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.config.paths import Home
from hermes_gateway.envelope import Source
from hermes_gateway.platforms.registry import load_settings
from hermes_gateway.store import approvals, archive
from hermes_gateway.store.delegations import ChildTask
from hermes_gateway.testing.gateway import GatewayProcess
from hermes_gateway.testing.model import MockModel
from hermes_gateway.tools.base import Concern, ToolError
from hermes_gateway.tools.calls import result
from hermes_gateway.tools.definition import define_tool
from hermes_gateway.tools.program import Program


class NoArguments(Struct):
    pass


class Rig:
    """An agent with one more tool, `probe`, whose work each test supplies."""

    def __init__(self, files, model):
        self.files, self.model = files, model
        self.core = None

    @asynccontextmanager
    async def running(self, work):
        async def run(_call, context):
            return result(value=await work(context))

        self.core = Core(
            LiveSettings(load_settings(Home(self.files.home))), messenger=None, hook_folders=False
        )
        try:
            await self.core.start()
            probe = define_tool("probe", "Probes.", toolset="probes", arguments=NoArguments, run=run)
            self.core.tools.provide("test", [probe])
            yield
        finally:
            await self.core.close()

    async def probe(self, *later_calls, **options):
        """Run a turn in which the model calls `probe`, and return that call's result."""
        self.model.will_call("probe")
        for call in later_calls:
            self.model.will_call(*call)
        self.turn = self.core.headless_turns.prepare("go", Source("cli", "cli", "ada"), **options)
        await self.core.headless_turns.run(self.turn)
        return json.loads(self.model.requests[-1].tool_results[0])


@pytest.fixture
async def rig(tmp_path):
    async with MockModel() as model:
        files = GatewayProcess(tmp_path)
        files.use(model)
        yield Rig(files, model)


async def test_a_tool_asks_the_person_in_the_middle_of_its_work(rig):
    answers, asked = ["deny", "session"], []

    async def approver(turn, _request, concern):
        # A stored question would make a restart run the call a second time.
        await rig.core.database.commit()
        asked.append((concern.action, approvals.still_open(rig.core.database.reader, turn.id)))
        return answers.pop(0)

    async def work(context):
        await context.person.require_approval(Concern("book it", "it costs money", ("tool:book",)))
        return "booked"

    async with rig.running(work):
        assert "nobody can be asked" in (await rig.probe())["error"]
        assert "did not approve" in (await rig.probe(approver=approver))["error"]
        assert await rig.probe(approver=approver) == {"value": "booked"}
        assert await rig.probe(approver=approver, session=rig.turn.session) == {"value": "booked"}
    assert asked == [("book it", {})] * 2


@pytest.mark.parametrize("ending", ["stop", "shutdown"])
async def test_a_call_that_is_ended_during_its_question_neither_goes_on_nor_runs_again(rig, ending):
    steps, is_asking = [], asyncio.Event()

    async def approver(*_):
        is_asking.set()
        await asyncio.Future()

    async def work(context):
        steps.append("began")
        await context.person.require_approval(Concern("book it", "it costs money"))
        steps.append("booked")

    async with rig.running(work):
        turns = rig.core.headless_turns
        rig.model.will_call("probe")
        turn = turns.prepare("go", Source("cli", "cli", "ada"), approver=approver)
        running = asyncio.create_task(turns.run(turn))
        await is_asking.wait()
        if ending == "stop":
            turn.stop()
            assert (await running).outcome == "stopped"
        else:
            running.cancel()
            await asyncio.wait([running])
            # A turn that has begun is resumed when it is run again.
            assert (await turns.run(turn)).outcome == "answered"
    assert steps == ["began"]
    assert json.loads(turn.session.messages[2].content) == {"error": INTERRUPTED}


async def test_a_child_turn_keeps_its_parents_limit_on_steps_and_meets_the_same_guards(rig):
    sources = []

    def note_source(name, _event, scope):
        if name == "pre_tool_call":
            sources.append(scope.source)

    async def work(context):
        return (await context.children.delegate([ChildTask("the child's task")]))["results"]

    async with rig.running(work):
        rig.core.recorder.subscribe(note_source)
        rig.model.will_call("probe")
        rig.model.will_call("read_file", {"path": "notes.md"})
        turn = rig.core.headless_turns.prepare("go", Source("extension"), max_iterations=1)
        # The work of an extension in the background has no source, so that no `when` filter skips it.
        turn.uow.scope.source = None
        await rig.core.headless_turns.run(turn)
    assert sources == [None, None]
    assert "It used up its 1 steps" in turn.session.messages[2].content


async def test_state_is_bounded_and_needs_a_stored_session(rig):
    keys, contexts = ["first", "first", "second"], []

    async def fill(context):
        contexts.append(context)
        await context.state.put(keys.pop(0), "x" * (MAX_STATE_BYTES // 2))

    async with rig.running(fill):
        assert await rig.probe() == {"value": None}
        session, database = rig.turn.session, rig.core.database
        assert await rig.probe(session=session) == {"value": None}
        assert "at most 256 KiB" in (await rig.probe(session=session))["error"]

        await database.commit(*archive.deletion(database.reader, session.id))
        with pytest.raises(ToolError, match="no session"):
            await contexts[0].state.put("late", 1)


async def test_state_survives_a_restart_and_lasts_as_long_as_its_session(rig):
    async def count(context):
        await context.state.put("calls", (context.state.get("calls") or 0) + 1)
        return context.state.get("calls")

    async with rig.running(count):
        assert await rig.probe() == {"value": 1}
        first = rig.turn.session
    async with rig.running(count):
        assert await rig.probe(session=first) == {"value": 2}
        assert await rig.probe() == {"value": 1}

        database = rig.core.database
        await database.commit(*archive.deletion(database.reader, first.id))
        kept = database.reader.execute("SELECT owner FROM state WHERE key = 'calls'").fetchall()
        assert kept == [(f"session:{rig.turn.session.id}",)]


async def test_a_tool_runs_a_process(rig):
    async def work(context):
        program = Program(("/bin/sh", "-c", 'echo "$WORD $(cat)"'), env={"WORD": "hello"}, stdin=b"there")
        return (await context.executor.start(program).wait(60)).stdout

    async with rig.running(work):
        assert await rig.probe() == {"value": "hello there\n"}
