import json
import subprocess

import pytest

from tests.tools.conftest import bench  # noqa: F401


def run_git(folder, *arguments):
    identity = ("-c", "user.name=t", "-c", "user.email=t@example.com")
    done = subprocess.run(["git", "-C", folder, *identity, *arguments], check=True, capture_output=True)
    return done.stdout.decode().strip()


@pytest.fixture
def git():
    return run_git


@pytest.fixture
def repository():
    """Makes a repository with one commit."""

    def make(folder):
        (folder / "src").mkdir(parents=True)
        (folder / "README.md").write_text("An app.\n")
        (folder / "src/calc.py").write_text("def add(a, b):\n    return a - b\n")
        (folder / ".gitignore").write_text("__pycache__/\nbuild/\ndata/\n*.log\n")
        run_git(folder, "init", "-b", "main")
        run_git(folder, "config", "user.name", "Ada")
        run_git(folder, "config", "user.email", "ada@example.com")
        run_git(folder, "add", "-A")
        run_git(folder, "commit", "-m", "Begin")
        return folder

    return make


class Chat:
    """A person on Telegram, whose agent makes the calls that a test lists."""

    def __init__(self, model, telegram):
        self.model, self.telegram = model, telegram
        self.questions = []

    async def calls(self, *calls, answer="/approve"):
        """Make the calls in one turn, answer each question alike, and return the results."""
        for each in calls:
            self.model.will_call(*each)
        self.model.will_say("Finished.")
        await self.telegram.say("Go on.")
        return await self.until_finished(len(calls), answer)

    async def until_finished(self, count, answer):
        while (message := await self.telegram.next_message()).text != "Finished.":
            if message.buttons:
                self.questions.append(message)
                await self.telegram.say(answer)
        results = [each["content"] for each in self.model.requests[-1].messages if each["role"] == "tool"]
        return [json.loads(each) for each in results[-count:]]

    async def run(self, command, answer="/approve", **options):
        [result] = await self.calls(("terminal", {"command": command, **options}), answer=answer)
        return result


@pytest.fixture
def chat(model, telegram):
    return Chat(model, telegram)
