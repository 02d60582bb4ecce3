import threading
from types import SimpleNamespace

import pytest

from hermes_gateway.system import process_tree
from hermes_gateway.testing.gateway import GatewayProcess
from hermes_gateway.testing.model import MockModel
from hermes_gateway.testing.ports import reserve_port
from hermes_gateway.testing.telegram import MockTelegram


@pytest.fixture
async def gateway(tmp_path):
    async with GatewayProcess(tmp_path) as process:
        yield process
        print(process.output[-20000:])


@pytest.fixture
def no_sandbox(gateway):
    """Ordinary commands ask, and their answers can be remembered, whether or not bubblewrap is installed."""
    gateway.configure(terminal={"sandbox": False})


@pytest.fixture
async def model(gateway):
    async with MockModel() as mock:
        gateway.use(mock)
        yield mock


@pytest.fixture
async def telegram(gateway, model):
    async with MockTelegram() as mock:
        gateway.use(mock)
        yield mock


@pytest.fixture
def held_kill(monkeypatch):
    """In this process, the kill of a child's tree sets `began`, and goes on when `may_end` is set."""
    held, kill_tree = (
        SimpleNamespace(began=threading.Event(), may_end=threading.Event()),
        process_tree.kill_tree,
    )

    def held_up(*tree):
        held.began.set()
        held.may_end.wait(60)
        kill_tree(*tree)

    monkeypatch.setattr(process_tree, "kill_tree", held_up)
    yield held
    held.may_end.set()


@pytest.fixture
def reserved_port():
    with reserve_port() as port:
        yield port
