"""The module that a script imports. Run as a program, it fetches the script from the gateway and runs it.

It runs in the script's process, so it imports nothing of ours and is trusted with nothing. It talks to the
gateway in lines of JSON, over a socket that it inherits.
"""

import itertools
import json
import linecache
import os
import re
import shlex
import sys
import threading
import time
import types
from collections.abc import Callable
from typing import Any, TypeVar

__all__ = [
    *("web_search", "web_extract", "read_file", "write_file", "search_files", "patch", "terminal"),
    *("json_parse", "shell_quote", "retry"),
]

T = TypeVar("T")
Result = dict[str, Any]

#: The longest line that the gateway reads.
MAX_CALL_BYTES = 8 << 20
_SCRIPT_NAME = "<script>"


class _Gateway:
    """The connection to the gateway. Several threads can wait for their calls at once."""

    def __init__(self, descriptor: int) -> None:
        os.set_inheritable(descriptor, False)
        self._descriptor, self._pid = descriptor, os.getpid()
        self._lines = os.fdopen(descriptor, "rb")
        self._sending, self._arrived = threading.Lock(), threading.Condition()
        self._is_reading = False
        self._numbers = itertools.count()
        self._answers: dict[int, str] = {}

    def receive(self) -> Any:
        if not (line := self._lines.readline()):
            raise ConnectionError("The gateway no longer answers this script.")
        return json.loads(line)

    def call(self, name: str, arguments: dict[str, Any]) -> Result:
        if os.getpid() != self._pid:
            raise RuntimeError("Only the script's own process can call tools. Use threads, not processes.")
        number = next(self._numbers)
        request = {"id": number, "name": name, "arguments": arguments}
        line = json.dumps(request, default=os.fspath, ensure_ascii=False, allow_nan=False).encode() + b"\n"
        if len(line) > MAX_CALL_BYTES:
            return {"error": f"The arguments of one call can have at most {MAX_CALL_BYTES >> 20} MiB."}
        with self._sending:
            unsent = memoryview(line)
            while unsent:
                unsent = unsent[os.write(self._descriptor, unsent) :]
        text = self._answer_to(number)
        try:
            answer = json.loads(text)
        except ValueError:
            answer = None
        # A hook may have put any text in place of the result.
        return answer if isinstance(answer, dict) else {"output": text}

    def _answer_to(self, number: int) -> str:
        """Wait for one answer. One waiting thread reads for all, so a script that forks has no extra one."""
        while True:
            with self._arrived:
                self._arrived.wait_for(lambda: number in self._answers or not self._is_reading)
                if number in self._answers:
                    return self._answers.pop(number)
                self._is_reading = True
            try:
                answered, text = self.receive()
                self._answers[answered] = text
            finally:
                with self._arrived:
                    self._is_reading = False
                    self._arrived.notify_all()


_gateway: _Gateway


def _tool(name: str, *parameters: str) -> Callable[..., Result]:
    """Return the function for a tool. The gateway checks the arguments, and fills in their defaults."""

    def call(*values: Any, **arguments: Any) -> Result:
        if len(values) > len(parameters):
            raise TypeError(f"{name}() takes these positional arguments: {', '.join(parameters)}")
        return _gateway.call(name, dict(zip(parameters, values, strict=False), **arguments))

    call.__name__ = call.__qualname__ = name
    return call


web_search = _tool("web_search", "query", "limit")
web_extract = _tool("web_extract", "urls", "char_limit")
read_file = _tool("read_file", "path", "offset", "limit")
write_file = _tool("write_file", "path", "content")
_search_files = _tool(
    "search_files", "pattern", "target", "path", "file_glob", "limit", "offset", "output_mode", "context"
)
patch = _tool("patch", "path", "old_string", "new_string", "replace_all", "mode", "patch")
terminal = _tool("terminal", "command", "timeout", "workdir")


def search_files(*values: Any, **arguments: Any) -> Result:
    """Search as the tool does. That gives many matches only as text, so here they are also listed."""
    answer = _search_files(*values, **arguments)
    if "matches_text" in answer:
        answer["matches"], path = [], ""
        for row in answer["matches_text"].split("\n"):
            if not (numbered := re.match(r"  (\d+)([:-]) ", row)):
                path = row
            elif numbered[2] == ":":
                match = {"path": path, "line": int(numbered[1]), "content": row[numbered.end() :]}
                answer["matches"].append(match)
    return answer


def json_parse(text: str) -> Any:
    """Parse JSON as programs print it, with a byte order mark or control characters in its strings."""
    return json.loads(text.removeprefix("\ufeff"), strict=False)


def shell_quote(text: object) -> str:
    """Return the text as one word of a shell command."""
    return shlex.quote(str(text))


def retry(fn: Callable[[], T], max_attempts: int = 3, delay: float = 2) -> T:
    """Call `fn` until it raises nothing. The delay between attempts doubles each time."""
    for attempt in range(max_attempts - 1):
        try:
            return fn()
        except Exception:
            time.sleep(delay * 2**attempt)
    return fn()


def _run(code: str) -> None:
    """Run the code as `__main__`, with a traceback that shows its lines and none of this function's."""
    sys.modules["hermes_tools"] = sys.modules["__main__"]
    sys.modules["__main__"] = script = types.ModuleType("__main__")
    script.__file__ = _SCRIPT_NAME
    sys.argv[:] = [_SCRIPT_NAME]
    # It comes last, so that a `json.py` in the folder cannot change what an approved script does.
    sys.path.append(os.getcwd())
    linecache.cache[_SCRIPT_NAME] = (len(code), None, code.splitlines(keepends=True), _SCRIPT_NAME)
    try:
        exec(compile(code, _SCRIPT_NAME, "exec"), vars(script))
    except Exception as error:
        import traceback

        traceback.print_exception(type(error), error, error.__traceback__ and error.__traceback__.tb_next)
        sys.exit(1)


if __name__ == "__main__":
    _gateway = _Gateway(int(sys.argv[1]))
    _run(_gateway.receive())
