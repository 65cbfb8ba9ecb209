-- The stored responses of /v1/responses. A row has only the input that its request added.
CREATE TABLE responses (
    owner     text COLLATE "C" NOT NULL, -- the name of an API key
    id        text COLLATE "C" NOT NULL,
    parent    text COLLATE "C" NOT NULL, -- its previous_response_id, or ''
    status    text NOT NULL,             -- 'queued' until a background response has its final one
    stored_ms bigint NOT NULL,
    size      bigint NOT NULL,
    input     bytea NOT NULL,            -- JSON: a list of items
    output    bytea NOT NULL,            -- likewise
    object    bytea NOT NULL,            -- JSON: the response, with an empty output
    PRIMARY KEY (owner, id)
);
-- This has all that a sweep reads, so a sweep never touches the rows.
CREATE INDEX responses_sweep ON responses (stored_ms, owner, id, parent, status, size);
