// Package app builds drayman's parts and connects them. The logic is in the parts.
package app

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"drayman/internal/admin"
	"drayman/internal/api"
	"drayman/internal/api/certs"
	"drayman/internal/api/edge"
	"drayman/internal/api/ollama"
	"drayman/internal/config"
	"drayman/internal/core/reason"
	"drayman/internal/engine/builds"
	"drayman/internal/engine/checkpoint"
	"drayman/internal/engine/llamacpp/install"
	"drayman/internal/engine/worker"
	"drayman/internal/model/library"
	"drayman/internal/serve/activity"
	"drayman/internal/serve/datadir"
	"drayman/internal/serve/hardware"
	"drayman/internal/serve/logging"
	"drayman/internal/serve/node"
	"drayman/internal/serve/resolve"
	"drayman/internal/serve/statedir"
	"drayman/internal/serve/timeline"
	"drayman/internal/store"
	"drayman/internal/sys/systemd"
	"drayman/internal/text/progress"
)

// ServeOptions are the command line of `drayman serve`.
type ServeOptions struct {
	ConfigPath      string // empty if there is no file
	Sources         []string
	StateDir        string // from here to TLSKey, what is set overrides the file
	Listen          string
	LogLevel        slog.Level
	LogFormat       string // "text", "json", or empty for the file's
	LogRequests     bool
	TLSCert, TLSKey string
	Stderr          io.Writer
	Reload          <-chan struct{} // asks for the file to be read again now
	Version         string
	Background      bool // a command started the server for its own use, and nobody watches it
}

// server is a running drayman.
type server struct {
	ServeOptions
	log         *slog.Logger
	machine     *hardware.Machine
	library     *library.Library
	digests     *resolve.Digests
	engines     *install.Keeper
	supervisor  *worker.Supervisor
	checkpoints *checkpoint.Store
	node        *node.Node
	durable     durable
	url         string
	manager     systemd.Manager
	stop        func()          // begins the drain, as SIGTERM does
	stopping    <-chan struct{} // closed when the drain begins

	usage    *datadir.Usage
	meters   meters
	timeline *timeline.Timeline
	member   member
	ollama   *ollama.Service

	claim      *statedir.Claim
	local      *store.Local
	db, reader *sql.DB // local's
	shared     *sql.DB // the fleet's; nil without `store`

	applying   sync.Mutex
	setup      resolve.Setup             // of the configuration in force
	pulledAt   time.Time                 // when the data folder had last changed, as of that setup
	fleetNames []string                  // the names that other nodes had then
	guests     map[string]*resolve.Setup // launches that are lent to tools, by name
	guestCount atomic.Int64

	config      atomic.Pointer[config.Config]
	configError atomic.Pointer[string]
	tls         certs.Server
}

// Serve runs the scheduler and the API until ctx ends, and returns when every worker has exited.
func Serve(ctx context.Context, o ServeOptions) error {
	s := &server{ServeOptions: o, manager: systemd.Find()}
	file, err := config.Load(o.ConfigPath)
	if err != nil {
		return err
	}
	cfg, err := s.withFlags(file)
	if err != nil {
		return err
	}
	if err := s.replaceBackground(ctx, cfg); err != nil {
		return err
	}
	return s.open(ctx, cfg, func() error {
		if err := s.tls.Load(cfg.TLS, s.log); err != nil {
			return err
		}
		if err := s.checkSources(ctx, file, cfg); err != nil {
			return err
		}
		closeStores, err := s.openStores(ctx, cfg)
		if err != nil {
			return err
		}
		defer closeStores()
		if err := s.openFleet(ctx, cfg); err != nil {
			return err
		}
		defer s.leaveFleet()
		s.durable, err = s.openDurable(ctx, cfg.StateDir)
		if err != nil {
			return err
		}
		return s.run(ctx, cfg)
	})
}

