package api

import (
	"mime"
	"net/http"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"drayman/internal/api/completions"
	"drayman/internal/api/messages"
	"drayman/internal/api/responses"
	"drayman/internal/core/chat"
	"drayman/internal/core/launch"
	"drayman/internal/core/reason"
	"drayman/internal/engine"
	"drayman/internal/text/rawjson"
)

// inferenceRoute says what the requests on a path are, and which kind of model they need.
type inferenceRoute struct {
	engine.Route
	kind launch.Kind
	form bool // takes multipart/form-data as well as JSON
}

var inferenceRoutes = map[string]inferenceRoute{
	"/v1/chat/completions":       {engine.Chat, launch.Chat, false},
	"/v1/completions":            {engine.Completions, launch.Chat, false},
	"/v1/responses":              {engine.Responses, launch.Chat, false},
	"/v1/messages":               {engine.Messages, launch.Chat, false},
	"/v1/messages/count_tokens":  {engine.CountTokens, launch.Chat, false},
	"/v1/responses/input_tokens": {engine.InputTokens, launch.Chat, false},
	"/v1/embeddings":             {engine.Embeddings, launch.Embedding, false},
	"/v1/rerank":                 {engine.Rerank, launch.Rerank, false},
	"/v1/reranking":              {engine.Rerank, launch.Rerank, false},
	"/v2/rerank":                 {engine.Rerank, launch.Rerank, false},
	"/rerank":                    {engine.Rerank, launch.Rerank, false},
	"/reranking":                 {engine.Rerank, launch.Rerank, false},
	"/completion":                {engine.Completion, launch.Chat, false},
	"/completions":               {engine.Completion, launch.Chat, false},
	"/infill":                    {engine.Infill, launch.Chat, false},
	"/apply-template":            {engine.ApplyTemplate, launch.Chat, false},
	"/tokenize":                  {engine.Tokenize, launch.Unknown, false},
	"/detokenize":                {engine.Detokenize, launch.Unknown, false},
	"/v1/audio/speech":           {engine.Speech, launch.Speech, false},
	"/v1/audio/transcriptions":   {engine.Transcriptions, launch.Transcription, true},
	"/v1/audio/translations":     {engine.Translations, launch.Transcription, true},
	"/v1/ocr":                    {engine.OCR, launch.OCR, true},
	"/v1/images/generations":     {engine.Images, launch.Image, false},
	"/v1/images/edits":           {engine.ImageEdits, launch.Image, true},
	"/v1/images/variations":      {engine.ImageVariations, launch.Image, true},
}

// chatFormats are the wire formats that become a chat.Request.
var chatFormats = map[engine.Route]chat.Decoder{
	engine.Chat:        completions.DecodeChat,
	engine.Completions: completions.DecodeText,
	engine.Messages:    messages.Decode,
	engine.CountTokens: messages.DecodeCount,
	engine.Responses:   responses.Decode,
	engine.InputTokens: responses.DecodeCount,
}

// forwarded lists the only request headers that are passed on to a worker.
var forwarded = [...]string{"Accept", "Anthropic-Version", "Anthropic-Beta", "Openai-Beta", "Traceparent", "Tracestate", "X-Request-Id"}

func infer(x *Exchange) error {
	call, err := x.ReadCall()
	if err != nil {
		return err
	}
	return x.Answer(call)
}

// ReadCall reads a request on an inference route.
func (x *Exchange) ReadCall() (Call, error) {
	r := x.R
	deadline, err := ParseDeadline(r.Header.Get("X-Drayman-Deadline"))
	if err != nil {
		return Call{}, err
	}
	body, err := x.ReadBody()
	if err != nil {
		return Call{}, err
	}
	if r.URL.RawQuery != "" {
		body = withModel(body, r.URL.Query().Get("model"))
	}
	return Call{Path: x.Path, Header: r.Header, Body: body, Class: r.Header.Get("X-Drayman-Class"), Key: x.Key.Name, Deadline: deadline}, nil
}

