-- A job is 'queued' until its one final state is written: that it runs is known only in memory.
CREATE TABLE jobs (
    seq        INTEGER PRIMARY KEY AUTOINCREMENT,
    id         TEXT NOT NULL UNIQUE,
    kind       TEXT NOT NULL,
    route      TEXT NOT NULL,
    owner      TEXT NOT NULL,    -- the name of an API key
    model      TEXT NOT NULL,
    class      TEXT NOT NULL,
    grp        TEXT,
    note       TEXT NOT NULL,    -- JSON that belongs to the kind
    once       TEXT,             -- the idempotency key
    digest     TEXT,             -- of the request that came with it
    place      INTEGER NOT NULL, -- counts the jobs of one model, class and owner
    size       INTEGER NOT NULL, -- of the input
    status     TEXT NOT NULL,
    failures   INTEGER NOT NULL DEFAULT 0,
    failure    TEXT,             -- JSON: the latest
    created_ms INTEGER NOT NULL,
    started_ms INTEGER,
    ended_ms   INTEGER,
    ended_seq  INTEGER,
    keep_ms    INTEGER NOT NULL, -- after its end; 0 is until its group is deleted
    due_ms     INTEGER           -- when a queued job expires, or one that has ended is deleted
) STRICT;
CREATE INDEX jobs_queued ON jobs (model, class, owner, seq) WHERE status = 'queued';
CREATE UNIQUE INDEX jobs_once ON jobs (owner, once) WHERE once IS NOT NULL;
CREATE INDEX jobs_due ON jobs (due_ms) WHERE due_ms IS NOT NULL;
CREATE INDEX jobs_group ON jobs (grp, seq) WHERE grp IS NOT NULL;
CREATE INDEX jobs_group_status ON jobs (grp, status, seq) WHERE grp IS NOT NULL;

-- A queued job's input, or a finished one's output.
CREATE TABLE payloads (
    seq          INTEGER PRIMARY KEY,
    content_type TEXT NOT NULL DEFAULT '',
    body         BLOB NOT NULL
) STRICT;

-- OpenAI's files and batches. Each object is the JSON that its route gives; a file's bytes are in files/ID.
CREATE TABLE files (
    seq    INTEGER PRIMARY KEY AUTOINCREMENT,
    id     TEXT NOT NULL UNIQUE,
    owner  TEXT NOT NULL,
    object TEXT NOT NULL
) STRICT;

CREATE TABLE batches (
    seq    INTEGER PRIMARY KEY AUTOINCREMENT,
    id     TEXT NOT NULL UNIQUE,
    owner  TEXT NOT NULL,
    object TEXT NOT NULL,
    class  TEXT NOT NULL,
    stage  TEXT NOT NULL -- 'reading' its file, 'running', 'clearing' its jobs away, or 'over'
) STRICT;
