package ollama

import (
	"errors"

	"github.com/tidwall/gjson"

	"drayman/internal/api"
	"drayman/internal/engine"
	"drayman/internal/modelfile"
)

// promptShare is how much of the context a conversation may fill once it has been shortened.
const promptShare = 0.75

func (s *Service) chat(x *api.Exchange) error {
	var r chatRequest
	w, err := s.begin(x, &r, &r.common)
	if err != nil {
		return err
	}
	out := &output{work: w, request: &r.writing, chat: true}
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
	asIs := modelfile.AsIs(r.Template)
	switch {
	case r.Prompt == "" && r.Suffix == "" && len(r.Images) == 0:
		return out.idle()
	case len(r.Context) > 0:
		return badRequest(`drayman does not take "context", which Ollama has deprecated; send the earlier turns to /api/chat`)
	case r.Template != "" && !asIs:
		return badRequest(`drayman runs no Go "template"; leave it out to use the model's own, or render the prompt and set "raw"`)
	case r.Raw && r.System != "":
		return badRequest(`a "raw" prompt has no "system"; put that text in the prompt`)
	case r.Raw || asIs || r.Suffix != "":
		return out.end(out.complete(&r))
	}
	messages := []message{{Role: "system", Content: r.System}, {Role: "user", Content: r.Prompt, Images: r.Images}}
	if r.System == "" {
		messages = messages[1:]
	}
	return out.end(out.converse(messages, nil))
}

// converse drops the oldest turns of a conversation that outgrows the context, as Ollama's clients expect.
func (o *output) converse(messages []message, tools []object) error {
	body, err := o.request.body(engine.Chat, o.onLlama())
	if err != nil {
		return err
	}
	turns, err := conversation(messages)
	if err != nil {
		return err
	}
	if len(tools) > 0 {
		body["tools"] = tools
		if o.request.Logprobs && o.onLlama() { // llama-server refuses to stream these two together
			body["stream"] = false
			delete(body, "stream_options")
		}
	}
	for {
		body["messages"] = turns
		err := o.carry(engine.Chat, body, o)
		refusal, refused := errors.AsType[*engine.Refusal](err)
		if !refused || o.heard || !o.request.truncates() {
			return err
		}
		size, room := gjson.Get(refusal.Detail, "n_prompt_tokens").Num, gjson.Get(refusal.Detail, "n_ctx").Num
		if room == 0 || size < room {
			return err
		}
		if turns = shorten(turns, promptShare*room/size); turns == nil {
			return err
		}
	}
}

// complete continues a prompt that no chat template touches.
func (o *output) complete(r *generateRequest) error {
	if len(r.Images) > 0 {
		return badRequest(`"images" need the model's chat template; leave out "raw", "template" and "suffix"`)
	}
	route := engine.Completions
	if r.Suffix != "" && o.onLlama() {
		route = engine.Infill
	}
	body, err := r.body(route, o.onLlama())
	if err != nil {
		return err
	}
	if route == engine.Infill {
		body["input_prefix"], body["input_suffix"] = r.Prompt, r.Suffix
	} else if body["prompt"] = r.Prompt; r.Suffix != "" {
		body["suffix"] = r.Suffix
	}
	return o.carry(route, body, o)
}
