"""Streams with no finish reason, reasoning inside the text, and tool calls written as text."""

import html
import json
import random

import pytest

from hermes_gateway.models.base import Function, Message, ModelError, Progress, Request, ToolCall, ToolSchema
from hermes_gateway.testing.model import Step
from tests.models.test_clients import CHAT, only

LOOK = ToolSchema(
    "look",
    "Looks.",
    {"type": "object", "properties": {"at": {"type": "string"}, "zoom": {"type": "integer"}}},
)
ARGUMENTS = '{"at": "the <sky>", "zoom": 2}'
CALL = f'{{"name": "look", "arguments": {ARGUMENTS}}}'
MARKED = f"<tool_call>\n{CALL}\n</tool_call>"
SEEDS = range(12)


class Watcher:
    """What a live reply would show."""

    def __init__(self):
        self.pieces, self.ever_shown, self.notices = [], "", []
        self.progress = Progress(self._add, None, self.notices.append, self.pieces.clear)

    def _add(self, piece):
        self.pieces.append(piece)
        self.ever_shown += piece


async def answer(server, client, text, history=None, **options):
    watcher = Watcher()
    server.will_say(text, **options)
    reply = await client.complete(Request("", history or [Message("user", "hi")], (LOOK,)), watcher.progress)
    return reply.message, watcher


def sse(*events):
    return "".join(f"data: {it if isinstance(it, str) else json.dumps(it)}\n\n" for it in events).encode()


def delta(**fields):
    return {"choices": [{"delta": fields}]}


async def test_a_whole_stream_needs_no_finish_reason(server, client):
    options = {"calls": [("look", {"at": "sky"})], "reasoning": "private", "without_finish_reason": True}
    message, _ = await answer(server, client, "Looking.", **options)
    assert (message.content, message.tool_calls[0].function.arguments) == ("Looking.", '{"at": "sky"}')
    history = [Message("user", "hi"), message, Message("tool", "blue", tool_call_id=message.tool_calls[0].id)]
    message, _ = await answer(server, client, "Blue.", history, without_finish_reason=True)
    assert (message.content, len(server.requests), server.refused) == ("Blue.", 2, [])


HALF_CALL = delta(tool_calls=[{"index": 0, "function": {"name": "look", "arguments": '{"at": "s'}}])
USAGE = {"usage": {"completion_tokens": 1}}


@only(CHAT)
@pytest.mark.parametrize(
    ("step", "is_whole"),
    [
        (Step(raw=sse(delta(content="Yes."), USAGE)), True),
        (
            Step(
                raw=b'{"choices": [{"message": {"content": "Yes."}}]}',
                headers={"Content-Type": "application/json"},
            ),
            True,
        ),
        (Step(raw=sse(delta(content="Ye"))), False),
        (Step(raw=sse(delta(content="Ye") | USAGE)), False),
        (Step(raw=sse(USAGE, delta(content="Ye"))), False),
        (Step(raw=sse(HALF_CALL, "[DONE]")), False),
        (Step(raw=sse(delta(reasoning_content="Hm"), "[DONE]")), False),
    ],
)
async def test_a_cut_stream_is_still_a_failure(server, client, step, is_whole):
    server.respond = lambda _: step
    asking = client.complete(Request("", [Message("user", "hi")]))
    if is_whole:
        assert (await asking).message.content == "Yes."
    else:
        with pytest.raises(ModelError, match="in the middle"):
            await asking


