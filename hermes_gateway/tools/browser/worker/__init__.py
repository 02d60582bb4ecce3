"""The child process that drives Chromium. It obeys the gateway, and decides nothing about hosts."""
