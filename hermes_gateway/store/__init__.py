"""The schema, migrations and queries of gateway.db. There is no SQL anywhere else.

A function that reads takes a connection. A function that changes something returns a `Write`, which does
nothing until the caller commits it, so that several can share one transaction.
"""