@only(CHAT)
@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("\n<think>a </thin b</think>\n\nYes.", "Yes."),
        ("<think>a</think><think>b</think>Yes.", "Yes."),
        ("<mm:think>a</mm:think> Yes.", "Yes."),
        (f"<Thinking>{'long ' * 99}</think> {MARKED}</thinking>\nYes.", "Yes."),
        ("<REASONING_SCRATCHPAD>a</REASONING_SCRATCHPAD>\n\n    code", "    code"),
        ("◁think▷a◁/think▷Yes.", "Yes."),
        ("[THINK]a[/THINK]Yes.", "Yes."),
        ("<|channel>thought\na<channel|>Yes.", "Yes."),
        ("<|channel|>analysis<|message|>a<|end|><|start|>assistant<|channel|>final<|message|>Yes.", "Yes."),
        ("<think>a</think>It ends so:\n</think>\nThat is all.", "It ends so:\n</think>\nThat is all."),
        ("<think>never closed", ""),
        ('[Message info: time="Mon 2027-01-04 16:56+00:00" from="ada"]\n\nYes.', "Yes."),
    ],
)
async def test_reasoning_in_tags_is_never_shown(server, client, written, meant):
    for seed in SEEDS:
        message, watcher = await answer(server, client, written, seed=seed)
        assert message.content == watcher.ever_shown == meant, seed


@only(CHAT)
@pytest.mark.parametrize(
    "written",
    [
        *("Musing.</think>\n\nYes.", "Musing\n</mm:think>Yes.", "Musing. </think> Yes."),
        *(
            'I will say "Yes."</think>Yes.',
            "Run `ls`</think>Yes.",
            "Easy 😀</think>Yes.",
            "Musing</think>Yes.",
        ),
    ],
)
async def test_reasoning_with_no_opening_tag_is_taken_back_once_and_then_awaited(server, client, written):
    for seed in SEEDS:
        message, watcher = await answer(server, client, written, seed=seed)
        assert message.content == "".join(watcher.pieces) == "Yes."
        assert seed == 0 or watcher.ever_shown == "Yes."
    pieces = [len((await answer(server, client, "A plain answer."))[1].pieces) for _ in range(6)]
    assert pieces == [1, 1, 1, 1, 1, 3]


FORMS = {
    "bare": CALL,
    "llama": f'<|python_tag|>{{"type": "function", "name": "look", "parameters": {ARGUMENTS}}}',
    "openai": json.dumps(
        {"tool_calls": [{"type": "function", "function": {"name": "look", "arguments": ARGUMENTS}}]}
    ),
    "hermes": MARKED,
    "unclosed": f"<tool_call>{CALL}",
    "smollm": f"<tool_call>[{CALL}]</tool_call>",
    "after reasoning": f"<think>Hm.</think>\n{CALL}",
    "mistral": f"[TOOL_CALLS] [{CALL}]",
    "mistral 2": f"[TOOL_CALLS]look[ARGS]{ARGUMENTS}",
    "lm studio": f"[TOOL_REQUEST]{CALL}[END_TOOL_REQUEST]",
    "llama 3.1": f"<function=look>{ARGUMENTS}</function>",
    "python": '[look(at="the <sky>", zoom=2)]',
    "lfm": "<|tool_call_start|>[look(at='the <sky>', zoom=2)]<|tool_call_end|>",
    "gemma 3": '```tool_code\nprint(look(at="the <sky>", zoom=2))\n```',
    "gemma 4": '<|tool_call>call:look{at:<|"|>the <sky><|"|>,zoom:2}<tool_call|>',
    "qwen coder": "<function=look>\n<parameter=at>\nthe <sky>\n</parameter>\n"
    "<parameter=zoom>\n2\n</parameter>\n</function>\n</tool_call>",
    "glm": "<tool_call>look\n<arg_key>at</arg_key><arg_value>the <sky></arg_value>\n"
    "<arg_key>zoom</arg_key><arg_value>2</arg_value>\n</tool_call>",
    "minimax": '<minimax:tool_call>\n<invoke name="look">\n<parameter name="at">the <sky></parameter>\n'
    '<parameter name="zoom">2</parameter>\n</invoke>\n</minimax:tool_call>',
    "kimi": "<|tool_calls_section_begin|><|tool_call_begin|>functions.look:0<|tool_call_argument_begin|>"
    f"{ARGUMENTS}<|tool_call_end|><|tool_calls_section_end|>",
    "deepseek 3": "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>look\n"
    f"```json\n{ARGUMENTS}\n```<｜tool▁call▁end｜><｜tool▁calls▁end｜>",
    "deepseek 3.2": '<｜DSML｜function_calls><｜DSML｜invoke name="look">'
    '<｜DSML｜parameter name="at" string="true">the <sky></｜DSML｜parameter>'
    '<｜DSML｜parameter name="zoom" string="false">2</｜DSML｜parameter>'
    "</｜DSML｜invoke></｜DSML｜function_calls>",
    "deepseek 4.1": '<｜DSML｜ calls>\n<｜DSML｜ invoke name="look">\n'
    '<｜DSML｜ parameter name="at" string="true">the <sky></｜DSML｜ parameter>\n'
    '<｜DSML｜ parameter name="zoom" string="false">2</｜DSML｜ parameter>\n'
    "</｜DSML｜ invoke>\n</｜DSML｜ calls>",
    "minimax 3": '~<tool_call>\n~<invoke name="look">~<at>the <sky>~</at>~<zoom>2~</zoom>~</invoke>\n'
    "~</tool_call>".replace("~", "]<]minimax[>["),
    "command r": "<|START_THINKING|>Hm.<|END_THINKING|><|START_ACTION|>[\n"
    f'    {{"tool_call_id": "0", "tool_name": "look", "parameters": {ARGUMENTS}}}\n]<|END_ACTION|>',
    "gpt-oss, recipient first": "<|channel|>analysis<|message|>Hm.<|end|>"
    f"<|start|>assistant to=functions.look<|channel|>commentary json<|message|>{ARGUMENTS}<|call|>",
    "gpt-oss": f"<|channel|>commentary to=functions.look <|constrain|>json<|message|>{ARGUMENTS}<|call|>",
}


