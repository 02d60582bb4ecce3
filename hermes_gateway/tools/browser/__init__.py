"""The browser behind the `browser_*` tools. Playwright is imported only by `worker`, a child process."""
