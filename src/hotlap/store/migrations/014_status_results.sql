-- Several runs may share a status's name, so each has a result of its own in it.
CREATE TABLE status_results (
    repository TEXT NOT NULL, sha TEXT NOT NULL, context TEXT NOT NULL,
    run INTEGER NOT NULL, job INTEGER NOT NULL,  -- 0 for the whole run
    state TEXT NOT NULL,  -- waiting, running, or a conclusion
    description TEXT NOT NULL,
    series TEXT NOT NULL,  -- the same for the runs of one file, event, ref and inputs
    first_attempt INTEGER NOT NULL,
    PRIMARY KEY (repository, sha, context, run, job)
);
CREATE INDEX status_results_by_run ON status_results (run);
INSERT INTO status_results
SELECT statuses.repository, statuses.sha, context, run,
    CASE WHEN instr(link, '/jobs/') THEN substr(link, instr(link, '/jobs/') + 6) ELSE 0 END,
    CASE state WHEN 'pending' THEN 'running' WHEN 'error' THEN 'cancelled' ELSE state END,
    description, json_array(path, event, ref, inputs), coalesce(first_attempt, id)
FROM statuses JOIN runs ON id = run;

-- Only what the forge has yet to hear of, and the check runs that are open there.
CREATE TABLE status_changes (
    repository TEXT, sha TEXT, context TEXT,
    changed REAL,  -- NULL once it has been sent
    check_run INTEGER,
    PRIMARY KEY (repository, sha, context)
);
INSERT INTO status_changes
SELECT repository, sha, context, changed, NULL FROM statuses WHERE changed IS NOT NULL;
DROP TABLE statuses;
ALTER TABLE status_changes RENAME TO statuses;
CREATE INDEX statuses_to_send ON statuses (repository, changed) WHERE changed IS NOT NULL;

-- A failure outlasts its run, or making room on the disk would let the commit turn green.
CREATE TRIGGER forget_status_results AFTER DELETE ON runs BEGIN
    DELETE FROM status_results WHERE run = old.id AND state IN ('success', 'skipped');
    DELETE FROM statuses WHERE NOT EXISTS (SELECT 1 FROM status_results AS kept WHERE
        (kept.repository, kept.sha, kept.context) = (statuses.repository, statuses.sha, statuses.context));
END;
