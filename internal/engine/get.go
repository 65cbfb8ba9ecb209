package engine

import (
	"context"
	"errors"
	"io"
	"net/http"

	"github.com/tidwall/gjson"

	"drayman/internal/core/client"
	"drayman/internal/core/launch"
	"drayman/internal/engine/checkpoint"
)

// maxInfo bounds how much is read of what a server says of itself.
const maxInfo = 4 << 20

// Get reads one of a server's routes. Any status but 200 is a checkpoint.DeclinedError.
func Get(ctx context.Context, at launch.Endpoint, path string) (gjson.Result, error) {
	worker := client.For(at)
	get, err := worker.NewRequest(ctx, http.MethodGet, path, nil)
	if err != nil {
		return gjson.Result{}, err
	}
	resp, err := worker.Do(get)
	if err != nil {
		return gjson.Result{}, err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(io.LimitReader(resp.Body, maxInfo))
	if err == nil && resp.StatusCode != http.StatusOK {
		err = checkpoint.DeclinedError(resp.StatusCode)
	}
	return gjson.ParseBytes(body), err
}

// Declined reports whether an error says that the worker will not do what was asked, and not that it has failed.
func Declined(err error) bool {
	status, declined := errors.AsType[checkpoint.DeclinedError](err)
	return declined && (status < http.StatusInternalServerError || status == http.StatusNotImplemented)
}
