package api

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"drayman/internal/config"
	"drayman/internal/core/launch"
	"drayman/internal/core/reason"
	"drayman/internal/text/suggest"
)

// maxListed bounds the names in an error message.
const maxListed = 20

// ModelEntry has the fields of both OpenAI's and Anthropic's model object, and drayman's own.
type ModelEntry struct {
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

// models answers with one model, or with all of them if the path names none.
func (h *handler) models(x *Exchange) error {
	cfg, id := x.FleetConfig(), x.R.PathValue("model")
	if id != "" {
		model, _, err := resolve(cfg, id)
		if err != nil {
			return err
		}
		e := h.entry(x, id, model)
		if x.Hides(model) {
			e.AliasOf = ""
		}
		return x.JSON(http.StatusOK, e)
	}
	entries := []ModelEntry{}
	list := map[string]any{"object": "list", "has_more": false, "first_id": nil, "last_id": nil}
	for _, id := range ModelIDs(cfg) {
		if model, _, ok := cfg.Resolve(id); ok && x.Lists(model) {
			entries = append(entries, h.entry(x, id, model))
			list["first_id"], list["last_id"] = entries[0].ID, id
		}
	}
	list["data"] = entries
	return x.JSON(http.StatusOK, list)
}

// Remote returns what other nodes report about a model of FleetConfig. The info is empty if this node has the model.
// served is false while all of the model's nodes are stopped, lost or drained.
func (x *Exchange) Remote(model string) (info ModelInfo, served bool) {
	if _, here := x.Config.Models[model]; here || x.options.Fleet == nil {
		return ModelInfo{}, here
	}
	return x.options.Fleet.Describe(model)
}

// Lists reports whether a model of FleetConfig should appear in model lists.
func (x *Exchange) Lists(model config.Model) bool {
	_, served := x.Remote(model.Name)
	return served && !model.Unlisted
}

// Hides reports whether the model is hidden from this caller: only admins see
// unlisted models.
func (x *Exchange) Hides(model config.Model) bool { return model.Unlisted && !x.Admin }

func (h *handler) entry(x *Exchange, id string, model config.Model) ModelEntry {
	info, _ := x.Remote(model.Name)
	if _, here := x.Config.Models[model.Name]; here {
		info = h.Describe(model.Name)
	}
	e := ModelEntry{
		ID: id, Object: "model", Created: h.started.Unix(), OwnedBy: "drayman",
		Type: "model", DisplayName: id, CreatedAt: h.started.UTC().Format(time.RFC3339),
		Kind: info.Kind, Context: info.Context, Loaded: info.Loaded,
	}
	if id != model.Name {
		e.AliasOf = model.Name
	}
	return e
}

// ModelIDs returns the models' names, then their aliases that are not patterns.
func ModelIDs(cfg *config.Config) []string {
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
	if name == "" {
		if offered := cfg.Offered(); len(offered) == 1 {
			return cfg.Models[offered[0]], "", nil
		}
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
	return config.Model{}, "", reason.New(reason.UnknownModel, "there is no model %.200q%s; %s", name, suggest.Hint(bare, listedIDs(cfg)), choices(cfg))
}

// listedIDs is ModelIDs without the unlisted models and their aliases.
func listedIDs(cfg *config.Config) []string {
	return slices.DeleteFunc(ModelIDs(cfg), func(id string) bool {
		model, _, _ := cfg.Resolve(id)
		return model.Unlisted
	})
}

// choices names the listed models, for an error.
func choices(cfg *config.Config) string {
	if len(cfg.Models) == 0 {
		return "none is configured or pulled: get one with `drayman pull hf:ORG/REPO`, or add one under `models`"
	}
	names := slices.DeleteFunc(slices.Sorted(maps.Keys(cfg.Models)), func(name string) bool { return cfg.Models[name].Unlisted })
	if len(names) == 0 {
		return "none is listed: ask whoever runs this server for a name"
	}
	if len(names) > maxListed {
		names = append(names[:maxListed], fmt.Sprintf("and %d more at %s", len(names)-maxListed, modelsPath))
	}
	return "the models are " + strings.Join(names, ", ")
}

// Resolve finds the model that a caller names, or says which there are.
func Resolve(cfg *config.Config, name string) (config.Model, error) {
	model, _, err := resolve(cfg, name)
	return model, err
}
