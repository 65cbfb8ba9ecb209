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
