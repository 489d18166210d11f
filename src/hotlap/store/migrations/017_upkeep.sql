-- An attempt that was lost to an orderly stop, or to a machine that was unwell, does not count.
ALTER TABLE attempts ADD is_excused INTEGER NOT NULL DEFAULT 0;
-- What tells that a stored file is still whole. Those of earlier releases have neither.
ALTER TABLE caches ADD digest TEXT NOT NULL DEFAULT '';
ALTER TABLE jobs ADD log_bytes INTEGER NOT NULL DEFAULT 0;
-- The repositories that a token may read. None means all.
ALTER TABLE tokens ADD repositories TEXT NOT NULL DEFAULT '[]';
ALTER TABLE runs ADD cancelled_by TEXT NOT NULL DEFAULT '';
-- What the pages tell of runs and jobs.
ALTER TABLE runs ADD given_inputs TEXT NOT NULL DEFAULT '{}';  -- masked
ALTER TABLE runs ADD is_uncommitted INTEGER NOT NULL DEFAULT 0;
UPDATE runs SET is_uncommitted = 1 WHERE NOT baseline AND id NOT IN (SELECT run FROM plans)
    AND (identity, ref) IN (SELECT identity, ref FROM runs WHERE baseline);
ALTER TABLE jobs ADD queued REAL;
ALTER TABLE jobs ADD waits_for TEXT NOT NULL DEFAULT '';  -- only in a local run
CREATE INDEX runs_by_start ON runs (started);
CREATE INDEX jobs_with_devices ON jobs (finished) WHERE devices != '[]';
