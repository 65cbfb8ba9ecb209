// Package ollama makes a configuration that serves the models of an Ollama
// store in place, without copying them.
package ollama

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"drayman/internal/core/modelfile"
	"drayman/internal/text/phrase"
	"drayman/internal/tools/importer"
)

// conversion gathers the result.
type conversion struct {
	importer.Result
	server      server
	retemplated []string // models whose Go template is replaced by the one in their GGUF file
	widened     []string // models that get a longer context than Ollama's smallest default
}

func (c *conversion) note(kind importer.Kind, what, format string, args ...any) {
	c.Notes = append(c.Notes, importer.Note{Kind: kind, What: what, Reason: fmt.Sprintf(format, args...)})
}

// Import reads the first store among the places, and Ollama's variables in environ. A model
// that cannot be served is left out, with a note.
func Import(places, environ []string) (importer.Result, error) {
	s, err := open(places)
	if err != nil {
		return importer.Result{}, err
	}
	var c conversion
	c.readServer(environ)
	var models importer.Map
	for _, tags := range c.groups(s) {
		v, err := tags[0].examine()
		if err != nil {
			c.note(importer.Dropped, namesOf(tags), "%v", explain(err))
			continue
		}
		c.remark(tags, v)
		models.Add(modelfile.WithoutDefaultTag(tags[0].name), c.model(tags, v))
	}
	if len(models) == 0 {
		var why strings.Builder
		for _, n := range c.Notes {
			why.WriteString("\n  " + phrase.Plain(n.String()))
		}
		return importer.Result{}, fmt.Errorf("none of the models in %s can be served, so nothing was written:%s", s.dir, why.String())
	}
	if c.retemplated != nil {
		c.note(importer.Changed, strings.Join(c.retemplated, ", "), "the chat template in the GGUF file is used, not Ollama's TEMPLATE; "+
			"if you wrote that yourself, give it as Jinja in `args`, after --chat-template-file")
	}
	if c.widened != nil {
		c.note(importer.Changed, strings.Join(c.widened, ", "), "without a num_ctx the context is the model's own, up to 32768, which may take more memory "+
			"than in Ollama; `drayman check` shows how much, and `context: %d` is Ollama's least", leastContext)
	}
	address, narrowed := importer.Listen(c.server.listen, false)
	c.Notes = append(c.Notes, narrowed...)
	c.note(importer.ToDo, "listen", "%s is Ollama's address, so that its clients need no change; stop Ollama, or choose another", address)
	c.Header = "Imported from the Ollama store in " + s.dir + ".\nThe weights stay there, so `ollama rm` takes a model from drayman too."
	c.File.Add("listen", address)
	c.File.Add("models", models)
	return c.Result, nil
}

// groups returns the readable tags, grouped by the files that they load.
func (c *conversion) groups(s *store) (groups [][]*tag) {
	for _, err := range s.unread {
		c.note(importer.Dropped, "a folder", "%v", explain(err))
	}
	index := map[files]int{}
	for _, name := range s.names() {
		t, err := s.tag(name)
		if err != nil {
			c.note(importer.Dropped, name, "%v", explain(err))
		} else if i, ok := index[t.files]; ok {
			groups[i] = append(groups[i], t)
		} else {
			index[t.files], groups = len(groups), append(groups, []*tag{t})
		}
	}
	for _, tags := range groups { // a tag without a system prompt is probably the base of the others, so it names the model
		slices.SortStableFunc(tags, func(a, b *tag) int { return min(len(a.system), 1) - min(len(b.system), 1) })
	}
	return groups
}

func namesOf(tags []*tag) string {
	var names []string
	for _, t := range tags {
		names = append(names, t.name)
	}
	return strings.Join(names, ", ")
}

