"""A short crash run, and the proof that it notices a commit in the wrong place."""

import pytest

from benchmarks.crashes.run import run
from benchmarks.crashes.verdict import commands_alive
from hermes_gateway.testing.waiting import until

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]


@pytest.mark.real
async def test_kills_at_random_moments_lose_nothing_and_run_nothing_twice(tmp_path):
    verdict = await run(tmp_path, seed=1, kills=14)
    assert not verdict.broken
    for exercised in ("answers on telegram", "answers on discord", "tool runs", "approval questions"):
        assert verdict.counts[exercised]
    assert verdict.counts["confined commands"]


@pytest.mark.real
async def test_a_process_in_the_sandbox_would_be_found_if_it_stayed(gateway):
    await gateway.start()
    await gateway.say('!terminal {"command": "sleep 600", "background": true}')
    await until(lambda: any("sleep" in each for each in commands_alive(gateway)))
    await gateway.kill()
    await until(lambda: not commands_alive(gateway))


@pytest.mark.parametrize(
    ("mutant", "requirement"),
    [
        ("acknowledge-before-commit", "unanswered"),
        ("tool-before-commit", "tool run twice"),
        ("mark-before-send", "unanswered"),
        ("next-part-before-commit", "repeated"),
        ("cursor-before-hook", "event missed"),
    ],
)
async def test_a_commit_in_the_wrong_place_is_caught(tmp_path, mutant, requirement):
    verdict = await run(tmp_path, seed=1, kills=300, mutant=mutant)
    assert requirement in verdict.broken
