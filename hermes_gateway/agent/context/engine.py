"""What a context engine is. It changes what the model is shown, and never the stored transcript."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence

from msgspec import Struct

from hermes_gateway.agent.turn import Turn
from hermes_gateway.agent.window import slide
from hermes_gateway.models.base import Message, Model

#: This is cautious for English, where a token has about 4 bytes, and right for Chinese.
BYTES_PER_TOKEN = 3
#: Trimming leaves room to grow, so that the start of the history stays cacheable for many turns.
TRIM_TO = 0.75

#: Given the messages that are about to be summarised, it returns text for the summary to keep.
AskMemory = Callable[[Turn, Sequence[Message]], Awaitable[str]]


class Fitting(Struct):
    """A turn's history that must be made to fit a model, and the room that there is for it."""

    turn: Turn
    model: Model
    #: Bytes of the system prompt and the tools.
    prompt_size: int = 0
    #: The user has asked for compression, with /compress.
    forced: bool = False
    #: The topic that the user wants a summary to favour.
    focus: str = ""

    @property
    def fixed_size(self) -> int:
        """The bytes of the request that no engine can shorten."""
        return self.prompt_size + sum(map(len, self.turn.notes))

    @property
    def room(self) -> int:
        """Bytes of history that fit beside the prompt and the answer."""
        window_tokens = self.model.context_length
        answer_tokens = min(self.model.max_tokens or 8192, window_tokens // 4)
        return max((window_tokens - answer_tokens) * BYTES_PER_TOKEN - self.fixed_size, 1000)

    def share(self, part: float) -> int:
        """Return the bytes of history that fill this part of the model's window, but at most `room`."""
        return min(int(self.model.context_length * BYTES_PER_TOKEN * part), self.room)


class Engine(ABC):
    """A way to shorten histories. If it raises or takes too long, the sliding window stands in."""

    @abstractmethod
    async def is_due(self, fitting: Fitting) -> bool:
        """Return whether `compact` should run. This is asked before each call to the model."""

    @abstractmethod
    async def compact(self, fitting: Fitting) -> list[Message]:
        """Return the messages that the model is to be shown in place of the present ones."""

    def fall_back(self, fitting: Fitting, messages: list[Message], budget: int) -> list[Message]:
        """Cut the messages to `budget` bytes without calling a model or a plugin."""
        return slide(messages, budget)

    def note_dropped(self, turn: Turn, before: Sequence[Message], after: Sequence[Message]) -> None:
        """Take note that the history which the model is shown changes from `before` to `after`."""
        return

    async def recall(self, turn: Turn) -> str:
        """Return text to send with this turn's message, or "" for none."""
        return ""

    async def close(self) -> None:
        return None
