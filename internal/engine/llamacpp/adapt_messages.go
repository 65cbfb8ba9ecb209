package llamacpp

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/tidwall/gjson"

	"drayman/internal/core/chat"
	"drayman/internal/text/rawjson"
)

// messages rewrites what OpenAI's clients put in a conversation, and llama-server does not take.
func (a *adapter) messages() error {
	messages := rawjson.Items(a.body.raw("messages"))
	changed := false
	legacyID := "" // of the latest `function_call`
	afterTool := false
	for i, text := range messages {
		m, err := parseObject(text)
		if err != nil {
			return badRequest("`messages[%d]` must be an object: %v", i, err)
		}
		m.removeNulls("content")
		switch m.get("role").Str {
		case chat.System, chat.Developer:
			a.laterSystem = a.laterSystem || i > 0
		case chat.Assistant:
			if call := m.raw("function_call"); call != nil && !m.has("tool_calls") {
				legacyID = fmt.Sprintf("call%05d", i) // Some templates insist on nine letters and digits.
				m.setText("tool_calls", `[{"id":"`+legacyID+`","type":"function","function":`+string(call)+`}]`)
				m.remove("function_call")
			}
			err = adaptAssistant(m)
		case "function":
			m.setText("role", `"tool"`)
			m.setText("tool_call_id", `"`+legacyID+`"`)
		}
		if err == nil {
			err = adaptContent(m)
		}
		if err != nil {
			return badRequest("`messages[%d]`: %v", i, err)
		}
		// Clients, and the other APIs, put a tool's images in the user message after its result.
		isTool := m.get("role").Str == chat.ToolRole
		if isTool || afterTool {
			if err := a.toolImages(m); err != nil {
				return err
			}
		}
		afterTool = isTool
		messages[i] = m.text()
		changed = changed || m.changed
	}
	if changed {
		a.body.set("messages", rawjson.Array(messages...))
	}
	return nil
}

// toolImages tells a model that cannot see images that a tool has returned one. An agent cannot take a result
// back, so a refusal would fail each later turn of its session too.
func (a *adapter) toolImages(m *object) error {
	parts := rawjson.Items(m.raw("content"))
	changed := false
	for i, part := range parts {
		if gjson.GetBytes(part, "type").Str != "image_url" {
			continue
		}
		if t, err := a.probe(); err != nil || t.images {
			return err
		}
		parts[i] = []byte(`{"type":"text","text":"[An image is left out, because this model cannot see images.]"}`)
		changed = true
	}
	if changed {
		m.set("content", rawjson.Array(parts...))
		a.ignore("content.image")
	}
	return nil
}

func adaptAssistant(m *object) error {
	if typeOf(m.raw("content")) == "" {
		switch {
		case m.has("audio"):
			return errors.New("`audio` refers to a spoken reply, and none is stored here; send its transcript as `content`")
		case m.has("refusal"):
			m.set("content", m.raw("refusal"))
		case !m.has("tool_calls"):
			m.setText("content", `""`)
		}
	}
	calls := rawjson.Items(m.raw("tool_calls"))
	for i, text := range calls {
		call, err := parseObject(text)
		if err != nil {
			return fmt.Errorf("`tool_calls[%d]` must be an object: %w", i, err)
		}
		calls[i] = adaptCall(call)
	}
	m.setItems("tool_calls", calls)
	return nil
}

// adaptCall rewrites a tool call in the history as a function call whose arguments are valid JSON. Otherwise one call
// that was cut short by a token limit would make llama-server refuse the whole conversation.
func adaptCall(call *object) []byte {
	call.removeNulls()
	if custom := call.get("custom"); custom.IsObject() {
		arguments := chat.Marshal(map[string]string{"input": custom.Get("input").Str})
		call.set("function", chat.Marshal(map[string]string{"name": custom.Get("name").Str, "arguments": string(arguments)}))
		call.remove("custom")
	}
	function, err := parseObject(call.raw("function"))
	if err != nil {
		return call.text() // The worker says what is missing.
	}
	switch arguments := function.get("arguments"); {
	case strings.TrimSpace(arguments.String()) == "":
		function.setText("arguments", `"{}"`)
	case arguments.Type == gjson.String && !gjson.Valid(arguments.Str):
		function.set("arguments", chat.Marshal(`{"invalid_json":`+arguments.Raw+`}`))
	}
	call.setText("type", `"function"`)
	call.set("function", function.text())
	return call.text()
}

