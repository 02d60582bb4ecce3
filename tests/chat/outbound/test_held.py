from hermes_gateway.testing.waiting import until
from tests.hooks.recording import extension


async def test_held_messages_cost_a_broken_filter_few_calls_and_leave_in_order(gateway, telegram):
    source = "import os\nhandle = lambda *_: None if os.path.exists('mended') else 1 / 0"
    gateway.add_hook("filter", ["message:outbound"], source)
    await gateway.start()
    texts = [str(number) for number in range(60)]
    for text in texts:
        await gateway.call("send", target=f"telegram:{telegram.owner}", text=text, origin="test")
    await gateway.logged("division by zero hook=filter", len(texts))
    (gateway.folder / "mended").touch()
    texts.append("last")
    await gateway.call("send", target=f"telegram:{telegram.owner}", text="last", origin="test")
    await until(lambda: len(telegram.texts()) > len(texts))
    assert telegram.texts()[1:] == texts
    assert (await extension(gateway, "filter"))["failures"] < 10 * len(texts)
