-- Digests by inode, each good for as long as its file keeps the same size and times. Unlike the time of
-- modification, the time of change cannot be put back. Device and inode hold their 64 bits as signed numbers.
-- A row of `digests` stays, as a first guess, until its file has been hashed into this table.
CREATE TABLE file_digests (
    device   INTEGER NOT NULL,
    inode    INTEGER NOT NULL,
    size     INTEGER NOT NULL,
    mtime_ns INTEGER NOT NULL,
    ctime_ns INTEGER NOT NULL,
    sha256   TEXT NOT NULL,
    PRIMARY KEY (device, inode)
) STRICT, WITHOUT ROWID;
