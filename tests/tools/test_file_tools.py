import asyncio
import difflib
import json
import os
import random
import re
import subprocess
import sys

import pytest

from hermes_gateway.config.paths import PACKAGE
from hermes_gateway.config.settings import Terminal
from hermes_gateway.tools.base import ToolError
from hermes_gateway.tools.builtin import read_file, search_worker
from hermes_gateway.tools.builtin.patch_format import apply_hunks, parse_patch
from hermes_gateway.tools.program import python_argv


def test_listing_the_tools_imports_no_heavy_library():
    program = (
        "import sys, hermes_gateway.app.tools, hermes_gateway.cron.tool\n"
        "print([name for name in ('tree_sitter', 'cronsim', 'difflib') if name in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"


async def test_only_files_that_were_changed_are_reported(bench):
    await bench.run("write_file", path="a", content="one\n")
    await bench.run("patch", path="./a", old_string="one", new_string="two")
    with pytest.raises(ToolError, match="does not exist"):
        await bench.run("patch", patch="*** Add File: b\n+new\n*** Delete File: missing")
    await bench.run("read_file", path="a")
    assert bench.changed == ["a", "./a"]


async def test_a_written_file_reads_back_as_numbered_lines(bench):
    written = await bench.run("write_file", path="a/b.txt", content="\ufeffone\r\ntwö\r\nthree")
    assert written == {"bytes_written": 19, "dirs_created": True}
    assert await bench.run("read_file", path="a/b.txt", limit="2", offset=None) == {
        "content": "1|one\n2|twö",
        "total_lines": 3,
        "file_size": 19,
        "truncated": True,
        "is_binary": False,
        "is_image": False,
    }
    (bench.workspace / "x.png").write_bytes(b"\x89PNG\0")
    assert (await bench.run("read_file", path="x.png"))["is_image"]


def test_any_page_of_any_file_is_the_right_one(tmp_path):
    rng = random.Random(1)
    for _ in range(200):
        text = "".join(rng.choices("aé\n", k=rng.randrange(40)))
        size = (tmp_path / "f").write_bytes(text.encode())
        offset, limit, lines = rng.randint(1, 15), rng.randint(1, 15), text.splitlines()
        with (tmp_path / "f").open("rb") as file:
            page = json.loads(read_file.read_page(file, "f", size, offset, limit, 1000, chunk_bytes=7))
        numbered = [f"{number}|{line}" for number, line in enumerate(lines, 1)]
        assert page["content"] == "\n".join(numbered[offset - 1 : offset - 1 + limit])
        assert (page["total_lines"], page["truncated"]) == (len(lines), offset + limit <= len(lines))


async def test_one_huge_line_is_cut(bench):
    (bench.workspace / "f").write_text("x" * 3_000_000)
    page = await bench.run("read_file", path="f")
    assert len(page["content"]) == 100_000 and page["truncated"]


@pytest.mark.parametrize("path", ["fifo", "/dev/zero", ".", "../gateway.db", "soft", "hard", "loop", "a\0"])
async def test_what_would_hang_or_unlock_the_gateway_is_never_opened(bench, path):
    os.mkfifo(bench.workspace / "fifo")
    for name in ("gateway.db", "gateway.db-shm"):
        (bench.home / name).write_text("data")
    (bench.workspace / "soft").symlink_to("../gateway.db-shm")
    (bench.workspace / "hard").hardlink_to(bench.home / "gateway.db")
    (bench.workspace / "loop").symlink_to("loop")
    with pytest.raises(ToolError):
        await bench.run("read_file", path=path)
    with pytest.raises(ToolError):
        await bench.run("patch", path=path, old_string="data", new_string="")
    if not path.startswith("/"):
        with pytest.raises(ToolError):
            await bench.run("write_file", path=path, content="")


async def test_replacing_keeps_line_ends_odd_bytes_and_mode(bench):
    path = bench.workspace / "run.sh"
    path.write_bytes(b"x\r\n" * 10 + b"caf\xe9\r\none\r\ntwo\r\n")
    path.chmod(0o750)
    answer = await bench.run("patch", path="run.sh", old_string="one\ntwo", new_string="1\n2")
    assert path.read_bytes().endswith(b"caf\xe9\r\n1\r\n2\r\n") and path.stat().st_mode & 0o777 == 0o750
    assert "@@ -9,5 +9,5 @@" in answer["diff"] and answer["files_modified"] == [str(path)]
    with pytest.raises(ToolError, match="10 times"):
        await bench.run("patch", path="run.sh", old_string="x", new_string="y")
    await bench.run("patch", path="run.sh", old_string="x", new_string="y", replace_all=True)
    assert b"x" not in path.read_bytes()


async def test_parallel_edits_of_one_file_all_land(bench):
    (bench.workspace / "f").write_text("abcdefgh")
    await asyncio.gather(
        *(bench.run("patch", path="f", old_string=c, new_string=c.upper()) for c in "abcdefgh")
    )
    assert (bench.workspace / "f").read_text() == "ABCDEFGH"


async def test_a_patch_changes_all_its_files_or_none(bench):
    def contents():
        return {path.name: path.read_text() for path in bench.workspace.iterdir()}

    (bench.workspace / "old").write_text("def a():\n  pass\n\ndef b():\n  pass\n")
    (bench.workspace / "gone").write_text("bye\n")
    before = contents()
    text = (
        "*** Begin Patch\n*** Add File: new\n+hello\n*** Delete File: gone\n"
        "*** Update File: old\n*** Move to: moved\n@@ def b():\n-  pass\n+  return 1\n*** End Patch\n"
    )
    with pytest.raises(ToolError, match="several places"):
        await bench.run("patch", mode="patch", patch=text.replace(" def b():", ""))
    assert contents() == before
    await bench.run("patch", mode="patch", patch=text)
    assert contents() == {"new": "hello\n", "moved": "def a():\n  pass\n\ndef b():\n  return 1\n"}


def test_the_hunks_of_any_diff_rebuild_the_new_file():
    rng = random.Random(2)
    for _ in range(300):
        old = [f"line {n}" for n in range(rng.randint(1, 30))]
        new = [line for kept in old for line in rng.choices([[kept], [], [kept, "new"]], [8, 1, 1])[0]]
        hunks = list(difflib.unified_diff(old, new, lineterm=""))[2:]
        [section] = parse_patch("\n".join(["*** Update File: f", *hunks]))
        end = rng.choice(["\n", "\r\n"])
        assert apply_hunks("".join(s + end for s in old), section) == "".join(s + end for s in new)


async def test_search_by_content_and_by_name(bench):
    await bench.run("write_file", path="src/a.py", content="one\nneedle\nthree\n")
    await bench.run("write_file", path="b.txt", content="needle\n" * 6)
    os.mkfifo(bench.workspace / "fifo")

    async def search(**arguments):
        return await bench.run("search_files", **{"pattern": "^need", **arguments})

    match = {"path": "src/a.py", "line": 2, "content": "needle"}
    assert await search(file_glob="*.{py,js}") == {"total_count": 1, "matches": [match]}
    assert (await search(path="src", context=1))[
        "matches_text"
    ] == "src/a.py\n  1- one\n  2: needle\n  3- three"
    page = await search(limit=5, offset=1)
    assert page["total_count"] == 7 and page["truncated"] and page["matches_text"].startswith("b.txt\n  2: ")
    assert (await search(output_mode="count"))["counts"] == {"b.txt": 6, "src/a.py": 1}
    assert (await search(pattern="**/*.py", target="files"))["files"] == ["src/a.py"]
    with pytest.raises(ToolError, match="not a valid regular expression"):
        await search(pattern="(")


def test_a_search_in_blocks_finds_what_one_by_line_would(tmp_path):
    rng, path = random.Random(5), tmp_path / "f"
    lines = ["".join(rng.choices("ab ", k=rng.randrange(9))) for _ in range(3000)]
    path.write_text("\n".join([*lines, ""]))
    numbered = list(enumerate(lines, 1))
    for source, around in (
        ("^abab", 0),
        (r"bbb(?!\s)", 0),
        (r"\Aaaa", 0),
        ("^$", 0),
        ("aab$", 2),
        ("bbbb", 30),
    ):
        pattern = re.compile(source, re.MULTILINE)
        with path.open() as file:
            found = list(search_worker.matches_in(file.fileno(), pattern, around, block_chars=50))
        assert found == [
            (n, line, numbered[max(n - 1 - around, 0) : n - 1] + numbered[n : n + around])
            for n, line in numbered
            if pattern.search(line)
        ]


async def test_a_runaway_pattern_is_stopped(bench):
    bench.settings["terminal"] = Terminal(timeout=0.3)
    (bench.workspace / "f").write_text("a" * 60 + "!")
    with pytest.raises(ToolError, match="stopped after"):
        await bench.run("search_files", pattern="(a+)+$")


async def test_the_diff_of_an_edit_anywhere_rebuilds_the_file_at_the_lines_that_it_names(bench):
    chance, path = random.Random(5), bench.workspace / "long.txt"
    for _ in range(60):
        lines = [chance.choice(["", "a", "b\fb", "c" * 700]) for _ in range(chance.choice([0, 2, 9, 40]))]
        lines.insert(chance.randint(0, len(lines)), "marker")
        path.write_text("\n".join(lines) + "\n")
        old, new = chance.choice(["marker\n", "ark"]), chance.choice(["", "a\n", "\n\n", "x\na\n"])

        answer = await bench.run("patch", path="long.txt", old_string=old, new_string=new)

        _, _, heading, *hunk = answer["diff"].removesuffix("\n").split("\n")
        first = int(re.match(r"@@ -(\d+)", heading)[1]) - 1
        removed, added = ([line[1:] for line in hunk if line[0] in signs] for signs in (" -", " +"))
        assert lines[first : first + len(removed)] == removed
        lines[first : first + len(removed)] = added
        assert "".join(f"{line}\n" for line in lines) == path.read_text()


async def test_a_walk_finds_a_hard_link_to_a_secret_however_new(bench):
    (bench.workspace / "notes").mkdir()
    (bench.workspace / "notes/marked").write_text("\ufeffSERVICE")
    assert bench.review("terminal", command="grep -r SERVICE notes") is None

    (bench.workspace / "notes/plain").hardlink_to(bench.home / ".env")

    assert "credentials" in bench.review("terminal", command="grep -r SERVICE notes").reason
    found = await bench.run("search_files", pattern="^SERVICE", output_mode="files_only")
    assert (found["files"], found["skipped_credentials"]) == (["notes/marked"], 1)


def test_the_search_worker_starts_without_the_slow_standard_modules():
    code = (
        f"import sys; sys.path.append({str(PACKAGE.parent)!r}); "
        "import hermes_gateway.tools.builtin.search_worker; print(*sys.modules)"
    )
    loaded = subprocess.run(
        python_argv("-c", code), capture_output=True, text=True, check=True
    ).stdout.split()
    assert "re" in loaded and not {"pathlib", "typing"} & set(loaded)