def calls_in(message):
    return [(call.function.name, json.loads(call.function.arguments)) for call in message.tool_calls]


@only(CHAT)
@pytest.mark.parametrize("form", FORMS)
async def test_a_call_in_the_text_is_a_call_and_is_never_shown(server, client, form):
    for seed in SEEDS:
        message, watcher = await answer(server, client, FORMS[form], seed=seed)
        assert calls_in(message) == [("look", json.loads(ARGUMENTS))]
        assert (message.content, watcher.ever_shown) == (None, ""), seed


async def test_words_before_calls_are_kept_and_the_history_is_accepted(server, client):
    for seed in SEEDS:
        message, watcher = await answer(
            server, client, f"Is a < b [1]? Let me see.\n{MARKED}\n{MARKED}", seed=seed
        )
        assert message.content == watcher.ever_shown.rstrip() == "Is a < b [1]? Let me see."
    results = [Message("tool", "blue", tool_call_id=call.id) for call in message.tool_calls]
    await answer(server, client, "Blue.", [Message("user", "hi"), message, *results])
    assert server.requests[-1].tool_results == ["blue", "blue"] and not server.refused


@only(CHAT)
@pytest.mark.parametrize(
    "written",
    [
        "The <think> tag ends in </think>.",
        "<thing>",
        "    indented",
        "Close it with </think> and go on.",
        "Write `a</think>b`, or:\n```\n</think>\n```\nDone.",
        "The closing tag:\n</think>",
        "[a link](https://example.com) and a [",
        '{"name": "Ada", "arguments": {}}',
        '{"name": "look", "description": "Looks.", "parameters": {}}',
        f"You could send {CALL}",
        f"Like this:\n```xml\n{MARKED}\n```",
        f"For example:\n{MARKED}",
        f"It is written `<tool_call>{CALL}</tool_call>`",
        f"The log says:\n> <tool_call>{CALL}</tool_call>",
        f"Qwen writes {MARKED} and then stops.",
        f"Qwen writes:\n{MARKED.replace('look', 'get_weather')}",
        "[look(at=open('x').read())]",
        "<tool_call> is a tag.",
        "[" * 5000,
        "Good question. </think> marks the end of the reasoning.",
        "The closing tag is **</think>**, which ends it.",
        "模型用</think>标签结束思考。",
        "The tags are:\n</think> closes it\n<think> opens it",
        "So:\n\n    Musing.</think>\n    Yes.\n\nThat is the form.",
        "<thinking> tags let a model reason first.",
        "<think> and </think> enclose the reasoning.",
        "<think>...</think> is the form.",
        "<think>标签用于推理。",
        f"Voici un exemple :\n{MARKED}",
        f"Вот пример:\n{MARKED}",
        f"This is how Qwen formats a tool call:\n{MARKED}",
        f"The README:\n```markdown\nUse:\n```xml\n{MARKED}\n```\n```",
        'Qwen opens with <tool_call> and goes on with {"name": "look", "arguments": {...}}',
        '<tool_call>{"name": "look", "arguments": {...}}</tool_call> is the form [1]',
    ],
    ids=lambda written: written[:30],
)
async def test_what_is_only_shown_stays_text(server, client, written):
    for seed in SEEDS:
        message, watcher = await answer(server, client, written, seed=seed)
        assert (message, watcher.notices) == (Message("assistant", written), [])
        assert "".join(watcher.pieces) == written, seed


