-- What has been learned of each launch. The record is an estimate.Record in JSON.
CREATE TABLE launches (
    fingerprint TEXT PRIMARY KEY,
    record      TEXT NOT NULL,
    updated_ms  INTEGER NOT NULL
) STRICT;

-- Digests of large files, each good for as long as its file keeps the same size and time.
CREATE TABLE digests (
    path     TEXT PRIMARY KEY,
    size     INTEGER NOT NULL,
    mtime_ns INTEGER NOT NULL,
    sha256   TEXT NOT NULL
) STRICT;
