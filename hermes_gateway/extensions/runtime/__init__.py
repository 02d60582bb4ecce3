"""The threads and processes on which extension code runs."""