// remark adds notes on how the tags will behave differently than in Ollama.
func (c *conversion) remark(tags []*tag, v verdict) {
	if v.doubtful {
		c.note(importer.ToDo, namesOf(tags), "its file has Ollama's own settings, which llama.cpp may refuse or ignore; try it, and if it fails, %s", elsewhere)
	}
	for _, t := range tags {
		for _, lost := range t.lost {
			c.note(importer.Dropped, t.name, "%s", lost)
		}
		switch {
		case !v.chats:
		case !v.hasTemplate && !strings.Contains(t.template, "<|im_start|>"):
			c.note(importer.ToDo, t.name, "its GGUF file has no chat template and drayman runs no Go TEMPLATE, so chats would be written as ChatML; "+
				"give the model's Jinja template in `args`, after --chat-template-file")
		case !v.hasTemplate:
			c.note(importer.Changed, t.name, "its GGUF file has no chat template, so llama.cpp's ChatML stands for its TEMPLATE, which looks like ChatML too")
		case t.template != "" && !modelfile.IsPassthrough(t.template):
			c.retemplated = append(c.retemplated, t.name)
		}
	}
}

func (c *conversion) model(tags []*tag, v verdict) (m importer.Map) {
	first := tags[0]
	m.Add("source", first.weights)
	if first.projector != "" {
		m.Add("projector", first.projector)
	}
	if args := first.args(); args != nil {
		m.Add("args", args)
	}
	if context := c.context(tags); context > 0 {
		m.Add("context", context)
	} else if v.chats && v.context > leastContext {
		c.widened = append(c.widened, namesOf(tags))
	}
	if v.chats && c.server.slots > 1 {
		m.Add("slots", c.server.slots)
	}
	if c.server.unloadAfter != "" {
		m.Add("unload_after", c.server.unloadAfter)
	}
	if !v.chats { // prompts and sampling mean nothing to it
		for _, t := range tags {
			t.system, t.defaults = "", nil
		}
	}
	shared := common(tags)
	m = append(m, shared.settings(&tag{})...)
	var aliases []string
	var variants importer.Map
	for _, t := range tags {
		// Ollama takes a name with or without :latest, on OpenAI's routes too.
		for _, name := range slices.Compact([]string{modelfile.WithoutDefaultTag(t.name), t.name}) {
			if own := t.settings(shared); own != nil {
				variants.Add(name, own)
			} else if name != modelfile.WithoutDefaultTag(first.name) {
				aliases = append(aliases, name)
			}
		}
	}
	if aliases != nil {
		m.Add("aliases", aliases)
	}
	if variants != nil {
		m.Add("variants", variants)
	}
	return m
}

// context returns the largest context that any of the tags needs, or zero if
// none sets one.
func (c *conversion) context(tags []*tag) (context int) {
	for _, t := range tags {
		t.context = cmp.Or(t.context, c.server.context)
	}
	differ := slices.ContainsFunc(tags, func(t *tag) bool { return t.context != tags[0].context })
	for _, t := range tags {
		context = max(context, t.context)
		if differ && t.context == 0 {
			context = max(context, leastContext)
		}
	}
	if differ {
		c.note(importer.Changed, namesOf(tags), "their num_ctx differs, but they share one worker, so all have a context of %d", context)
	}
	return context
}

// common returns the system prompt and the defaults that all the tags have.
func common(tags []*tag) *tag {
	shared := &tag{system: tags[0].system, defaults: maps.Clone(tags[0].defaults)}
	for _, t := range tags {
		if t.system != shared.system {
			shared.system = ""
		}
		maps.DeleteFunc(shared.defaults, func(field string, value any) bool { return !reflect.DeepEqual(value, t.defaults[field]) })
	}
	return shared
}

// settings returns what the tag has beyond a base.
func (t *tag) settings(base *tag) (m importer.Map) {
	if t.system != base.system {
		m.Add("system", t.system)
	}
	own := maps.Clone(t.defaults)
	maps.DeleteFunc(own, func(field string, _ any) bool { return base.defaults[field] != nil })
	if len(own) > 0 {
		m.Add("defaults", own)
	}
	return m
}
