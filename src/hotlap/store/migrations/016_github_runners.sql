-- Jobs that GitHub gave to `hotlap runner`. Each is a run here, and those of one run there share a url.
ALTER TABLE runs ADD url TEXT NOT NULL DEFAULT '';
CREATE INDEX runs_by_url ON runs (url) WHERE url != '';
-- What `hotlap runner` has made on GitHub, and has yet to remove.
CREATE TABLE registrations (
    owner TEXT, kind TEXT, scale_set INTEGER, name TEXT, PRIMARY KEY (owner, kind, scale_set, name)
) WITHOUT ROWID;
