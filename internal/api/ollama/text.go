package ollama

import (
	"encoding/json"
	"errors"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"drayman/internal/api"
	"drayman/internal/core/chat"
	"drayman/internal/core/modelfile"
	"drayman/internal/engine"
)

// promptShare is how much of the context a conversation may fill once it has been shortened.
const promptShare = 0.75

func (s *Service) chat(x *api.Exchange) error {
	var r chatRequest
	w, err := s.begin(x, &r, &r.common)
	if err != nil {
		return err
	}
	out := &output{work: w, request: &r.writing, isChat: true}
	if len(r.Messages) == 0 {
		return out.idle()
	}
	tools, err := r.tools()
	if err != nil {
		return err
	}
	return out.end(out.converse(r.Messages, tools))
}

func (s *Service) generate(x *api.Exchange) error {
	var r generateRequest
	w, err := s.begin(x, &r, &r.common)
	if err != nil {
		return err
	}
	out := &output{work: w, request: &r.writing}
	asIs := modelfile.IsPassthrough(r.Template)
	switch {
	case r.Prompt == "" && r.Suffix == "" && len(r.Images) == 0:
		return out.idle()
	case r.Template != "" && !asIs:
		return badRequest(`drayman runs no Go "template"; leave it out to use the model's own, or render the prompt and set "raw"`)
	case r.Raw && r.System != "":
		return badRequest(`a "raw" prompt has no "system"; put that text in the prompt`)
	case r.Raw && len(r.Context) > 0:
		return badRequest(`a "raw" prompt has no "context"; put the earlier text in the prompt`)
	}
	earlier, err := decodeContext(r.Context)
	if err != nil {
		return err
	}
	if r.Raw || asIs || r.Suffix != "" {
		return out.end(out.complete(&r, earlier))
	}
	return out.end(out.converse(r.messages(earlier), nil))
}

// messages adds the prompt to the earlier turns. A new system prompt replaces the earlier one.
func (r *generateRequest) messages(earlier []message) []message {
	if r.System != "" {
		earlier = slices.DeleteFunc(earlier, func(m message) bool { return m.Role == chat.System })
		earlier = slices.Insert(earlier, 0, message{Role: chat.System, Content: r.System})
	}
	return append(earlier, message{Role: chat.User, Content: r.Prompt, Images: r.Images})
}

// converse runs a chat. If the conversation exceeds the context, it drops the
// oldest turns and tries again, as Ollama's clients expect.
func (o *output) converse(messages []message, tools []chat.Tool) error {
	fields, err := o.fields()
	if err != nil {
		return err
	}
	draft := o.request.draft(fields)
	draft.Tools = tools
	draft.Messages, err = conversation(messages)
	if err != nil {
		return err
	}
	for {
		request, err := draft.Request()
		if err != nil {
			return err
		}
		o.history = draft.Messages
		err = o.carry(engine.Chat, request.Body, o)
		refusal, refused := errors.AsType[*engine.Refusal](err)
		if !refused || o.gotOutput || !o.request.truncates() {
			return err
		}
		size, room := gjson.Get(refusal.Detail, "n_prompt_tokens").Num, gjson.Get(refusal.Detail, "n_ctx").Num
		if room == 0 || size < room {
			return err
		}
		draft.Messages = shorten(draft.Messages, promptShare*room/size)
		if draft.Messages == nil {
			return err
		}
	}
}

// complete runs a prompt without a chat template.
func (o *output) complete(r *generateRequest, earlier []message) error {
	if len(r.Images) > 0 {
		return badRequest(`"images" need the model's chat template; leave out "raw", "template" and "suffix"`)
	}
	body, err := o.fields()
	if err != nil {
		return err
	}
	if r.Think != nil && r.Think != false { // only a template can ask for it
		o.ignore("think")
	}
	if r.System != "" {
		o.ignore("system")
	}
	switch {
	case r.Suffix != "" && len(earlier) > 0:
		o.ignore("context")
	case r.Suffix == "" && !r.Raw: // the template passes the prompt on as it is, after the text of the context
		var text strings.Builder
		for _, m := range earlier {
			text.WriteString(m.Content)
		}
		r.Prompt = text.String() + r.Prompt
		o.history = []chat.Message{{Role: chat.User, Content: chat.TextContent(r.Prompt)}}
	}
	if o.onLlama() {
		r.addLlamaFields(body)
	} else {
		r.addOpenAIFields(body)
	}
	if r.Suffix != "" && o.onLlama() {
		body["input_prefix"], body["input_suffix"] = r.Prompt, r.Suffix
		return o.carry(engine.Infill, body.encode(), o)
	}
	body["prompt"] = r.Prompt
	if r.Suffix != "" {
		body["suffix"] = r.Suffix
	}
	return o.carry(engine.Completions, body.encode(), o)
}

// addLlamaFields adds the output format and log probabilities under the names
// that llama-server uses for raw prompts.
func (r *generateRequest) addLlamaFields(body object) {
	if r.Logprobs {
		body["n_probs"] = r.candidates()
	}
	if r.anyJSON() {
		body["json_schema"] = json.RawMessage(`{"type":"object"}`)
	} else if r.schema() != nil {
		body["json_schema"] = r.schema()
	}
}

// addOpenAIFields asks for the same on any other server.
func (r *generateRequest) addOpenAIFields(body object) {
	if r.Logprobs {
		body["logprobs"] = r.candidates()
	}
	if format := r.format(); format != nil {
		body["response_format"] = format
	}
}

// fields returns the fields to send to the worker, and reports the options that
// have no effect.
func (o *output) fields() (object, error) {
	fields, unused, err := o.request.fields()
	for _, name := range unused {
		o.ignore("options." + name)
	}
	return fields, err
}
