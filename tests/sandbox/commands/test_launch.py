"""What happens between a line's review and its start."""

import pytest
from msgspec.structs import replace

from hermes_gateway.tools.base import ToolError
from hermes_gateway.tools.shell.launch import Launch


class Recorded:
    """Checkpoints that note for which folders they are asked, and may act at that moment."""

    def __init__(self, meanwhile=lambda: None):
        self.folders, self.meanwhile = [], meanwhile

    async def before_change(self, folders, context, outlasts_turn=False):
        self.folders.append(list(folders))
        self.meanwhile()


async def run(bench, checkpoints, **arguments):
    return await bench.tool("terminal").run(arguments, replace(bench.context(), checkpoints=checkpoints))


async def test_without_the_sandbox_the_repository_or_else_the_workspace_gets_a_checkpoint(bench, repository):
    folder, checkpoints = repository(bench.user / "code/app"), Recorded()
    await run(
        bench, checkpoints, command="for f in *; do cat $f | wc -l; done 2>/dev/null", workdir=str(folder)
    )
    assert checkpoints.folders == []
    await run(bench, checkpoints, command="touch x", workdir=f"{folder}/src")
    await run(bench, checkpoints, command="echo x > y", workdir="~/code")
    await run(bench, checkpoints, command="cd ~/code/app && touch z")
    workspace = str(bench.workspace)
    assert checkpoints.folders == [[str(folder)], [workspace], [workspace, str(folder)]]


@pytest.mark.real
async def test_in_the_sandbox_every_writable_folder_gets_a_checkpoint(bench, repository):
    folder, checkpoints = repository(bench.user / "code/app"), Recorded()
    bench.confined, bench.granted = True, [f"write:{folder}"]
    await run(bench, checkpoints, command="ls")
    await run(bench, checkpoints, command="sh -c ./unknown")
    assert checkpoints.folders == [[str(bench.workspace), str(folder)]]


async def test_a_link_that_is_swapped_after_the_review_keeps_the_line_from_leaving(bench):
    bench.confined = True
    command, link = "df; cat link > copy", bench.workspace / "link"
    assert bench.review("terminal", command=command) is None
    with pytest.raises(ToolError, match="has changed since it was judged"):
        await run(bench, Recorded(lambda: link.symlink_to(bench.home / ".env")), command=command)
    assert not (bench.workspace / "copy").exists()


async def test_a_line_that_needs_a_yes_does_not_start_without_one(bench):
    bench.confined = True
    with pytest.raises(ToolError, match="did not run"):
        await run(bench, Recorded(), command="touch ran", outside_sandbox=True)
    assert not (bench.workspace / "ran").exists()


@pytest.mark.parametrize(
    ("output", "words"),
    [
        (
            'sudo: The "no new privileges" flag is set, which prevents sudo from running as root.',
            "gain rights",
        ),
        ("socket.gaierror: [Errno -3] Temporary failure in name resolution", "no DNS"),
        (
            "fatal: could not read Username for 'https://example.com': terminal prompts disabled",
            "credentials",
        ),
        ("ConnectionRefusedError: [Errno 111] Connection refused", ""),
    ],
)
def test_the_messages_of_common_programs_are_recognised(bench, output, words):
    bench.confined = True
    hint = Launch("./deploy", str(bench.workspace), False, bench.context()).hint(1, output)
    assert words in hint and bool(words) == ("outside_sandbox" in hint)
