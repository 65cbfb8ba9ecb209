package admin

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"net/url"

	"drayman/internal/core/models"
	"drayman/internal/serve/datadir"
)

var _ models.Manager = Client{}

func modelPath(name string) string { return modelsPath + "/" + url.PathEscape(name) }

// List is models.Manager's.
func (c Client) List(ctx context.Context) ([]models.Model, error) {
	list, err := fetch[ModelList](ctx, c, http.MethodGet, modelsPath)
	return list.Models, err
}

// Show is models.Manager's.
func (c Client) Show(ctx context.Context, name string) (models.Model, error) {
	return fetch[models.Model](ctx, c, http.MethodGet, modelPath(name))
}

// Pull is models.Manager's.
func (c Client) Pull(ctx context.Context, r models.PullRequest, report func(models.Progress)) (models.Model, error) {
	var last PullEvent
	err := c.send(ctx, http.MethodPost, prefix+pullPath, r, func(in *json.Decoder) error {
		for last.Model == nil && last.Error == nil {
			last = PullEvent{}
			if err := in.Decode(&last); err != nil {
				return err
			}
			if last.Progress != nil && report != nil {
				report(*last.Progress)
			}
		}
		return nil
	})
	switch {
	case err != nil:
		return models.Model{}, cmp.Or(ctx.Err(), err)
	case last.Error != nil:
		return models.Model{}, last.Error
	}
	return *last.Model, nil
}

// Remove is models.Manager's.
func (c Client) Remove(ctx context.Context, name string) (models.Removed, error) {
	return fetch[models.Removed](ctx, c, http.MethodDelete, modelPath(name))
}

// Copy is models.Manager's.
func (c Client) Copy(ctx context.Context, from, to string) (copied models.Model, err error) {
	err = c.send(ctx, http.MethodPost, prefix+modelPath(from)+"/copy", copyRequest{to}, func(in *json.Decoder) error { return in.Decode(&copied) })
	return copied, err
}

// Sync is datadir.Server's. Only the control socket has its route.
func (c Client) Sync(ctx context.Context) ([]datadir.Claim, error) {
	return fetch[[]datadir.Claim](ctx, c, http.MethodPost, syncPath)
}
