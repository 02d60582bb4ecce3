"""The notations in which models write tool calls. A server without a parser for one leaves it in the text."""

import ast
import json
import re
import warnings
from typing import Any

from hermes_gateway.models.tool_calls.call_markers import MINIMAX, PREFIX, WRAPPER

#: A tool's name and its arguments.
Call = tuple[str, dict[str, Any]]

_NAME = r"(?:functions\.)?([\w-]++)"
_CLOSER = rf"{WRAPPER}|</function>|(?:{MINIMAX})?</{PREFIX}invoke>|<\|(?:call|eom_id|eot_id)\|>|```"
_BETWEEN_CALLS = re.compile(rf"(?:[\s;,]|```tool_\w++|{_CLOSER})*+")
_END_OF_CALL = re.compile(rf"{_CLOSER}|\Z")
#: Each names the tool, and is followed by the arguments.
_HEAD = re.compile(
    "|".join(
        (
            rf"<function={_NAME}>",  # Llama 3.1 and Qwen3-Coder
            rf'(?:{MINIMAX})?<{PREFIX}invoke name="{_NAME}">',  # MiniMax, and DeepSeek from 3.2
            rf"function<｜tool▁sep｜>{_NAME}\s*+```json",  # DeepSeek 3
            # gpt-oss names the tool after its channel or before it.
            rf"(?:<\|start\|>assistant)?(?:<\|channel\|>\w++)? to={_NAME}.{{0,60}}?<\|message\|>",
            rf"{_NAME}(?::\d++)?(?:<\|tool_call_argument_begin\|>|<｜tool▁sep｜>)",  # Kimi and DeepSeek 3.1
            rf"{_NAME}(?:\[CALL_ID\]\w++)?\[ARGS\]",  # Mistral
            rf"{_NAME}(?=\s*+(?:\{{|<arg_key>|</tool_call>))",  # GLM
        )
    )
)
_ARGUMENT = re.compile(
    rf'\s*+<{PREFIX}parameter(?:=| name=")([^">\s]++)[^>]*+>\n?(.*?)\n?</{PREFIX}parameter>'
    r"|\s*+<arg_key>([^<]*+)</arg_key>\s*+<arg_value>(.*?)</arg_value>",
    re.S,
)
_ELEMENT = re.compile(rf"\s*+{MINIMAX}<([^<>/\s]++)>")
_ELEMENT_END = re.compile(rf"(.*?){MINIMAX}</([^<>]++)>", re.S)
_OBJECT = re.compile(r"\s*+(?=\{)")
_GEMMA = re.compile(rf"call:{_NAME}(\{{.*?\}})(?=<tool_call\|>)", re.S)
_NAMED = re.compile(rf'(?:[\[{{\s]++"name": ?"|<function=|<{PREFIX}invoke name="){_NAME}')
_WORDS_AFTER_CALL = re.compile(r"(?:</tool_call>|</function>)\s*+[^\s<]")
_ARGUMENT_KEYS = ("arguments", "parameters", "args")
_LONGEST_PYTHON = 100_000

# Models often put real line breaks inside a string.
_read_json = json.JSONDecoder(strict=False).raw_decode


def read_calls(text: str) -> tuple[list[Call], str]:
    """Return the calls with which the text begins, and the rest of the text."""
    calls: list[Call] = []
    at = 0
    while True:
        between = _BETWEEN_CALLS.match(text, at)
        at = between.end() if between else at
        try:
            more, at = _calls_at(text, at)
        except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            return calls, text[at:]
        calls += more


def broken_call(text: str, is_cut: bool) -> str:
    """Return the tool's name if the text is one call with unreadable arguments, and otherwise ""."""
    named = _NAMED.match(text)
    is_whole = re.search(rf"(?:{WRAPPER}|</function>|[}}\]])\Z", text.rstrip()[-60:])
    return named[1] if named and (is_cut or is_whole) and not _WORDS_AFTER_CALL.search(text) else ""


