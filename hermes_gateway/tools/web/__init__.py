"""The workings of `web_search` and `web_extract`."""
