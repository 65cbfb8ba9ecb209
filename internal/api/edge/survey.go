package edge

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"drayman/internal/config"
	"drayman/internal/core/launch"
	"drayman/internal/core/reason"
	"drayman/internal/serve/node"
	"drayman/internal/serve/sched"
	"drayman/internal/text/size"
)

const contractVersion = "edge-scheduler-v2"

// revisions holds the contract's revision counter, which grows when the
// configuration or a model's state changes. Its map is never modified, only
// replaced, so a copy can be read without the lock.
type revisions struct {
	count  int64
	cfg    *config.Config
	models map[string]revised
}

type revised struct {
	state string
	at    int64
}

func (r revisions) block() object {
	return object{
		"contract_version": contractVersion, "revision": r.count, "contract_revision": r.count, "model_revision": r.count, "capability_revision": r.count,
	}
}

func (s *Service) lastRevision() revisions {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.revision
}

// survey returns the scheduler's inventory, and advances the revision for
// whatever has changed since the last call.
func (s *Service) survey(t *table) (node.Inventory, revisions, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	inv, err := s.Node.Inventory()
	if err != nil {
		return inv, revisions{}, err
	}
	next := revisions{count: s.revision.count, cfg: t.cfg, models: map[string]revised{}}
	if next.cfg != s.revision.cfg {
		next.count++
	}
	for name, m := range inv.Models {
		was, state := s.revision.models[name], fmt.Sprint(m.State, m.Loads, len(m.Workers))
		if state != was.state && (m.Loads > 0 || m.State != node.Unloaded) {
			next.count++
			was = revised{state, next.count}
		}
		next.models[name] = was
	}
	s.revision = next
	return inv, next, nil
}

// The contract's lifecycles.
const (
	ready   = "READY"
	cold    = "COLD"
	warming = "WARMING"
	broken  = "FAILED"
)

// modelState is a model's state in the contract's terms.
type modelState struct {
	lifecycle, state, dispatchable string
	resident                       bool
	trouble                        *reason.Error // why it cannot be loaded now
}

func modelStateOf(m node.ModelFacts, loadableIsReady bool) modelState {
	s := modelState{lifecycle: cold, state: "UNAVAILABLE", dispatchable: "DISPLACED", trouble: m.Unavailable}
	if m.Barred() {
		s.trouble = m.Reason
	}
	switch sched.State(m.State) {
	case sched.Serving, sched.Frozen, sched.Draining:
		switch {
		case m.Waiting > 0 || sched.State(m.State) != sched.Serving:
			return modelState{ready, "QUEUED", "QUEUED", true, nil}
		case m.Running > 0:
			return modelState{ready, "READY_SLOW", "BUSY", true, nil}
		}
		return modelState{ready, "READY_FAST", "FREE", true, nil}
	case sched.Loading, sched.Waking, node.Preparing:
		s.lifecycle = warming
	case node.Unavailable:
		s.lifecycle = broken
	}
	if s.trouble != nil {
		s.lifecycle = broken
	} else if loadableIsReady {
		return modelState{ready, "QUEUED", "QUEUED", false, nil}
	}
	return s
}

func deviceOf(m node.ModelFacts) string {
	if m.Launch != nil && m.Launch.URL != "" {
		return "EXTERNAL"
	}
	for _, pool := range m.Memory.Names() {
		if pool != size.RAM {
			return strings.ToUpper(pool)
		}
	}
	return "CPU"
}

func adapterOf(engine string) string {
	return cmp.Or(map[string]string{launch.LlamaCpp: "llama_http", launch.RapidOCR: "ort_ep"}[engine], "openai_http")
}

// resource is what a model competes for: its exclusive lease if it has one,
// otherwise another of its leases, otherwise its device.
type resource struct {
	key, domain, lease string
	amount             int
}

func resourceOf(cfg *config.Config, m node.ModelFacts) resource {
	held := cfg.Models[m.Name].Leases
	r := resource{key: deviceOf(m), domain: deviceOf(m), lease: "none"}
	for _, name := range slices.Sorted(maps.Keys(held)) {
		if cfg.Leases[name].Exclusive {
			return resource{name, r.domain, "exclusive_session", held[name]}
		} else if r.amount == 0 {
			r = resource{name, r.domain, "counting", held[name]}
		}
	}
	return r
}

func gigabytes(bytes int64) float { return float(bytes*1000/size.GiB) / 1000 }

func total(p size.Pools) (sum int64) {
	for _, bytes := range p {
		sum += bytes
	}
	return sum
}
