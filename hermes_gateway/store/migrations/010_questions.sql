-- A call that has a `question` asks the person something itself, and is run again after a restart.
ALTER TABLE approval_requests ADD COLUMN question BLOB;
ALTER TABLE approval_requests ADD COLUMN sent_id INTEGER NOT NULL DEFAULT 0;
