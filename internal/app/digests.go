package app

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"drayman/internal/model/digest"
	"drayman/internal/serve/statedir"
	"drayman/internal/sys/sleep"
	"drayman/internal/text/progress"
)

// hashDelay lets the request that caused a load go first.
const hashDelay = 10 * time.Second

// digests knows the SHA-256 of programs and weights. A nil *digests knows only what the hub told.
type digests struct {
	hasher   *digest.Hasher
	db       *sql.DB
	log      *slog.Logger
	progress progress.Reporter // shows hashNow's work; may be nil

	// guesses, by file, were stored before digests had stamps. Each keeps its launch's timings in reach
	// until the file has been hashed again.
	guesses    sync.Map
	background sync.Mutex // one model at a time
}

// loadDigests returns what it has read even with an error. The rest is hashed again.
func loadDigests(ctx context.Context, db *sql.DB, log *slog.Logger) (*digests, error) {
	hasher, err := digest.New(ctx, db)
	d := &digests{hasher: hasher, db: db, log: log}
	if err != nil {
		return d, err
	}
	rows, err := db.QueryContext(ctx, "SELECT path, size, mtime_ns, sha256 FROM digests")
	if err != nil {
		return d, err
	}
	defer rows.Close()
	for rows.Next() {
		var f file
		var sum string
		if err := rows.Scan(&f.path, &f.size, &f.mtimeNs, &sum); err != nil {
			return d, err
		}
		d.guesses.Store(f, sum)
	}
	return d, rows.Err()
}

// readDigests returns those by which a state folder knows weights, or nil.
func readDigests(ctx context.Context, stateDir string) (*digests, error) {
	db, err := statedir.OpenExistingDB(ctx, stateDir)
	if db == nil {
		return nil, err
	}
	defer db.Close()
	return loadDigests(ctx, db, slog.New(slog.DiscardHandler))
}

// known returns the file's digest, or "". It does not read the file.
func (d *digests) known(f file) string {
	if d == nil {
		return f.sha256
	}
	stored, _ := d.guesses.Load(f)
	guess, _ := stored.(string)
	return cmp.Or(d.measured(f), f.sha256, guess)
}

func (d *digests) measured(f file) string {
	stamp, err := digest.Stat(f.path)
	if err != nil || stamp.Size != f.size || stamp.MtimeNs != f.mtimeNs {
		return ""
	}
	return d.hasher.Known(stamp)
}

// learn hashes, in the background's way, the files that are not known yet.
func (d *digests) learn(ctx context.Context, files []file) {
	files = slices.DeleteFunc(slices.Clone(files), func(f file) bool { return f.sha256 != "" || d.measured(f) != "" })
	if len(files) > 0 && !sleep.For(ctx, hashDelay) {
		return
	}
	d.background.Lock()
	defer d.background.Unlock()
	if err := d.hash(ctx, files, digest.Options{Gentle: true}); err != nil && ctx.Err() == nil {
		d.log.Warn("timings are filed by path rather than by content", "error", err)
	}
}

// hash works out the digests that neither the hub nor the cache has.
func (d *digests) hash(ctx context.Context, files []file, how digest.Options) error {
	files = slices.DeleteFunc(slices.Clone(files), func(f file) bool { return f.sha256 != "" })
	var paths []string
	for _, f := range files {
		paths = append(paths, f.path)
	}
	sums, unsaved := d.hasher.Files(ctx, paths, how)
	var failed error
	for i, sum := range sums {
		if sum.Err != nil {
			failed = cmp.Or(failed, fmt.Errorf("cannot hash a file of the launch: %w", sum.Err))
		} else if _, guessed := d.guesses.LoadAndDelete(files[i]); guessed && unsaved == nil {
			_, unsaved = d.db.ExecContext(ctx, "DELETE FROM digests WHERE path = ?", paths[i])
		}
	}
	if unsaved != nil && ctx.Err() == nil {
		d.log.Warn("files will be hashed again after a restart", "error", unsaved)
	}
	return failed
}

// hashNow hashes the files of the last resolve at full speed, so that the next one fingerprints the launch by
// their content. The resolver must have digests.
func (r *resolver) hashNow(ctx context.Context) error {
	return r.digests.hash(ctx, r.identifyingFiles(), digest.Options{Progress: r.digests.progress})
}
