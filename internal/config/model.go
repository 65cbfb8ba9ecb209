package config

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode"

	"drayman/internal/core/launch"
)

// nonRecipeEngines are the values of `engine:` other than recipeEngines, which has vLLM, SGLang and TensorRT-LLM.
var nonRecipeEngines = []string{launch.LlamaCpp, launch.Generic, launch.Whisper, launch.Piper, launch.Espeak, launch.RapidOCR, launch.Tesseract}

// selfContained are the engines that bring their own models, so that naming one describes a model.
var selfContained = []string{launch.Espeak, launch.RapidOCR, launch.Tesseract}

// OwnWorker reports whether the model's engine runs behind drayman's built-in worker process.
func (m Model) OwnWorker() bool {
	return m.Engine != launch.LlamaCpp && m.Engine != launch.Generic && slices.Contains(nonRecipeEngines, m.Engine)
}

// folderEngines read a transformers folder as it is, and run many requests on one cache.
var folderEngines = []string{launch.VLLM, launch.SGLang}

// The defaults of `slots` and `load_timeout` for those. A first start compiles kernels.
const (
	folderSlots       = 8
	folderLoadTimeout = 30 * time.Minute
)

// ReadsFolder reports whether the model's engine reads a transformers folder as it is.
func (m Model) ReadsFolder() bool { return slices.Contains(folderEngines, m.Engine) }

// AutoPlaced reports whether drayman fits the model's launch to a memory budget.
func (m Model) AutoPlaced() bool { return m.Source != "" && !m.OwnWorker() }

// UsesLlamaServer reports whether drayman starts llama-server for the model.
func (m Model) UsesLlamaServer() bool { return m.AutoPlaced() && !m.ReadsFolder() }

func newModel(name, dir string) Model {
	return Model{
		Name: name, Class: Interactive, Dir: dir, Ready: "/health", Slots: 1, Replicas: 1,
		LoadTimeout: 5 * time.Minute, StallTimeout: 5 * time.Minute,
	}
}

func (d *decoder) models(c *Config, entries []entry) {
	owners := map[string]string{}
	for _, e := range entries {
		owners[e.key.text] = e.key.text
	}
	for _, e := range entries {
		name := e.key.text
		if strings.Contains(name, "*") {
			d.fail(e.key.position, "a model's name cannot have *: put patterns in `aliases`")
		}
		d.noClassSuffix(c, e.key.position, name)
		m := newModel(name, d.dir)
		readers := d.modelFields(c, &m)
		readers["aliases"] = func(f field) { m.Aliases = d.aliases(c, f, name, owners) }
		var params Params
		var variants []entry // read last: they build on the model's params
		readers["variants"] = func(f field) { variants = d.named(f) }
		maps.Copy(readers, d.paramFields(&params))
		maps.Copy(readers, d.sleepFields(&m))
		d.read(e.value.entries, readers, fmt.Sprintf("in model %q", name))
		m.Params = params.orNil()
		d.variants(c, &m, params, variants, owners)
		d.checkModel(&m, e)
		d.checkSleep(&m, e)
		c.Models[name] = m
	}
	d.keepSharedAddressesFree(c, entries)
}

func (d *decoder) modelFields(c *Config, m *Model) fields {
	kinds := []string{
		string(launch.Chat), string(launch.Vision), string(launch.Embedding), string(launch.Rerank),
		string(launch.Speech), string(launch.Transcription), string(launch.Image), string(launch.OCR),
	}
	return fields{
		"class":         func(f field) { m.Class = d.oneOf(f, "class", names(c.Classes)) },
		"kind":          func(f field) { m.Kind = launch.Kind(d.oneOf(f, "kind", kinds)) },
		"source":        func(f field) { m.Source = d.source(f) },
		"projector":     func(f field) { m.Projector, m.NoProjector = d.projector(f) },
		"engine":        func(f field) { m.Engine = d.oneOf(f, "engine", slices.Concat(nonRecipeEngines, recipeEngines)) },
		"engine_path":   func(f field) { m.EnginePath = d.path(f) },
		"context":       func(f field) { m.Context = d.number(f, 1, 1<<27) },
		"gpus":          func(f field) { m.GPUs = d.gpus(f) },
		"args":          func(f field) { m.Args = d.words(f) },
		"recipe":        func(f field) { m.Recipe = strings.ToLower(d.text(f)) },
		"cmd":           func(f field) { m.Cmd = d.command(f) },
		"stop":          func(f field) { m.Stop = d.command(f) },
		"address":       func(f field) { m.Address = d.workerAddress(f) },
		"env":           func(f field) { m.Env = d.env(f) },
		"url":           func(f field) { m.URL = d.url(f) },
		"api_key_env":   func(f field) { m.Token = d.secret(f) },
		"upstream_name": func(f field) { m.UpstreamName = d.text(f) },
		"ready":         func(f field) { m.Ready = d.ready(f) },
		"load_timeout":  func(f field) { m.LoadTimeout = d.duration(f, "") },
		"stall_timeout": func(f field) { m.StallTimeout = d.duration(f, "never") },
		"unload_after":  func(f field) { m.UnloadAfter = d.duration(f, "never") },
		"memory":        func(f field) { m.Memory = d.pools(f, 0) },
		"memory_limit":  func(f field) { m.MemoryLimit = d.bytes(f, 1<<20) },
		"expect":        func(f field) { m.Expect = d.path(f) },
		"slots":         func(f field) { m.Slots, m.SlotsSet = d.number(f, 1, 4096), true },
		"speculation":   func(f field) { m.NoSpeculation = !d.boolean(f) },
		"replicas":      func(f field) { m.Replicas = d.number(f, 1, 256) },
		"unlisted":      func(f field) { m.Unlisted = d.boolean(f) },
		"hot":           func(f field) { m.Hot = d.boolean(f) },
		"pinned":        func(f field) { m.Pinned = d.boolean(f) },
		"leases":        func(f field) { m.Leases = d.held(c, f) },
	}
}

