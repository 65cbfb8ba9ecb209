package api

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"drayman/internal/config"
	"drayman/internal/launch"
	"drayman/internal/reason"
	"drayman/internal/suggest"
)

// maxListed bounds the names in an error message.
const maxListed = 20

// modelEntry has the fields of both OpenAI's and Anthropic's model object, and drayman's own.
type modelEntry struct {
	ID          string      `json:"id"`
	Object      string      `json:"object"`
	Created     int64       `json:"created"`
	OwnedBy     string      `json:"owned_by"`
	Type        string      `json:"type"`
	DisplayName string      `json:"display_name"`
	CreatedAt   string      `json:"created_at"`
	AliasOf     string      `json:"alias_of,omitempty"`
	Kind        launch.Kind `json:"kind,omitempty"`
	Context     int         `json:"context_length,omitempty"`
	Loaded      bool        `json:"loaded"`
}

// models answers with one model, or with all of them if id is empty.
func (h *handler) models(out *reply, own *config.Config, id string) error {
	cfg := own
	if h.Fleet != nil {
		cfg = h.Fleet.Config(own)
	}
	if id != "" {
		model, _, err := resolve(cfg, id)
		if err != nil {
			return err
		}
		return out.json(h.entry(id, model))
	}
	entries := []modelEntry{}
	list := map[string]any{"object": "list", "has_more": false, "first_id": nil, "last_id": nil}
	ids := modelIDs(cfg)
	for _, id := range ids {
		if model, _, ok := cfg.Resolve(id); ok && !model.Unlisted && h.served(own, model.Name) {
			entries = append(entries, h.entry(id, model))
			list["first_id"], list["last_id"] = entries[0].ID, id
		}
	}
	list["data"] = entries
	return out.json(list)
}

// served is false of a model whose nodes are all stopped, lost or drained.
func (h *handler) served(own *config.Config, model string) bool {
	if _, here := own.Models[model]; here {
		return true
	}
	_, elsewhere := h.Fleet.Describe(model)
	return elsewhere
}

func (h *handler) entry(id string, model config.Model) modelEntry {
	info := h.Describe(model.Name)
	e := modelEntry{
		ID: id, Object: "model", Created: h.started.Unix(), OwnedBy: "drayman",
		Type: "model", DisplayName: id, CreatedAt: h.started.UTC().Format(time.RFC3339),
		Kind: info.Kind, Context: info.Context, Loaded: info.Loaded,
	}
	if id != model.Name {
		e.AliasOf = model.Name
	}
	return e
}

// modelIDs returns the models' names, then their aliases that are not patterns.
func modelIDs(cfg *config.Config) []string {
	var aliases []string
	for _, model := range cfg.Models {
		aliases = append(aliases, model.Aliases...)
	}
	aliases = slices.DeleteFunc(aliases, func(alias string) bool { return strings.Contains(alias, "*") })
	slices.Sort(aliases)
	return append(slices.Sorted(maps.Keys(cfg.Models)), aliases...)
}

// resolve finds the model that a caller names, and the class in MODEL@class.
func resolve(cfg *config.Config, name string) (config.Model, string, error) {
	if name == "" && len(cfg.Models) == 1 {
		for _, only := range cfg.Models {
			return only, "", nil
		}
	}
	if name == "" {
		return config.Model{}, "", reason.New(reason.BadRequest, `the request names no "model"; %s`, choices(cfg))
	}
	if model, class, ok := cfg.Resolve(name); ok {
		return model, class, nil
	}
	bare, class, _ := strings.Cut(name, "@")
	if model, _, ok := cfg.Resolve(bare); ok && class != "" {
		if _, err := ChooseClass(cfg, config.Key{}, class); err != nil {
			return config.Model{}, "", err
		}
		return model, class, nil
	}
	return config.Model{}, "", reason.New(reason.UnknownModel, "there is no model %.200q%s; %s", name, suggest.Hint(bare, modelIDs(cfg)), choices(cfg))
}

func choices(cfg *config.Config) string {
	names := slices.Sorted(maps.Keys(cfg.Models))
	if len(names) == 0 {
		return "none is configured: add one under `models`"
	}
	if len(names) > maxListed {
		names = append(names[:maxListed], fmt.Sprintf("and %d more at %s", len(names)-maxListed, modelsPath))
	}
	return "the models are " + strings.Join(names, ", ")
}
