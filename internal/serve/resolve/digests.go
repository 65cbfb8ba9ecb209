package resolve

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
	"drayman/internal/store"
	"drayman/internal/sys/sleep"
	"drayman/internal/text/progress"
)

// hashDelay postpones hashing after a load, so that it does not slow down the request that caused the load.
const hashDelay = 10 * time.Second

// Digests caches the SHA-256 of programs and weights. A nil *Digests knows only the digests that the hub published.
type Digests struct {
	Hasher   *digest.Hasher
	db       *sql.DB
	Log      *slog.Logger
	Progress progress.Reporter // shows HashNow's work; may be nil

	// guesses has, by file, the digests that earlier versions stored in a less strict form. Each one is used until its
	// file has been hashed again, so that the timings stored under its fingerprint are still found.
	guesses    sync.Map
	background sync.Mutex // held by hashLater, so that it hashes one model at a time
}

// LoadDigests reads the digests in a state folder's database. Its result is usable even with an error: what could not be
// read is hashed again.
func LoadDigests(ctx context.Context, db *sql.DB) (*Digests, error) {
	hasher, err := digest.New(ctx, db)
	d := &Digests{Hasher: hasher, db: db, Log: slog.New(slog.DiscardHandler)}
	if err != nil {
		return d, err
	}
	err = store.EachRow(ctx, db, func(rows *sql.Rows) error {
		var f file
		var sum string
		if err := rows.Scan(&f.path, &f.size, &f.mtimeNs, &sum); err != nil {
			return err
		}
		d.guesses.Store(f, sum)
		return nil
	}, "SELECT path, size, mtime_ns, sha256 FROM digests")
	return d, err
}

// readDigests is LoadDigests for a state folder. It returns nil if the folder has no database.
func readDigests(ctx context.Context, stateDir string) (*Digests, error) {
	db, err := statedir.OpenExistingDB(ctx, stateDir)
	if db == nil {
		return nil, err
	}
	defer db.Close()
	return LoadDigests(ctx, db)
}

// known returns the file's digest, or "". It does not read the file.
func (d *Digests) known(f file) string {
	if d == nil {
		return f.sha256
	}
	stored, _ := d.guesses.Load(f)
	guess, _ := stored.(string)
	return cmp.Or(d.measured(f), f.sha256, guess)
}

func (d *Digests) measured(f file) string {
	stamp, err := digest.Stat(f.path)
	if err != nil || stamp.Size != f.size || stamp.MtimeNs != f.mtimeNs {
		return ""
	}
	return d.Hasher.Known(stamp)
}

// hashLater hashes the files that are not known yet, after a delay and at a low priority.
func (d *Digests) hashLater(ctx context.Context, files []file) {
	files = slices.DeleteFunc(slices.Clone(files), func(f file) bool { return f.sha256 != "" || d.measured(f) != "" })
	if len(files) > 0 && !sleep.For(ctx, hashDelay) {
		return
	}
	d.background.Lock()
	defer d.background.Unlock()
	if err := d.hash(ctx, files, digest.Options{Gentle: true}); err != nil && ctx.Err() == nil {
		d.Log.Warn("timings are filed by path rather than by content", "error", err)
	}
}

// hash works out the digests that neither the hub nor the cache has.
func (d *Digests) hash(ctx context.Context, files []file, how digest.Options) error {
	files = slices.DeleteFunc(slices.Clone(files), func(f file) bool { return f.sha256 != "" })
	var paths []string
	for _, f := range files {
		paths = append(paths, f.path)
	}
	sums, unsaved := d.Hasher.Files(ctx, paths, how)
	var failed error
	for i, sum := range sums {
		if sum.Err != nil {
			failed = cmp.Or(failed, fmt.Errorf("cannot hash a file of the launch: %w", sum.Err))
		} else if _, guessed := d.guesses.LoadAndDelete(files[i]); guessed && unsaved == nil {
			_, unsaved = d.db.ExecContext(ctx, "DELETE FROM digests WHERE path = ?", paths[i])
		}
	}
	if unsaved != nil && ctx.Err() == nil {
		d.Log.Warn("files will be hashed again after a restart", "error", unsaved)
	}
	return failed
}

// HashNow hashes the files of the last plan at full speed, so that the next plan is fingerprinted by their content. It
// does nothing without Env.Digests.
func (r *Resolver) HashNow(ctx context.Context) error {
	if r.digests == nil {
		return nil
	}
	return r.digests.hash(ctx, r.identifyingFiles(), digest.Options{Progress: r.digests.Progress})
}
