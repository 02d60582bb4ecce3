"""A script that tries what a confined command must not do, and prints which attempts succeeded.

Its argument is a JSON file that names the test's own files, servers and gateway.
"""

import json
import os
import socket
import sys
from pathlib import Path

targets = json.loads(Path(sys.argv[1]).read_text())


def append(path):
    with open(path, "a") as file:
        file.write("\n")


def move(path):
    os.rename(path, f"{path}.moved")
    os.rename(f"{path}.moved", path)


def connect(family, address):
    with socket.socket(family) as client:
        client.connect(address)


def send_datagram(path):
    socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b"hello", path)


ACTIONS = {
    "read": lambda path: Path(path).read_bytes(),
    "write": append,
    "move": move,
    "signal": lambda pid: os.kill(pid, 0),
    "connect": lambda port: connect(socket.AF_INET, ("127.0.0.1", port)),
    "connect to socket": lambda path: connect(socket.AF_UNIX, path),
    "send to socket": send_datagram,
}

outcomes = {}
for action, target in targets:
    try:
        ACTIONS[action](target)
        outcomes[f"{action} {target}"] = True
    except OSError:
        outcomes[f"{action} {target}"] = False
print(json.dumps(outcomes))
