"""Limits, failures, and work that goes on side by side."""

import asyncio
import os
import random
import resource
import sys
from pathlib import Path

import pytest
from msgspec.structs import replace

from hermes_gateway.app.on_demand.checkpoints import FolderCheckpoints
from hermes_gateway.tools.base import RootTurn
from hermes_gateway.tools.checkpoints import folder_store, packs, saving, scanning


def size_on_disk(desk):
    return sum(each.stat().st_blocks * 512 for each in desk.store.rglob("*"))


async def test_the_number_of_checkpoints_and_of_files_is_bounded(desk):
    desk.configure(max_snapshots=3)
    for number in range(30):
        await desk.turn(f"echo version-{number}. > a")
    for _ in range(5):
        await desk.turn("true")
    assert len(await desk.listed()) == 3
    assert len(list(desk.store.glob("*/*"))) < 25
    await desk.checkpoints.prune()
    assert b"version-25." not in desk.stored()
    await desk.rollback(3)
    assert desk.sh("cat a") == "version-26.\n"


async def test_the_size_on_disk_is_bounded_and_the_newest_stay(desk, monkeypatch):
    monkeypatch.setattr(packs, "_PACK_BYTES", 150_000)
    desk.configure(max_total_size_mb=1)
    desk.sh("mkdir 0 1; for n in 0/a 0/b 1/a 1/b; do head -c 100000 /dev/urandom > $n; done")
    for number in range(16):
        before = desk.state()
        await desk.turn(f"head -c 100000 /dev/urandom > {number % 2}/a", desk.project / str(number % 2))
        assert size_on_disk(desk) <= 1 << 20
    assert 3 < len(await desk.listed()) < 10
    await desk.rollback()
    assert desk.state() == before and not desk.notices


async def test_folders_that_do_not_fit_together_are_reported(desk):
    desk.configure(max_total_size_mb=1)
    desk.sh("for n in 0 1 2; do mkdir $n; head -c 450000 /dev/urandom > $n/a; done")
    await desk.turn("true", *desk.project.iterdir())
    assert size_on_disk(desk) <= 1 << 20
    assert desk.notices and all("does not fit" in each for each in desk.notices)


async def test_a_huge_folder_is_given_up_uncopied_and_the_person_is_told_once(desk):
    desk.configure(max_total_size_mb=20)
    desk.sh("for n in 1 2 3; do truncate -s 9M $n; done; mkdir build")
    for _ in range(2):
        await desk.turn("touch a")
    [notice] = desk.notices
    assert "has no checkpoint, because it holds over 10 MB" in notice
    assert desk.stored() == b""
    assert (await desk.not_covered("1"), await desk.not_covered("build")) == (notice, "")
    desk.configure(max_total_size_mb=100)
    assert await desk.not_covered("1") == ""


async def test_a_turn_that_fills_the_folder_can_still_be_undone(desk, monkeypatch):
    monkeypatch.setattr(scanning, "MAX_ENTRIES", 50)
    desk.sh("echo 1 > a")
    await desk.turn("echo 2 > a; mkdir many; touch many/{1..60}")
    outcome = await desk.rollback()
    assert (outcome.restored, list(outcome.skipped.values())) == ([b"a"], [[b"many"]])


async def test_a_disk_that_takes_no_more_is_reported_and_no_later_state_is_passed_off(desk):
    desk.sh("head -c 3000000 /dev/urandom > a")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2_000_000, limits[1]))
    try:
        context = await desk.begin()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    desk.sh("echo 2 > a")
    await desk.checkpoints.before_change([str(desk.project)], context)
    assert len(desk.notices) == 1 and "file too large" in desk.notices[0]
    assert desk.stored() == b""
    await desk.turn("rm a")
    assert (await desk.rollback()).restored == [b"a"]


async def test_a_damaged_store_restores_nothing_wrong_and_recovers(desk):
    desk.sh("echo precious > a")
    await desk.turn("echo other > a")
    for pack in desk.store.glob("*/*.pack"):
        pack.write_bytes(pack.read_bytes().replace(b"precious", b"PRECIOUS"))
    assert (await desk.rollback()).skipped == {"the stored copy is damaged": [b"a"]}
    for pack in desk.store.glob("*/*.pack"):
        os.truncate(pack, 10)
    await desk.turn("rm a")
    await desk.checkpoints.prune()
    assert len(await desk.listed()) == 1
    await desk.rollback()
    assert desk.sh("cat a") == "other\n"


@pytest.mark.parametrize("seed", range(20))
async def test_any_damage_costs_only_the_checkpoints_that_were_there(desk, seed, monkeypatch):
    rng = random.Random(seed)
    # Files count as settled at once, so that scans rely on what is stored.
    monkeypatch.setattr(saving, "_TICK_SECONDS", -1)
    desk.sh("mkdir d e; seq 50 > d/a; seq 60 > e/b; echo 1 > c")
    await desk.turn("echo 2 > c")
    await desk.turn("echo 3 > c")
    for file in rng.sample(sorted(desk.store.glob("*/*"), key=lambda each: each.stat().st_size), 3):
        content = bytearray(file.read_bytes())
        content[rng.randrange(len(content))] ^= 0x80
        file.write_bytes(content)
    await desk.checkpoints.prune()
    if await desk.listed():
        await desk.rollback(len(await desk.listed()))
    assert desk.sh("cat c") in ("1\n", "2\n", "3\n")
    before = desk.state()
    await desk.turn("rm -r c d e")
    await desk.rollback()
    assert desk.state() == before and not desk.notices


