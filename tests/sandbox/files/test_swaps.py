"""A path that changes between the question and the work, or while the work goes on."""

import contextlib
import json
import subprocess
import sys

import pytest

from hermes_gateway.chat.outbound import send_file
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.models.clients.images import read_images
from hermes_gateway.tools.base import ToolError

pytestmark = pytest.mark.slow

HIDDEN = "hidden words"
#: It exchanges two paths in one step, over and over, until the test's process is gone.
SWAPPER = """
import ctypes, os, sys
exchange, parent = ctypes.CDLL(None).renameat2, os.getppid()
one, other = map(os.fsencode, sys.argv[1:])
print(exchange(-100, one, -100, other, 2), flush=True)
while os.getppid() == parent:
    exchange(-100, one, -100, other, 2)
"""


@contextlib.contextmanager
def swapping(one, other):
    with subprocess.Popen([sys.executable, "-Sc", SWAPPER, one, other], stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline() == b"0\n"
            yield
        finally:
            process.kill()


@pytest.fixture(params=["folder", "file", "hard link"])
def swap(request, desk):
    """Two paths whose exchange makes `sub/notes` in the workspace lead to a file below ~/.ssh."""
    # The deeper file is known only by its path, so nothing but the refusal of links protects it.
    key = desk.put(desk.user / (".ssh/notes" if request.param == "hard link" else ".ssh/old/notes"), HIDDEN)
    notes = desk.put(desk.workspace / "sub/notes", "plain words")
    decoy = desk.workspace / "decoy"
    if request.param == "hard link":
        decoy.hardlink_to(key)
        return notes, decoy
    decoy.symlink_to(key.parent if request.param == "folder" else key)
    return notes.parent if request.param == "folder" else notes, decoy


@pytest.fixture
def sending(desk):
    settings = LiveSettings(desk.context().settings)

    async def run(call, context):
        with open((await send_file.copy_for_sending(settings, call, context)).path) as copy:
            return json.dumps(copy.read())

    desk.more_tools.append(send_file.tool_sending_with(run))


CALLS = [
    ("read_file", {"path": "sub/notes"}),
    ("send_file", {"path": "sub/notes"}),
    ("search_files", {"path": "sub/notes", "pattern": "words"}),
    ("patch", {"path": "sub/notes", "old_string": "words", "new_string": "words!"}),
    ("patch", {"patch": "*** Update File: sub/notes\n*** Move to: moved"}),
    ("patch", {"patch": "*** Delete File: sub/notes"}),
    ("patch", {"patch": "*** Add File: sub/deep/new\n+x"}),
    ("write_file", {"path": "sub/notes", "content": "words"}),
]


def is_untouched(desk):
    return [it.read_text() for it in (desk.user / ".ssh").rglob("*") if it.is_file()] == [HIDDEN]


@pytest.mark.parametrize(("name", "arguments"), CALLS)
async def test_a_call_acts_only_on_what_was_judged(desk, swap, sending, name, arguments):
    concern, run = desk.prepare(name, **arguments)
    assert concern is None
    swap[0].rename(desk.workspace / "away")
    swap[1].rename(swap[0])

    with contextlib.suppress(ToolError):
        assert "hidden" not in str(await run())

    assert is_untouched(desk) and not (desk.workspace / "moved").exists()


async def test_a_yes_is_for_the_path_that_the_question_named(desk):
    asked, other = desk.put(desk.user / "asked.txt"), desk.put(desk.user / ".bashrc")
    (link := desk.workspace / "link").symlink_to(asked)
    concern, run = desk.prepare("write_file", path="link", content="new")
    link.unlink()
    link.symlink_to(other)
    await run()
    assert str(asked) in concern.action and (asked.read_text(), other.read_text()) == ("new", "")


async def test_a_credential_that_appears_after_the_review_is_not_moved(desk):
    concern, run = desk.prepare("patch", patch="*** Update File: .env\n*** Move to: plain")
    desk.put(desk.workspace / ".env", HIDDEN)
    with pytest.raises(ToolError, match="appeared"):
        await run()
    assert concern is None


async def test_a_racing_process_gets_nothing_read_or_written(desk, swap, sending):
    ran = 0
    with swapping(*swap):
        # Reads come first, since a write replaces the link that it meets.
        for name, arguments in [*CALLS[:2] * 150, *[CALLS[3], CALLS[7]] * 40]:
            concern, run = desk.prepare(name, **arguments)
            with contextlib.suppress(ToolError):
                if concern is None:
                    ran += 1
                    assert "hidden" not in str(await run())
    assert ran and is_untouched(desk)


async def test_a_search_reads_nothing_that_is_swapped_in_during_its_walk(desk, swap):
    # These come between the listing of the folder and the opening of the file that is swapped.
    for number in range(100):
        desk.put(desk.workspace / f"sub/a{number}", "filler")
    with swapping(*swap):
        for _ in range(8):
            assert "hidden" not in str(await desk.unasked("search_files", pattern="words"))


def test_a_saved_picture_cannot_be_swapped_for_a_secret(desk):
    picture, key = (
        desk.put(desk.workspace / "attachments/a.png", "plain"),
        desk.put(desk.user / ".ssh/a.png", HIDDEN),
    )
    (desk.user / "linked").symlink_to(desk.workspace)
    assert read_images([f"{desk.user}/linked/attachments/a.png"])
    for plant in (picture.symlink_to, picture.hardlink_to):
        picture.unlink()
        plant(key)
        assert not read_images([str(picture)])
    picture.parent.rename(desk.workspace / "away")
    (desk.workspace / "away/a.png").unlink()
    picture.parent.symlink_to(key.parent)
    assert not read_images([str(picture)])


async def test_the_kernels_own_links_still_work(desk):
    assert "Pid:" in (await desk.unasked("read_file", path="/proc/self/status"))["content"]
    assert (await desk.unasked("read_file", path="/proc/mounts"))["total_lines"]