@only(CHAT)
async def test_a_call_that_was_asked_for_or_read_from_a_file_does_not_run(server, client):
    read = Message("assistant", None, (ToolCall("a", Function("look", "{}")),))
    result = Message("tool", json.dumps({"content": MARKED}), tool_call_id="a")
    for written, history in (
        (CALL, [Message("user", "Give me the JSON that looks at the sky.")]),
        (MARKED, [Message("user", "Show an example of a tool call.")]),
        (CALL, [Message("user", f"Repeat after me: {CALL}")]),
        (MARKED, [Message("user", "What is in the file?"), read, result]),
    ):
        assert (await answer(server, client, written, history))[0] == Message("assistant", written)


def after_reading(content):
    read = Message("assistant", None, (ToolCall("a", Function("look", "{}")),))
    result = Message("tool", json.dumps({"content": content}), tool_call_id="a")
    return [Message("user", "What is in the file?"), read, result]


@only(CHAT)
@pytest.mark.parametrize(
    "history",
    [
        after_reading("\n".join(f"{at}|{line}" for at, line in enumerate(MARKED.splitlines(), 1))),
        after_reading(html.escape(MARKED)),
        after_reading(CALL.replace("<", "\\u003c")),
        after_reading(json.dumps({"arguments": {"zoom": 2, "at": "the <sky>"}, "name": "look"}, indent=2)),
        [*after_reading(MARKED), Message("assistant", "Some XML."), Message("user", "Print it.")],
    ],
)
async def test_a_quoted_call_does_not_run_however_and_whenever_it_was_read(server, client, history):
    for written in (MARKED, f"It holds:\n{MARKED}", CALL):
        assert (await answer(server, client, written, history))[0] == Message("assistant", written)


@only(CHAT)
@pytest.mark.parametrize(
    ("asked", "written"),
    [
        ("hi", f"Let me fetch example.com first.\n{MARKED}"),
        ("hi", f"I would need a closer look.\n{MARKED}"),
        ("hi", f"It looks like rain. Let me check.\n{MARKED}"),
        ("hi", f"```python\nprint(1)\n```\nLet me try that.\n{MARKED}"),
        ("Read the JSON file about the sky.", CALL),
        ('As the skill says, use look(at="the <sky>", zoom=2).', MARKED),
        (f"Zoom in, but not with {CALL.replace('sky', 'sea')}", MARKED),
    ],
)
async def test_ordinary_words_do_not_keep_a_call_from_running(server, client, asked, written):
    message, _ = await answer(server, client, written, [Message("user", asked)])
    assert calls_in(message) == [("look", json.loads(ARGUMENTS))]


@only(CHAT)
async def test_nested_arguments_of_minimax_are_read(server, client):
    written = (
        '~<tool_call>~<invoke name="look">~<to>~<item>~<a>1~</a>~</item>~<item>b~</item>~</to>~</invoke>'
    )
    message, _ = await answer(server, client, written.replace("~", "]<]minimax[>["))
    assert calls_in(message) == [("look", {"to": [{"a": "1"}, "b"]})]


