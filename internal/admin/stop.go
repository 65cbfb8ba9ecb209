package admin

import (
	"context"
	"errors"
	"io/fs"
	"net/http"
	"syscall"

	"drayman/internal/api"
	"drayman/internal/serve/datadir"
)

const stopPath = "/stop"

// ControlRoutes returns the routes that belong on the control socket alone. With one, other users of the data folder
// reach this server. The other stops it as SIGTERM does.
func (o Options) ControlRoutes(server datadir.Server, stop func()) []api.Route {
	return []api.Route{
		{Pattern: "POST " + prefix + syncPath, Serve: func(x *api.Exchange) error {
			claims, err := server.Sync(x.R.Context())
			return answer(x, claims, err)
		}},
		{Pattern: "POST " + prefix + stopPath, Serve: func(x *api.Exchange) error {
			stop()
			return x.JSON(http.StatusOK, o.Server())
		}},
	}
}

// Stop returns as soon as the server has begun to stop.
func (c Client) Stop(ctx context.Context) (Server, error) {
	return fetch[Server](ctx, c, http.MethodPost, stopPath)
}

// NotRunning reports whether an error says that nothing listens at a control socket.
func NotRunning(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ECONNREFUSED)
}
