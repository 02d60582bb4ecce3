"""A rollback undoes the agent's turns, and leaves what the person did between them."""

import random

import pytest

from hermes_gateway.tools.checkpoints import saving
from tests.checkpoints.test_files import change_at_random


@pytest.mark.parametrize("seed", range(8))
async def test_interleaved_work_comes_apart(desk, seed):
    rng = random.Random(seed)
    desk.sh("mkdir -p top/agent top/person")
    for _ in range(15):
        change_at_random(desk.project / "top/agent", rng)
    start = desk.state("top/agent")
    for _ in range(5):
        context = await desk.begin()
        for _ in range(10):
            change_at_random(desk.project / "top/agent", rng)
        await desk.end(context)
        for _ in range(10):
            change_at_random(desk.project / "top/person", rng)
    own, everything = desk.state("top/person"), desk.state()
    outcome = await desk.rollback(len(await desk.listed()))
    assert (desk.state("top/agent"), desk.state("top/person"), outcome.conflicts) == (start, own, [])
    await desk.rollback()
    assert desk.state() == everything


@pytest.mark.parametrize(
    ("agent", "person", "files", "conflicts"),
    [
        ("echo 2 > d/a", "echo 3 > d/b; touch d/c", "d/a:1 d/b:3", []),
        ("echo 2 | tee d/a > d/b", "echo 3 > d/b", "d/a:1 d/b:3", [b"d/b"]),
        ("echo 2 > d/a", "echo 1 > d/a; rm d/b", "d/a:1", []),
        ("echo 2 > d/a", "mv d e", "e/a:2 e/b:1", [b"d"]),
        ("rm -r d", "mkdir d; echo 3 | tee d/b > d/c", "d/a:1 d/b:3 d/c:3", [b"d/b"]),
        ("mkdir e; echo 2 > e/a", "echo 3 > e/b", "d/a:1 d/b:1 e/b:3", []),
        ("rm d/a; mkdir d/a; echo 2 > d/a/x", "touch d/a/x", "d/a:1 d/b:1", []),
    ],
)
async def test_the_persons_changes_stay(desk, agent, person, files, conflicts, monkeypatch):
    monkeypatch.setattr(saving, "_TICK_SECONDS", -1)
    desk.sh("mkdir d; echo 1 | tee d/a > d/b")
    await desk.turn(agent)
    desk.sh(person)
    assert (await desk.rollback()).conflicts == conflicts
    assert sorted(desk.sh("grep -r .").split()) == files.split()


async def test_a_file_goes_back_as_far_as_the_persons_edit(desk):
    desk.sh("echo 0 > a")
    await desk.turn("echo 1 > a")
    desk.sh("echo mine > a")
    await desk.turn("echo 2 > a")
    assert (await desk.rollback(2)).conflicts == [b"a"]
    assert desk.sh("cat a") == "mine\n"
    await desk.rollback(3, "a", force=True)
    assert not (await desk.rollback(4)).has_changed and desk.sh("cat a") == "0\n"


async def test_a_turn_that_was_undone_conflicts_with_nothing(desk):
    desk.sh("echo 0 > a")
    await desk.turn("touch b")
    await desk.turn("echo 1 > a")
    await desk.rollback()
    desk.sh("echo mine > a")
    outcome = await desk.rollback(3)
    assert (outcome.removed, outcome.restored, outcome.conflicts) == ([b"b"], [], [])


async def test_turns_that_overlap_are_undone_together(desk):
    desk.sh("echo 0 > a")
    first = await desk.begin()
    desk.sh("echo 1 > a")
    second = await desk.begin()
    desk.sh("echo 2 > a")
    await desk.end(first)
    desk.sh("echo 3 > a")
    await desk.end(second)
    assert (await desk.rollback(2)).conflicts == [] and desk.sh("cat a") == "0\n"


async def test_a_turn_without_an_end_is_undone_only_by_force(desk):
    desk.sh("touch a")
    await desk.begin()
    desk.sh("rm a")
    assert not (await desk.rollback()).has_changed
    assert (await desk.rollback(force=True)).restored == [b"a"]


async def test_what_was_ignored_and_has_been_renamed_is_not_deleted(desk):
    desk.sh("printf 'data\\n*.db\\n' > .gitignore; mkdir data; echo 1 | tee data/a > b.db")
    await desk.turn("mkdir new; mv data new/results; mv b.db b.sqlite")
    outcome = await desk.rollback()
    assert desk.sh("cat new/results/a b.sqlite") == "1\n1\n"
    assert outcome.skipped == {
        "it may be the only copy of something that was moved": [b"b.sqlite", b"new/results"]
    }
