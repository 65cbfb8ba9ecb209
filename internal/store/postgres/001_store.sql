-- The tables of the SQLite file that are not about one machine; their columns are explained there.
-- Text that is sorted or compared by order has the collation "C", which is SQLite's. JSON is TEXT,
-- because jsonb refuses \u0000 and reorders keys.

CREATE TABLE results (
    id          TEXT COLLATE "C" PRIMARY KEY,
    fingerprint TEXT COLLATE "C" NOT NULL,
    model       TEXT COLLATE "C" NOT NULL,
    card        TEXT COLLATE "C" NOT NULL,
    label       TEXT COLLATE "C" NOT NULL,
    status      TEXT NOT NULL,
    stored_ms   BIGINT NOT NULL,
    document    TEXT NOT NULL
);
CREATE INDEX results_by_model ON results (model, stored_ms);
CREATE INDEX results_by_fingerprint ON results (fingerprint, stored_ms);

CREATE TABLE recipes (
    id       TEXT COLLATE "C" PRIMARY KEY,
    body     TEXT NOT NULL,
    saved_ms BIGINT NOT NULL
);

-- What a state folder has in best_known.json, and in the file of origins beside it.
CREATE TABLE baselines (
    card    TEXT COLLATE "C" NOT NULL,
    metric  TEXT COLLATE "C" NOT NULL,
    value   DOUBLE PRECISION NOT NULL,
    origins TEXT NOT NULL, -- JSON, with a version
    PRIMARY KEY (card, metric)
);

CREATE TABLE campaign_intents (
    seq        BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    id         TEXT COLLATE "C" NOT NULL UNIQUE,
    campaign   TEXT COLLATE "C" NOT NULL,
    edition    TEXT COLLATE "C" NOT NULL,
    lane       TEXT COLLATE "C" NOT NULL,
    config     TEXT NOT NULL,
    repo       TEXT COLLATE "C" NOT NULL,
    model      TEXT COLLATE "C" NOT NULL,
    card       TEXT NOT NULL,
    framework  TEXT NOT NULL,
    status     TEXT NOT NULL,
    reason     TEXT NOT NULL,
    task       TEXT NOT NULL,
    seen       TEXT NOT NULL,
    attempts   BIGINT NOT NULL,
    failures   BIGINT NOT NULL,
    created_ms BIGINT NOT NULL,
    updated_ms BIGINT NOT NULL,
    settled_ms BIGINT NOT NULL,
    detail     TEXT NOT NULL,
    verdict    TEXT NOT NULL
);
CREATE INDEX campaign_repo ON campaign_intents USING hash (repo); -- a path may be too long for a B-tree
CREATE INDEX campaign_waiting ON campaign_intents (lane, edition, failures, seq) WHERE status IN ('queued', 'capacity_deferred');
CREATE INDEX campaign_unsettled ON campaign_intents (lane, seq) WHERE status IN ('sending', 'unclear');
CREATE INDEX campaign_running ON campaign_intents (lane, seq) WHERE status IN ('active', 'recovered_active');
CREATE INDEX campaign_spent ON campaign_intents (campaign) WHERE attempts > 0 AND (task <> '' OR status IN ('sending', 'unclear'));

CREATE TABLE campaign_attempts (
    intent     TEXT COLLATE "C" NOT NULL,
    number     BIGINT NOT NULL,
    campaign   TEXT COLLATE "C" NOT NULL,
    started_ms BIGINT NOT NULL,
    ended_ms   BIGINT NOT NULL,
    status     TEXT NOT NULL,
    reply      TEXT NOT NULL,
    PRIMARY KEY (intent, number)
);
CREATE INDEX campaign_attempts_time ON campaign_attempts (campaign, started_ms);

CREATE TABLE campaign_holds (
    lane     TEXT COLLATE "C" PRIMARY KEY,
    refusals BIGINT NOT NULL,
    until_ms BIGINT NOT NULL
);

CREATE TABLE campaign_facts (
    source TEXT COLLATE "C" PRIMARY KEY,
    facts  TEXT NOT NULL
);

CREATE TABLE files (
    seq    BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    id     TEXT COLLATE "C" NOT NULL UNIQUE,
    owner  TEXT NOT NULL,
    object TEXT NOT NULL
);

-- The bytes of files, which a state folder has in files/.
CREATE TABLE file_contents (
    id         TEXT COLLATE "C" PRIMARY KEY,
    size       BIGINT,     -- NULL while it is being written
    written_at TIMESTAMPTZ NOT NULL DEFAULT now()
);
CREATE INDEX file_drafts ON file_contents (written_at) WHERE size IS NULL;

CREATE TABLE file_chunks (
    id    TEXT COLLATE "C" NOT NULL REFERENCES file_contents ON DELETE CASCADE,
    start BIGINT NOT NULL,
    bytes BYTEA NOT NULL,
    PRIMARY KEY (id, start)
);

CREATE TABLE batches (
    seq          BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    id           TEXT COLLATE "C" NOT NULL UNIQUE,
    owner        TEXT NOT NULL,
    object       TEXT NOT NULL,
    class        TEXT NOT NULL,
    stage        TEXT NOT NULL,
    driver       TEXT NOT NULL DEFAULT '', -- the one process that may take it to its next stage
    driven_until TIMESTAMPTZ NOT NULL DEFAULT '-infinity'
);
CREATE INDEX batches_open ON batches (seq) WHERE stage <> 'over';

-- What `drayman store move` has brought, so that it brings nothing twice, even once that has been deleted.
CREATE TABLE moved_rows (
    kind   TEXT COLLATE "C" NOT NULL,
    key    TEXT COLLATE "C" NOT NULL, -- a digest of the row's key
    digest TEXT COLLATE "C" NOT NULL, -- of the row
    PRIMARY KEY (kind, key, digest)
);

CREATE TABLE moves (
    outline  TEXT PRIMARY KEY, -- tells the state folder, as it was then, from others
    moved_at TIMESTAMPTZ NOT NULL DEFAULT now()
);
