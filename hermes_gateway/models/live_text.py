"""Which part of an answer may be shown while it is still being written.

What may turn out to be reasoning or a tool call is held back. The whole text decides in the end,
so holding too much only delays a preview.
"""

import re
from collections.abc import Callable

from hermes_gateway.models.inline_reasoning import (
    CLOSING_TAG,
    after_unopened_reasoning,
    opens_with_reasoning,
    skip_reasoning,
)
from hermes_gateway.models.tool_calls.call_markers import CALL_MARKER, OPENING_CALL

_MARKER = re.compile(f"{CLOSING_TAG}|{CALL_MARKER}")
_UNFINISHED_MARKER = re.compile(
    r"(?:\]<\]minimax\[>\[<[\w/]*+|\]<[\]\[>a-z]{0,11}+|[<◁](?:｜DSML｜ )?[^\s<>]{0,40}+|\[[A-Z_/]{0,20}+)\Z"
)
_UNDECIDED_OPENING = re.compile(r"\s*+(?:[<◁`\]]\S{0,60}+|<｜DSML｜ \w*+|\[Message .*+|\[\s*+\w*+)?")
_LONGEST_OPENING = 2000


class LiveText:
    """Takes an answer's pieces, and passes on those that are fit for a preview."""

    def __init__(
        self,
        on_text: Callable[[str], None],
        on_restart: Callable[[], None] | None,
        *,
        has_tools: bool,
        has_own_notation: bool,
        expects_reasoning: bool,
    ) -> None:
        """With `expects_reasoning`, nothing is shown before a closing tag of reasoning."""
        self._on_text = on_text
        self._on_restart = on_restart
        self._has_tools = has_tools
        self._has_own_notation = has_own_notation
        self._is_muted = expects_reasoning
        self._had_reasoning = False
        #: What has been passed on, or would have been if this were not muted.
        self._passed: list[str] = []
        self._held = ""
        #: Takes the next piece. It changes as the answer goes from its opening to its body.
        self.add: Callable[[str], None] = self._add_to_opening

    def finish(self, text: str) -> None:
        """Bring what was shown into line with the answer's final text."""
        shown = "" if self._is_muted else "".join(self._passed)
        if text.startswith(shown):
            text = text[len(shown) :]
        elif shown.rstrip() == text or not self._on_restart:
            return
        else:
            self._on_restart()
        if text:
            self._on_text(text)

    def _add_to_opening(self, piece: str) -> None:
        self._held += piece
        answer, open_block = skip_reasoning(self._held)
        if opens_with_reasoning(self._held):
            self._is_muted, self._had_reasoning = False, True
        if open_block:
            self._held, self.add = open_block, self._add_to_reasoning
        elif _UNDECIDED_OPENING.fullmatch(answer):
            if len(self._held) > _LONGEST_OPENING:
                self.add = _ignore
        elif self._has_tools and re.match(OPENING_CALL, answer):
            self.add = _ignore
        else:
            self._held, self.add = "", self._add_to_body
            self._add_to_body(answer)

    def _add_to_reasoning(self, piece: str) -> None:
        # Only a piece with the last character of a tag can close the block.
        if ">" in piece or "]" in piece or "▷" in piece or len(self._held) > _LONGEST_OPENING // 2:
            self.add = self._add_to_opening
            self._add_to_opening(piece)
        else:
            self._held += piece

    def _add_to_body(self, piece: str) -> None:
        # Nearly every piece skips this block.
        if self._held or "<" in piece or "[" in piece or "◁" in piece:
            piece = self._held + piece
            if _MARKER.search(piece):
                self._meet_marker("".join(self._passed) + piece)
                return
            unfinished = _UNFINISHED_MARKER.search(piece)
            self._held = unfinished[0] if unfinished else ""
            if not (piece := piece.removesuffix(self._held)):
                return
        self._passed.append(piece)
        if not self._is_muted:
            self._on_text(piece)

    def _meet_marker(self, text: str) -> None:
        may_end_reasoning = self._has_own_notation and not self._had_reasoning
        answer = after_unopened_reasoning(text) if may_end_reasoning else None
        if answer is None:
            self.add = _ignore
            return
        if self._passed and not self._is_muted and self._on_restart:
            self._on_restart()
        # From here on, the answer is read as one whose reasoning had both its tags.
        self._passed, self._held = [], "<think></think>"
        self.add = self._add_to_opening
        self.add(answer)


def _ignore(piece: str) -> None:
    """The rest waits for the end of the answer."""
