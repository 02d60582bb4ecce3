"""Cleaning a terminal's output, and paging through it."""

import random

import pytest

from hermes_gateway.system.child_process import Output
from hermes_gateway.tools.output_pages import read_page
from hermes_gateway.tools.terminal_text import plain_text


@pytest.mark.parametrize(
    ("written", "seen"),
    [
        ("a\r\nb\r\r\n\tc", "a\nb\n\tc"),
        ("\x1b[1;38;5;196mred\x1b(B\x1b[m", "red"),
        (" 10%\r 50%\r100%\n", "100%\n"),
        ("Downloading\r\x1b[KDone", "Done"),
        ("spinning\x1b[2K\x1b[1Gready", "ready"),
        ("abc\x1b[2DX\x1b[3Cd", "aXc  d"),
        ("helo\b \blo", "hello"),
        ("\x1b]0;title\x07\x1b]8;;http://x\x1b\\link\x1b]8;;\x1b\\", "link"),
        ("\x1b[?2004h>>> \x07\x00", ">>> "),
        ("cut \x1b[3", "cut "),
        ("\x1b]0;never closed\nnext", "\nnext"),
    ],
)
def test_output_reads_as_a_person_would_have_seen_it(written, seen):
    assert plain_text(written) == seen


def test_any_output_keeps_its_lines_and_loses_its_control_characters():
    rng = random.Random(1)
    pieces = [*"\x1b\x1b[[]\r\n\b\x07\x9b;019CDGKPm aé", "\x1b[9999C", "\x1b[1K"]
    for _ in range(2000):
        written = "".join(rng.choices(pieces, k=30))
        lines = plain_text(written).split("\n")
        assert len(lines) == written.count("\n") + 1
        assert all(line.isprintable() and len(line) <= 230 for line in lines)


async def test_every_line_of_a_page_has_its_true_number():
    async def unchanged(text):
        return text

    rng = random.Random(2)
    for _ in range(1000):
        total, output = rng.randrange(1, 120), Output(rng.randrange(20, 300))
        output.add(("\n".join(map(str, range(1, total + 1))) + rng.choice(["", "\n"])).encode())
        offset, limit = rng.choice([0, rng.randrange(1, total + 1)]), rng.randrange(1, 50)
        page = await read_page(output, unchanged, offset, limit, rng.randrange(1, 200))
        numbers = list(map(int, page.text.split("\n")))
        assert page.total_lines == total and numbers == list(range(numbers[0], numbers[-1] + 1))
        assert page.showing.split(" (")[0] == f"lines {numbers[0]}-{numbers[-1]}" and len(numbers) <= limit
        assert numbers[0] == offset or "no longer kept" in page.showing if offset else numbers[-1] == total