// Answer runs a call and sends its reply, or submits it as a job if the caller
// sent `Prefer: respond-async`.
func (x *Exchange) Answer(call Call) error {
	if x.options.Async != nil && x.PrefersAsync() {
		return x.options.Async(x, call)
	}
	return x.Carry(call, x.out)
}

// withModel adds the model to a JSON body that has none. It serves clients in
// which only the URL can be configured.
func withModel(body []byte, name string) []byte {
	o, err := rawjson.Parse(body)
	if err != nil || name == "" || o.Get("model").String() != "" {
		return body
	}
	return o.With(rawjson.Edit{Key: "model", Value: rawjson.Quote(name)})
}

// PrefersAsync reports whether the caller asks for a job instead of a reply.
func (x *Exchange) PrefersAsync() bool {
	for _, line := range x.R.Header.Values("Prefer") {
		for preference := range strings.SplitSeq(line, ",") {
			if name, _, _ := strings.Cut(preference, ";"); strings.EqualFold(strings.TrimSpace(name), "respond-async") {
				return true
			}
		}
	}
	return false
}

// decoded is a request that still has the caller's name for the model.
type decoded struct {
	engine.Request
	tier string
}

func decode(rt inferenceRoute, header http.Header, body []byte) (d decoded, err error) {
	d.Route, d.Header = rt.Route, http.Header{"Content-Type": {"application/json"}}
	for _, name := range forwarded {
		if values := header[name]; values != nil {
			d.Header[name] = values
		}
	}
	// Anything but a form is read as JSON: curl labels it as URL-encoded unless told otherwise.
	if rt.form {
		if kind, params, _ := mime.ParseMediaType(header.Get("Content-Type")); kind == "multipart/form-data" {
			d.Header.Set("Content-Type", header.Get("Content-Type"))
			err = d.readForm(body, params["boundary"])
			return d, err
		}
	}
	d.JSON, err = rawjson.Parse(body)
	if err != nil {
		if rt.form {
			return d, reason.New(reason.BadRequest, "%s takes multipart/form-data, as `curl -F` sends it", rt.Route)
		}
		return d, reason.New(reason.BadRequest, "the body is not a valid JSON object: %v", err)
	}
	if d.JSON.Values() > maxGroups { // a smaller body cannot exceed CheckJSON's extra limits
		if err := CheckJSON(body); err != nil {
			return d, err
		}
	}
	err = d.readJSON()
	return d, err
}

func (d *decoded) readForm(body []byte, boundary string) (err error) {
	d.Form, err = engine.ParseForm(body, boundary)
	if err != nil {
		return reason.New(reason.BadRequest, "the body is not a valid multipart form: %v", err)
	}
	d.Model, d.tier = d.Form.Model, d.Form.ServiceTier
	d.Stream, _ = strconv.ParseBool(d.Form.Stream) // an invalid value is left for the worker to refuse
	return nil
}

func (d *decoded) readJSON() error {
	for _, key := range [...]string{"model", "stream"} {
		if d.JSON.Repeats(key) { // the worker might use a different occurrence than drayman does
			return reason.New(reason.BadRequest, "the body has %q more than once; keep one", key)
		}
	}
	model, stream := d.JSON.Get("model"), d.JSON.Get("stream")
	if model.Type != gjson.String && model.Type != gjson.Null {
		return reason.New(reason.BadRequest, `"model" must be a string`)
	}
	if !stream.IsBool() && stream.Type != gjson.Null {
		return reason.New(reason.BadRequest, `"stream" must be true or false`)
	}
	d.Model, d.tier = model.Str, d.JSON.Get("service_tier").Str
	switch d.Route {
	case engine.Speech: // where "stream" means audio in chunks
		d.Stream = d.JSON.Get("stream_format").Str == "sse"
	case engine.Embeddings, engine.Rerank, engine.CountTokens, engine.InputTokens, engine.OCR, engine.Tokenize, engine.Detokenize, engine.ApplyTemplate:
	default:
		d.Stream = stream.Bool()
	}
	return nil
}
