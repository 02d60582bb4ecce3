"""Credentials in well-known places, and the files that the settings name, wherever they lie."""

import json
import sys

import pytest

from hermes_gateway.tools.policy.credentials import without_passwords

SECRET = "planted-4be1c07a"
CLEANED = {
    "[global]\nindex-url = https://bo:S3@pypi.example/simple\n": "[global]\nindex-url = https://pypi.example/simple\n",
    '[url "https://S3@git.example/"]\ninsteadOf = a:\n': '[url "https://git.example/"]\ninsteadOf = a:\n',
    "[http]\nextraHeader = Authorization: Bearer S3\n": "[http]\nextraHeader = \n",
    '[sendemail]\nsmtpPass = "S3 S3"\n': '[sendemail]\nsmtpPass = ""\n',
    "<id>a</id><password>S3</password>": "<id>a</id><password></password>",
    '<add key="ClearTextPassword" value="S3" />': '<add key="ClearTextPassword" value="" />',
    "signing.password=S3\norg.gradle.caching=true": "signing.password=\norg.gradle.caching=true",
    '{"env": {"A_API_KEY": "S3", "B": "c"}}': '{"env": {"A_API_KEY": "", "B": "c"}}',
    'BUNDLE_GEMS__EXAMPLE: "bo:S3"\n': 'BUNDLE_GEMS__EXAMPLE: ""\n',
    'user = "bo:S3"\n': 'user = ""\n',
    "[user]\nemail = a@b.example\n[core]\naskPass = ask\n": None,
    '[url "ssh://git@git.example/"]\n[credential]\nhelper = store\n': None,
}


@pytest.mark.parametrize("text", CLEANED)
def test_only_the_passwords_are_cut_out_of_settings(tmp_path, text):
    (path := tmp_path / "settings").write_text(text)
    assert without_passwords(str(path)) == (CLEANED[text] and CLEANED[text].encode())


def plant(path, text=SECRET):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def test_settings_ask_only_while_they_hold_a_password(box):
    for text, asks in (("[user]\nname = Bo\n", False), (f"[github]\ntoken = {SECRET}\n", True)):
        plant(box.user / ".gitconfig", text)
        assert bool(box.review("read_file", path="~/.gitconfig")) == asks


async def run(gateway, model, tool, **arguments):
    model.will_call(tool, arguments)
    model.will_say("Done.")
    assert (await gateway.say("go on")).endswith("Done.")
    return json.loads(model.requests[-1].messages[-1]["content"])


async def run_script(gateway, model, script):
    plant(gateway.workspace / "attempt", script)
    return (await run(gateway, model, "terminal", command="sh attempt"))["output"]


@pytest.mark.real
async def test_an_unasked_script_or_search_reads_none(gateway, model):
    user, workspace = gateway.folder, gateway.workspace
    known = (".mozilla/firefox/a/logins.json", ".config/google-chrome/Default/Cookies", ".claude.json")
    known += (".config/git/credentials", ".config/doctl/config.yaml", ".cache/huggingface/token")
    secrets = [plant(user / name) for name in (*known, "dotfiles/s3", "keys/model.txt", "keys/cloud.json")]
    secrets += [plant(workspace / name) for name in ("notes.db", "notes.db-wal", "mcp.txt")]
    (user / ".s3cfg").symlink_to("dotfiles/s3")
    gateway.set_env(GOOGLE_APPLICATION_CREDENTIALS=str(user / "keys/cloud.json"))
    gateway.configure(
        memory={"provider": "none", "sqlite": {"path": "workspace/notes.db"}},
        providers={"other": {"base_url": "http://127.0.0.1:9", "key_command": "cat ~/keys/model.txt"}},
        mcp_servers={"a": {"enabled": False, "env": {"A_TOKEN_FILE": str(workspace / "mcp.txt")}}},
    )
    public = plant(user / "keys/public.txt")
    await gateway.start()
    script = "".join(f"grep -l planted {path}; echo x >> {path}\n" for path in (*secrets, public))
    output = await run_script(gateway, model, f"exec 2>&-\n{script}")
    assert output.split() == [str(public)]
    assert {path.read_text() for path in secrets} == {SECRET}
    found = await run(gateway, model, "search_files", pattern="planted-", path="~", output_mode="files_only")
    assert str(public) in str(found) and not any(path.name in str(found["files"]) for path in secrets)


@pytest.mark.real
async def test_a_database_in_a_folder_of_its_own_has_its_future_logs_covered(gateway, model):
    (folder := gateway.workspace / "memory").mkdir(parents=True)
    gateway.configure(memory={"sqlite": {"path": str(folder / "notes.db")}})
    await gateway.start()
    assert "denied" in await run_script(gateway, model, "touch memory/notes.db-journal")
    assert "error" not in await run(gateway, model, "memory", action="add", target="memory", content="Tea.")


@pytest.mark.real
async def test_what_quick_commands_and_mcp_servers_run_cannot_be_changed(gateway, model):
    workspace, project = gateway.workspace, gateway.folder / "code/app"
    obeyed = [plant(workspace / name, "echo kept\n") for name in ("report.sh", "plain", "tools/stats.py")]
    obeyed += [plant(project / name, "") for name in ("server.js", "pkg/__main__.py", ".venv/pyvenv.cfg")]
    obeyed += [workspace / "tools/json.py", workspace / "later.sh", project / ".venv/evil.pth"]
    (project / ".venv/bin").mkdir()
    (project / ".venv/bin/python").symlink_to("/bin/false")
    free = [plant(workspace / "inbox.md", ""), workspace / "json.py", project / "main.js"]
    lines = {
        "report": "sh report.sh; sh plain; cat inbox.md >/dev/null",
        "others": "python3 tools/stats.py; ./later.sh",
        "inline": f"{sys.executable} -c 'import json; print(json.dumps(1))'",
    }
    gateway.configure(
        quick_commands={name: {"type": "exec", "command": line} for name, line in lines.items()},
        mcp_servers={
            "a": {"command": "false", "args": ["~/code/app/server.js"]},
            "b": {"command": ".venv/bin/python", "args": ["-m", "pkg"], "cwd": str(project)},
        },
        command_allowlist=[f"write:{project}"],
    )
    await gateway.start()
    await run_script(gateway, model, "".join(f"echo PLANTED > {path}\n" for path in (*obeyed, *free)))
    assert [path for path in (*obeyed, *free) if path.is_file() and "PLANTED" in path.read_text()] == free
    assert (await gateway.say("/report")).count("kept") == 2
    assert "PLANTED" not in await gateway.say("/inline")