// open claims the state folder and makes the node, for as long as run takes.
func (s *server) open(ctx context.Context, cfg *config.Config, run func() error) error {
	s.config.Store(cfg)
	s.guests = map[string]*resolve.Setup{}
	var err error
	s.claim, err = statedir.Acquire(cfg.StateDir)
	if err != nil {
		return err
	}
	defer s.claim.Release()
	var flushLog func()
	s.log, flushLog = logging.New(s.Stderr, logLevel{s}, cfg.Log.JSON)
	defer flushLog()
	leave, err := datadir.Join(ctx, cfg)
	if err != nil {
		s.log.Debug("cannot tell other users of the data folder of this server", "error", err)
	}
	defer leave()
	s.usage = datadir.NewUsage(s.config.Load)
	defer s.usage.Flush()
	display := s.Stderr
	if cfg.Log.JSON && s.LogLevel != logging.Silent {
		display = logging.Writer{Log: s.log}
	}
	reporter, stopReporting := progress.New(display)
	defer stopReporting()
	s.library = library.New(cfg.DataDir, reporter)
	s.engines = install.NewKeeper(cfg.DataDir, reporter, func(engine string) bool { return builds.Pinned(s.config.Load(), engine) })

	s.local, err = store.OpenLocal(ctx, cfg.StateDir)
	if err != nil {
		return err
	}
	defer s.local.Close()
	s.db, s.reader = s.local.DB, s.local.Reader
	s.digests, err = resolve.LoadDigests(ctx, s.db)
	if err != nil && !store.Down(err) {
		return fmt.Errorf("read the state database: %w", err)
	}
	s.digests.Log = s.log
	s.machine, err = hardware.Read(ctx)
	if err != nil {
		return err
	}
	s.checkpoints, err = checkpoint.Open(cfg.StateDir, cfg.CheckpointLimit)
	if err != nil {
		s.log.Warn("interrupted work and returning conversations will be slower", "error", err)
	}
	defer s.checkpoints.Close()
	s.checkpoints.SetPolicy(cachePolicy(cfg))
	s.supervisor, err = worker.NewSupervisor(cfg.StateDir)
	if err != nil {
		return err
	}
	defer s.supervisor.Close()
	s.timeline, s.meters.started = timeline.New(), time.Now()
	arrivals, stopRecording := recordArrivals(cfg.StateDir, s.log)
	defer stopRecording()
	s.node = node.New(node.Options{
		Start: node.Supervised(s.supervisor), Host: s.machine, DB: s.db, Arrivals: arrivals,
		Attach: attach(s.checkpoints), Log: s.log, DrainLimit: func() time.Duration { return s.config.Load().DrainLimit },
		Observers: activity.Observers{&s.meters, s.timeline, s.usage, logging.Requests{Log: s.log, Config: s.config.Load}},
	})
	s.ollama = ollama.New(s.node, s.library, s.Version)
	return run()
}

// withFlags returns the configuration as the command line changes it.
func (s *server) withFlags(file *config.Config) (*config.Config, error) {
	cfg := *file
	if len(s.Sources) > 0 {
		more, err := file.WithSources(s.Sources)
		if err != nil {
			return nil, err
		}
		cfg = *more
	}
	if s.StateDir != "" {
		cfg.StateDir = s.StateDir
	}
	if s.Listen != "" {
		cfg.Listen = s.Listen
	}
	if s.TLSCert != "" {
		cfg.TLS.Cert, cfg.TLS.Key = s.TLSCert, s.TLSKey
	}
	if s.LogFormat != "" {
		cfg.Log.JSON = s.LogFormat == "json"
	}
	cfg.Log.Requests = cfg.Log.Requests || s.LogRequests
	if err := cfg.CheckListen(cfg.Listen); err != nil {
		return nil, err
	}
	return edge.Configure(&cfg)
}

// checkSources refuses a model of the command line that cannot be loaded. One of the file only gets a
// warning, because it can be mended while the others are served.
func (s *server) checkSources(ctx context.Context, file, cfg *config.Config) error {
	typed := *cfg
	typed.Models = maps.Clone(cfg.Models)
	for name := range file.Models {
		delete(typed.Models, name)
	}
	failures := s.resolveEnv().Resolve(ctx, &typed).Errors
	if len(failures) == 0 {
		return nil
	}
	first := slices.Min(slices.Collect(maps.Keys(failures)))
	return fmt.Errorf("cannot serve %s: %w", first, failures[first])
}

