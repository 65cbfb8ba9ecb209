package config

import (
	"slices"
	"strings"

	"drayman/internal/core/launch"
)

// AutoRecipe asks for the best recipe that was measured on this machine.
const AutoRecipe = "auto"

// TRTLLM is an engine that only a recipe starts.
const TRTLLM = "trtllm-serve"

// recipeEngines are those for which a recipe gives the whole command.
var recipeEngines = []string{launch.VLLM, launch.SGLang, TRTLLM}

// checkRecipe validates `recipe` against the model's other keys, and reports whether the model needs no further checks.
// One without a recipe, or with a source on llama.cpp, still needs the usual ones.
func (d *decoder) checkRecipe(m *Model, e entry, sort string) (settled bool) {
	at, foreign := e.value.place("recipe"), slices.Contains(recipeEngines, m.Engine)
	switch {
	case m.Recipe == "" && m.Engine == TRTLLM:
		d.fail(e.value.place("engine"), "%s is started from a recipe: name one with `recipe:`, or remove engine and use cmd or url", m.Engine)
	case m.Recipe == "":
		return false
	case sort == "cmd" || sort == "url":
		d.fail(at, "model %q has both %s and recipe: keep one", m.Name, sort)
	case m.Engine != "" && m.Engine != launch.LlamaCpp && !foreign:
		d.fail(at, "recipes are for llama.cpp, %s, not for %s", strings.Join(recipeEngines, ", "), m.Engine)
	case sort == "source" && !foreign:
		return false
	case m.Recipe == AutoRecipe:
		d.fail(at, "`recipe: auto` is for a model with a `source:` on llama.cpp: add one, or name a recipe from `drayman recipe list`")
	case m.Engine == launch.LlamaCpp:
		d.fail(at, "model %q needs a `source:` with the weights for llama.cpp", m.Name)
	default:
		d.leaveToRecipe(m, e)
	}
	return true
}

// leaveToRecipe sets up a model whose engine finds the weights by itself, and is called like any other server.
func (d *decoder) leaveToRecipe(m *Model, e entry) {
	if m.Projector != "" {
		d.fail(e.value.place("projector"), "projector applies only to a model with a source, on llama.cpp")
	}
	if m.Stop != nil {
		d.fail(e.value.place("stop"), "stop does not apply to a model with recipe, only to one with cmd")
	}
	m.RecipeEngine, m.RecipeModel = m.Engine, m.Source
	if repo, rest := repository(m.Source); repo != "" {
		m.RecipeModel = repo
		if strings.Trim(rest, "/") != "" || strings.Contains(strings.TrimSuffix(strings.ToLower(m.Source), strings.ToLower(repo+rest)), "modelscope") {
			d.fail(e.value.place("source"), "%s takes hf:ORG/REPO or a path: pass a revision in args", m.Engine)
		}
	}
	m.Engine, m.Source = launch.Generic, ""
}
