-- One table has all the tickets for concurrency groups. A local run's go with its process, and a
-- server's have none, since they outlast a restart. `number` is the one that the run's engine gave.
ALTER TABLE tickets RENAME TO local_tickets;
CREATE TABLE tickets (
    id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT NOT NULL, title TEXT NOT NULL DEFAULT '',
    process TEXT REFERENCES processes ON DELETE CASCADE,
    run INTEGER REFERENCES runs ON DELETE CASCADE, number INTEGER,
    held INTEGER NOT NULL DEFAULT 0, revoked INTEGER NOT NULL DEFAULT 0,
    UNIQUE (run, number)
);
CREATE INDEX tickets_by_name ON tickets (name);
INSERT INTO tickets (id, name, process, held, revoked)
    SELECT id, name, process, held, revoked FROM local_tickets;
INSERT INTO tickets (name, title, run, number, held, revoked)
    SELECT name, title, run, ticket, held, revoked FROM turns ORDER BY id;
DROP TABLE local_tickets;
DROP TABLE turns;
