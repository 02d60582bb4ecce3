"""Delivering events from the event log to durable hooks, at least once and in order."""
