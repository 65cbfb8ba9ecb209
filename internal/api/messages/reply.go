package messages

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"slices"
	"strings"

	"drayman/internal/core/chat"
	"drayman/internal/core/reason"
)

// replyOptions are the settings of a request that the encoder needs.
type replyOptions struct {
	stops           []string
	warmsOnly       bool              // max_tokens is zero: the prompt is cached, and the reply is empty
	expectsThinking bool              // the caller has asked for thinking
	hidesThinking   bool              // thinking is sent only inside its block's signature
	callNames       map[string]string // the tool name of each call in the conversation, by the call's id
}

// null is the type of a field that every reply has, but that never has a value here.
type null = *struct{}

// message is a whole reply, or the start of a streamed one.
type message struct {
	ID      string `json:"id"`
	Type    string `json:"type"`
	Role    string `json:"role"`
	Model   string `json:"model"`
	Content []any  `json:"content"`
	ending
	Usage usage `json:"usage"`

	Diagnostics  null `json:"diagnostics"`
	ContextEdits null `json:"context_management"`
}

type ending struct {
	Reason    *string `json:"stop_reason"`
	Sequence  *string `json:"stop_sequence"`
	Details   null    `json:"stop_details"`
	Container null    `json:"container"`
}

type usage struct {
	Input        int            `json:"input_tokens"` // without those read from the cache
	CacheWritten int            `json:"cache_creation_input_tokens"`
	CacheRead    int            `json:"cache_read_input_tokens"`
	Output       int            `json:"output_tokens"`
	Details      *outputDetails `json:"output_tokens_details"`

	CacheCreation null `json:"cache_creation"`
	ServerToolUse null `json:"server_tool_use"`
	ServiceTier   null `json:"service_tier"`
	Geography     null `json:"inference_geo"`
	Speed         null `json:"speed"`
}

type outputDetails struct {
	Thinking int `json:"thinking_tokens"`
}

type textBlock struct {
	Type      string `json:"type"`
	Text      string `json:"text"`
	Citations null   `json:"citations"`
}

type thinkingBlock struct {
	Type      string `json:"type"`
	Thinking  string `json:"thinking"`
	Signature string `json:"signature"`
}

type toolUseBlock struct {
	Type   string          `json:"type"`
	ID     string          `json:"id"`
	Name   string          `json:"name"`
	Input  json.RawMessage `json:"input"`
	Caller json.RawMessage `json:"caller"`
}

// Whole implements chat.Encoder.
func (e *encoder) Whole(r chat.Reply) ([]byte, error) {
	var c chat.Choice
	if len(r.Choices) > 0 && !e.warmsOnly {
		c = r.Choices[0]
	}
	m := e.message(r.Usage)
	m.ending = e.ending(chat.Event{Reason: c.Reason, Stop: c.Stop, Full: c.Full})
	if thought := string(c.Reasoning); thought != "" {
		m.Content = append(m.Content, thinkingBlock{"thinking", e.shown(thought), e.signature(thought)})
	}
	if len(c.Text) > 0 {
		m.Content = append(m.Content, textBlock{Type: "text", Text: string(c.Text)})
	}
	for _, call := range c.Calls {
		block := e.toolUse(call.ID, call.Name)
		switch {
		case isObject([]byte(call.Arguments)):
			block.Input = json.RawMessage(call.Arguments)
		case c.Reason == chat.Length: // the SDKs also give a truncated streamed call an empty input
		case strings.TrimSpace(call.Arguments) != "":
			return nil, reason.New(reason.WorkerError, "model %q called %.100q with arguments that are no JSON object; ask again", e.model, call.Name)
		}
		m.Content = append(m.Content, block)
	}
	return chat.Marshal(m), nil
}

func (e *encoder) message(u chat.Usage) message {
	return message{ID: e.id, Type: "message", Role: chat.Assistant, Model: e.model, Content: []any{}, Usage: e.usage(u)}
}

// usage converts token counts. It reports no cache writes, because clients add
// the three input figures and expect the prompt's size.
func (w replyOptions) usage(u chat.Usage) usage {
	cached := min(u.Cached, u.Prompt)
	out := usage{Input: u.Prompt - cached, CacheRead: cached}
	if w.warmsOnly {
		return out
	}
	out.Output = u.Output
	if u.Reasoning > 0 {
		out.Details = &outputDetails{u.Reasoning}
	}
	return out
}

func (w replyOptions) ending(finish chat.Event) ending {
	switch why := finish.Reason; {
	case finish.Full:
		return ending{Reason: new("model_context_window_exceeded")}
	case why == chat.Length || w.warmsOnly:
		return ending{Reason: new("max_tokens")}
	case why == chat.Called:
		return ending{Reason: new("tool_use")}
	case why == chat.Filtered:
		return ending{Reason: new("refusal")}
	case slices.Contains(w.stops, finish.Stop):
		return ending{Reason: new("stop_sequence"), Sequence: &finish.Stop}
	}
	return ending{Reason: new("end_turn")}
}

// toolUse returns a tool call's block, with a new id if the worker's is taken.
// Some workers number their calls from the start in each reply, but clients
// need ids that are unique in the conversation.
func (e *encoder) toolUse(id, name string) toolUseBlock {
	if _, taken := e.callNames[id]; taken {
		id = chat.NewID("toolu_")
	}
	e.callNames[id] = name
	return toolUseBlock{"tool_use", id, name, json.RawMessage("{}"), json.RawMessage(`{"type":"direct"}`)}
}

// isObject reports whether arguments are a whole JSON object.
func isObject(arguments []byte) bool {
	text := bytes.TrimSpace(arguments)
	return bytes.HasPrefix(text, []byte("{")) && bytes.HasSuffix(text, []byte("}")) && json.Valid(text)
}

// signaturePrefix begins each thinking signature. A signature proves nothing
// here, but some clients drop a thinking block that has none. Hidden thinking
// follows the prefix in base64, so that the client sends it back in the next
// turn.
const signaturePrefix = "drayman:"

func (w replyOptions) signature(thought string) string {
	if !w.hidesThinking {
		return signaturePrefix
	}
	return signaturePrefix + base64.StdEncoding.EncodeToString([]byte(thought))
}

// shown returns as much of the thinking as the caller wants to see.
func (w replyOptions) shown(thought string) string {
	if w.hidesThinking {
		return ""
	}
	return thought
}

// thinkingIn returns the thinking that a signature carries, or "" for another
// service's signature.
func thinkingIn(signature string) string {
	encoded, ours := strings.CutPrefix(signature, signaturePrefix)
	thought, err := base64.StdEncoding.DecodeString(encoded)
	if !ours || err != nil {
		return ""
	}
	return string(thought)
}
