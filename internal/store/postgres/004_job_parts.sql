-- A large result goes on here from the end of payloads.body, so that it can be read a part at a time.
CREATE TABLE payload_parts (
    seq   bigint NOT NULL,
    start bigint NOT NULL, -- the offset in the whole result
    bytes bytea NOT NULL,
    PRIMARY KEY (seq, start)
);

-- How far a queued job had come when its node stopped.
CREATE TABLE suspensions (
    seq   bigint PRIMARY KEY,
    state bytea NOT NULL
);

-- A job that has begun does not expire.
UPDATE jobs SET due_ms = NULL WHERE status = 'queued' AND node IS NOT NULL AND started_ms IS NOT NULL;
