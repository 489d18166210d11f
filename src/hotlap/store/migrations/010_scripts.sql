-- The script of a step that failed, masked.
ALTER TABLE steps ADD script TEXT NOT NULL DEFAULT '';
