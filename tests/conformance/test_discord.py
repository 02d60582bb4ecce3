import pytest

from hermes_gateway.testing.conformance import NetworkConformance
from hermes_gateway.testing.discord import MockDiscord

pytestmark = pytest.mark.slow


class TestDiscord(NetworkConformance):
    @pytest.fixture
    async def platform(self):
        async with MockDiscord() as mock:
            yield mock
