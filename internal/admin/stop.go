package admin

import (
	"context"
	"errors"
	"io/fs"
	"net/http"
	"syscall"

	"drayman/internal/api"
)

const stopPath = "/stop"

// StopMount returns the route that stops the server as SIGTERM does. It belongs on the control socket alone.
func (o Options) StopMount(stop func()) api.Mount {
	return api.Mount{Paths: []string{prefix + stopPath}, Serve: func(x *api.Exchange) error {
		if err := x.Allow(http.MethodPost); err != nil {
			return err
		}
		stop()
		return x.JSON(http.StatusOK, o.Server())
	}}
}

// Stop returns as soon as the server has begun to stop.
func (c Client) Stop(ctx context.Context) (Server, error) {
	return fetch[Server](ctx, c, http.MethodPost, stopPath)
}

// NotRunning reports whether an error says that nothing listens at a control socket.
func NotRunning(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ECONNREFUSED)
}
