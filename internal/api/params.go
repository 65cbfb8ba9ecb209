package api

import (
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"drayman/internal/config"
	"drayman/internal/core/reason"
	"drayman/internal/engine"
	"drayman/internal/text/rawjson"
)

// applyParams changes a request as its model's configuration says.
func applyParams(p *config.Params, req *engine.Request) (err error) {
	switch {
	case req.Route == engine.Tokenize || req.Route == engine.Detokenize:
	case req.Form != nil:
		req.Form, err = editForm(p, req.Form)
	default:
		body := req.JSON
		for _, path := range p.Remove {
			body = remove(body, path, sameField)
		}
		body = set(body, paramsForRoute(req.Route, p.Defaults), false, sameField)
		body = set(body, paramsForRoute(req.Route, p.Overrides), true, sameField)
		req.JSON = withSystem(body, req.Route, p.System)
	}
	if err != nil {
		return reason.New(reason.BadRequest, "the form cannot be given the model's defaults: %v", err)
	}
	return nil
}

// sameField reports whether two keys name the same parameter. It ignores letter
// case, as some workers do.
func sameField(a, b string) bool {
	stops := func(key string) bool { return key == "stop" || key == "stop_sequences" }
	a, b = strings.ToLower(a), strings.ToLower(b)
	return config.SameField(a, b) || (stops(a) && stops(b))
}

// paramsForRoute renames the params to the route's own field names.
func paramsForRoute(route engine.Route, params []config.Param) []config.Param {
	params = slices.Clone(params)
	if route.Trivial() { // a route that only counts or formats needs only the params that change the prompt
		return slices.DeleteFunc(params, func(p config.Param) bool {
			return !slices.Contains([]string{"chat_template_kwargs", "tools", "thinking"}, p.Key)
		})
	}
	for i := range params {
		switch p := &params[i]; {
		case !route.Generates():
		case sameField(p.Key, "max_tokens"):
			p.Key = tokenLimit(route, p.Key)
		case sameField(p.Key, "stop"):
			p.Key = "stop"
			if route == engine.Messages {
				p.Key = "stop_sequences"
			}
			if strings.HasPrefix(p.Value, `"`) && (route == engine.Messages || route.IsLlamaNative()) {
				p.Value = "[" + p.Value + "]"
			}
		}
	}
	return params
}

func tokenLimit(route engine.Route, written string) string {
	switch {
	case route == engine.Responses:
		return "max_output_tokens"
	case route.IsLlamaNative():
		return "n_predict"
	case route == engine.Chat && written == "max_completion_tokens": // some servers take no other
		return written
	}
	return "max_tokens"
}

func remove(o rawjson.Object, path []string, same func(a, b string) bool) rawjson.Object {
	if len(path) == 1 {
		return o.Without(func(key string) bool { return same(key, path[0]) })
	}
	inner, err := rawjson.Parse(o.Raw(path[0]))
	if err != nil {
		return o
	}
	return o.Edited(rawjson.Edit{Key: path[0], Value: string(remove(inner, path[1:], strings.EqualFold).Bytes())})
}

// set writes the params into o. Unless forced is set, it writes only those that
// the caller left out or set to null.
func set(o rawjson.Object, params []config.Param, forced bool, same func(a, b string) bool) rawjson.Object {
	var edits []rawjson.Edit
	for _, p := range params {
		given := false
		o = o.Without(func(key string) bool { // drop synonyms of the key, which the worker might prefer
			if !same(key, p.Key) {
				return false
			}
			null := string(o.Raw(key)) == "null"
			given = given || !null
			return key != p.Key && (forced || null)
		})
		inner, err := rawjson.Parse(o.Raw(p.Key))
		switch {
		case given && !forced && (p.Inner == nil || err != nil):
			continue
		case p.Inner != nil:
			if err != nil {
				inner = rawjson.Empty()
			}
			p.Value = string(set(inner, p.Inner, forced, strings.EqualFold).Bytes())
		}
		edits = append(edits, rawjson.Edit{Key: p.Key, Value: p.Value})
	}
	return o.Edited(edits...)
}

// withSystem adds the system prompt to a conversation that has none. An empty
// system prompt counts as one.
func withSystem(o rawjson.Object, route engine.Route, prompt string) rawjson.Object {
	if prompt == "" {
		return o
	}
	lacks := func(key string) bool { return o.Raw(key) == nil || string(o.Raw(key)) == "null" }
	switch route {
	case engine.Messages, engine.CountTokens:
		if lacks("system") {
			return o.Edited(rawjson.Edit{Key: "system", Value: rawjson.Quote(prompt)})
		}
	case engine.Responses, engine.InputTokens:
		if _, has := systemAmong(o, "input"); !has && lacks("instructions") {
			return o.Edited(rawjson.Edit{Key: "instructions", Value: rawjson.Quote(prompt)})
		}
	case engine.Chat, engine.ApplyTemplate:
		messages := o.Raw("messages")
		if n, has := systemAmong(o, "messages"); n > 0 && !has {
			first := `[{"role":"system","content":` + rawjson.Quote(prompt) + "},"
			return o.Edited(rawjson.Edit{Key: "messages", Value: first + string(messages[1:])})
		}
	}
	return o
}

func systemAmong(o rawjson.Object, key string) (n int, has bool) {
	o.Elements(key, func(message []byte) {
		role := gjson.GetBytes(message, "role").Str
		n, has = n+1, has || role == "system" || role == "developer"
	})
	return n, has
}

// editForm applies params to a form, where a list is a field that is repeated.
func editForm(p *config.Params, form *engine.Form) (*engine.Form, error) {
	overridden := func(name string) bool {
		return slices.ContainsFunc(p.Overrides, func(q config.Param) bool { return q.Key == name })
	}
	return form.Edit(func(name string) bool {
		return overridden(name) || slices.ContainsFunc(p.Remove, func(path []string) bool { return len(path) == 1 && path[0] == name })
	}, func(present []string) (fields [][2]string) {
		for _, q := range slices.Concat(p.Overrides, p.Defaults) {
			if slices.Contains(present, q.Key) {
				continue
			}
			present = append(present, q.Key)
			for _, value := range set(rawjson.Empty(), []config.Param{q}, true, sameField).Get(q.Key).Array() {
				fields = append(fields, [2]string{q.Key, value.String()})
			}
		}
		return fields
	})
}
