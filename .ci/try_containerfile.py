"""Run the steps of deploy/Containerfile without a container engine, and then use the result.

The base image is replaced by a minimal Debian of the same release, and a container by a chroot in new PID
and mount namespaces. It needs root and debootstrap. Run it with the version of Python that this release
has, since it downloads the wheels: `python3.13 .ci/try_containerfile.py`.
"""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

PROJECT = Path(__file__).parents[1]


class Image:
    """A root folder, and the settings that the instructions so far have made."""

    def __init__(self, root):
        self.root, self.user, self.folder = root, "root", "/"
        self.environment = {"PATH": "/usr/local/bin:/usr/sbin:/usr/bin"}
        self.build_arguments = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": "/tmp/wheels"}
        self.entrypoint, self.default_arguments, self.health_check = [], [], ""

    def command(self, *words, variables=None, beside=None):
        """As process 1 of a new namespace, or else beside the given process, as `podman exec` does."""
        home = "/root" if self.user == "root" else f"/home/{self.user}"
        settings = self.environment | {"HOME": home} | (variables or {})
        alone = ("unshare", "--pid", "--fork", f"--mount-proc={self.root}/proc")
        return [
            *(("nsenter", "--pid", "--mount", f"--target={beside}") if beside else alone),
            *("chroot", f"--userspec={self.user}:{self.user}", self.root),
            *("env", "-i", "-C", self.folder, *(f"{name}={value}" for name, value in settings.items())),
            *words,
        ]

    def apply(self, instruction, rest):
        match instruction:
            case "FROM":
                self._install_base(rest.rpartition(":")[2].removesuffix("-slim"))
            case "RUN":
                subprocess.run(self.command("sh", "-c", rest, variables=self.build_arguments), check=True)
            case "COPY":
                *sources, target = rest.split()
                destination = Path(f"{self.root}{target}")
                destination.mkdir(parents=True, exist_ok=True)
                for source in (PROJECT / name for name in sources):
                    if source.is_dir():
                        shutil.copytree(source, destination, dirs_exist_ok=True)
                    else:
                        shutil.copy(source, destination)
            case "ARG":
                self.build_arguments.update([rest.split("=", 1)])
            case "ENV":
                self.environment.update([rest.split("=", 1)])
            case "USER":
                self.user = rest
            case "WORKDIR":
                self.folder = rest
            case "ENTRYPOINT":
                self.entrypoint = json.loads(rest)
            case "CMD":
                self.default_arguments = json.loads(rest)
            case "HEALTHCHECK":
                self.health_check = rest.partition(" CMD ")[2]
            case "VOLUME":
                assert Path(f"{self.root}{rest}").is_dir()
            case _:
                sys.exit(f"This script does not know the instruction {instruction}.")

    def _install_base(self, release):
        subprocess.run(["debootstrap", "--variant=minbase", release, self.root], check=True)
        # Downloaded out here, where pip knows this machine's index and certificates.
        download = ("download", "--quiet")
        wanted = ("-c", PROJECT / "constraints.txt", "-d", self.root / "tmp/wheels", PROJECT, "hatchling")
        subprocess.run([sys.executable, "-m", "pip", *download, *wanted], check=True)


def build(root):
    image = Image(root)
    for line in (PROJECT / "deploy/Containerfile").read_text().replace("\\\n", "").splitlines():
        if line and not line.startswith("#"):
            print(f"== {line}", flush=True)
            image.apply(*line.split(" ", 1))
    return image


@contextlib.contextmanager
def running(image):
    """Gives a function that runs a shell command in the container. At the end it is stopped by SIGTERM."""
    container = subprocess.Popen(image.command(*image.entrypoint, *image.default_arguments))
    children = Path(f"/proc/{container.pid}/task/{container.pid}/children")
    first = int(wait_for(children.read_text))

    def inside(script, check=True):
        command = image.command("sh", "-c", script, beside=first)
        return subprocess.run(command, check=check, stdout=subprocess.PIPE, text=True)

    try:
        wait_for(lambda: inside(image.health_check, check=False).returncode == 0)
        yield lambda script: inside(script).stdout
    finally:
        os.kill(first, signal.SIGTERM)
        status = container.wait(30)
    assert status == 0


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not (value := condition()):
        assert time.monotonic() < deadline, "the gateway did not start"
        time.sleep(0.1)
    return value


def use(image):
    subprocess.run(image.command(*image.entrypoint, "config", "set", "approvals.mode", "off"), check=True)
    with running(image) as shell:
        assert "You said: 你好 😀" in shell("hermes fake say '你好 😀'")
        assert "uid=1000(hermes)" in shell("hermes fake say '!(true &); id'")
        shell("hermes gateway restart && hermes backup")
        assert "Z" not in shell("ps -e -o state=")
    with running(image) as shell:
        assert "你好" in shell("hermes sessions search 😀")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        use(build(Path(folder) / "root"))
    print("The steps ran, and the gateway works in their result.")
