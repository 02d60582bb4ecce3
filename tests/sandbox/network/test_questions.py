"""Which hosts a command reaches, and what the person is asked about them."""

import asyncio

from hermes_gateway.config.settings import Web
from hermes_gateway.testing.waiting import until
from hermes_gateway.tools.sandbox.network import access, outbound


async def test_parallel_connections_make_one_question_and_nothing_is_looked_up_before_the_yes(rig):
    port, heads = await rig.site()
    rig.answers.clear()
    fetches = asyncio.gather(*(rig.get(f"Site.TEST.:{port}") for _ in range(20)))
    await until(lambda: rig.access.connections == 20 and rig.questions)
    assert rig.lookups == heads == []
    rig.answers.set()

    assert all(answer.endswith("hi") for answer in await fetches)
    (question,) = rig.questions
    assert (question.action, question.grants) == ("make fetch", (f"host:site.test:{port}",))
    assert rig.access.notes == []


async def test_a_denied_host_gets_no_byte_and_no_lookup_and_is_not_asked_about_again(rig):
    port, heads = await rig.site()
    rig.denied.add(f"host:secret.test:{port}")
    for request in (f"GET http://secret.test:{port}/", f"CONNECT secret.test:{port}"):
        answer = await rig.exchange(f"{request} HTTP/1.0\r\n\r\n")
        assert answer.startswith("HTTP/1.1 403") and "did not approve" in answer
    assert rig.lookups == heads == [] and len(rig.questions) == 1
    assert rig.access.notes == [
        f"The connection to secret.test:{port} was refused. The user did not approve this."
    ]


async def test_a_revoked_host_is_asked_about_at_the_next_connection(rig):
    port, heads = await rig.site()
    rig.granted.append(f"host:site.test:{port}")
    await rig.start_proxy()
    assert (await rig.get(f"site.test:{port}")).endswith("hi")
    rig.denied.add(rig.granted.pop())
    assert " 403 " in await rig.get(f"site.test:{port}")
    assert len(heads) == 1


async def test_questions_are_bounded_and_allowed_hosts_do_not_count(rig):
    port, _ = await rig.site()
    rig.granted.append(f"host:early.test:{port}")
    await rig.start_proxy()
    later = [f"later{number}.test:{port}" for number in range(15)]
    rig.granted += [f"host:{each}" for each in later]
    for each in later:
        assert (await rig.get(each)).endswith("hi")

    answers = await asyncio.gather(*(rig.get(f"new{number}.test:{port}") for number in range(30)))
    assert len(rig.questions) == sum(each.endswith("hi") for each in answers) == access.MAX_QUESTIONS
    assert (await rig.get(f"early.test:{port}")).endswith("hi")
    for number in range(2, 30):
        await rig.get(f"127.0.0.{number}:{port}")
    assert len(rig.access.notes) == access.MAX_NOTES


async def test_a_question_outlasts_its_client_whose_request_is_not_sent_late(rig):
    port, heads = await rig.site()
    rig.answers.clear()
    _, writer = await rig.send(f"POST http://site.test:{port}/ HTTP/1.0\r\nContent-Length: 1\r\n\r\nx")
    await until(lambda: rig.questions)
    writer.close()
    await writer.wait_closed()
    before = rig.access.seconds_asking
    await until(lambda: rig.access.seconds_asking > before)

    asyncio.get_running_loop().call_soon(rig.answers.set)
    await rig.access.settled()
    (note,) = rig.access.notes
    assert "is now allowed" in note and "run it again" in note
    await until(lambda: not rig.access.connections)
    assert heads == []
    assert rig.access.seconds_asking == rig.access.seconds_asking > before


async def test_releasing_closes_the_question_and_the_connections(rig):
    port, _ = await rig.site()
    rig.answers.clear()
    reader, _ = await rig.send(f"CONNECT site.test:{port} HTTP/1.0\r\n\r\n")
    await until(lambda: rig.questions)
    await rig.access.release()
    await rig.access.settled()
    assert await reader.read() == b""


async def test_a_private_address_is_refused_unasked_however_it_is_spelled(rig):
    port, heads = await rig.site()
    rig.settings["web"] = Web()
    await rig.start_proxy()
    spellings = "127.0.0.1 127.1 0x7f.1 2130706433 0177.0.0.1 [::ffff:7f00:1] [::1] 0 localhost a.localhost."
    for host in spellings.split():
        answer = await rig.get(f"{host}:{port}")
        assert " 403 " in answer and "web.allowed_addresses" in answer
    assert rig.questions == rig.lookups == heads == []


async def test_the_addresses_of_an_approved_name_are_checked_at_each_connection(rig):
    port, heads = await rig.site(host="127.0.0.2")
    rig.addresses["site.test"] = ["127.0.0.2", "127.0.0.1"]
    assert "Connection refused" in await rig.get(f"site.test:{port}")
    rig.addresses["site.test"] = ["127.0.0.2"]
    assert "127.0.0.2 is a private address" in await rig.get(f"site.test:{port}")
    rig.addresses["site.test"] = []
    assert "could not be reached: Name or service not known" in await rig.get(f"site.test:{port}")
    assert heads == []


async def test_the_machines_own_public_address_is_refused_unless_it_is_allowed(rig, monkeypatch):
    # Loopback stands in for a public address of the machine.
    monkeypatch.setattr(outbound, "may_connect", lambda *_: True)
    port, heads = await rig.site(host="127.0.0.2")
    rig.addresses["site.test"] = ["127.0.0.2"]
    for host in ("127.0.0.2", "site.test"):
        assert "this machine's own address" in await rig.get(f"{host}:{port}")
    assert heads == []

    rig.settings["web"] = Web(allowed_addresses=("127.0.0.2",))
    await rig.start_proxy()
    assert (await rig.get(f"site.test:{port}")).endswith("hi")


async def test_a_long_command_is_cut_between_words(rig):
    port, _ = await rig.site()
    await rig.start_proxy(f"{'word ' * 98}{rig.secret} more")
    await rig.get(f"site.test:{port}")
    assert rig.questions[0].action == f"{'word ' * 98}[and 28 more characters]"
