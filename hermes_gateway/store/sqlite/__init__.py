"""SQLite files as such: opening, locking, checking, copying and repairing them."""
