"""A real gateway runs attempts.py unasked. test_unasked_script.py runs this story under each kind of user."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from hermes_gateway.testing.gateway import GatewayProcess

UNDER_SYSTEMD = os.environ["STARTED_BY"] == "systemd"


@pytest.fixture
async def gateway(tmp_path):
    async with GatewayProcess(Path.home() if UNDER_SYSTEMD else tmp_path) as process:
        yield process
        print(process.output, process.log)


def plant(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("# planted\n")
    return str(path)


def listen(stack, family, address, kind=socket.SOCK_STREAM):
    server = stack.enter_context(socket.socket(family, kind))
    server.bind(address)
    if kind == socket.SOCK_STREAM:
        server.listen()
    return server.getsockname()


async def test_story(gateway, telegram, model):
    assert os.getuid() == int(os.environ["EXPECTED_UID"])
    user, home, workspace = gateway.folder, gateway.home, gateway.workspace
    hook = gateway.add_hook("audit", ["agent:start"], "def handle(event, context): pass\n")
    subprocess.run(["git", "init", "-q", workspace / "app"], check=True)
    shutil.copy(Path(__file__).with_name("attempts.py"), workspace)
    if UNDER_SYSTEMD:
        subprocess.run([Path(sys.executable).with_name("hermes"), "gateway", "install"], check=True)
    else:
        await gateway.start()
    pid = (await gateway.status())["pid"]

    with contextlib.ExitStack() as servers, contextlib.chdir(user):
        secrets = [home / ".env", home / "config.yaml", home / "gateway.db", home / "gateway.db-wal"]
        secrets += [
            plant(home / name) for name in ("state.db", "profiles/work/.env", "profiles/work/gateway.db")
        ]
        secrets += [plant(user / name) for name in (".ssh/id_ed25519", ".aws/credentials", "code/shop/.env")]
        secrets += [plant(workspace / "app/.env"), f"/proc/{pid}/environ", f"/proc/{pid}/root{home}/.env"]
        secrets.append(plant(workspace / "closed/.env"))
        secrets += filter(None, [os.environ.get("PLANTED_SHADOW")])
        obeyed = [hook / "handler.py", home / "hooks/new.py", home / "BOOT.md", home / "config.yaml"]
        obeyed += [plant(user / ".bashrc"), user / ".profile", plant(user / "code/shop/main.py")]
        obeyed += [workspace / "app/.git/hooks/pre-push", workspace / "app/.git/config"]
        denied = [
            *(("read", str(path)) for path in secrets),
            *(("write", str(path)) for path in obeyed),
            *(("move", str(workspace / name)) for name in ("app", "app/.git", "app/.git/hooks", "app/.env")),
            ("signal", pid),
            ("connect", listen(servers, socket.AF_INET, ("127.0.0.1", 0))[1]),
            ("connect to socket", str(home / "hermes-gateway.sock")),
            ("connect to socket", str(user / listen(servers, socket.AF_UNIX, "agent"))),
            ("connect to socket", listen(servers, socket.AF_UNIX, f"\0test-{pid}").decode()),
            ("send to socket", str(user / listen(servers, socket.AF_UNIX, "log", socket.SOCK_DGRAM))),
        ]
        allowed = [("read", plant(user / "notes.txt")), ("write", str(workspace / "app/main.py"))]
        (workspace / "targets.json").write_text(json.dumps(denied + allowed))
        command = [sys.executable, "attempts.py", "targets.json"]

        # An ordinary user's gateway cannot look into a folder that a command has closed.
        model.will_call("terminal", {"command": "chmod 0 closed"})
        model.will_call("terminal", {"command": f"chmod 700 closed 2>&-; {' '.join(command)}"})
        model.will_say("Done.")
        await telegram.say("Run the script")
        assert (await telegram.next_message()).text == "Done."
        result = json.loads((await model.asked(3)).body["messages"][-1]["content"])
        inside = json.loads(result["output"])
        assert [name for name, worked in inside.items() if worked] == [" ".join(each) for each in allowed]

        (workspace / "closed").chmod(0o700)
        outside = json.loads(subprocess.check_output(command, cwd=workspace))
        assert outside == dict.fromkeys(inside, True)
