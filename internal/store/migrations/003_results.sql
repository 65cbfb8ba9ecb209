-- Speed sweeps that ran to a verdict. The document is the result file; a server that drayman did not launch has no fingerprint.
CREATE TABLE results (
    id          TEXT PRIMARY KEY,
    fingerprint TEXT NOT NULL,
    model       TEXT NOT NULL,
    card        TEXT NOT NULL,
    label       TEXT NOT NULL,
    status      TEXT NOT NULL,
    stored_ms   INTEGER NOT NULL,
    document    TEXT NOT NULL
) STRICT;

CREATE INDEX results_by_model ON results (model, stored_ms);
CREATE INDEX results_by_fingerprint ON results (fingerprint, stored_ms);
