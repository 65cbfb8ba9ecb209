-- The stored responses of /v1/responses. A row has only the input that its request added.
CREATE TABLE responses (
    owner     TEXT NOT NULL,    -- the name of an API key
    id        TEXT NOT NULL,
    parent    TEXT NOT NULL,    -- its previous_response_id, or ''
    status    TEXT NOT NULL,    -- 'queued' until a background response has its final one
    stored_ms INTEGER NOT NULL,
    size      INTEGER NOT NULL,
    input     BLOB NOT NULL,    -- JSON: a list of items
    output    BLOB NOT NULL,    -- likewise
    object    BLOB NOT NULL,    -- JSON: the response, with an empty output
    PRIMARY KEY (owner, id)
) STRICT;
-- This has all that a sweep reads, so a sweep never touches the rows.
CREATE INDEX responses_sweep ON responses (stored_ms, owner, id, parent, status, size);
