package resolve

import (
	"context"
	"fmt"
	"os"

	"drayman/internal/core/launch"
	"drayman/internal/engine/catalog"
	"drayman/internal/engine/kit"
	"drayman/internal/engine/llamacpp/install"
	"drayman/internal/engine/whisper"
	"drayman/internal/model/library"
)

// findBuiltinWorker is findWeights for the engines that run behind drayman's own worker process.
func (r *Resolver) findBuiltinWorker(ctx context.Context, fetch bool) ([]file, func() (launch.Launch, error), error) {
	m := r.model
	engine, _ := catalog.KitSpec(m.Engine) // the configuration allows no other
	build, err := engine.Find(r.dataDir, m.EnginePath)
	if err != nil {
		return nil, nil, err
	}
	var weights library.Model
	if m.Source != "" {
		weights, err = r.weights(ctx, fetch)
		if err != nil {
			return nil, nil, err
		}
	}
	self, err := os.Executable()
	if err != nil {
		return nil, nil, err
	}
	files, err := statFiles(append([]library.File{{Path: self}, {Path: build.Path}}, weights.Files...))
	return files, func() (launch.Launch, error) {
		l, err := engine.Plan(kit.Worker{Build: build, Weights: weights.Path, Args: m.Args})
		if err == nil && m.Engine == launch.Whisper {
			r.placeWhisper(ctx, &l)
		}
		l.Slots = m.Slots
		if err == nil && !l.Kind.Serves(m.Kind) {
			err = fmt.Errorf("%s runs %s models, not %s ones; remove `kind`", m.Engine, l.Kind, m.Kind)
		}
		return l, err
	}, err
}

// placeWhisper reserves the GPU memory that whisper-cli uses by default if its build supports a GPU. It holds that
// memory only during a request, so a measurement of the idle worker would miss it.
func (r *Resolver) placeWhisper(ctx context.Context, l *launch.Launch) {
	build, err := install.Whisper.Find(r.dataDir, r.model.EnginePath)
	if err != nil {
		return
	}
	build, _ = install.Probe(ctx, build) // if it does not run, its first request will say why
	if len(build.Devices) > 0 {
		whisper.Place(l, r.model.Args, r.budget)
	}
}

// wrongEngine refuses weights that llama.cpp cannot run, but another engine can.
func wrongEngine(weights library.Model) error {
	if other, ok := catalog.ForWeights(weights.Path); ok {
		return fmt.Errorf("%s is a %s model; configure it with `engine: %s`", weights.Source, other.Kind, other.Name)
	}
	return nil
}
