"""The arguments of the `browser_*` tools."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

_Ref = Annotated[str, Meta(description="From the latest snapshot, such as @e5", max_length=40)]


class Call(Struct):
    """The arguments of any of the tools."""


class Navigate(Call):
    url: Annotated[str, Meta(max_length=8000)]
    allow_hosts: Annotated[
        list[str],
        Meta(description="Up to 10 of a result's blocked_hosts that the page needs. Asks.", max_length=10),
    ] = []


class Snapshot(Call):
    full: Annotated[bool, Meta(description="The whole page, from its top")] = False
    offset: Annotated[int, Meta(description="With full: the next_offset of the last result", ge=0)] = 0


class Click(Call):
    ref: _Ref


class Type(Call):
    ref: _Ref
    text: Annotated[str, Meta(max_length=100_000)]


class Press(Call):
    key: Annotated[str, Meta(description="Such as Enter, Tab, Escape, ArrowDown or Control+a", max_length=40)]


class Scroll(Call):
    direction: Literal["up", "down"]


class Back(Call):
    pass


class GetImages(Call):
    pass


class Vision(Call):
    question: Annotated[str, Meta(description="What you want to know about the screen")]
    annotate: Annotated[bool, Meta(description="Label each control with its ref")] = False


class Console(Call):
    clear: Annotated[bool, Meta(description="Forget the messages after returning them")] = False
    expression: Annotated[str, Meta(description="Such as document.title", max_length=100_000)] = ""


class Dialog(Call):
    action: Literal["accept", "dismiss"]
    prompt_text: Annotated[str, Meta(description="The answer to a prompt", max_length=100_000)] = ""
    dialog_id: str = ""


class Cdp(Call):
    method: Annotated[str, Meta(description="Such as DOM.getDocument")]
    params: dict[str, Any] = {}
    target_id: Annotated[str, Meta(description="A tab from Target.getTargets, to switch to first")] = ""
    frame_id: Annotated[str, Meta(description="An iframe from Target.getTargets")] = ""
    timeout: Annotated[float, Meta(description="Seconds, at most 300", ge=0, le=300)] = 0
