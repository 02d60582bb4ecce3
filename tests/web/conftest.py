import pytest

from tests.tools.conftest import bench as plain_bench  # noqa: F401
from tests.waysout.conftest import chat, collector, site  # noqa: F401
from tests.web.services import SearchServices


@pytest.fixture
def bench(plain_bench):  # noqa: F811
    plain_bench.add_to_report = plain_bench.notices.append
    return plain_bench


@pytest.fixture
async def services():
    async with SearchServices().running() as running:
        yield running
