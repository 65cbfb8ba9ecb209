package llamacpp

import (
	"encoding/json"
	"strings"

	"github.com/tidwall/gjson"

	"drayman/internal/engine"
)

// assembler builds, from a stream's events, the reply that llama-server gives when it does not stream.
type assembler interface {
	add(event gjson.Result)
	reply(last gjson.Result) []byte
}

func assemblerFor(route engine.Route) assembler {
	switch route {
	case engine.Responses:
		return response{}
	case engine.Messages:
		return &message{}
	}
	return &completion{chat: route == engine.Chat}
}

// completion assembles both chat and plain completions.
type completion struct {
	chat    bool
	root    tree
	current int64 // the choice that the latest chunk was about
}

func (c *completion) add(chunk gjson.Result) {
	for _, part := range chunk.Get("choices").Array() {
		c.current = part.Get("index").Int()
		choice := c.root.field("choices").item(c.current)
		for key, v := range part.ForEach {
			switch key.Str {
			case "delta":
				choice.field("message").grow(v)
			case "text", "logprobs":
				choice.field(key.Str).extend(v)
			default:
				choice.field(key.Str).set(v)
			}
		}
	}
	if c.current != 0 {
		return // of several choices, llama-server reports the usage and timings of the first
	}
	for key, v := range chunk.ForEach {
		if key.Str != "choices" {
			c.root.field(key.Str).set(v)
		}
	}
}

func (c *completion) reply(gjson.Result) []byte {
	if c.chat {
		c.root.field("object").raw = []byte(`"chat.completion"`)
		for _, choice := range c.root.field("choices").items {
			message := choice.field("message")
			message.field("role").raw = []byte(`"assistant"`)
			if content := message.field("content"); len(content.raw) == 0 {
				content.raw = []byte(`""`)
			}
		}
	}
	return c.root.appendTo(nil)
}

// response takes the reply from the last event, which holds all of it.
type response struct{}

func (response) add(gjson.Result) {}

func (response) reply(last gjson.Result) []byte {
	var root tree
	root.setFields(last.Get("response"))
	if completed := root.field("completed_at"); len(completed.raw) == 0 {
		completed.set(last.Get("response.created_at")) // which llama-server also takes at the end
	}
	return root.appendTo(nil)
}

// message assembles Anthropic's message.
type message struct{ root tree }

func (m *message) add(event gjson.Result) {
	block := func() *tree { return m.root.field("content").item(event.Get("index").Int()) }
	switch event.Get("type").Str {
	case "message_start":
		m.root.setFields(event.Get("message"))
		m.root.field("usage").setFields(event.Get("message.usage"))
	case "content_block_start":
		block().setFields(event.Get("content_block"))
	case "content_block_delta":
		for key, v := range event.Get("delta").ForEach {
			if key.Str != "type" {
				block().field(key.Str).extend(v)
			}
		}
	case "message_delta":
		m.root.setFields(event.Get("delta"))
		m.root.field("usage").setFields(event.Get("usage"))
	}
}

func (m *message) reply(gjson.Result) []byte {
	for _, block := range m.root.field("content").items {
		if string(block.field("type").raw) != `"tool_use"` {
			continue
		}
		input := strings.TrimSpace(gjson.ParseBytes(block.field("partial_json").raw).Str)
		if !json.Valid([]byte(input)) {
			input = "{}" // the token limit cut the arguments short
		}
		block.remove("partial_json")
		block.field("input").raw = []byte(input)
	}
	return m.root.appendTo(nil)
}
