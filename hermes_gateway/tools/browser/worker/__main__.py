"""Run as `python -m hermes_gateway.tools.browser.worker SOCKET`. It ends when the socket closes."""

import asyncio
import sys

from playwright.async_api import async_playwright

from hermes_gateway.tools.browser.channel import MAX_MESSAGE_BYTES
from hermes_gateway.tools.browser.worker.chromium import Chromium


async def main() -> None:
    async with async_playwright() as playwright:
        reader, writer = await asyncio.open_unix_connection(sys.argv[1], limit=MAX_MESSAGE_BYTES)
        await Chromium(playwright, reader, writer).channel.serve()


if __name__ == "__main__":
    asyncio.run(main())