def _calls_at(text: str, at: int) -> tuple[list[Call], int]:
    if gemma := _GEMMA.match(text, at):
        return [(gemma[1], _gemma_arguments(gemma[2]))], gemma.end()
    if head := _HEAD.match(text, at):
        arguments, at = _arguments_at(text, head.end())
        return [(head[head.lastindex or 0], arguments)], at
    if re.match(r"\[?\s*+\{", text[at : at + 100]):
        value, at = _read_json(text, at)
        listed = value.get("tool_calls", [value]) if isinstance(value, dict) else value
        return [_json_call(entry) for entry in listed], at
    end = _END_OF_CALL.search(text, at)
    source = text[at : end.start() if end else None]
    return _python_calls(source), at + len(source)


def _arguments_at(text: str, at: int) -> tuple[dict[str, Any], int]:
    if opening := _OBJECT.match(text, at):
        return _read_json(text, opening.end())
    if _ELEMENT.match(text, at):
        elements, at = _elements_at(text, at)
        return dict(elements), at
    arguments = {}
    while argument := _ARGUMENT.match(text, at):
        # Every value is text here. The tool's schema gives it its type later.
        name, value = (group for group in argument.groups() if group is not None)
        arguments[name], at = value, argument.end()
    return arguments, at


def _elements_at(text: str, at: int) -> tuple[list[tuple[str, Any]], int]:
    """MiniMax 3 writes each argument as an element of that name, and a list as elements called `item`."""
    elements: list[tuple[str, Any]] = []
    while opening := _ELEMENT.match(text, at):
        inner, at = _elements_at(text, opening.end())
        closing = _ELEMENT_END.match(text, at)
        if not closing or closing[2] != opening[1]:
            raise ValueError("not a call")
        items = [value for name, value in inner if name == "item"]
        elements.append((opening[1], items or dict(inner) or closing[1]))
        at = closing.end()
    return elements, at


def _json_call(entry: Any) -> Call:
    match entry:
        case {"function": dict(inner)}:
            return _json_call(inner)
        case {"tool_name": str(name), "parameters": dict(parameters)}:  # Command R
            return name, parameters
        # A tool's definition has a name and parameters too, but also a description.
        case {"name": str(name), **rest} if rest.keys() <= {*_ARGUMENT_KEYS, "id", "type"}:
            given = next((rest[key] for key in _ARGUMENT_KEYS if key in rest), None)
            arguments = _read_json(given)[0] if isinstance(given, str) else given
            if isinstance(arguments, dict):
                return name.removeprefix("functions."), arguments
    raise ValueError("not a call")


def _python_calls(source: str) -> list[Call]:
    """Llama 3.2 and others write `[look(at="sky")]`. Only literal arguments are read, and nothing is run."""
    if len(source) > _LONGEST_PYTHON or not re.match(r"\[?\s*+\w++\(", source):
        raise ValueError("not a call")
    with warnings.catch_warnings(action="ignore"):
        tree = ast.parse(source.strip(), mode="eval").body
    return [_python_call(node) for node in (tree.elts if isinstance(tree, ast.List) else [tree])]


def _python_call(node: ast.expr) -> Call:
    match node:
        case ast.Call(ast.Name("print"), [inner], []):
            return _python_call(inner)
        case ast.Call(ast.Name(name), [], keywords) if all(keyword.arg for keyword in keywords):
            arguments = {keyword.arg: ast.literal_eval(keyword.value) for keyword in keywords}
            return name, json.loads(json.dumps(arguments))  # This refuses sets and bytes.
    raise ValueError("not a call")


def _gemma_arguments(written: str) -> dict[str, Any]:
    """Gemma 4 writes JSON with bare keys, and with a token of its own around each string."""
    parts = written.split('<|"|>')
    parts[::2] = [re.sub(r"(?<=[{,])\s*+([\w-]++):", r'"\1":', part) for part in parts[::2]]
    parts[1::2] = map(json.dumps, parts[1::2])
    arguments: dict[str, Any] = json.loads("".join(parts))
    return arguments