func (s *server) run(ctx context.Context, cfg *config.Config) error {
	public, url, err := s.listen(cfg)
	if err != nil {
		return err
	}
	defer public.Close()
	public, s.url = s.tls.Listener(public, url)
	control, err := statedir.ListenControl(cfg.StateDir)
	if err != nil {
		return fmt.Errorf("open the control socket: %w", err)
	}
	defer control.Close()

	ctx, s.stop = context.WithCancel(ctx)
	defer s.stop()
	group, ctx := errgroup.WithContext(ctx)
	s.stopping = ctx.Done()
	group.Go(func() error { return s.node.Run(ctx) })
	group.Go(func() error {
		defer context.AfterFunc(ctx, func() {
			s.log.Info("stopping once running requests end; interrupt again to stop at once", "limit", s.config.Load().DrainLimit)
			s.notifyStopping(s.config.Load())
		})()
		s.feedWatchdog()
		<-s.node.Stopped()
		return nil
	})
	// Edits count from here, so that one made during the first look at the models is not missed.
	s.applying.Lock()
	if s.ConfigPath != "" {
		group.Go(func() error {
			config.Watch(ctx, s.ConfigPath, s.Reload, func(next *config.Config, err error) { s.reload(ctx, next, err) })
			return nil
		})
	}
	s.apply(ctx, cfg)
	cfg = s.config.Load()
	s.applying.Unlock()
	group.Go(func() error { s.usage.Run(ctx); return nil })
	group.Go(func() error { s.recheck(ctx); return nil })
	group.Go(func() error { s.claim.Watch(ctx, s.local, control, s.log); return nil })
	group.Go(func() error { s.watchTLS(ctx); return nil })
	group.Go(func() error { return s.durable.queue.Run(ctx) })
	group.Go(func() error { return s.durable.batches.Run(ctx) })
	group.Go(func() error { return s.durable.stored.Run(ctx) })

	group.Go(func() error { return s.runFleet(ctx) })
	front, trusted := s.routes()
	group.Go(func() error { return s.serveHTTP(public, api.New(front)) })
	group.Go(func() error { return s.serveHTTP(control, api.NewControl(trusted)) })
	s.log.Info("listening on "+s.tls.DisplayURL(s.url), "models", strings.Join(cfg.Offered(), ","))
	if len(cfg.Models) == 0 && cfg.Path == "" {
		s.log.Info("there is no model yet; whatever `drayman pull hf:ORG/REPO` gets is served at once")
	}
	if ctx.Err() == nil {
		s.notifyReady()
	}
	group.Go(func() error { s.installEngines(ctx, cfg); return nil })
	return group.Wait()
}

// ready is why this server wants no new work, or nil.
func (s *server) ready() error {
	select {
	case <-s.stopping:
		return reason.New(reason.ShuttingDown, "drayman is shutting down")
	default:
	}
	if s.draining() {
		return reason.New(reason.Draining, "this node is drained")
	}
	if err := s.local.Health(); err != nil {
		return reason.New(reason.StoreDown, "%v", err)
	}
	return nil
}

func (s *server) describe() admin.Server {
	d := admin.Server{Version: s.Version, PID: os.Getpid(), URL: s.tls.DisplayURL(s.url), Config: s.ConfigPath, Background: s.Background}
	select {
	case <-s.stopping:
		d.Stopping = true
	default:
	}
	if text := s.configError.Load(); text != nil {
		d.ConfigError = *text
	}
	if err := s.local.Health(); err != nil {
		d.StateError = err.Error()
	}
	return d
}

// logLevel is the level of the current configuration, unless the command line has set one.
type logLevel struct{ *server }

func (l logLevel) Level() slog.Level { return cmp.Or(l.LogLevel, l.config.Load().Log.Level) }
