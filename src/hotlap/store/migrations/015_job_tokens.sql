-- The installation tokens of jobs, until they are revoked.
CREATE TABLE job_tokens (
    id INTEGER PRIMARY KEY, attempt INTEGER NOT NULL, api_url TEXT NOT NULL,
    sealed BLOB NOT NULL, expires REAL NOT NULL
);
