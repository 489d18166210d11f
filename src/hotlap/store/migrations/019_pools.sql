-- The workers that the server has asked its pools for.
CREATE TABLE worker_requests (
    name TEXT PRIMARY KEY, pool TEXT NOT NULL, requested REAL NOT NULL, joined REAL, ended REAL,
    failure TEXT NOT NULL DEFAULT '', output TEXT NOT NULL DEFAULT ''
);
CREATE INDEX worker_requests_by_pool ON worker_requests (pool, ended);
CREATE INDEX attempts_by_worker ON attempts (worker, outcome);
