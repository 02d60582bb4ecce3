"""What hooks add to messages reaches the model on its turn, and does not pile up."""

import json

import pytest

pytestmark = pytest.mark.slow

NOTING = """
    def handle(event, context):
        text = context["user_message"]
        return "house rules " * 100 if text == "same" else f"PRIVATE {text} " * 200
"""


async def test_notes_do_not_pile_up_and_go_with_their_conversation(gateway, model):
    gateway.add_hook("noting", ["pre_llm_call"], NOTING)
    model.respond = lambda seen: "Done."
    await gateway.start()
    for _ in range(5):
        await gateway.say("same")
        assert "house rules" in model.requests[-1].user_text
    assert str(model.requests[-1].messages).count("house rules") == 200

    for number in range(30):
        await gateway.say(f"n{number}")
        assert f"PRIVATE n{number} " in model.requests[-1].user_text
    assert len(str(model.requests[-1].messages)) < 20_000

    def on_disk():
        return [it.name for it in gateway.home.rglob("*") if it.is_file() and b"PRIVATE n" in it.read_bytes()]

    await gateway.say("/undo")
    assert on_disk()
    session_id = json.loads((await gateway.cli("sessions", "export")).out)["id"]
    await gateway.cli("sessions", "delete", session_id, "--yes")
    assert not on_disk()