// sortsFor returns the sorts of model that a key applies to, or nil for all. A sort is named after the key that defines
// the model: source, cmd, url or engine.
func sortsFor(key string) []string {
	switch key {
	case "projector", "gpus", "speculation":
		return []string{"source"}
	case "engine_path", "args":
		return []string{"source", "engine"}
	case "stop", "address", "sleep_memory":
		return []string{"cmd"}
	case "env", "memory", "memory_limit", "expect", "replicas", "unload_after":
		return []string{"source", "cmd", "engine"}
	case "api_key_env", "upstream_name":
		return []string{"cmd", "url"}
	}
	return nil
}

// checkModel validates the combination of a model's keys, and fills in the engine and its defaults.
func (d *decoder) checkModel(m *Model, e entry) {
	set := slices.DeleteFunc(slices.Clone(e.value.entries), func(e entry) bool { return e.value.shape == null })
	if m.Pinned && m.UnloadAfter > 0 {
		d.fail(e.value.place("unload_after"), "a pinned model is never unloaded: remove pinned or unload_after")
	}
	var sort string
	for _, s := range set {
		if key := s.key.text; key != "source" && key != "cmd" && key != "url" {
			continue
		} else if sort != "" {
			d.fail(s.key.position, "model %q has both %s and %s: keep one", m.Name, sort, key)
			return
		}
		sort = s.key.text
	}
	if d.checkRecipe(m, e, sort) {
		return
	}
	if slices.Contains(selfContained, m.Engine) {
		if sort != "" {
			d.fail(e.value.place(sort), "%s brings its own models, and drayman starts it: remove %s", m.Engine, sort)
		}
		sort = "engine"
	}
	if sort == "" && m.OwnWorker() {
		d.fail(e.key.position, "model %q needs a `source:` with the weights for %s", m.Name, m.Engine)
		return
	} else if sort == "" {
		d.fail(e.key.position, "model %q needs one of `source:`, `cmd:` and `url:`, indented below its name", m.Name)
		return
	}
	for _, s := range set {
		if key := s.key.text; (m.OwnWorker() && (key == "projector" || key == "gpus" || key == "speculation")) || (m.ReadsFolder() && key == "speculation") {
			d.fail(s.key.position, "%s applies only to llama.cpp, not to %s", key, m.Engine)
		} else if sorts := sortsFor(key); sorts != nil && !slices.Contains(sorts, sort) {
			d.fail(s.key.position, "%s does not apply to a model with %s, only to one with %s", s.key.text, sort, strings.Join(sorts, " or "))
		}
	}
	for name, p := range m.Variants {
		if p != nil && p.UpstreamName != "" && sort != "cmd" && sort != "url" {
			d.fail(e.value.place("variants"), "variant %q has an upstream_name, which applies only to a model with cmd or url", name)
		}
	}
	if sort != "source" {
		m.Engine = cmp.Or(m.Engine, launch.Generic)
	} else {
		m.Engine = cmp.Or(m.Engine, launch.LlamaCpp)
		if m.Engine == launch.Generic {
			d.fail(e.value.place("engine"), "a source needs an engine that drayman runs, such as llama.cpp: start another server with cmd")
		}
	}
	if m.ReadsFolder() && m.Projector != "" {
		d.fail(e.value.place("projector"), "projector applies only to llama.cpp: %s finds all of a model in its source", m.Engine)
	}
	if m.ReadsFolder() && !m.SlotsSet {
		m.Slots = folderSlots
	}
	if m.ReadsFolder() && m.URL == "" && !slices.ContainsFunc(set, func(e entry) bool { return e.key.text == "load_timeout" }) {
		m.LoadTimeout = folderLoadTimeout
	}
	if m.OwnWorker() && (sort == "cmd" || sort == "url") {
		d.fail(e.value.place("engine"), "drayman starts %s itself: give it a source, or remove engine", m.Engine)
	}
	d.checkPlaceholders(m, e)
}

