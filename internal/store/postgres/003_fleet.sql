-- One row for each node that has joined and has not been forgotten. Only its own node writes it, but for drain.
CREATE TABLE nodes (
    name     TEXT PRIMARY KEY,
    place    TEXT NOT NULL,        -- its host and state folder, hashed: tells a restart from a namesake
    key      BYTEA NOT NULL,       -- Ed25519, public; new at each start
    lease_ms BIGINT NOT NULL,
    seen_at  TIMESTAMPTZ NOT NULL, -- its last heartbeat, on this server's clock
    stopped  BOOLEAN NOT NULL DEFAULT false,
    drain    BOOLEAN NOT NULL DEFAULT false,
    report   JSON NOT NULL         -- address, hardware, version, models and load
) WITH (fillfactor = 30);          -- room for each heartbeat to stay in its page

-- The node that is checking a campaign's intent.
CREATE TABLE campaign_claims (
    intent   TEXT COLLATE "C" PRIMARY KEY,
    attempt  BIGINT NOT NULL,     -- the intent's; it fences off a node whose claim was taken over
    deaths   BIGINT NOT NULL,     -- earlier claims that ran out
    until_at TIMESTAMPTZ NOT NULL
);
