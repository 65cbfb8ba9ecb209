package app

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"time"

	"drayman/internal/config"
	"drayman/internal/core/reason"
	"drayman/internal/engine/worker"
	"drayman/internal/store"
	"drayman/internal/sys/sleep"
	"drayman/internal/tools/salvage"
)

// stateLook is how often a server looks at its state folder.
const stateLook = time.Second

// watchState logs each change in the state folder's health, and puts back the lock and the control socket if
// they are deleted. It never makes the folder itself again: that may be on its way back, or on a disk that is.
func (s *server) watchState(ctx context.Context, control *controlListener) {
	dir := s.config.Load().StateDir
	var last error
	for {
		health := s.local.Health()
		switch {
		case errors.Is(health, last):
			// Waiting for a second look keeps out of the way of a deletion that is still under way.
			s.renewLock(dir)
			if err := control.renew(); err != nil {
				s.log.Debug("the control socket cannot be opened again", "error", err)
			}
		case health != nil:
			s.log.Error(health.Error(), "state_dir", dir)
		default:
			s.log.Info("the state folder is in order again, and jobs go on", "state_dir", dir)
		}
		last = health
		if !sleep.For(ctx, stateLook) {
			return
		}
	}
}

// renewLock claims the state folder again if its lock file was deleted, lest a second server run the same jobs.
func (s *server) renewLock(dir string) {
	held, err := s.lock.Stat()
	if err != nil || isFile(s.lock.Path(), held) || s.local.Fault() != nil {
		return
	}
	if lock, err := lockState(dir); err == nil {
		s.lock.Close()
		s.lock = lock
	}
}

// checkState finds what keeps a state folder from holding jobs. It changes nothing in the database.
func (r *Report) checkState(ctx context.Context, cfg *config.Config) {
	var err error
	if hasDatabase(cfg.StateDir) {
		err = store.Verify(ctx, cfg.StateDir)
	}
	var problem string
	switch {
	case store.Damaged(err):
		problem = err.Error()
	case store.DiskIsFull(cfg.StateDir):
		problem = fmt.Sprintf("the disk of %s is full, so jobs are refused; free some space", cfg.StateDir)
	case err != nil:
		r.Warnings = append(r.Warnings, fmt.Sprintf("the database in %s could not be checked: %v", cfg.StateDir, err))
	default:
		problem = serversFault(ctx, cfg.StateDir)
		if problem == "" && !hasDatabase(cfg.StateDir) {
			problem = listenersFault(ctx, cfg)
		}
	}
	if problem != "" {
		r.Problems = append(r.Problems, cfg.ProblemAt(problem, "state_dir"))
	}
}

// serversFault asks a state folder's server, if one runs, why it has no database. Only it knows of one that was deleted.
func serversFault(ctx context.Context, stateDir string) string {
	socket, err := worker.FindSocket(stateDir, controlSocket)
	if socket == "" || err != nil {
		return ""
	}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	server, err := ConnectLocal(stateDir)
	if err != nil {
		return ""
	}
	status, err := server.Status(ctx)
	if err != nil || status.Server.StateError == "" {
		return ""
	}
	return fmt.Sprintf("the server of %s says: %s", stateDir, status.Server.StateError)
}

// listenersFault asks at the `listen` address instead, since a deleted folder takes the control socket with it.
func listenersFault(ctx context.Context, cfg *config.Config) string {
	address := onLoopback(cfg.Listen)
	if address == "" {
		return ""
	}
	url := "http://" + address
	if cfg.TLS.Cert != "" {
		url = "https://" + address
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url+"/readyz", nil)
	if err != nil {
		return ""
	}
	// A bare transport uses no proxy and follows no redirect, so the request stays on this machine.
	transport := &http.Transport{
		DisableKeepAlives: true,
		TLSClientConfig:   &tls.Config{InsecureSkipVerify: true}, //nolint:gosec // a certificate seldom names loopback, and no secret is sent
	}
	resp, err := transport.RoundTrip(req)
	if err != nil {
		return ""
	}
	defer resp.Body.Close()
	var ready struct {
		Status  reason.Code `json:"status"`
		Message string      `json:"message"`
	}
	if json.NewDecoder(io.LimitReader(resp.Body, 4<<10)).Decode(&ready) != nil || ready.Status != reason.StoreDown {
		return ""
	}
	return fmt.Sprintf("the server at %s says: %s", url, ready.Message)
}

// onLoopback returns where a listener is reached on loopback, or "" if it is not or its port is unknown.
func onLoopback(listen string) string {
	host, port, err := net.SplitHostPort(listen)
	ip := net.ParseIP(host)
	switch {
	case err != nil, port == "0":
		return ""
	case host == "", ip.IsUnspecified(), strings.EqualFold(host, "localhost"):
		return net.JoinHostPort("127.0.0.1", port)
	case ip.IsLoopback():
		return listen
	}
	return ""
}

// Salvage replaces a state folder's damaged database with one that has all that can still be read of it.
func Salvage(ctx context.Context, stateDir string) (salvage.Report, error) {
	if !hasDatabase(stateDir) {
		return salvage.Report{}, fmt.Errorf("%s has no %s, so there is nothing to salvage; name the state folder with --state-dir", stateDir, store.FileName)
	}
	lock, err := lockState(stateDir)
	if errors.Is(err, errLocked) {
		return salvage.Report{}, fmt.Errorf("a drayman is serving from %s, or measuring there; stop it, salvage, and start it again", stateDir)
	} else if err != nil {
		return salvage.Report{}, err
	}
	defer lock.Close()
	return salvage.Run(ctx, stateDir)
}
