package ollama

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"drayman/internal/api"
	"drayman/internal/config"
	"drayman/internal/core/launch"
	"drayman/internal/core/modelfile"
	"drayman/internal/serve/node"
	"drayman/internal/text/size"
)

type details struct {
	ParentModel   string   `json:"parent_model"`
	Format        string   `json:"format"`
	Family        string   `json:"family"`
	Families      []string `json:"families"`
	ParameterSize string   `json:"parameter_size"`
	Quantization  string   `json:"quantization_level"`
}

// entry holds the fields common to /api/tags and /api/ps.
type entry struct {
	Name    string  `json:"name"`
	Model   string  `json:"model"`
	Size    int64   `json:"size"`
	Digest  string  `json:"digest"`
	Details details `json:"details"`
}

func (w *weights) entry(name string) entry {
	name = modelfile.Short(name)
	return entry{Name: name, Model: name, Size: w.size, Digest: fmt.Sprintf("%x", sha256.Sum256([]byte(w.stamp))), Details: w.details}
}

// capabilities returns a model's capabilities in Ollama's terms, or nil if none
// of Ollama's routes can use it.
func (w *weights) capabilities(m config.Model, facts node.ModelFacts) []string {
	switch cmp.Or(facts.Kind, m.Kind, w.kind) {
	case launch.Embedding:
		return []string{"embedding"}
	case launch.Vision:
		return slices.Concat([]string{"completion", "vision"}, w.extraCapabilities)
	case launch.Chat, launch.Unknown:
		return slices.Concat([]string{"completion"}, w.extraCapabilities)
	}
	return nil
}

func (s *Service) tags(x *api.Exchange) error {
	inventory, err := s.node.Inventory()
	if err != nil {
		return err
	}
	type listed struct {
		entry
		ModifiedAt   time.Time `json:"modified_at"`
		Capabilities []string  `json:"capabilities"`
	}
	models, seen := []listed{}, map[string]bool{}
	cfg := x.FleetConfig()
	for _, id := range api.ModelIDs(cfg) {
		m, _, _ := cfg.Resolve(id)
		if !x.Lists(m) {
			continue
		}
		facts := inventory.Models[m.Name]
		w := s.weightsOf(m, facts)
		if l := (listed{w.entry(id), w.modified, w.capabilities(m, facts)}); l.Capabilities != nil && !seen[l.Name] {
			models, seen[l.Name] = append(models, l), true
		}
	}
	slices.SortFunc(models, func(a, b listed) int { return strings.Compare(a.Name, b.Name) })
	return x.JSON(http.StatusOK, object{"models": models})
}

func (s *Service) ps(x *api.Exchange) error {
	inventory, err := s.node.Inventory()
	if err != nil {
		return err
	}
	type running struct {
		entry
		ExpiresAt time.Time `json:"expires_at"`
		SizeVRAM  int64     `json:"size_vram"`
		Context   int       `json:"context_length"`
	}
	models := []running{}
	for name, facts := range inventory.Models {
		m, ok := x.Config.Models[name]
		if !ok || len(facts.Workers) == 0 || x.Hides(m) {
			continue
		}
		r := running{entry: s.weightsOf(m, facts).entry(name), Context: cmp.Or(facts.Context, m.Context)}
		r.Size = 0
		var left time.Duration
		for _, worker := range facts.Workers {
			left = max(left, cmp.Or(worker.IdleLimit, forever)-time.Duration(worker.IdleMs)*time.Millisecond)
			for pool, bytes := range worker.Memory {
				r.Size += bytes
				if pool != size.RAM {
					r.SizeVRAM += bytes
				}
			}
		}
		r.ExpiresAt = time.Now().Add(left)
		models = append(models, r)
	}
	slices.SortFunc(models, func(a, b running) int { return strings.Compare(a.Name, b.Name) })
	return x.JSON(http.StatusOK, object{"models": models})
}

func contextOf(m config.Model, facts node.ModelFacts) int {
	if facts.Launch != nil {
		return facts.Launch.Window()
	}
	return m.Context
}

type showReply struct {
	Modelfile     string    `json:"modelfile"`
	Parameters    string    `json:"parameters"`
	Template      string    `json:"template"`
	System        string    `json:"system,omitempty"`
	Details       details   `json:"details"`
	ModelInfo     object    `json:"model_info"`
	ProjectorInfo object    `json:"projector_info,omitempty"`
	Tensors       []tensor  `json:"tensors,omitempty"`
	Capabilities  []string  `json:"capabilities"`
	ModifiedAt    time.Time `json:"modified_at"`
}

func (s *Service) show(x *api.Exchange) error {
	var r named
	if _, err := decode(x, &r); err != nil {
		return err
	}
	m, name, err := find(x.FleetConfig(), r.name())
	if err != nil {
		return err
	}
	inventory, err := s.node.Inventory()
	if err != nil {
		return err
	}
	facts := inventory.Models[m.Name]
	w := s.weightsOf(m, facts)
	reply := showReply{
		Details: w.details, Capabilities: append([]string{}, w.capabilities(m, facts)...), ModifiedAt: w.modified,
		ModelInfo: object{"general.architecture": w.details.Family},
	}
	reply.addHeaders(w.files)
	reply.Template = cmp.Or(w.template, reply.Template)
	// Clients size their prompts by this value, so report the context that is
	// served, not the one that the model was trained with.
	remote, _ := x.Remote(m.Name)
	context := cmp.Or(contextOf(m, facts), remote.Context)
	if context > 0 {
		reply.ModelInfo[w.details.Family+".context_length"] = context
	}
	reply.addSettings(x.Config, m, name, context)
	return x.JSON(http.StatusOK, reply)
}
