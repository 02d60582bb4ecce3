import random
from types import SimpleNamespace

import pytest

from hermes_gateway.agent.context.compressor import HEADING, Compressor
from hermes_gateway.agent.context.engine import Fitting
from hermes_gateway.agent.context.plain import plain_messages
from hermes_gateway.agent.session import Session
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.config.paths import Home
from hermes_gateway.models.base import Message, Reply, Usage
from hermes_gateway.platforms.registry import load_settings
from hermes_gateway.testing.model import Seen
from hermes_gateway.testing.model.chat_completions import check_history
from tests.agent.test_window import conversation


class Wordy:
    """Writes more than it is asked to, and takes no more than its window."""

    max_tokens = None

    def __init__(self, context_length):
        self.context_length = context_length

    async def complete(self, request):
        assert len((request.system + request.messages[0].content).encode()) <= self.context_length * 3
        return Reply(Message("assistant", "漢字 " * 20_000), "stop", Usage(), "wordy")


async def no_memory(turn, messages):
    return ""


@pytest.mark.parametrize("seed", range(30))
async def test_any_history_stays_valid_keeps_its_question_and_is_summarised_once(seed, tmp_path):
    chance = random.Random(seed)
    engine = Compressor(LiveSettings(load_settings(Home(tmp_path))), None, no_memory)
    messages, last_turn = conversation(chance)
    turn = SimpleNamespace(
        session=Session(SimpleNamespace(id="", adaptation=None), messages), notes=(), usage=[]
    )
    fitting = Fitting(turn, Wordy(chance.choice([4000, 32_000])))

    turn.session.messages = kept = await engine.compact(fitting)

    check_history(Seen({}, "", plain_messages(kept), []))
    assert [each for each in kept if each.role == "user"][-1].content.startswith(f"turn {last_turn}")
    assert kept[-1] == messages[-1]
    assert sum((each.content or "").startswith(HEADING) for each in kept) == bool(turn.usage)
    assert await engine.compact(fitting) is kept
