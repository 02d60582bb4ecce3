import asyncio

from hermes_gateway.platforms.command_menu import keep_published
from hermes_gateway.testing.waiting import until


async def test_the_menu_is_published_again_after_a_failure_and_after_a_change():
    may_differ, outcomes = asyncio.Event(), [False, True, True]

    async def publish():
        return outcomes.pop(0)

    keeping = asyncio.create_task(keep_published(publish, may_differ, pause=0))
    await until(lambda: len(outcomes) == 1, "the attempt after the failure")
    may_differ.set()
    await until(lambda: not outcomes, "the attempt after the change")
    assert keeping.cancel(), "it made an attempt for which there was no reason"
