-- An attempt that was lost to an orderly stop, or to a machine that was unwell, does not count.
ALTER TABLE attempts ADD is_excused INTEGER NOT NULL DEFAULT 0;
-- What tells that a stored file is still whole. Those of earlier releases have neither.
ALTER TABLE caches ADD digest TEXT NOT NULL DEFAULT '';
ALTER TABLE jobs ADD log_bytes INTEGER NOT NULL DEFAULT 0;
-- The repositories that a token may read. None means all.
ALTER TABLE tokens ADD repositories TEXT NOT NULL DEFAULT '[]';
ALTER TABLE runs ADD cancelled_by TEXT NOT NULL DEFAULT '';
