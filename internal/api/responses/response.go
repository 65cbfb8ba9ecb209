package responses

import (
	"cmp"
	"encoding/json"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"drayman/internal/core/chat"
	"drayman/internal/core/client"
	"drayman/internal/text/rawjson"
)

// IDPrefix begins the id of every response.
const IDPrefix = "resp_"

// IsOwnID reports whether drayman, rather than an upstream server, generated a
// response id.
func IsOwnID(id string) bool {
	const length, alphabet = 26, "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567" // of chat.NewID
	random, ok := strings.CutPrefix(id, IDPrefix)
	return ok && len(random) == length && strings.Trim(random, alphabet) == ""
}

// ItemID returns the id of an item of a response. It has the response's id in it, so that a reference to the
// item can be followed without an index.
func ItemID(prefix, responseID, position string) string {
	return prefix + "_" + strings.TrimPrefix(responseID, IDPrefix) + "_" + position
}

// ResponseOf returns the id of the response that an id from ItemID belongs to.
func ResponseOf(itemID string) (id string, ok bool) {
	parts := strings.Split(itemID, "_")
	if len(parts) != 3 {
		return "", false
	}
	return IDPrefix + parts[1], true
}

// The statuses of a response and of its items.
const (
	inProgress = "in_progress"
	completed  = "completed"
	incomplete = "incomplete"
)

// response is the body of a non-streamed reply. Some stream events contain it
// too.
type response struct {
	ID          string          `json:"id"`
	Object      string          `json:"object"`
	CreatedAt   int64           `json:"created_at"`
	CompletedAt *int64          `json:"completed_at"`
	Status      string          `json:"status"`
	Error       json.RawMessage `json:"error"`
	Incomplete  *details        `json:"incomplete_details"`
	Model       string          `json:"model"`
	Output      []object        `json:"output"`
	Usage       *usage          `json:"usage"`

	// Package stored sets these.
	Store      bool    `json:"store"`
	Background bool    `json:"background"`
	Previous   *string `json:"previous_response_id"`

	// The rest repeats the request.
	Instructions     json.RawMessage `json:"instructions"`
	Tools            json.RawMessage `json:"tools"`
	ToolChoice       json.RawMessage `json:"tool_choice"`
	ParallelCalls    json.RawMessage `json:"parallel_tool_calls"`
	Text             json.RawMessage `json:"text"`
	Reasoning        json.RawMessage `json:"reasoning"`
	MaxOutputTokens  json.RawMessage `json:"max_output_tokens"`
	MaxToolCalls     json.RawMessage `json:"max_tool_calls"`
	Temperature      json.RawMessage `json:"temperature"`
	TopP             json.RawMessage `json:"top_p"`
	TopLogprobs      json.RawMessage `json:"top_logprobs"`
	Truncation       json.RawMessage `json:"truncation"`
	Metadata         json.RawMessage `json:"metadata"`
	ServiceTier      string          `json:"service_tier"`
	User             json.RawMessage `json:"user"`
	SafetyIdentifier json.RawMessage `json:"safety_identifier"`
	PromptCacheKey   json.RawMessage `json:"prompt_cache_key"`
	AccessPrograms   json.RawMessage `json:"access_programs"`
}

type object = map[string]any

type details struct {
	Reason string `json:"reason"`
}

type usage struct {
	Input        int `json:"input_tokens"`
	InputDetails struct {
		Cached  int `json:"cached_tokens"`
		Written int `json:"cache_write_tokens"` // always zero: providers use it for billing
	} `json:"input_tokens_details"`
	Output        int `json:"output_tokens"`
	OutputDetails struct {
		Reasoning int `json:"reasoning_tokens"`
	} `json:"output_tokens_details"`
	Total int `json:"total_tokens"`
}

func usageOf(u chat.Usage) *usage {
	out := &usage{Input: u.Prompt, Output: u.Output, Total: u.Prompt + u.Output}
	out.InputDetails.Cached = u.Cached
	out.OutputDetails.Reasoning = u.Reasoning
	return out
}

