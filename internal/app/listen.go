package app

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"syscall"
	"time"

	"drayman/internal/admin/daemon"
	"drayman/internal/api"
	"drayman/internal/config"
	"drayman/internal/core/reason"
)

var errPortTaken = errors.New("is taken by another program")

// listen opens the API's port. If nobody chose the address and it is taken, a background server takes any free port,
// since the command that started it is told which.
func (s *server) listen(cfg *config.Config) (net.Listener, string, error) {
	listener, url, err := listenPublic(cfg.Listen)
	if !errors.Is(err, errPortTaken) || !s.Background || s.Listen != "" || cfg.Sets("listen") {
		return listener, url, err
	}
	s.log.Warn("the usual port is taken by another program, so a free one is used", "taken", cfg.Listen)
	return listenPublic("127.0.0.1:0")
}

// listenPublic opens the API's port, and returns the URL at which this machine reaches it.
func listenPublic(address string) (net.Listener, string, error) {
	listener, err := net.Listen("tcp", address)
	if errors.Is(err, syscall.EADDRINUSE) {
		return nil, "", fmt.Errorf("%s %w; choose another address with --listen or `listen`", address, errPortTaken)
	} else if err != nil {
		return nil, "", fmt.Errorf("%w; choose another address with --listen or `listen`", err)
	}
	bound := *listener.Addr().(*net.TCPAddr)
	if bound.IP.IsUnspecified() {
		bound.IP = net.IPv4(127, 0, 0, 1)
	}
	return listener, "http://" + bound.String(), nil
}

// serveHTTP answers until the node has stopped, so that callers are told of the shutdown rather than cut off.
func (s *server) serveHTTP(listener net.Listener, handler http.Handler) error {
	server := api.NewServer(handler, s.log)
	requests, end := context.WithCancelCause(context.Background())
	defer end(nil)
	server.BaseContext = func(net.Listener) context.Context { return requests }
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-s.node.Stopped():
	}
	// What it has passed on runs on other nodes. New callers would keep that from ending, so the port closes
	// first, which also has a balancer try the next node.
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	shut := make(chan error, 1)
	go func() { shut <- server.Shutdown(ctx) }()
	s.drainFleet()
	// The last replies may still be on their way. A request that outlasts those is on a server that
	// drayman cannot stop, and is told why it ends.
	defer time.AfterFunc(time.Second/2, func() { end(reason.New(reason.ShuttingDown, "drayman is shutting down")) }).Stop()
	defer time.AfterFunc(time.Second, cancel).Stop()
	if err := <-shut; !errors.Is(err, context.Canceled) {
		return err
	}
	return server.Close()
}

// replaceBackground stops an idle background server, so that one that the user starts can take its place.
func (s *server) replaceBackground(ctx context.Context, cfg *config.Config) error {
	if s.Background {
		return nil
	}
	stopped, err := daemon.Folder{Dir: cfg.StateDir, Notes: s.Stderr}.MakeWay(ctx)
	if stopped && !cfg.Log.JSON {
		fmt.Fprintln(s.Stderr, "Stopped the idle background server; this one takes its place.")
	}
	return err
}
