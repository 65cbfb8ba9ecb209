package datadir

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"drayman/internal/config"
	"drayman/internal/core/models"
	"drayman/internal/engine/catalog"
	"drayman/internal/engine/kit"
	"drayman/internal/engine/llamacpp/install"
	"drayman/internal/sys/host"
)

// keptEstimate is an estimate, with a hash of everything that it was worked out from.
type keptEstimate struct {
	Inputs   string          `json:"inputs"`
	Estimate models.Estimate `json:"estimate"`
	Made     time.Time       `json:"made"`
}

// problemLife is how long a pulled model's problem stays cached. Most are in its files, but some are temporary.
const problemLife = 10 * time.Minute

// holds reports whether the estimate can still be used for the model.
func (k keptEstimate) holds(m config.Model, inputs string) bool {
	switch {
	case k.Inputs != inputs || m.Recipe != "": // a recipe can be replaced without a change to the inputs
		return false
	case k.Estimate.Problem != "" && k.Estimate.Fit != models.NoFit:
		return m.Pulled && time.Since(k.Made) < problemLife
	}
	return true
}

// Prepare works out the estimates that some models lack, so that the next list need not. A failure is left for
// that list to report.
func (s *Service) Prepare(ctx context.Context, names []string) {
	if v, err := s.look(); err == nil {
		_, _ = s.describe(ctx, v, slices.DeleteFunc(slices.Clone(names), func(name string) bool { return v.cfg.Models[name].Source == "" }))
	}
}

func estimatePath(cfg *config.Config, name string) string {
	return filepath.Join(cfg.DataDir, "estimates", id(cfg.Path, name)+".json")
}

// estimates returns the estimates of the models in files, which maps each name to a stamp of the model's files. The
// results are cached on disk, since planning a launch reads the weights' header and queries the cards.
func (s *Service) estimates(ctx context.Context, cfg *config.Config, files map[string]string) (map[string]models.Estimate, error) {
	found, missing := map[string]models.Estimate{}, map[string]string{}
	shared, engines := sharedInputs(cfg), map[[2]string]string{}
	for name, stamp := range files {
		m := cfg.Models[name]
		engine := [2]string{m.Engine, m.EnginePath}
		if _, known := engines[engine]; !known {
			engines[engine] = engineStamp(cfg.DataDir, m)
		}
		settings, _ := json.Marshal(m) // strings and numbers always encode
		inputs := id(shared, engines[engine], string(settings), stamp)
		var kept keptEstimate
		if kit.ReadJSON(estimatePath(cfg, name), &kept) && kept.holds(m, inputs) {
			found[name] = kept.Estimate
		} else {
			missing[name] = inputs
		}
	}
	if len(missing) == 0 {
		return found, nil
	}
	planned, err := s.Plan(ctx, cfg, slices.Sorted(maps.Keys(missing)))
	if err != nil {
		return nil, err
	}
	for name, e := range planned {
		found[name] = e
		keep(estimatePath(cfg, name), keptEstimate{missing[name], e, time.Now()})
	}
	return found, nil
}

// keep neither syncs nor reports a failure, since an estimate that is lost is only worked out again.
func keep(path string, e keptEstimate) {
	text, _ := json.Marshal(e)
	_ = os.MkdirAll(filepath.Dir(path), 0o755)
	_ = os.WriteFile(path, text, 0o644) //nolint:gosec // the data folder is shared, and this holds no secret
}

// sharedInputs hashes what affects every model's estimate: this program, the machine, the budgets and the pinned
// models. It identifies the cards by their device files, since asking the driver is too slow for a list.
func sharedInputs(cfg *config.Config) string {
	self, _ := os.Executable()
	ram, _ := host.New().RAM()
	nvidia, _ := filepath.Glob("/proc/driver/nvidia/gpus/*")
	others, _ := filepath.Glob("/dev/dri/render*")
	visible, restricted := os.LookupEnv("CUDA_VISIBLE_DEVICES")
	pinned := maps.Clone(cfg.Models)
	maps.DeleteFunc(pinned, func(_ string, m config.Model) bool { return !m.Pinned })
	settings, _ := json.Marshal(pinned)
	return id(fmt.Sprint(fileStamp(self), ram.Total, nvidia, others, visible, restricted, cfg.Memory), string(settings))
}

// engineStamp changes when another build would run the model.
func engineStamp(dataDir string, m config.Model) string {
	if engine, ok := catalog.KitSpec(m.Engine); ok {
		build, _ := engine.Find(dataDir, m.EnginePath) // no build has an empty path
		return fileStamp(build.Path)
	}
	build, _ := install.Find(dataDir, m.EnginePath)
	return fileStamp(build.Path)
}

func fileStamp(path string) string {
	info, err := os.Stat(path)
	if err != nil {
		return ""
	}
	return fmt.Sprint(path, info.Size(), info.ModTime().UnixNano())
}
