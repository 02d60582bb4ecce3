"""What an answer may hold besides its text, however large."""

from hermes_gateway.models.base import Message, Request
from hermes_gateway.models.clients.answer import MAX_CONTENT_BYTES
from hermes_gateway.testing.model import Step
from tests.models.test_clients import CHAT, HI, only
from tests.models.test_untidy_output import delta, sse


@only(CHAT)
async def test_a_picture_beside_the_text_does_not_fail_the_answer(server, client):
    picture = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * (12 << 20)}}
    server.will(Step(raw=sse(delta(content="Here.", images=[picture]), "[DONE]")))
    assert (await client.complete(Request("", [HI]))).message.content == "Here."


async def test_reasoning_that_is_too_long_to_keep_does_not_fail_the_answer(server, client):
    server.will_say("Yes.", reasoning="m" * (MAX_CONTENT_BYTES + 1))
    assert (await client.complete(Request("", [HI]))).message == Message("assistant", "Yes.")
