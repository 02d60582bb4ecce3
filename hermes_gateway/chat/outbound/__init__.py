"""The way out: storing, rendering and delivering messages."""
