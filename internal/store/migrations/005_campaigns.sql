-- One revision of one model for one target's config, or one line of another agent's journal.
CREATE TABLE campaign_intents (
    seq        INTEGER PRIMARY KEY,
    id         TEXT NOT NULL UNIQUE,
    campaign   TEXT NOT NULL,
    edition    TEXT NOT NULL,    -- of the campaign file that last wanted it
    lane       TEXT NOT NULL,    -- a card at a service; empty for an imported intent
    config     TEXT NOT NULL,
    repo       TEXT NOT NULL,    -- in lower case, or a path
    model      TEXT NOT NULL,    -- for people
    card       TEXT NOT NULL,
    framework  TEXT NOT NULL,
    status     TEXT NOT NULL,
    reason     TEXT NOT NULL,
    task       TEXT NOT NULL,
    seen       TEXT NOT NULL,    -- the model's other tasks on the target when this one was found
    attempts   INTEGER NOT NULL,
    failures   INTEGER NOT NULL, -- submissions that ended unclear, or runs that took the agent with them
    created_ms INTEGER NOT NULL,
    updated_ms INTEGER NOT NULL,
    settled_ms INTEGER NOT NULL, -- from when an unclear submission's absence from the target counts
    detail     TEXT NOT NULL,    -- JSON
    verdict    TEXT NOT NULL     -- JSON, or empty
) STRICT;
CREATE INDEX campaign_repo ON campaign_intents (repo, model);
CREATE INDEX campaign_waiting ON campaign_intents (lane, edition, failures, seq) WHERE status IN ('queued', 'capacity_deferred');
CREATE INDEX campaign_unsettled ON campaign_intents (lane, seq) WHERE status IN ('sending', 'unclear');
CREATE INDEX campaign_running ON campaign_intents (lane, seq) WHERE status IN ('active', 'recovered_active');
CREATE INDEX campaign_spent ON campaign_intents (campaign) WHERE attempts > 0 AND (task <> '' OR status IN ('sending', 'unclear'));

CREATE TABLE campaign_attempts (
    intent     TEXT NOT NULL,
    number     INTEGER NOT NULL,
    campaign   TEXT NOT NULL,
    started_ms INTEGER NOT NULL,
    ended_ms   INTEGER NOT NULL, -- 0 if no reply was recorded
    status     TEXT NOT NULL,
    reply      TEXT NOT NULL,    -- as the target gave it
    PRIMARY KEY (intent, number)
) STRICT;
CREATE INDEX campaign_attempts_time ON campaign_attempts (campaign, started_ms);

-- How long a lane is left alone.
CREATE TABLE campaign_holds (
    lane     TEXT PRIMARY KEY,
    refusals INTEGER NOT NULL, -- in a row
    until_ms INTEGER NOT NULL
) STRICT;

-- What was last read of a model, so that a hub is asked once for each revision.
CREATE TABLE campaign_facts (
    source TEXT PRIMARY KEY,
    facts  TEXT NOT NULL -- JSON, with a version
) STRICT;
