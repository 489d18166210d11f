-- The commits that have results, and their ancestors. Parents get their ids before their children.
CREATE TABLE commits (
    id INTEGER PRIMARY KEY, identity TEXT NOT NULL, sha TEXT NOT NULL, position REAL NOT NULL,
    is_linked INTEGER NOT NULL,  -- It has parents, and all of them are here.
    UNIQUE (identity, sha)
);
CREATE TABLE parents (child INTEGER, parent INTEGER, PRIMARY KEY (child, parent)) WITHOUT ROWID;
CREATE INDEX parents_by_parent ON parents (parent);
ALTER TABLE sweeps ADD left_behind INTEGER NOT NULL DEFAULT 0;  -- by a rebase of its branch
ALTER TABLE runs ADD inputs TEXT NOT NULL DEFAULT '';  -- as a configuration's name has them
