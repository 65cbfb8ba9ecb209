package llamacpp

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"strings"

	"github.com/tidwall/gjson"

	"drayman/internal/core/chat"
	"drayman/internal/engine"
	"drayman/internal/engine/checkpoint"
	"drayman/internal/text/rawjson"
)

// mediaMarker stands for an image or a sound in a prompt's text. Each worker has a random marker of its own,
// so this one replaces it wherever a text is kept.
const mediaMarker = "<__media__>"

// prompt is a request's prompt as the worker renders and tokenizes it.
type prompt struct {
	Text   string // of a chat, with the template applied
	Tokens []int32
	// Media says that the text has markers. Tokens are then only those of the text, and the worker cannot be sent them.
	Media bool
}

// errDeclined is returned when the worker's answer cannot be used.
const errDeclined = checkpoint.DeclinedError(http.StatusBadRequest)

func declined(err error) bool {
	_, ok := errors.AsType[checkpoint.DeclinedError](err)
	return ok
}

func (r *run) isChat() bool { return r.req.Route != engine.Completions && !r.req.Route.IsLlamaNative() }

// readPrompt sets r.prompt. If the worker declines the request, r.prompt stays nil without an error, and the request's
// own call later reports the reason.
func (r *run) readPrompt(ctx context.Context, body rawjson.Object) (err error) {
	r.prompt, err = r.promptFor(ctx, body)
	return err
}

// promptFor returns r.prompt if it is set, and otherwise asks the worker for the prompt without storing it.
func (r *run) promptFor(ctx context.Context, body rawjson.Object) (p *prompt, err error) {
	switch {
	case r.prompt != nil:
		return r.prompt, nil
	case r.isChat():
		r.media = r.workerRequest.HasMedia()
		var text string
		text, err = r.render(ctx, body)
		if err == nil {
			p, err = r.promptOf(ctx, text)
		}
	case !body.Get("prompt").IsObject():
		p, err = r.tokenize(ctx, json.RawMessage(body.Raw("prompt")), true)
	}
	if declined(err) {
		return nil, nil
	}
	return p, err
}

// render applies the model's chat template to a request.
func (r *run) render(ctx context.Context, body rawjson.Object) (string, error) {
	text, err := applyTemplate(ctx, r.turn.Endpoint, body.Bytes())
	if err != nil || !r.media {
		return text, err
	}
	marker, err := r.ownMarker(ctx)
	return strings.ReplaceAll(text, marker, mediaMarker), err
}

func (r *run) ownMarker(ctx context.Context) (string, error) {
	p, err := r.worker.props.Get(ctx, r.turn.Endpoint, askProps)
	return cmp.Or(p.mediaMarker, mediaMarker), err
}

// promptOf tokenizes a rendered chat.
func (r *run) promptOf(ctx context.Context, text string) (*prompt, error) {
	p, err := r.tokenize(ctx, text, !r.media) // the start of a prompt with media is made into text again
	if err == nil {
		p.Text, p.Media = text, r.media
	}
	return p, err
}

// tokenize takes text, or a list of texts and token ids. With special, the model's opening token is added.
func (r *run) tokenize(ctx context.Context, content any, special bool) (*prompt, error) {
	var reply struct{ Tokens []int32 }
	if err := r.ask(ctx, "/tokenize", map[string]any{"content": content, "add_special": special}, &reply); err != nil {
		return nil, err
	}
	if len(reply.Tokens) == 0 {
		return nil, errDeclined
	}
	return &prompt{Tokens: reply.Tokens}, nil
}

func (r *run) detokenize(ctx context.Context, tokens []int32) (string, error) {
	if len(tokens) == 0 {
		return "", nil
	}
	var reply struct{ Content string }
	err := r.ask(ctx, "/detokenize", map[string]any{"tokens": tokens}, &reply)
	return reply.Content, err
}

// prefix returns the first n tokens of a prompt, as /completion takes them.
func (r *run) prefix(ctx context.Context, p *prompt, n int) (any, error) {
	if !p.Media {
		return p.Tokens[:n], nil
	}
	text, err := r.detokenize(ctx, p.Tokens[:n])
	if err != nil {
		return nil, err
	}
	if !strings.HasPrefix(p.Text, " ") {
		text = strings.TrimPrefix(text, " ") // which some tokenizers add
	}
	marker, err := r.ownMarker(ctx)
	files := mediaOf(r.workerRequest)
	return map[string]any{
		"prompt_string":   strings.ReplaceAll(text, mediaMarker, marker),
		"multimodal_data": files[:min(strings.Count(text, mediaMarker), len(files))],
	}, err
}

// mediaOf returns a request's images and sounds in base64, in the order of their markers.
func mediaOf(req chat.Request) []string {
	files := []string{}
	req.Body.Elements("messages", func(message []byte) {
		for _, part := range gjson.GetBytes(message, `content.#(type!="text")#`).Array() {
			_, image, _ := strings.Cut(part.Get("image_url.url").Str, ";base64,")
			files = append(files, cmp.Or(image, part.Get("input_audio.data").Str))
		}
	})
	return files
}

// count answers a request for the length of a conversation. It takes no slot, so each image or sound is a guess.
func (r *run) count(ctx context.Context) (engine.Ending, error) {
	if err := r.adapt(ctx); err != nil {
		return engine.Ending{}, err
	}
	// Unlike render, this passes on the worker's reason for a refusal.
	call, err := engine.Post(ctx, r.req.As(engine.ApplyTemplate, r.workerRequest.Body, false), r.turn, r.gate.Sink)
	if err != nil {
		return engine.Ending{}, err
	}
	defer call.Close()
	rendered, _, err := call.JSON()
	if err != nil {
		return engine.Ending{}, err
	}
	p, err := r.tokenize(ctx, rendered.Get("prompt").Str, true)
	if err != nil {
		return engine.Ending{}, err
	}
	return engine.ChatEnding(chat.Event{Usage: chat.Usage{Prompt: len(p.Tokens) + len(mediaOf(r.workerRequest))*chat.MediaTokens}}), nil
}

func (r *run) ask(ctx context.Context, path string, request, reply any) error {
	return checkpoint.Exchange(ctx, r.turn.Endpoint, path, request, reply)
}
