import asyncio
import re
from pathlib import Path

import pytest

from hermes_gateway.testing.model import Step

#: The conversations of one round, and what their tool results add up to.
ROUND, ROUND_MB = 150, 13.5


@pytest.mark.slow
async def test_memory_levels_off_over_600_conversations_with_large_tool_results(gateway, model):
    gateway.write("workspace/big.txt", ("x" * 199 + "\n") * 450)
    sizes = []

    def respond(seen):
        model.requests.clear()
        sizes.extend(map(len, seen.tool_results))
        return "Read." if seen.tool_results else Step(calls=[("read_file", {"path": "big.txt"})])

    async def converse(numbers):
        for number in numbers:
            assert (await gateway.say("read it", user=f"u{number}")).endswith("Read.")
            if number % 5 == 0:
                await gateway.say("/new", user=f"u{number}")

    model.respond = respond
    await gateway.start()
    resident_mb = []
    for first in range(0, 4 * ROUND, ROUND):
        numbers = iter(range(first, first + ROUND))
        await asyncio.gather(*(converse(numbers) for _ in range(4)))
        status = Path(f"/proc/{gateway.process.pid}/status").read_text()
        resident_mb.append(int(re.search(r"VmRSS:\s+(\d+)", status)[1]) / 1024)

    assert sum(sizes) > 4 * ROUND_MB * 10**6
    # Keeping the results would add twice this. The allocator alone adds up to 4 MB.
    assert resident_mb[-1] - resident_mb[1] < ROUND_MB, resident_mb
    # The unit allows a stop 30 s.
    assert await asyncio.wait_for(gateway.stop(), 30) == 0