// newResponse returns a response without output. The body must be valid JSON.
func newResponse(body rawjson.Object, id, model string) response {
	repeat := func(key, usual string) json.RawMessage {
		if raw := body.Raw(key); raw != nil && string(raw) != "null" {
			return raw
		}
		return json.RawMessage(usual)
	}
	text, _ := rawjson.Parse(repeat("text", "{}")) // the decoder has seen that it is an object
	if text.Get("format").Type == gjson.Null {
		text = text.Edited(rawjson.Edit{Key: "format", Value: `{"type":"text"}`})
	}
	tier := "default"
	if body.Get("service_tier").Str == "flex" {
		tier = "flex"
	}
	return response{
		ID: id, Object: "response", CreatedAt: time.Now().Unix(), Status: inProgress, Model: model, Output: []object{},

		Instructions:     repeat("instructions", "null"),
		Tools:            repeat("tools", "[]"),
		ToolChoice:       repeat("tool_choice", `"auto"`),
		ParallelCalls:    repeat("parallel_tool_calls", "true"),
		Text:             text.Bytes(),
		Reasoning:        repeat("reasoning", `{"effort":null,"summary":null}`),
		MaxOutputTokens:  repeat("max_output_tokens", "null"),
		MaxToolCalls:     repeat("max_tool_calls", "null"),
		Temperature:      repeat("temperature", "null"),
		TopP:             repeat("top_p", "null"),
		TopLogprobs:      repeat("top_logprobs", "0"),
		Truncation:       repeat("truncation", `"disabled"`),
		Metadata:         repeat("metadata", "{}"),
		ServiceTier:      tier,
		User:             repeat("user", "null"),
		SafetyIdentifier: repeat("safety_identifier", "null"),
		PromptCacheKey:   repeat("prompt_cache_key", "null"),
	}
}

// Queued validates a request. It returns the placeholder response to show until
// the request has run, and the names of the fields that have no effect.
func Queued(body rawjson.Object, model string) (queued []byte, ignored []string, err error) {
	request, err := (&decoder{body: body}).decode()
	if err != nil {
		return nil, nil, err
	}
	r := newResponse(body, "", model)
	r.Status = "queued"
	return chat.Marshal(r), request.Ignored, nil
}

// Failed returns the events that end a stream with an error. failure is a JSON
// object with a code and a message, sent is the number of events so far, and
// created is the data of the response.created event, or nil.
func Failed(created []byte, sent int, failure []byte) []client.Event {
	var events []client.Event
	add := func(kind, fields string) {
		data := `{"type":"` + kind + `","sequence_number":` + strconv.Itoa(sent+len(events)) + `,` + fields + `}`
		events = append(events, client.Event{Name: kind, Data: []byte(data)})
	}
	r, err := rawjson.Parse([]byte(gjson.GetBytes(created, "response").Raw))
	if err != nil {
		r, _ = rawjson.Parse(chat.Marshal(newResponse(rawjson.Empty(), chat.NewID(IDPrefix), "")))
	}
	if sent == 0 {
		add("response.created", `"response":`+string(r.Bytes()))
	}
	// Codex reads only response.failed. The SDKs raise an error only for an event with the field `error`, and
	// then stop reading, so that one comes last.
	add("response.failed", `"response":`+string(r.With(
		rawjson.Edit{Key: "status", Value: `"failed"`},
		rawjson.Edit{Key: "error", Value: string(failure)},
		rawjson.Edit{Key: "store", Value: "false"},
	)))
	field := func(name string) string {
		return `"` + name + `":` + cmp.Or(gjson.GetBytes(failure, name).Raw, "null") + `,`
	}
	add("error", field("code")+field("message")+field("param")+`"error":`+string(failure))
	return events
}

// counter is the encoder of a count of input tokens, which is never streamed.
type counter struct{}

func (counter) Encode(chat.Event) []client.Event { return nil }
func (counter) KeepAlive() []client.Event        { return nil }

func (counter) Whole(r chat.Reply) ([]byte, error) {
	return []byte(`{"object":"response.input_tokens","input_tokens":` + strconv.Itoa(r.Usage.Prompt) + `}`), nil
}
