package daemon

import (
	"context"
	"fmt"

	"drayman/internal/admin"
	"drayman/internal/serve/statedir"
	"drayman/internal/sys/sleep"
	"drayman/internal/text/phrase"
)

// Stop asks the folder's server to stop, and returns it once it has let go of the folder. It returns nil if none
// was running. The request goes through the control socket, so no process is ever signalled by its number.
func (f Folder) Stop(ctx context.Context) (*admin.Server, error) {
	client, err := admin.ConnectLocal(f.Dir)
	if err != nil {
		return nil, err
	}
	server, err := client.Stop(ctx)
	if admin.NotRunning(err) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	note := f.lateNote("waiting for running requests to end; `drayman ps` shows them")
	for sleep.For(ctx, poll) {
		if _, replaced := f.Find(ctx); replaced {
			return &server, nil
		}
		locked, err := statedir.Locked(f.Dir)
		if err != nil || !locked {
			return &server, err
		}
		note()
	}
	return nil, ctx.Err()
}

// MakeWay stops the folder's server if it is an idle background one, so that `drayman serve` can take its place.
// A busy one is an error. Any other server is left alone.
func (f Folder) MakeWay(ctx context.Context) (stopped bool, err error) {
	server, ok := f.Find(ctx)
	if !ok || !server.Background {
		return false, nil
	}
	status, err := server.Client.Status(ctx)
	if err != nil {
		return false, err
	}
	if len(status.Requests) > 0 {
		return false, fmt.Errorf("a background server, started by `drayman run` or `drayman launch`, has %s at %s; "+
			"try again when it is idle, or end it with `drayman stop`", phrase.Count(len(status.Requests), "request"), server.URL)
	}
	_, err = f.Stop(ctx)
	return err == nil, err
}
