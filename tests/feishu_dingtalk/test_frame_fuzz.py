"""No frame, however damaged, ends a connection or costs a later message."""

import json
import random
import sys
from types import SimpleNamespace

import pytest

from hermes_gateway.platforms import transport
from hermes_gateway.platforms.feishu import frames
from hermes_gateway.testing.dingtalk import MESSAGE_TOPIC
from hermes_gateway.testing.waiting import until

ODD_VALUES = [
    None,
    "",
    -1,
    10**400,
    "9" * 400,
    1.5,
    True,
    [],
    {},
    [[{}]],
    "\ud800",
    "{}",
    "[]",
    '{"text": 1}',
]
TOO_DEEP = '{"x":' + "[" * 50_000


@pytest.fixture(autouse=True)
def no_unforeseen_errors(monkeypatch):
    """The last resort would hide from these tests a frame that the adapter's own checks miss."""
    errors = []
    monkeypatch.setattr(transport, "log", SimpleNamespace(exception=lambda _: errors.append(sys.exception())))
    yield
    assert not errors


def damaged_bytes(rng, data):
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        start = rng.randrange(len(data))
        data[start : start + rng.randint(0, 4)] = rng.randbytes(rng.randint(0, 4))
    return bytes(data[: rng.choice([len(data), len(data), rng.randrange(len(data))])])


def damaged_json(rng, value):
    if not isinstance(value, dict) or not value or rng.random() < 0.03:
        return rng.choice(ODD_VALUES)
    key = rng.choice([*value, *(key for key in value if isinstance(value[key], dict) for _ in range(3))])
    rest = {other: value[other] for other in value if other != key}
    return rest if rng.random() < 0.1 else rest | {key: damaged_json(rng, value[key])}


async def still_hears(mock, bot):
    await mock.say("still here")
    await until(lambda: bot.listening.done() or bot.accepted[-1].text == "still here")
    assert not bot.listening.done(), bot.listening.result()
    assert mock.connections == 1


@pytest.mark.parametrize("seed", range(2))
async def test_feishu(feishu, make_bot, monkeypatch, seed):
    rng, bot = random.Random(seed), await make_bot(feishu).listen()
    await feishu.say("look", chat=feishu.group, mention=True, files={"a.png": b"x"})
    await bot.next()

    async def ignore(*_):
        """The mock would hang up on the echo of a damaged frame."""

    monkeypatch.setattr(feishu, "_heard", ignore)
    [socket] = feishu.sockets
    await socket.send_str("text")
    await socket.send_bytes(feishu.frames_of("deep", TOO_DEEP.encode())[0])
    for number in range(400):
        feishu.piece_bytes = rng.choice([200, 2000])
        event = damaged_json(rng, feishu.last_event) if number % 2 else feishu.last_event
        for frame in feishu.frames_of(str(number), json.dumps(event).encode()):
            await socket.send_bytes(frame if number % 2 else damaged_bytes(rng, frame))
    await still_hears(feishu, bot)


@pytest.mark.parametrize("seed", range(2))
async def test_dingtalk(dingtalk, make_bot, seed):
    rng, bot = random.Random(seed), await make_bot(dingtalk).listen()
    await dingtalk.say("look", files={"a.png": b"x"})
    await bot.next()
    [socket] = dingtalk.sockets
    await socket.send_str(TOO_DEEP)
    frame = {
        "type": "CALLBACK",
        "headers": {"topic": MESSAGE_TOPIC},
        "data": json.dumps(dingtalk.last_message),
    }
    for _ in range(200):
        await dingtalk.push("CALLBACK", MESSAGE_TOPIC, damaged_json(rng, dingtalk.last_message))
        await socket.send_json(damaged_json(rng, frame))
        await socket.send_bytes(damaged_bytes(rng, json.dumps(frame).encode()))
    await still_hears(dingtalk, bot)


@pytest.mark.parametrize("seed", range(20))
def test_pieces_join_in_any_order(seed):
    rng, joiner = random.Random(seed), frames.Joiner()
    events = [[rng.randbytes(rng.randint(0, 9)) for _ in range(rng.randint(1, 6))] for _ in range(10)]
    pieces = [
        ({"message_id": str(number), "sum": str(len(event)), "seq": str(index)}, piece)
        for number, event in enumerate(events)
        for index, piece in enumerate(event)
    ]
    rng.shuffle(pieces)
    whole = [payload for piece in pieces if (payload := joiner.add(*piece)) is not None]
    assert sorted(whole) == sorted(map(b"".join, events))
    assert joiner.held_bytes == 0


def test_events_that_never_finish_take_bounded_memory():
    joiner, piece = frames.Joiner(), bytes(1 << 20)
    for number in range(100):
        joiner.add({"message_id": str(number), "sum": "2", "seq": "0"}, piece)
    assert 0 < joiner.held_bytes <= frames.MAX_HELD_BYTES
