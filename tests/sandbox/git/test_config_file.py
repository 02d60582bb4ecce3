import random
import subprocess

from hermes_gateway.tools.sandbox.git.config_file import UNREADABLE, read_settings

HEADERS = ("[core]", "[A.b]", '[a "B c"]', '[a  "x\\"\\y"]', '[a.b "c"]')
PIECES = (
    *HEADERS,
    "\n",
    "\n",
    "\r\n",
    "\nkey = ",
    "\nK-2=",
    "\n\tflag\n",
    "v",
    "é",
    " ",
    "\t",
    "\r",
    '"q #"',
)
ODD = ('"', "\\\n", "\\\r\n", "\\n", "\\\\", '\\"', "#c", ";c\\", "=", "\\", "\x0b", "\x0c", "\0", "[", "]")


def test_settings_are_read_as_git_reads_them(tmp_path):
    chance, compared = random.Random(7), 0
    for _ in range(500):
        text = (
            chance.choice(HEADERS)
            + "\nk="
            + "".join(chance.choices(PIECES * 2 + ODD, k=chance.randrange(12)))
        )
        (tmp_path / "config").write_bytes(text.encode())
        git = subprocess.run(["git", "config", "-f", tmp_path / "config", "-lz"], capture_output=True)
        ours = read_settings(text)
        if git.returncode:
            assert ours[-1].key == UNREADABLE, repr(text)
        elif ours[-1].key != UNREADABLE:
            listed = [entry.partition("\n") for entry in git.stdout.decode().split("\0")[:-1]]
            theirs = [(key, (value if has_value else "true").split()) for key, has_value, value in listed]
            # Versions of Git differ in which kind of space they keep inside a value.
            assert [(each.key, each.value.split()) for each in ours] == theirs, repr(text)
            cut = chance.choice(ours)
            rest = read_settings(text[: cut.start] + text[cut.end :])
            assert [each[:2] for each in rest] == [each[:2] for each in ours if each is not cut]
            compared += 1
    assert compared > 200
