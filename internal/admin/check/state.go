package check

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"time"

	"drayman/internal/admin"
	"drayman/internal/config"
	"drayman/internal/core/reason"
	"drayman/internal/engine/worker"
	"drayman/internal/serve/statedir"
	"drayman/internal/store"
)

// checkState finds what keeps a state folder from holding jobs. It changes nothing in the database.
func (r *Report) checkState(ctx context.Context, cfg *config.Config) {
	var err error
	if statedir.HasDB(cfg.StateDir) {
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
		problem = askControlSocket(ctx, cfg.StateDir)
		if problem == "" && !statedir.HasDB(cfg.StateDir) {
			problem = askListener(ctx, cfg)
		}
	}
	if problem != "" {
		r.Problems = append(r.Problems, cfg.ProblemAt(problem, "state_dir"))
	}
}

// askControlSocket asks the state folder's server, if one runs, what is wrong with its database. Only the server knows
// if the file was deleted.
func askControlSocket(ctx context.Context, stateDir string) string {
	socket, err := worker.FindSocket(stateDir, statedir.ControlSocket) // unlike connecting, this creates no folder
	if socket == "" || err != nil {
		return ""
	}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	server, err := admin.ConnectLocal(stateDir)
	if err != nil {
		return ""
	}
	status, err := server.Status(ctx)
	if err != nil || status.Server.StateError == "" {
		return ""
	}
	return fmt.Sprintf("the server of %s says: %s", stateDir, status.Server.StateError)
}

// askListener asks at the `listen` address instead, since a deleted folder takes the control socket with it.
func askListener(ctx context.Context, cfg *config.Config) string {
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

// checkStore changes nothing in the database. One that is down is only a warning, since a node starts without it.
func (r *Report) checkStore(ctx context.Context, cfg *config.Config) {
	if cfg.Store.URL == "" {
		return
	}
	found, err := store.Examine(ctx, cfg.Store.URL, cfg.Store.Password())
	r.Store, r.Warnings = found.Name, append(r.Warnings, found.Warnings...)
	if store.Down(err) && !store.Refused(err) {
		r.Warnings = append(r.Warnings, fmt.Sprintf("%v; until it answers, only live requests are served", err))
	} else if err != nil {
		r.Problems = append(r.Problems, cfg.ProblemAt(err.Error(), "store"))
	}
}
