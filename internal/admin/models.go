package admin

import (
	"encoding/json"
	"net/http"
	"net/url"
	"strings"
	"time"

	"drayman/internal/api"
	"drayman/internal/core/models"
	"drayman/internal/core/reason"
	"drayman/internal/serve/datadir"
)

const (
	modelsPath = "/models"
	pullPath   = "/models/pull"
	syncPath   = "/sync"
)

// ModelList is the reply of GET /drayman/v1/models.
type ModelList struct {
	Models []models.Model `json:"models"`
}

// copyRequest is the body of POST /drayman/v1/models/NAME/copy.
type copyRequest struct {
	Name string `json:"name"`
}

// PullEvent is one line of the reply to a pull. Exactly one field is set, and the last line has Model or Error.
type PullEvent struct {
	Progress *models.Progress `json:"progress,omitempty"`
	Model    *models.Model    `json:"model,omitempty"`
	Error    *reason.Error    `json:"error,omitempty"`
}

// WithModels adds the routes that list, pull, remove and copy models to the mount that has the other paths below
// /drayman/v1/models.
func WithModels(manager models.Manager, others api.Mount) api.Mount {
	mount := others
	mount.Serve = func(x *api.Exchange) error {
		rest, ours := strings.CutPrefix(strings.TrimSuffix(x.R.URL.EscapedPath(), "/"), prefix+modelsPath)
		escaped, verb, _ := strings.Cut(strings.TrimPrefix(rest, "/"), "/")
		name, _ := url.PathUnescape(escaped) // it is a part of a path that was read
		answer := func(value any, err error) error {
			if err != nil {
				return err
			}
			return x.JSON(http.StatusOK, value)
		}
		switch method := x.R.Method; {
		case !ours:
		case method == http.MethodGet && rest == "":
			all, err := manager.List(x.R.Context())
			return answer(ModelList{all}, err)
		case method == http.MethodGet && verb == "":
			return answer(manager.Show(x.R.Context(), name))
		case method == http.MethodPost && x.Path == prefix+pullPath:
			return pull(x)
		case method == http.MethodDelete && name != "" && verb == "":
			return answer(x.RemoveModel(name))
		case method == http.MethodPost && verb == "copy":
			var r copyRequest
			if err := readJSON(x, &r, `{"name": "NEW"}`); err != nil {
				return err
			}
			return answer(x.CopyModel(name, r.Name))
		}
		return others.Serve(x)
	}
	return mount
}

func readJSON(x *api.Exchange, into any, example string) error {
	body, err := x.ReadBody()
	if err != nil {
		return err
	}
	if err := json.Unmarshal(body, into); err != nil {
		return reason.New(reason.BadRequest, "the body must be JSON such as %s: %v", example, err)
	}
	return nil
}

func pull(x *api.Exchange) error {
	var r models.PullRequest
	if err := readJSON(x, &r, `{"model": "hf:ORG/REPO"}`); err != nil {
		return err
	}
	begun, out, conn := false, json.NewEncoder(x.W), http.NewResponseController(x.W)
	send := func(e PullEvent) {
		if !begun {
			begun = true
			x.W.Header().Set("Content-Type", "application/x-ndjson")
		}
		// A caller that has left, or has stopped reading, ends the request's context and with it the pull.
		_ = conn.SetWriteDeadline(time.Now().Add(time.Minute))
		_ = out.Encode(e)
		_ = conn.Flush()
	}
	model, err := x.PullModel(r, func(p models.Progress) { send(PullEvent{Progress: &p}) })
	switch {
	case err == nil:
		send(PullEvent{Model: &model})
	case begun:
		send(PullEvent{Error: x.Failed(err).Reason})
	default:
		return err
	}
	return nil
}

// SyncMount returns the route by which other users of the data folder reach this server. It belongs on the control
// socket alone.
func SyncMount(server datadir.Server) api.Mount {
	return api.Mount{Paths: []string{prefix + syncPath}, Serve: func(x *api.Exchange) error {
		if err := x.Allow(http.MethodPost); err != nil {
			return err
		}
		claims, err := server.Sync(x.R.Context())
		if err != nil {
			return err
		}
		return x.JSON(http.StatusOK, claims)
	}}
}
