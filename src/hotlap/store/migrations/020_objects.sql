-- What the server has put in a bucket, or has begun to, so that nothing is left there unused.
CREATE TABLE objects (
    name TEXT PRIMARY KEY, bucket TEXT NOT NULL, created REAL NOT NULL,
    attempt INTEGER,  -- the one that uploads it, unless the server does
    upload TEXT  -- the id of its multipart upload, until that is complete
);
CREATE INDEX objects_being_uploaded ON objects (attempt) WHERE upload IS NOT NULL;
CREATE INDEX runs_by_end ON runs (finished);
