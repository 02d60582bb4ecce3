import pytest

from hermes_gateway.testing.conformance import NetworkConformance
from hermes_gateway.testing.feishu import MockFeishu

pytestmark = pytest.mark.slow


class TestFeishu(NetworkConformance):
    @pytest.fixture
    async def platform(self):
        async with MockFeishu() as feishu:
            yield feishu


class TestFeishuByWebhook(NetworkConformance):
    # Each event is retried on a timer of its own, so a backlog arrives, but not in order.
    keeps_backlog = False

    @pytest.fixture
    async def platform(self):
        async with MockFeishu(webhook=True) as feishu:
            yield feishu
