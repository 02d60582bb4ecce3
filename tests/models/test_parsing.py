import itertools
import random

import pytest

from hermes_gateway.models.base import ModelError
from hermes_gateway.models.clients import sse


def cut_up(whole, rng):
    cuts = sorted({0, len(whole), *(rng.randrange(len(whole)) for _ in range(rng.randrange(len(whole))))})
    return [whole[start:end] for start, end in itertools.pairwise(cuts)]


def test_events_do_not_depend_on_where_reads_split():
    for seed in range(1000):
        rng = random.Random(seed)
        events = [
            rng.choices(["", " x", "é\u2028天\x0b", "data: :", "{}"], k=rng.randint(1, 3)) for _ in range(4)
        ]
        lines = []
        for event in events:
            lines += rng.choice([[], [": comment", ""], ["event: x", "id: 1"]])
            lines += [f"data:{' ' if line[:1] == ' ' or rng.random() < 0.5 else ''}{line}" for line in event]
            lines.append("")
        ending, parser = rng.choice(["\n", "\r", "\r\n"]), sse.EventParser()
        reads = cut_up("".join(line + ending for line in lines).encode(), rng)
        found = [event.decode() for read in reads for event in parser.feed(read)]
        assert found == ["\n".join(event) for event in events], seed


@pytest.mark.parametrize("read", [b"x" * 100, b"data: x\n" * 10])
def test_an_endless_event_is_refused(read):
    parser = sse.EventParser(max_event_bytes=1000)
    with pytest.raises(ModelError):
        for _ in range(20):
            parser.feed(read)