// adaptContent rewrites the parts of a message, and refuses media that is not in the request itself.
func adaptContent(m *object) error {
	parts := rawjson.Items(m.raw("content"))
	changed := false
	for i, text := range parts {
		part, err := parseObject(text)
		if err == nil {
			err = adaptPart(part)
		}
		if err != nil {
			return fmt.Errorf("`content[%d]` cannot be used: %w", i, err)
		}
		parts[i] = part.text()
		changed = changed || part.changed
	}
	if changed {
		m.set("content", rawjson.Array(parts...))
	}
	return nil
}

func adaptPart(part *object) error {
	switch kind := part.get("type").Str; kind {
	case "text":
		return nil
	case "refusal":
		part.setText("type", `"text"`)
		part.set("text", chat.Marshal(part.get("refusal").Str))
		part.remove("refusal")
		return nil
	case "file":
		return inlineFile(part)
	case "image_url":
		if url := part.raw(kind); typeOf(url) == aString { // as some clients send it
			part.setText(kind, `{"url":`+string(url)+`}`)
		}
	}
	// Each kind of media has its source in an object, under one of two keys.
	for _, f := range part.fields {
		if typeOf(f.value) != anObject {
			continue
		}
		source, err := parseObject(f.value)
		if err != nil {
			return err
		}
		if isAddress(source.raw("url")) || isAddress(source.raw("data")) {
			return fmt.Errorf("its `%.40s` is an address or a path, which is never opened; send the file itself, as a base64 data: URL", f.key)
		}
	}
	return nil
}

// isAddress reports whether a JSON string is a URL or a path, and not a data: URL or plain base64. It looks at the
// first bytes, so as not to copy a large image. llama-server would fetch anything that begins with "http".
func isAddress(value []byte) bool {
	if typeOf(value) != aString {
		return false
	}
	head := value[1:min(len(value), 256)]
	if bytes.HasPrefix(head, []byte("data:")) {
		return false
	}
	if bytes.ContainsRune(head, '\\') {
		head = []byte(gjson.ParseBytes(value).Str)
	}
	return !bytes.HasPrefix(head, []byte("data:")) && (bytes.HasPrefix(head, []byte("http")) || bytes.ContainsAny(head, ":."))
}

// inlineFile turns a file part into the text or the image that it holds.
func inlineFile(part *object) error {
	file := part.get("file")
	data := file.Get("file_data").Str
	if data == "" {
		return errors.New("a file is not looked up by `file_id`; send its content as `file_data`")
	}
	part.remove("file")
	if strings.HasPrefix(data, "data:image/") {
		part.setText("type", `"image_url"`)
		part.set("image_url", chat.Marshal(map[string]string{"url": data}))
		return nil
	}
	if _, encoded, isURL := strings.Cut(data, ";base64,"); isURL {
		data = encoded
	}
	content, err := base64.StdEncoding.DecodeString(data)
	if err != nil {
		return errors.New("`file_data` must be base64, or a base64 data: URL")
	}
	if !utf8.Valid(content) || bytes.HasPrefix(content, []byte("%PDF-")) || bytes.IndexByte(content, 0) >= 0 {
		return errors.New("llama.cpp reads no `file` but plain text and images; send a document's text, or its pages as images")
	}
	text := string(content)
	if name := file.Get("filename").Str; name != "" {
		text = name + ":\n" + text
	}
	part.setText("type", `"text"`)
	part.set("text", chat.Marshal(text))
	return nil
}
