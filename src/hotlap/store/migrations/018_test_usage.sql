-- What `hotlap test --affected` has learnt. A row replaces the last of its scope with the same key.
CREATE TABLE test_usage (
    report INTEGER PRIMARY KEY REFERENCES reports ON DELETE CASCADE,
    configuration TEXT NOT NULL, key TEXT NOT NULL, content BLOB NOT NULL
);
