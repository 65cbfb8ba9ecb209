-- A large result goes on here from the end of payloads.body, so that it can be read a part at a time.
CREATE TABLE payload_parts (
    seq   INTEGER NOT NULL,
    start INTEGER NOT NULL, -- the offset in the whole result
    bytes BLOB NOT NULL,
    PRIMARY KEY (seq, start)
) STRICT;

-- How far a queued job had come when drayman stopped.
CREATE TABLE suspensions (
    seq   INTEGER PRIMARY KEY,
    state BLOB NOT NULL
) STRICT;