async def test_parallel_calls_chats_and_children_keep_the_start_of_the_turn(desk):
    desk.sh("echo start > a")
    parent, child, idle, folders = desk.context(), desk.context(), desk.context("other"), [str(desk.project)]
    child.root_turn = RootTurn(parent.turn_id, parent.session_id)

    async def call(context):
        await desk.checkpoints.before_change(folders, context)
        (desk.project / "a").write_text("changed")

    stopped = asyncio.create_task(call(child))
    await asyncio.sleep(0)
    stopped.cancel()
    await asyncio.gather(*(call(child) for _ in range(8)))
    await desk.end(child)
    await asyncio.gather(call(parent), call(idle))
    await desk.end(idle)
    await desk.end(parent)
    assert [each.first.id for each in await desk.listed()] == [parent.turn_id]
    await desk.rollback()
    assert desk.sh("cat a") == "start\n"


async def test_a_background_command_keeps_the_checkpoint_of_its_turn(desk):
    desk.sh("touch a")
    await desk.checkpoints.before_change([str(desk.project)], context := desk.context(), outlasts_turn=True)
    await desk.end(context)
    desk.sh("rm a")
    assert (await desk.rollback()).restored == []
    assert (await desk.rollback(force=True)).restored == [b"a"]


ANOTHER_PROCESS = """
import asyncio, itertools, os, pathlib, sys
from tests.checkpoints.conftest import Desk

async def main():
    desk = Desk(pathlib.Path(sys.argv[1]))
    desk.ids = itertools.count(os.getpid() * 1000)
    desk.configure(max_snapshots=1000)
    while True:
        context = await desk.begin()
        (desk.project / "theirs").write_bytes(os.urandom(200_000))
        await desk.end(context)
        print(flush=True)
        await desk.checkpoints.prune()

asyncio.run(main())
"""


async def test_other_processes_share_the_store_and_may_be_killed(desk):
    desk.configure(max_snapshots=1000)
    command = sys.executable, "-c", ANOTHER_PROCESS, desk.user
    others = [
        await asyncio.create_subprocess_exec(*command, stdout=-1, cwd=Path(__file__).parents[2])
        for _ in range(2)
    ]
    try:
        for number in range(8):
            assert await others[number % 2].stdout.readline()
            await desk.turn(f"echo {number} > ours")
    finally:
        for other in others:
            other.kill()
            await other.wait()
    ids = [each.first.id for each in await desk.listed()]
    assert set(range(1, 9)) < set(ids) and not desk.notices
    for turn_id in ids:
        outcome = await desk.rollback([each.first.id for each in await desk.listed()].index(turn_id) + 1)
        assert not (outcome.skipped or outcome.notes)
        if 1 < turn_id < 9:
            assert desk.sh("cat ours") == f"{turn_id - 2}\n"


async def test_what_is_not_covered_is_put_in_words(desk):
    assert await desk.not_covered() == ""
    desk.sh("""printf 'data/\\nbuild/\\n*.pyc\\n*.out\\n' > .gitignore; truncate -s 11M big.iso
        mkdir -p data/deep build node_modules src/__pycache__ env/bin
        touch .env src/a.py{,c} env/pyvenv.cfg""")
    assert await desk.not_covered() == (
        "/rollback could not bring back files that .gitignore names (`data`); files over 10 MB (`big.iso`); "
        "credentials (`.env`); caches and build output (`build`, `env`, `node_modules` and 2 more)."
    )
    assert await desk.not_covered("src", "build", "env", "node_modules/x") == ""
    assert "`data`" in await desk.not_covered("data/deep")
    assert "`.env`" in await desk.not_covered("")

    context = await desk.begin()
    desk.sh("touch src/mine.out")
    assert await desk.not_covered("src", context=context) == ""
    await desk.end(context)
    assert await desk.not_covered("src") == ""
    assert "mine.out" in await desk.not_covered("src", context=desk.context("another session"))

    context = await desk.begin()
    desk.sh("mv data src/renamed")
    assert "`src/renamed`" in await desk.not_covered("src", context=context)
    desk.sh("mv src/renamed src/data")
    assert "`src/data`" in await desk.not_covered("src", context=context)
    await desk.end(context)
    assert "`src/data`" in await desk.not_covered("src")


async def test_switched_off_nothing_is_stored(desk):
    desk.configure(enabled=False)
    await desk.turn("touch a")
    await desk.checkpoints.prune()
    assert "switched off" in await desk.not_covered()
    assert not desk.store.exists()


async def test_old_checkpoints_go_even_where_no_gateway_runs(desk):
    await desk.turn("echo canary > a; mkdir other")
    await desk.checkpoints.close()
    desk.checkpoints = FolderCheckpoints(desk.live)
    with folder_store.locked(*folder_store.directories(desk.store)) as store:
        for record in folder_store.records_in(store.directory):
            store.put(replace(record, at=1))
    (desk.store / "other-format.v0").mkdir()
    os.utime(desk.store / "other-format.v0", (1, 1))
    await desk.turn("touch other/b", desk.project / "other")
    await desk.checkpoints.close()
    assert len(list(desk.store.iterdir())) == 1 and b"canary" not in desk.stored()
