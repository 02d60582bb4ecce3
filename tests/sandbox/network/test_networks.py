"""The namespaces, with real commands and clients in them."""

import asyncio
import os
import sys

import pytest
from msgspec.structs import replace

from hermes_gateway.envelope import Source
from hermes_gateway.system.child_process import Child
from hermes_gateway.testing.waiting import until
from hermes_gateway.tools.sandbox.network import networks as module
from hermes_gateway.tools.sandbox.network.networks import SandboxNetworks

pytestmark = pytest.mark.real

BWRAP = "bwrap --ro-bind / / --dev /dev --proc /proc --unshare-user --unshare-pid --die-with-parent"


@pytest.fixture
async def networks():
    networks = SandboxNetworks()
    yield networks
    await networks.close()


async def run(access, command):
    argv = [*access.argv, *BWRAP.split(), "bash", "-c", command]
    return (
        await Child(argv, env={"PATH": os.environ["PATH"], **access.env}, merge_stderr=True).wait(60)
    ).stdout


def namespace_of(access):
    return os.stat(access.argv[2].removeprefix("--net=")).st_ino


def open_namespaces():
    with os.scandir("/proc/self/fd") as entries:
        return sum(os.readlink(entry).startswith("net:") for entry in entries)


async def test_only_those_who_share_approvals_share_a_network(rig, networks):
    async def network(session="one", role="owner", user="ada"):
        context = replace(rig.context(), session_id=session, role=role, source=Source("fake", "chat", user))
        return namespace_of(await networks.attach(context))

    assert len(set(await asyncio.gather(network(), network(), network(user="bob")))) == 1
    others = [network("two"), network(role="guest", user="cy"), network(role="guest", user="di")]
    assert len(set(await asyncio.gather(network(), *others))) == 4


async def test_a_command_has_only_the_proxy_and_no_descriptor_of_the_namespace(rig, networks):
    port, heads = await rig.site()
    access = await networks.attach(rig.context())
    assert (await run(access, "ls /proc/$$/fd; :")).split() == ["0", "1", "2"]
    assert "Connection refused" in await run(access, f"echo >/dev/tcp/127.0.0.1/{port}")
    assert "Failed to connect" in await run(access, f"curl -sS localhost:{port}")
    assert "own proxy address" in await run(access, f"curl -sx 127.0.0.1:61080 site.test:{port}")
    assert heads == []
    assert await run(access, f"curl -sS 127.0.0.1:{port}") == "hi"


async def test_real_clients_use_the_proxy_and_each_question_shows_its_own_command(rig, networks, certificate):
    path, tls = certificate
    (plain, _), (secure, _) = await rig.site(), await rig.site(ssl=tls)
    fetch = "import sys, urllib.request as r; print(r.urlopen(sys.argv[1]).read().decode(), end='')"
    clients = [f"curl -sS --cacert {path}", f'SSL_CERT_FILE={path} {sys.executable} -c "{fetch}"']
    urls = [f"http://site.test:{plain}", f"https://site.test:{secure}"]
    commands = [f"{client} {url}" for client in clients for url in urls]
    accesses = [await networks.attach(rig.context(), command) for command in commands]
    for access, command in zip(accesses, commands, strict=True):
        rig.granted.clear()
        assert await run(access, command) == "hi"
    assert [question.action for question in rig.questions] == commands


async def test_connections_are_bounded(rig, networks, monkeypatch):
    port, _ = await rig.site()
    for limit in ("MAX_CONNECTIONS_EACH", "MAX_CONNECTIONS"):
        with monkeypatch.context() as patch:
            patch.setattr(module, limit, 2)
            access = await networks.attach(rig.context())
            hold = "at=${http_proxy#http://}; at=/dev/tcp/${at/://}; exec 3<>$at 4<>$at"
            assert "Too many connections" in await run(access, f"{hold}; curl -s site.test:{port}")
            await until(lambda: not access.connections)  # noqa: B023
            assert await run(access, f"curl -s site.test:{port}") == "hi"


async def test_networks_are_bounded_and_nothing_stays_open_when_idle(rig, networks, monkeypatch):
    def attach(session):
        return networks.attach(replace(rig.context(), session_id=session))

    monkeypatch.setattr(module, "MAX_NETWORKS", 3)
    monkeypatch.setattr(module, "MAX_IDLE", 1)
    first, second, third = [await attach(session) for session in "abc"]
    with pytest.raises(OSError, match="3 conversations are running commands"):
        await attach("d")
    await first.release()
    fourth = await attach("d")
    assert open_namespaces() == 3
    await second.release()
    await third.release()
    assert open_namespaces() == 2
    await until(lambda: None in networks._networks and open_namespaces() == 3, "the spare")

    monkeypatch.setattr(module, "IDLE_SECONDS", 0.01)
    for access in (await attach("e"), await attach("c")):
        await access.release()
    await until(lambda: open_namespaces() == 1 and not networks._tasks)
    assert await run(fourth, "echo still here") == "still here\n"
    await networks.close()
    assert open_namespaces() == 0
