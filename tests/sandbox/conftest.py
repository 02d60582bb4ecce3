import os
import shlex
import subprocess

import pytest

from hermes_gateway.tools.program import Program
from tests.tools.conftest import Bench


class Box(Bench):
    """The executor on a throw-away home, to run the same line inside the sandbox and outside it."""

    def __init__(self, folder):
        super().__init__(folder)
        self.confined = True
        self.environment |= {
            "GIT_AUTHOR_NAME": "Ada",
            "GIT_COMMITTER_NAME": "Ada",
            "EMAIL": "ada@example.org",
        }

    def program(self, line, cwd=None, **options):
        environment = {name: value for name, value in self.environment.items() if value != self.secret}
        cwd = str(cwd or self.workspace)
        return Program(("/bin/bash", "-c", "--", line), environment, cwd, merge_stderr=True, **options)

    async def start(self, line, cwd=None, **options):
        return await self.executor.start_confined(self.program(line, cwd, **options), self.context())

    async def inside(self, line, cwd=None):
        process = await self.start(line, cwd)
        finished = await process.wait(60)
        self.notes = process.notes
        assert "failed to start" not in str(self.notes)
        return finished

    async def output(self, line, cwd=None):
        finished = await self.inside(line, cwd)
        assert finished.code == 0, finished.stdout
        return finished.stdout

    def outside(self, line, cwd=None):
        program = self.program(line, cwd)
        done = subprocess.run(program.argv, env=program.env, cwd=program.cwd, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def plant(self, path, text=None):
        """Write a file, by default with the secret in it. A relative path starts at `~`."""
        path = self.user / path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(self.secret if text is None else text)
        return path

    async def can_read(self, path):
        line = f"cat {shlex.quote(os.fspath(path))}"
        assert self.secret in self.outside(line)
        return self.secret in (await self.inside(line)).stdout


@pytest.fixture
async def box(tmp_path):
    box = Box(tmp_path)
    yield box
    await box.executor.close()
