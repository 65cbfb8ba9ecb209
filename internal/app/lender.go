package app

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"drayman/internal/admin"
	"drayman/internal/api"
	"drayman/internal/config"
	"drayman/internal/core/launch"
	"drayman/internal/engine/worker"
	"drayman/internal/serve/logging"
	"drayman/internal/serve/statedir"
	"drayman/internal/sys/sleep"
	"drayman/internal/tools/rig"
	"drayman/internal/tools/rig/lend"
)

const (
	// toolSocket is where a tool reaches the scheduler that it runs by itself. Other tools do not look
	// there, since that scheduler ends with its owner's work: they wait for the state folder.
	toolSocket = "tool"
	lockPoll   = 200 * time.Millisecond
)

// LendOptions say where a tool's launches run.
type LendOptions struct {
	ConfigPath string // empty if there is no file
	StateDir   string // overrides the file
	Server     string // a URL; empty is the state folder's
	Stderr     io.Writer
	Version    string
}

// Lender opens rigs on the running server. Without one it runs a scheduler by itself, but only while a
// rig is open, so that a server can be started in between.
type Lender struct {
	o      LendOptions
	cfg    *config.Config // nil with a URL
	remote lend.Client

	mu   sync.Mutex
	own  lend.Client
	stop func() error // nil unless its own scheduler runs
	rigs int          // on that scheduler
}

// Lend starts nothing yet.
func Lend(o LendOptions) (*Lender, error) {
	l := &Lender{o: o}
	if o.Server != "" {
		server, err := admin.ConnectURL(o.Server)
		l.remote = lend.Client(server)
		return l, err
	}
	cfg, err := config.LoadOptionalSecrets(o.ConfigPath)
	if err != nil {
		return nil, err
	}
	quiet := *cfg
	quiet.Models = maps.Clone(cfg.Models)
	for name, m := range quiet.Models {
		m.Hot, m.Pinned = false, false // nobody will ask for the others
		quiet.Models[name] = m
	}
	l.cfg = &quiet
	if o.StateDir != "" {
		quiet.StateDir = o.StateDir
	}
	return l, nil
}

// Open is rig.Lender's.
func (l *Lender) Open(ctx context.Context, spec rig.Spec) (rig.Rig, error) {
	if l.cfg == nil {
		return l.remote.Open(ctx, spec)
	}
	server, done, err := l.find(ctx)
	if err != nil {
		return nil, err
	}
	r, err := server.Open(ctx, spec)
	if err != nil {
		return nil, errors.Join(err, done())
	}
	return closing{r, sync.OnceValue(func() error { return errors.Join(r.Close(), done()) })}, nil
}

type closing struct {
	rig.Rig
	close func() error
}

func (c closing) Close() error { return c.close() }

// Close ends its own scheduler, and every worker with it.
func (l *Lender) Close() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.stopOwn()
}

func (l *Lender) stopOwn() error {
	stop := l.stop
	l.stop = nil
	if stop == nil {
		return nil
	}
	return stop()
}

// find returns a scheduler, and a function to call when the rig on it is closed.
func (l *Lender) find(ctx context.Context) (lend.Client, func() error, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for waited := false; l.stop == nil; waited = true {
		running, err := admin.ConnectLocal(l.cfg.StateDir)
		if err != nil {
			return lend.Client{}, nil, err
		}
		if statedir.Reachable(l.cfg.StateDir) {
			return lend.Client(running), func() error { return nil }, nil
		}
		if err := l.startOwn(ctx); err == nil {
			break
		} else if !errors.Is(err, statedir.ErrLocked) {
			return lend.Client{}, nil, err
		}
		if !waited {
			fmt.Fprintf(l.o.Stderr, "waiting for another drayman, which is measuring or starting in %s\n", l.cfg.StateDir)
		}
		if !sleep.For(ctx, lockPoll) {
			return lend.Client{}, nil, ctx.Err()
		}
	}
	l.rigs++
	return l.own, func() error {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.rigs--
		if l.rigs > 0 {
			return nil
		}
		return l.stopOwn()
	}, nil
}

// startOwn returns once the scheduler answers. It outlasts ctx, so that rigs are closed in order.
func (l *Lender) startOwn(ctx context.Context) error {
	life, cancel := context.WithCancel(context.WithoutCancel(ctx))
	s := &server{ServeOptions: ServeOptions{Stderr: l.o.Stderr, Version: l.o.Version, LogLevel: logging.Silent}}
	ready, ended := make(chan string, 1), make(chan error, 1)
	go func() { ended <- s.open(life, l.cfg, func() error { return s.runForTool(life, l.cfg, ready) }) }()
	select {
	case err := <-ended:
		cancel()
		return err
	case socket := <-ready:
		l.own = lend.Client{Endpoint: launch.Endpoint{URL: "http://drayman", Socket: socket}, Absent: func(cause error) error { return cause }}
		l.stop = func() error { cancel(); return <-ended }
		return nil
	}
}

// runForTool schedules with no port and no jobs.
func (s *server) runForTool(ctx context.Context, cfg *config.Config, ready chan<- string) error {
	listener, err := statedir.Listen(cfg.StateDir, toolSocket)
	if err != nil {
		return fmt.Errorf("open a socket: %w", err)
	}
	defer listener.Close()
	socket, err := worker.SocketPath(cfg.StateDir, toolSocket)
	if err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return s.node.Run(ctx) })
	s.applying.Lock()
	s.apply(ctx, cfg)
	s.applying.Unlock()
	routes := api.NewControl(api.Options{Config: s.config.Load, Routes: s.rigService().Routes(true), Log: s.log})
	group.Go(func() error { return s.serveHTTP(listener, routes) })
	ready <- socket
	return group.Wait()
}
