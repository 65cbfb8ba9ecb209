package admin

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"drayman/internal/api"
	"drayman/internal/api/jobs"
	"drayman/internal/core/client"
	"drayman/internal/core/launch"
	"drayman/internal/core/receipt"
	"drayman/internal/engine/checkpoint"
	"drayman/internal/serve/node"
)

// Client calls the routes of a running server. A refusal is a *reason.Error.
type Client struct {
	Endpoint launch.Endpoint
	// Absent is the error for a server that cannot be reached.
	Absent func(cause error) error
}

// Status returns what runs and what waits.
func (c Client) Status(ctx context.Context) (Status, error) {
	return fetch[Status](ctx, c, http.MethodGet, "/status")
}

// Front is Status with only so many of the waiting requests, for callers that ask again and again.
func (c Client) Front(ctx context.Context, waiting int) (Status, error) {
	return fetch[Status](ctx, c, http.MethodGet, "/status?waiting="+strconv.Itoa(waiting))
}

// Models returns the models that /v1/models lists. It needs no admin key.
func (c Client) Models(ctx context.Context) ([]api.ModelEntry, error) {
	var list struct{ Data []api.ModelEntry }
	err := c.callPath(ctx, http.MethodGet, "/v1/models", func(in *json.Decoder) error { return in.Decode(&list) })
	return list.Data, err
}

// Model describes the model that a request with this name would get. It needs no admin key.
func (c Client) Model(ctx context.Context, name string) (entry api.ModelEntry, err error) {
	err = c.callPath(ctx, http.MethodGet, "/v1/models/"+url.PathEscape(name), func(in *json.Decoder) error { return in.Decode(&entry) })
	return entry, err
}

// Capabilities returns what a model can do, in Ollama's words, such as "tools" and "vision".
func (c Client) Capabilities(ctx context.Context, model string) ([]string, error) {
	var shown struct{ Capabilities []string }
	err := c.send(ctx, http.MethodPost, "/api/show", map[string]string{"model": model}, func(in *json.Decoder) error { return in.Decode(&shown) })
	return shown.Capabilities, err
}

// Load returns once the model is ready.
func (c Client) Load(ctx context.Context, model string) (node.ModelStatus, error) {
	return c.change(ctx, model, "load")
}

// Unload returns once the model's workers have exited.
func (c Client) Unload(ctx context.Context, model string) (node.ModelStatus, error) {
	return c.change(ctx, model, "unload")
}

func (c Client) change(ctx context.Context, model, verb string) (node.ModelStatus, error) {
	path := "/models/" + url.PathEscape(model) + "/" + verb
	return fetch[node.ModelStatus](ctx, c, http.MethodPost, path)
}

// ClearCaches removes every prompt cache.
func (c Client) ClearCaches(ctx context.Context) (checkpoint.Cleared, error) {
	return fetch[checkpoint.Cleared](ctx, c, http.MethodDelete, "/caches")
}

// Receipt inspects a model. The first time, and with rehash, that takes as long as reading its files.
func (c Client) Receipt(ctx context.Context, model string, rehash bool) (*receipt.Receipt, error) {
	path := "/models/" + url.PathEscape(model) + "/receipt?rehash=" + strconv.FormatBool(rehash)
	text, err := fetch[json.RawMessage](ctx, c, http.MethodGet, path)
	if err != nil {
		return nil, err
	}
	return receipt.Parse("the server's reply", text)
}

// Logs calls show for each line of a model's output, or of every model's if the name is empty.
func (c Client) Logs(ctx context.Context, model string, tail int, follow bool, show func(LogLine) error) error {
	query := url.Values{"model": {model}, "tail": {strconv.Itoa(tail)}, "follow": {strconv.FormatBool(follow)}}
	return c.call(ctx, http.MethodGet, "/logs?"+query.Encode(), func(in *json.Decoder) error {
		for {
			var line LogLine
			if err := in.Decode(&line); errors.Is(err, io.EOF) || ctx.Err() != nil {
				return nil
			} else if err != nil {
				return err
			}
			if err := show(line); err != nil {
				return err
			}
		}
	})
}

// Jobs returns a page of jobs, as the query says.
func (c Client) Jobs(ctx context.Context, query url.Values) (jobs.List, error) {
	return fetch[jobs.List](ctx, c, http.MethodGet, "/jobs?"+query.Encode())
}

// Job returns a job once it has ended, or after the wait.
func (c Client) Job(ctx context.Context, id string, wait time.Duration) (jobs.View, error) {
	return c.job(ctx, http.MethodGet, id, fmt.Sprintf("?wait=%g", wait.Seconds()))
}

// Cancel returns the job as it stands afterwards.
func (c Client) Cancel(ctx context.Context, id string) (jobs.View, error) {
	return c.job(ctx, http.MethodPost, id, "/cancel")
}

// Retry queues a failed job again.
func (c Client) Retry(ctx context.Context, id string) (jobs.View, error) {
	return c.job(ctx, http.MethodPost, id, "/retry")
}

// RetryAll queues again the failed jobs that the query picks.
func (c Client) RetryAll(ctx context.Context, query url.Values) (jobs.Retried, error) {
	return fetch[jobs.Retried](ctx, c, http.MethodPost, "/jobs/retry?"+query.Encode())
}

func (c Client) job(ctx context.Context, method, id, rest string) (jobs.View, error) {
	return fetch[jobs.View](ctx, c, method, "/jobs/"+url.PathEscape(id)+rest)
}

func fetch[T any](ctx context.Context, c Client, method, path string) (reply T, err error) {
	err = c.call(ctx, method, path, func(in *json.Decoder) error { return in.Decode(&reply) })
	return reply, err
}

func (c Client) call(ctx context.Context, method, path string, read func(*json.Decoder) error) error {
	return c.callPath(ctx, method, prefix+path, read)
}

// callPath is call for a path that need not be one of drayman's own.
func (c Client) callPath(ctx context.Context, method, path string, read func(*json.Decoder) error) error {
	return c.send(ctx, method, path, nil, read)
}

// send is callPath with a value, if it is not nil, as the request's JSON body.
func (c Client) send(ctx context.Context, method, path string, value any, read func(*json.Decoder) error) error {
	var body io.Reader
	if value != nil {
		text, err := json.Marshal(value)
		if err != nil {
			return err
		}
		body = bytes.NewReader(text)
	}
	server := client.For(c.Endpoint)
	req, err := server.NewRequest(ctx, method, path, body)
	if err != nil {
		return err
	}
	resp, err := server.Do(req)
	if ctx.Err() != nil {
		return ctx.Err()
	} else if err != nil {
		return c.Absent(err)
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return api.ReadRefusal(c.Endpoint.URL, resp)
	}
	if err := read(json.NewDecoder(resp.Body)); err != nil {
		return fmt.Errorf("read the server's reply: %w", err)
	}
	return nil
}
