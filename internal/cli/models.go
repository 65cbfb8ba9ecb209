package cli

import (
	"cmp"
	"context"

	"drayman/internal/app"
	"drayman/internal/config"
	"drayman/internal/core/models"
	"drayman/internal/serve/datadir"
	"drayman/internal/serve/statedir"
	"drayman/internal/text/progress"
)

// models returns the manager of --server or of the state folder's server. Without a server, it works on the data folder.
func (e *env) models(context.Context) (models.Manager, error) {
	if e.server != "" {
		return e.connect()
	}
	stateDir, err := e.stateFolder()
	if err != nil {
		return nil, err
	}
	if statedir.Serving(stateDir) {
		return e.connect()
	}
	cfg, err := e.config()
	if err != nil {
		return nil, err
	}
	return app.Models(cfg), nil
}

// ensureModel pulls a name, a source or a local path unless it is there, and returns the model that serves it.
func (e *env) ensureModel(ctx context.Context, name string, reporter progress.Reporter) (models.Model, error) {
	manager, err := e.models(ctx)
	if err != nil {
		return models.Model{}, err
	}
	request, report := models.PullRequest{Model: name}, models.Replay(cmp.Or(reporter, progress.Discard))
	if _, here := manager.(*datadir.Service); here || e.server != "" || !datadir.IsPath(name) {
		return manager.Pull(ctx, request, report)
	}
	if known, err := manager.Show(ctx, name); err == nil && config.Fold(known.Name) == config.Fold(name) {
		return known, nil
	}
	// No route takes a path, so this process pulls it, and the server finds it in the data folder.
	cfg, err := e.config()
	if err != nil {
		return models.Model{}, err
	}
	pulled, err := app.Models(cfg).Pull(ctx, request, report)
	if err != nil {
		return models.Model{}, err
	}
	return manager.Show(ctx, pulled.Source)
}
