"""A hook that writes down what it sees, and ways to read that back."""

import json
import re

from hermes_gateway.testing.waiting import until

RECORDER = """
    import json

    def handle(event_type, context):
        with open("seen.jsonl", "a") as file:
            file.write(json.dumps([event_type, context]) + "\\n")
"""


async def seen(gateway, count=1):
    return [tuple(json.loads(line)) for line in await gateway.lines("seen.jsonl", count)]


async def logged_by(gateway, hook, text, times=1):
    """Wait for log lines of this hook's. The fields of the turn stand between the text and `hook=`."""
    line = re.compile(rf"{re.escape(text)}( \w+=\S+)* hook={hook}\s")
    await until(lambda: len(line.findall(gateway.log)) >= times, f"{text!r} from {hook} in the log")


async def extension(gateway, name):
    return next(each for each in (await gateway.status())["extensions"] if each["name"] == name)
