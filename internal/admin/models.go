package admin

import (
	"cmp"
	"encoding/json"
	"net/http"
	"time"

	"drayman/internal/api"
	"drayman/internal/core/models"
	"drayman/internal/core/reason"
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

func (o Options) listModels(x *api.Exchange) error {
	all, err := o.Models.List(x.R.Context())
	return answer(x, ModelList{all}, err)
}

// modelName returns the name in /models/{model}, or in /models/pull, which has no wildcard.
func modelName(x *api.Exchange) string { return cmp.Or(x.R.PathValue("model"), "pull") }

func (o Options) showModel(x *api.Exchange) error {
	model, err := o.Models.Show(x.R.Context(), modelName(x))
	return answer(x, model, err)
}

func removeModel(x *api.Exchange) error {
	removed, err := x.RemoveModel(modelName(x))
	return answer(x, removed, err)
}

func copyModel(x *api.Exchange) error {
	var r copyRequest
	if err := readJSON(x, &r, `{"name": "NEW"}`); err != nil {
		return err
	}
	model, err := x.CopyModel(modelName(x), r.Name)
	return answer(x, model, err)
}

// answer sends value, unless there is an error to return.
func answer(x *api.Exchange, value any, err error) error {
	if err != nil {
		return err
	}
	return x.JSON(http.StatusOK, value)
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
