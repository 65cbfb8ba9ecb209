package llamacpp

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"strings"

	"drayman/internal/core/launch"
	"drayman/internal/engine/checkpoint"
	"drayman/internal/text/rawjson"
)

// efforts are the levels of `reasoning_effort`, in rising order.
var efforts = []string{"minimal", "low", "medium", "high", "xhigh", "max"}

// template is what a worker's chat template can do.
type template struct {
	tools       bool   // it shows the model the tools that are offered, and has a form for calls
	callOpening string // the text with which a reply begins a call, if that is known
	laterSystem bool   // it shows every system message, each where it stands
	images      bool   // the worker takes them

	thinks         bool     // it has a place for reasoning
	thinkingSwitch bool     // it reads enable_thinking
	efforts        []string // the levels that it takes; none if it does not read reasoning_effort
}

// nearestEffort returns the first level that the template takes, from the given one upwards, or else its
// highest. A level that is not OpenAI's is left for the template to judge.
func (t template) nearestEffort(effort string) string {
	at := slices.Index(efforts, effort)
	if at < 0 {
		return effort
	}
	for _, level := range efforts[at:] {
		if slices.Contains(t.efforts, level) {
			return level
		}
	}
	return t.efforts[len(t.efforts)-1]
}

// The pieces of the conversations with which a template is probed.
const (
	probeUser  = `{"role":"user","content":"probe-question"}`
	probeImage = `{"role":"user","content":[{"type":"image_url","image_url":{"url":"data:image/png;base64,AAAA"}}]}`
	probeTools = `,"tools":[{"type":"function","function":{"name":"probe_tool","description":"A tool.",` +
		`"parameters":{"type":"object","properties":{"a":{"type":"integer"}}}}}]`
	probeCall   = `"tool_calls":[{"id":"probeCall","type":"function","function":{"name":"probe_called","arguments":"{\"a\":1}"}}]`
	probeResult = `{"role":"tool","tool_call_id":"probeCall","name":"probe_called","content":"probe-result"}`
)

// probeTemplate finds out what the worker's template can do, by having it render small conversations. That
// takes no slot.
func probeTemplate(ctx context.Context, e launch.Endpoint) (template, error) {
	p := prober{post: func(request json.RawMessage, reply any) error {
		return checkpoint.Exchange(ctx, e, "/apply-template", request, reply)
	}}
	if p.render(probeUser, "") == "" {
		// The template rejects even the simplest conversation. Assume full support, so that no request is refused
		// here.
		return template{tools: true, images: true, thinks: true, thinkingSwitch: true, efforts: efforts}, p.err
	}
	var t template
	called := p.render(probeUser+`,{"role":"assistant","content":"",`+probeCall+`},`+probeResult, probeTools)
	dropsCalls := called != "" && !strings.Contains(called, "probe_called")
	t.tools = !dropsCalls && strings.Contains(p.render(probeUser, probeTools), "probe_tool")
	if t.tools {
		t.callOpening = p.callOpening(called)
	}
	t.laterSystem = p.showsLaterSystem()
	t.images = p.render(probeImage, "") != ""
	t.thinkingSwitch = p.withArgument("enable_thinking", "true") != p.withArgument("enable_thinking", "false")
	t.efforts = p.efforts()
	t.thinks = t.thinkingSwitch || len(t.efforts) > 0 || p.showsReasoning()
	return t, p.err
}

// prober renders conversations, and keeps the first error that is not the template's own.
type prober struct {
	post func(request json.RawMessage, reply any) error
	err  error
}

// render returns the prompt for some messages and further fields, or nothing if the template refuses them.
func (p *prober) render(messages, fields string) string {
	if p.err != nil {
		return ""
	}
	var reply struct{ Prompt string }
	err := p.post(json.RawMessage(`{"messages":[`+messages+`]`+fields+`}`), &reply)
	if status, declined := errors.AsType[checkpoint.DeclinedError](err); !declined || status == http.StatusServiceUnavailable {
		p.err = err
	}
	return reply.Prompt
}

func (p *prober) withArgument(name, value string) string {
	return p.render(probeUser, `,"chat_template_kwargs":{"`+name+`":`+value+`}`)
}

func (p *prober) showsLaterSystem() bool {
	var messages, words []string
	for i, role := range []string{"system", "system", "user", "assistant", "system", "user", "system"} {
		words = append(words, "probe-"+string(rune('a'+i)))
		messages = append(messages, `{"role":"`+role+`","content":"`+words[i]+`"}`)
	}
	rest := p.render(strings.Join(messages, ","), "")
	for _, word := range words {
		var found bool
		_, rest, found = strings.Cut(rest, word)
		if !found {
			return false
		}
	}
	return true
}

// showsReasoning reports whether the template shows the reasoning behind a call, or opens a reply with a tag for it.
func (p *prober) showsReasoning() bool {
	prompt := p.render(probeUser+`,{"role":"assistant","content":"","reasoning_content":"probe-thought",`+probeCall+`},`+probeResult, "")
	return strings.Contains(prompt, "probe-thought") || strings.Contains(strings.ToLower(p.render(probeUser, "")), "think")
}

// efforts returns the levels that the template accepts, if they make any difference to it.
func (p *prober) efforts() (accepted []string) {
	prompts := map[string]bool{}
	for _, level := range efforts {
		prompt := p.withArgument("reasoning_effort", rawjson.Quote(level))
		prompts[prompt] = true
		if prompt != "" {
			accepted = append(accepted, level)
		}
	}
	if len(prompts) == 1 {
		return nil
	}
	return accepted
}

// callOpening returns the text with which the model begins a tool call, up to the call's JSON or name. called is a
// rendered conversation that contains a call. The result is empty if the opening cannot be used as a prefill.
func (p *prober) callOpening(called string) string {
	const fields = probeTools + `,"chat_template_kwargs":{"enable_thinking":false}`
	prompt := p.render(probeUser, fields)
	call, found := strings.CutPrefix(called, prompt)
	if !found { // An earlier turn may open otherwise than a new one. The call then stands where text would.
		said := p.render(probeUser+`,{"role":"assistant","content":"probe-text",`+probeCall+`},`+probeResult, probeTools)
		before, _, _ := strings.Cut(said, "probe-text")
		call, found = strings.CutPrefix(called, before)
	}
	opening, _, named := strings.Cut(call, "probe_called")
	if brace := strings.IndexByte(opening, '{'); brace >= 0 {
		opening = opening[:max(brace, 1)] // The brace itself is the opening of a call that has no marker.
	}
	if !found || !named || strings.TrimSpace(opening) == "" || strings.Contains(opening, "probeCall") {
		return ""
	}
	begun := p.render(probeUser+`,{"role":"assistant","content":`+rawjson.Quote(opening)+`}`,
		fields+`,"continue_final_message":true,"add_generation_prompt":false`)
	if begun != prompt+opening {
		return ""
	}
	return opening
}
