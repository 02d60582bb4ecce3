import json
import time
from datetime import UTC, datetime

import aiohttp
import pytest
from msgspec.structs import replace

from hermes_gateway.envelope import Address
from hermes_gateway.platforms import registry
from hermes_gateway.testing.fake import MockFake
from hermes_gateway.testing.waiting import until

ROOM = "!room:example.org"


@pytest.mark.parametrize(
    ("target", "parts"),
    [
        ("", ("", "", "")),
        (" Telegram ", ("telegram", "", "")),
        ("telegram:-100", ("telegram", "-100", "")),
        ("telegram:-100:7", ("telegram", "-100", "7")),
        ("telegram:@news:7", ("telegram", "@news", "7")),
        ("feishu:oc_1:om_2", ("feishu", "oc_1", "om_2")),
        ("discord:#a:b", ("discord", "#a:b", "")),
        ("fake:!room:example.org", ("fake", ROOM, "")),
        ("plugin:!room:example.org:8448", ("plugin", f"{ROOM}:8448", "")),
        ("plugin:!room:example.org:$event", ("plugin", ROOM, "$event")),
        ("plugin:!room:example.org:8448:$event:old.org", ("plugin", f"{ROOM}:8448", "$event:old.org")),
        ("plugin:@ada:localhost", ("plugin", "@ada:localhost", "")),
        ("plugin:!room:[::1]:8448", ("plugin", "!room:[::1]:8448", "")),
        ("plugin:!room:192.0.2.1:8448", ("plugin", "!room:192.0.2.1:8448", "")),
        ("plugin:!serverless:$event", ("plugin", "!serverless", "$event")),
        ("plugin:@ada:1700000000.000100", ("plugin", "@ada", "1700000000.000100")),
        ("plugin:room:topic", ("plugin", "room", "topic")),
    ],
)
def test_a_target_is_split_into_platform_chat_and_thread(target, parts):
    assert registry.parse_target(target) == Address(*parts)


def test_a_spec_decides_how_its_targets_are_split(monkeypatch):
    without_threads = replace(registry.SPECS["fake"], split_target=lambda text: (text, ""))
    monkeypatch.setitem(registry.SPECS, "fake", without_threads)
    assert registry.parse_target("fake:19:abc") == Address("fake", "19:abc")


async def test_every_way_of_sending_reaches_a_chat_whose_id_has_colons(gateway, model, reserved_port):
    secret, target = "a-webhook-secret-0123456789", f"fake:{ROOM}"
    route = {"prompt": "route", "deliver": target, "deliver_only": True}
    extra = route | {"prompt": "extra", "deliver": "fake", "deliver_extra": {"chat_id": ROOM}}
    async with MockFake(gateway) as fake, aiohttp.ClientSession() as http:
        gateway.use(fake)
        gateway.set_env(WEBHOOK_SECRET=secret, WEBHOOK_PORT=str(reserved_port), FAKE_HOME_CHANNEL=ROOM)
        gateway.configure(platforms={"webhook": {"extra": {"routes": {"route": route, "extra": extra}}}})
        await gateway.start()
        await fake.attached()

        async def arrival(text):
            shown = await until(lambda: [each for each in fake.shown if text in each.text], text)
            return shown[0].chat, shown[0].thread

        assert (await gateway.cli("send", "--to", target, "command")).code == 0
        assert await arrival("command") == (ROOM, "")
        await gateway.call("send", target=f"{target}:8448:$event", text="threaded", origin="cli")
        assert await arrival("threaded") == (f"{ROOM}:8448", "$event")
        await gateway.call("send", target="fake", text="homeward", origin="cli")
        assert await arrival("homeward") == (ROOM, "")

        model.will_call("send_message", {"target": target, "message": "by tool"})
        model.will_say("Sent.")
        await gateway.say("Tell the room")
        assert await arrival("by tool") == (ROOM, "")

        model.will_say("the report")
        overdue = datetime.fromtimestamp(time.time() - 60, UTC).isoformat()
        job = {"id": "a", "prompt": "Go", "schedule": "every 1d", "next_run_at": overdue, "deliver": target}
        gateway.write("cron/jobs.json", json.dumps({"jobs": [job]}))
        await gateway.reload()
        assert await arrival("the report") == (ROOM, "")

        for name in ("route", "extra"):
            url = f"http://127.0.0.1:{reserved_port}/webhooks/{name}"
            async with http.post(url, json={}, headers={"Authorization": f"Bearer {secret}"}) as response:
                assert response.status == 202
            assert await arrival(name) == (ROOM, "")