func (d *decoder) checkPlaceholders(m *Model, e entry) {
	all := strings.Join(slices.AppendSeq(slices.Clone(m.Cmd), maps.Values(m.Env)), " ")
	switch told := strings.Contains(all, launch.PortVar) || strings.Contains(all, launch.SocketVar); {
	case strings.Contains(m.Address, launch.PortVar):
		if !strings.Contains(all, launch.PortVar) || strings.Contains(all, launch.SocketVar) {
			d.fail(e.value.place("address"), "an address with ${PORT} needs ${PORT}, and no ${SOCKET}, in cmd or env: put it there, or write the port's number")
		}
	case len(m.Cmd) > 0 && !told && m.Address == "":
		d.fail(e.value.place("cmd"), "cmd must say where to listen: put ${PORT} or ${SOCKET} in it or in env (for a fixed port, set address; for a server that already runs, use url)")
	case told && m.Address != "":
		d.fail(e.value.place("address"), "${PORT} or ${SOCKET} already says where the server listens: remove address")
	case m.Replicas > 1 && m.Address != "":
		d.fail(e.value.place("replicas"), "replicas cannot share one address: put ${PORT} in cmd instead")
	}
	d.checkVariables(m, e, slices.Concat([]string{all}, m.Stop, m.Args))
}

func (d *decoder) checkVariables(m *Model, e entry, texts []string) {
	if name := launch.Unset(texts); name != "" && !d.noSecrets {
		d.fail(e.key.position, "model %q uses ${env.%s}, which is not set: export it before starting drayman", m.Name, name)
	}
}

func (d *decoder) noClassSuffix(c *Config, at position, name string) {
	if base, class := c.SplitClass(name); class != "" {
		d.fail(at, "%q would be read as model %q in class %q: choose another name", name, base, class)
	}
}

// aliases reads a model's aliases, and records each in owners so that no other model can take it.
func (d *decoder) aliases(c *Config, f field, model string, owners map[string]string) []string {
	var out []string
	for _, item := range items(f) {
		alias := d.text(item)
		d.noClassSuffix(c, item.position, alias)
		if owner, taken := owners[alias]; !taken && alias != "" {
			owners[alias], out = model, append(out, alias)
		} else if taken && owner != model {
			d.fail(item.position, "%q already names model %q: a name can lead to only one model", alias, owner)
		}
	}
	return out
}

func (d *decoder) source(f field) string {
	text := d.text(f)
	source, err := locate(d.dir, text)
	if err != nil {
		d.fail(f.position, "%s: %v", f.name, err)
	}
	return source
}

// NoProjector is the `projector` of a model that is to run without one.
const NoProjector = "none"

func (d *decoder) projector(f field) (source string, none bool) {
	if f.text == NoProjector {
		return "", true
	}
	return d.source(f), false
}

// workerAddress reads a base URL whose port may be ${PORT}.
func (d *decoder) workerAddress(f field) string {
	const variable, standIn = ":" + launch.PortVar, ":065535" // a port that parses, in a spelling that nobody uses
	parsable := *f.node
	parsable.text = strings.Replace(f.text, variable, standIn, 1)
	return strings.Replace(d.url(field{&parsable, f.name}), standIn, variable, 1)
}

func (d *decoder) ready(f field) string {
	if f.text == launch.AnyAnswer {
		return f.text
	}
	if !strings.HasPrefix(f.text, "/") || strings.Contains(f.text, " ") || hasControl(f.text) {
		d.fail(f.position, "ready must be a path that starts with /, such as /health, or none")
	}
	return f.text
}

func (d *decoder) gpus(f field) []int {
	if strings.IndexFunc(f.text, unicode.IsLetter) == 0 {
		d.fail(f.position, "gpus takes the numbers of cards, such as [0, 1], or [] for none; leave it out to have drayman choose")
		return nil
	}
	gpus := each(f, func(f field) int { return d.number(f, 0, 255) })
	if len(slices.Compact(slices.Sorted(slices.Values(gpus)))) < len(gpus) {
		d.fail(f.position, "gpus names a card twice")
	}
	return gpus
}

func (d *decoder) env(f field) map[string]string {
	env := map[string]string{}
	for _, e := range d.entries(f.node, "env") {
		if name := e.key.text; name == "" || strings.ContainsAny(name, "= ") || hasControl(name) {
			d.fail(e.key.position, "write each variable as `NAME: value`")
		}
		env[e.key.text] = d.word(field{e.value, "a variable"})
	}
	return env
}

// held reads a model's leases: units by name, or a list of names for one unit each.
func (d *decoder) held(c *Config, f field) map[string]int {
	held := map[string]int{}
	take := func(name field, units int) {
		lease, ok := c.Leases[name.text]
		switch {
		case !ok:
			d.fail(name.position, "unknown lease %.40q: declare it in the top-level `leases`%s", name.text, d.hint(name.text, names(c.Leases)))
		case lease.Exclusive && units > 1:
			d.fail(name.position, "lease %q is exclusive: a model takes 1 of it", name.text)
		case !lease.Exclusive && units > lease.Count:
			d.fail(name.position, "%d units of lease %q can never be had: its count is %d", units, name.text, lease.Count)
		}
		held[name.text] = units
	}
	if f.shape != mapping {
		for _, item := range items(f) {
			take(item, 1)
		}
	}
	for _, e := range f.entries {
		take(field{e.key, f.name}, d.number(field{e.value, "a lease's units"}, 1, maxCount))
	}
	return held
}
