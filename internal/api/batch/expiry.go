package batch

import (
	"context"
	"database/sql"
	"encoding/json"
	"time"

	"drayman/internal/core/reason"
	"drayman/internal/store"
	"drayman/internal/sys/sleep"
)

// expireEvery is how often files that have expired are deleted. Callers stop seeing them at once.
const expireEvery = time.Minute

// lifetime is OpenAI's `expires_after`.
type lifetime struct {
	Anchor  string `json:"anchor"`
	Seconds int64  `json:"seconds"`
}

// check validates a lifetime. The zero value is valid, and means that the file
// never expires.
func (l lifetime) check(field string) error {
	if l != (lifetime{}) && (l.Anchor != "" && l.Anchor != "created_at" || l.Seconds < 1 || l.Seconds > int64(longestWindow/time.Second)) {
		return reason.New(reason.BadRequest, "`%s` needs the `anchor` \"created_at\", and `seconds` from 1 to a year's; leave it out to keep the file", field)
	}
	return nil
}

func (f *file) expireAfter(seconds int64) {
	if seconds > 0 {
		f.ExpiresAt = f.CreatedAt + seconds
	}
}

func (f file) expired() bool { return f.ExpiresAt > 0 && f.ExpiresAt <= time.Now().Unix() }

// expireFiles deletes files as they expire, until ctx ends.
func (s *Service) expireFiles(ctx context.Context) {
	for {
		if err := s.deleteExpired(ctx); err != nil && ctx.Err() == nil && !store.Down(err) {
			s.Log.Warn("files that have expired cannot be deleted yet", "error", err)
		}
		if !sleep.For(ctx, expireEvery) {
			return
		}
	}
}

func (s *Service) deleteExpired(ctx context.Context) error {
	objects, err := store.Strings(ctx, s.Reader, `SELECT object FROM files WHERE object LIKE '%"expires_at":%'`)
	if err != nil {
		return err
	}
	for _, object := range objects {
		var f file
		if json.Unmarshal([]byte(object), &f) != nil || !f.expired() {
			continue
		}
		// A file that a batch is still reading is left for the next time.
		err := s.removeFile(ctx, f.ID, func(*sql.Tx) error { return nil })
		if err != nil && reason.Of(err, reason.Internal).Code != reason.Conflict {
			return err
		}
	}
	return nil
}
