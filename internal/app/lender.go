package app

import (
	"cmp"
	"context"
	"fmt"
	"io"

	"golang.org/x/sync/errgroup"

	"drayman/internal/admin"
	"drayman/internal/api"
	"drayman/internal/config"
	"drayman/internal/core/launch"
	"drayman/internal/serve/logging"
	"drayman/internal/serve/statedir"
	"drayman/internal/tools/rig/lend"
)

// toolSocket is where a tool reaches the scheduler that it has started for itself. Other tools do not use it, since
// that scheduler stops with its owner. They wait for the state folder's lock instead.
const toolSocket = "tool"

// LendOptions say where a tool's launches run.
type LendOptions struct {
	ConfigPath string // empty if there is no file
	StateDir   string // overrides the file
	Server     string // a URL; empty is the state folder's
	Stderr     io.Writer
	Version    string
}

// Lend returns a lender for the server that the options name. It starts nothing yet.
func Lend(o LendOptions) (*lend.Lender, error) {
	if o.Server != "" {
		server, err := admin.ConnectURL(o.Server)
		return &lend.Lender{Connect: func() (lend.Client, error) { return lend.Client(server), nil }}, err
	}
	cfg, err := config.LoadOptionalSecrets(o.ConfigPath)
	if err != nil {
		return nil, err
	}
	cfg.StateDir = cmp.Or(o.StateDir, cfg.StateDir)
	for name, m := range cfg.Models {
		m.Hot, m.Pinned = false, false // only the models that the tool asks for are loaded
		cfg.Models[name] = m
	}
	return &lend.Lender{
		StateDir: cfg.StateDir, Notes: o.Stderr,
		Connect: func() (lend.Client, error) {
			server, err := admin.ConnectLocal(cfg.StateDir)
			return lend.Client(server), err
		},
		Start: func(ctx context.Context) (lend.Client, func() error, error) { return startForTool(ctx, cfg, o) },
	}, nil
}

// startForTool returns once the scheduler answers. The scheduler outlasts ctx, so that rigs are closed in order.
func startForTool(ctx context.Context, cfg *config.Config, o LendOptions) (lend.Client, func() error, error) {
	life, cancel := context.WithCancel(context.WithoutCancel(ctx))
	s := &server{ServeOptions: ServeOptions{Stderr: o.Stderr, Version: o.Version, LogLevel: logging.Silent}}
	ready, ended := make(chan string, 1), make(chan error, 1)
	go func() { ended <- s.open(life, cfg, func() error { return s.runForTool(life, cfg, ready) }) }()
	select {
	case err := <-ended:
		cancel()
		return lend.Client{}, nil, err
	case socket := <-ready:
		scheduler := lend.Client{Endpoint: launch.Endpoint{URL: "http://drayman", Socket: socket}, Absent: func(cause error) error { return cause }}
		return scheduler, func() error { cancel(); return <-ended }, nil
	}
}

// runForTool runs the scheduler without a port and without jobs.
func (s *server) runForTool(ctx context.Context, cfg *config.Config, ready chan<- string) error {
	listener, err := statedir.Listen(cfg.StateDir, toolSocket)
	if err != nil {
		return fmt.Errorf("open a socket: %w", err)
	}
	defer listener.Close()
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return s.node.Run(ctx) })
	s.applying.Lock()
	s.apply(ctx, cfg)
	s.applying.Unlock()
	routes := api.NewControl(api.Options{Config: s.config.Load, Routes: s.rigService().Routes(true), Log: s.log})
	group.Go(func() error { return s.serveHTTP(listener, routes) })
	ready <- listener.Addr().String()
	return group.Wait()
}
