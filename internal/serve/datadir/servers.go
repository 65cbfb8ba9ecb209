package datadir

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"drayman/internal/config"
	"drayman/internal/core/reason"
	"drayman/internal/engine/kit"
)

// syncPatience is how long a server may take to apply a change, which includes unloading a removed model.
const syncPatience = 30 * time.Second

// Server is a running server that may use the data folder.
type Server interface {
	// Sync makes the server read the data folder again, and returns what its models need.
	Sync(context.Context) ([]Claim, error)
}

// record is servers/ID.json. It outlasts the server, whose queued jobs still need their models.
type record struct {
	StateDir string  `json:"state_dir"`
	Config   string  `json:"config,omitempty"`
	Claims   []Claim `json:"claims"`
}

func recordPath(dataDir, stateDir string) string {
	return filepath.Join(dataDir, "servers", id(stateDir)+".json")
}

func lockOf(recordPath string, options ...flock.Option) *flock.Flock {
	return flock.New(strings.TrimSuffix(recordPath, ".json")+".lock", options...)
}

// Join tells the other users of the data folder that a server runs from the configuration's state folder, until
// leave is called or the process ends.
func Join(ctx context.Context, cfg *config.Config) (leave func(), err error) {
	path := recordPath(cfg.DataDir, cfg.StateDir)
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return func() {}, err
	}
	lock := lockOf(path, flock.SetPermissions(0o644))
	leave = func() { lock.Close() }
	// Other processes hold the lock briefly to test it, so retry. The wait is bounded because a server in another
	// container may have a state folder with the same path.
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	if _, err := lock.TryLockContext(ctx, 10*time.Millisecond); err != nil {
		return leave, err
	}
	if _, err := os.Stat(path); err == nil {
		return leave, nil
	}
	return leave, Publish(cfg)
}

// Publish records the models of a server that has joined.
func Publish(cfg *config.Config) error {
	return kit.WriteJSON(recordPath(cfg.DataDir, cfg.StateDir), record{cfg.StateDir, cfg.Path, Claims(cfg)})
}

// user is a server that uses the data folder, or once did.
type user struct {
	record
	running bool
}

// users returns those on record, and always that of the configuration's own state folder.
func (s *Service) users(cfg *config.Config) []user {
	dataDir := cfg.DataDir
	all := []user{{record{StateDir: cfg.StateDir}, s.Serving()}}
	entries, _ := os.ReadDir(filepath.Join(dataDir, "servers")) // there is none before the first server
	for _, e := range entries {
		path := filepath.Join(dataDir, "servers", e.Name())
		var u user
		if filepath.Ext(path) != ".json" || !kit.ReadJSON(path, &u.record) {
			continue
		}
		lock := lockOf(path, flock.SetFlag(os.O_RDONLY))
		free, err := lock.TryRLock()
		lock.Close()
		u.running = !free && !errors.Is(err, fs.ErrNotExist)
		if u.StateDir == cfg.StateDir {
			all[0] = user{u.record, u.running || all[0].running}
		} else {
			all = append(all, u)
		}
	}
	return all
}

func (s *Service) sync(ctx context.Context, stateDir string) ([]Claim, error) {
	ctx, cancel := context.WithTimeout(ctx, syncPatience)
	defer cancel()
	return s.Dial(stateDir).Sync(ctx)
}

// announce tells the running servers of a change. One that cannot be reached notices it by itself within seconds.
func (s *Service) announce(ctx context.Context) {
	for _, u := range s.users(s.Config()) {
		if u.running {
			_, _ = s.sync(ctx, u.StateDir)
		}
	}
}

// claims gathers what the configuration at hand, the running servers and the stopped servers' jobs need. It fails if
// any of that cannot be known.
func (s *Service) claims(ctx context.Context, v view) ([]Claim, error) {
	all := placed(Claims(v.cfg), cmp.Or(v.cfg.Path, "the command line of `drayman serve`"))
	for _, u := range s.users(v.cfg) {
		where := "the server of " + u.StateDir
		if u.running {
			claims, err := s.sync(ctx, u.StateDir)
			if err != nil {
				return nil, reason.New(reason.Conflict, "%s uses this data folder, and does not say what it needs: it may be starting, stopping, "+
					"measuring, or another user's; try again when it answers or has stopped", where)
			}
			all = append(all, placed(claims, where)...)
			continue
		}
		jobs, err := s.Jobs(ctx, u.StateDir)
		if err != nil {
			return nil, reason.New(reason.Conflict, "cannot tell what the jobs in %s need: %v; if that server is gone for good, delete %s",
				u.StateDir, err, recordPath(v.cfg.DataDir, u.StateDir))
		}
		all = append(all, u.stoppedClaims(jobs, v.cfg)...)
	}
	return all, nil
}

// stoppedClaims returns what a server needs when it starts again: the models of its jobs, and the files that its
// configuration names by their paths. Anything else it can pull again.
func (u user) stoppedClaims(jobs map[string]int, here *config.Config) []Claim {
	var claims []Claim
	jobs = maps.Clone(jobs)
	for _, c := range u.Claims {
		if n := jobs[c.Model]; n > 0 {
			claims = append(claims, Claim{Model: c.Model, Sources: c.Sources, Paths: c.Paths, Jobs: n})
			delete(jobs, c.Model)
		}
	}
	for model, n := range jobs {
		claims = append(claims, Claim{Model: model, Sources: []string{canonical(here.Models[model].Source)}, Jobs: n})
	}
	claims = placed(claims, "the stopped server of "+u.StateDir)
	if u.Config == "" || u.Config == here.Path {
		return claims
	}
	configured := u.Claims
	if now, err := config.LoadWithoutSecrets(u.Config); err == nil {
		configured = Claims(now)
	} else if errors.Is(err, fs.ErrNotExist) {
		return claims
	}
	for _, c := range configured {
		claims = append(claims, Claim{Model: c.Model, Configured: c.Configured, Paths: c.Paths, where: u.Config})
	}
	return claims
}

func placed(claims []Claim, where string) []Claim {
	for i := range claims {
		claims[i].where = where
	}
	return claims
}
