-- What jobs would have posted to GitHub.
CREATE TABLE api_writes (run INTEGER REFERENCES runs ON DELETE CASCADE, job INTEGER, body TEXT);
CREATE INDEX api_writes_by_run ON api_writes (run);
