-- What the user's settings made a run do differently from its workflow's file.
ALTER TABLE runs ADD changed INTEGER NOT NULL DEFAULT 0;
CREATE TABLE local_changes (run INTEGER REFERENCES runs ON DELETE CASCADE, text TEXT NOT NULL);
CREATE INDEX local_changes_by_run ON local_changes (run);
