package llamacpp

import (
	"context"
	"encoding/json"
	"errors"
	"strings"

	"drayman/internal/checkpoint"
	"drayman/internal/launch"
)

// template is what a worker's chat template can do.
type template struct {
	tools       bool // it shows the model the tools that are offered
	laterSystem bool // it shows every system message, each where it stands
}

// probeTemplate finds out what the worker's template can do, by having it render small conversations. That
// takes no slot.
func probeTemplate(ctx context.Context, e launch.Endpoint) (template, error) {
	var failure error
	render := func(request string) string {
		var reply struct{ Prompt string }
		err := checkpoint.Exchange(ctx, e, "/apply-template", json.RawMessage(request), &reply)
		if _, declined := errors.AsType[checkpoint.DeclinedError](err); !declined && failure == nil {
			failure = err
		}
		return reply.Prompt
	}
	var t template
	t.tools = strings.Contains(render(`{"messages":[{"role":"user","content":"hi"}],"tools":[{"type":"function","function":`+
		`{"name":"probe_tool","description":"A tool.","parameters":{"type":"object","properties":{}}}}]}`), "probe_tool")
	t.laterSystem = inOrder(render(`{"messages":[{"role":"system","content":"probe-1"},{"role":"system","content":"probe-2"},`+
		`{"role":"user","content":"probe-3"},{"role":"assistant","content":"probe-4"},{"role":"system","content":"probe-5"},`+
		`{"role":"user","content":"probe-6"},{"role":"system","content":"probe-7"}]}`),
		"probe-1", "probe-2", "probe-3", "probe-4", "probe-5", "probe-6", "probe-7")
	return t, failure
}

// inOrder reports whether the text has all of the words, one after the other.
func inOrder(text string, words ...string) bool {
	for _, word := range words {
		var found bool
		if _, text, found = strings.Cut(text, word); !found {
			return false
		}
	}
	return true
}
