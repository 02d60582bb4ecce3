"""Turning HTML, PDF, Word and spreadsheet files into text.

The gateway imports `conversion`, `formats`, `charsets`, `text` and `cache`. The readers run only in `worker`.
"""