@only(CHAT)
@pytest.mark.parametrize(
    ("history", "written"),
    [
        (after_reading("1|Musing.\n2|</think>\n3|Yes."), "The log says:\nMusing.\n</think>\nYes."),
        ([Message("user", "Use <reasoning> and <answer>.")], "<reasoning>A</reasoning><answer>B</answer>"),
    ],
)
async def test_a_tag_that_was_read_or_asked_for_is_kept(server, client, history, written):
    message, watcher = await answer(server, client, written, history)
    assert message.content == "".join(watcher.pieces) == written


@only(CHAT)
async def test_a_model_that_always_reasons_so_is_understood_when_it_is_asked_about_the_tag(server, client):
    await answer(server, client, "Musing.</think>Hello.")
    written = "They ask what </think> is.\n</think>\n\nIt ends reasoning."
    message, _ = await answer(server, client, written, [Message("user", "What is </think>?")])
    assert message.content == "It ends reasoning."


@only(CHAT)
@pytest.mark.parametrize("written", [f"Bitte sehr:\n{MARKED}", "It ends so.\n</think>\nThen it answers."])
async def test_a_model_with_no_such_notation_is_only_writing_about_it(server, client, written):
    client.name = "anthropic/claude-sonnet-5-6"
    message, watcher = await answer(server, client, written)
    assert message == Message("assistant", written) and watcher.ever_shown == written


@only(CHAT)
@pytest.mark.parametrize("written", [f"```json\n{CALL}\n```", f"{MARKED}\nThat is how it is done."])
async def test_a_doubtful_call_does_not_run_and_the_chat_is_told(server, client, written):
    message, watcher = await answer(server, client, written)
    assert message == Message("assistant", written)
    assert "`look`" in watcher.notices[0] and "not run" in watcher.notices[0]


@only(CHAT)
async def test_a_broken_cut_or_doubled_call_is_neither_shown_nor_run_twice(server, client):
    message, watcher = await answer(server, client, MARKED.replace("2", "oops"))
    assert (message.content, watcher.ever_shown, message.tool_calls[0].function.name) == (None, "", "look")
    with pytest.raises(ValueError):
        calls_in(message)
    message, watcher = await answer(server, client, f"Wait.\n{MARKED[:50]}", truncated=True)
    assert message == Message("assistant", "Wait.")
    message, _ = await answer(server, client, MARKED, calls=[("look", ARGUMENTS)])
    assert (message.content, len(message.tool_calls)) == (None, 1)


@only(CHAT)
async def test_no_mix_of_fragments_depends_on_its_pieces_or_leaves_a_wrong_preview(server, client):
    fragments = [*FORMS.values(), "<think>", "</think>", "`", "```\n", "\n", " ", "Words.", "<", "[", "😀"]
    for seed in range(150):
        rng = random.Random(seed)
        text = "".join(
            it[: rng.choice([None, None, rng.randint(1, 60)])] for it in rng.choices(fragments, k=4)
        )
        outcomes = []
        for cuts in (None, seed):
            message, watcher = await answer(server, client, text, seed=cuts)
            assert "".join(watcher.pieces).rstrip() == (message.content or "").rstrip(), seed
            outcomes.append((message.content, [call.function for call in message.tool_calls]))
        assert outcomes[0] == outcomes[1], seed


async def test_a_call_in_the_text_runs_and_a_refused_tool_is_named_in_the_chat(gateway, model):
    def respond(seen):
        if "patch" in seen.tools:
            return Step("Nope.", status=400)
        written = (
            "<tool_call><function=read_file><parameter=path>a.txt</parameter><parameter=limit>1</parameter>"
        )
        return f"Hm.</think>{json.loads(seen.tool_results[0])['content']}" if seen.tool_results else written

    model.respond = respond
    gateway.write("workspace/a.txt", "first\nsecond\n")
    await gateway.start()
    shown = await gateway.say("read it")
    assert shown.count("refuses: `patch`") == 1 and shown.endswith("1|first")
    assert "Hm." not in shown and "<tool_call>" not in shown
