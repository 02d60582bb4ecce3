"""The event catalog, the dispatcher that calls extensions' handlers, and the event log's unit of work."""

#: Tells an extension's child processes which hooks led to them.
CAUSE_VARIABLE = "HERMES_CAUSED_BY"
