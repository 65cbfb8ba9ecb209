package salvage

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"time"

	"drayman/internal/core/reason"
	"drayman/internal/serve/job"
	"drayman/internal/store"
)

// incomplete is the SQL condition for jobs whose request or result is wholly or
// partly missing. $1 is the size of a part. Only the last part of a result is
// short, so a result that ends with a full part has lost its end.
const incomplete = `status IN ('queued', 'done') AND NOT EXISTS (SELECT 1 FROM payloads p WHERE p.seq = jobs.seq AND (status = 'queued' OR CASE
	WHEN length(body) <> $1 THEN content_type NOT LIKE 'application/json%' OR json_valid(CAST(body AS TEXT))
	ELSE (SELECT max(start) = count(*) * $1 AND min(length(bytes)) < $1 FROM payload_parts WHERE seq = p.seq) END))`

// mend makes the saved rows consistent, so that no job waits forever or returns
// a partial result.
func (r *Report) mend(ctx context.Context, db *sql.DB) (err error) {
	r.RereadBatches, err = rereadBatches(ctx, db)
	if err != nil {
		return err
	}
	failure, _ := json.Marshal(map[string]any{ // plain values always encode
		"status": http.StatusInternalServerError, "code": reason.Internal,
		"message": "the job's request or result was lost when the database was damaged; send the request again",
	})
	r.FailedJobs, err = store.Strings(ctx, db, `UPDATE jobs SET status = 'error', failure = $2, once = NULL, ended_ms = $3,
		ended_seq = coalesce(ended_seq, seq + (SELECT coalesce(max(ended_seq), 0) FROM jobs)), due_ms = iif(keep_ms > 0, $3 + keep_ms, NULL)
		WHERE `+incomplete+` RETURNING id`, job.PartSize, string(failure), time.Now().UnixMilli())
	if err != nil {
		return err
	}
	_, err = db.ExecContext(ctx, `DELETE FROM payloads WHERE seq NOT IN (SELECT seq FROM jobs WHERE failure IS NOT $1);
		DELETE FROM payload_parts WHERE seq NOT IN (SELECT seq FROM jobs WHERE status = 'done');
		DELETE FROM suspensions WHERE seq NOT IN (SELECT seq FROM jobs WHERE status = 'queued');
		INSERT INTO payloads (seq, body) SELECT seq, x'' FROM jobs WHERE seq NOT IN (SELECT seq FROM payloads)`, string(failure))
	return err
}

// rereadBatches makes unfinished batches that have lost lines read their input
// files again, if those still exist. That stores only the missing lines.
func rereadBatches(ctx context.Context, db *sql.DB) ([]string, error) {
	const readable = `stage IN ('reading', 'running') AND iif(json_valid(object), object ->> 'input_file_id', NULL) IN (SELECT id FROM files)`
	if _, err := db.ExecContext(ctx, `DELETE FROM jobs WHERE grp IN (SELECT id FROM batches WHERE `+readable+`) AND `+incomplete, job.PartSize); err != nil {
		return nil, err
	}
	return store.Strings(ctx, db, `UPDATE batches SET stage = 'reading' WHERE `+readable+`
		AND (SELECT count(*) FROM jobs WHERE grp = batches.id) < iif(json_valid(object), object ->> '$.request_counts.total', 0) RETURNING id`)
}

// strayFiles returns the paths of the files in a folder that the database has no row for.
func strayFiles(ctx context.Context, db *sql.DB, dir string) (paths []string, err error) {
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	known, err := store.Strings(ctx, db, "SELECT id FROM files")
	for _, entry := range entries {
		if !slices.Contains(known, entry.Name()) {
			paths = append(paths, filepath.Join(dir, entry.Name()))
		}
	}
	return paths, err
}
