package scripted

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"time"
)

// mustCallTool reports whether the chat offers the script's tool, and has not had its result yet.
func (c *call) mustCallTool() bool {
	var tools []struct{ Function struct{ Name string } }
	var messages []struct {
		Role    string
		Content json.RawMessage
	}
	if c.script.Tool == "" || json.Unmarshal(c.Tools, &tools) != nil || json.Unmarshal(c.Messages, &messages) != nil {
		return false
	}
	for _, message := range messages {
		if message.Role == "tool" && bytes.Contains(message.Content, []byte(c.script.Result)) {
			return false
		}
	}
	for _, tool := range tools {
		if tool.Function.Name == c.script.Tool {
			return true
		}
	}
	return false
}

// callTool answers with some reasoning, some text and the script's call. A stream has the arguments in small pieces.
func (c *call) callTool() {
	const reasoning, text = "This needs a tool.", "I will run it."
	function := object{"name": c.script.Tool, "arguments": ""}
	toolCall := object{"index": 0, "id": fmt.Sprint("call_", time.Now().UnixNano()), "type": "function", "function": function}
	usage := object{"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
	last := c.completion(true, "", "tool_calls")
	if !c.Stream {
		function["arguments"] = c.script.Arguments
		message := object{"role": "assistant", "reasoning_content": reasoning, "content": text, "tool_calls": []object{toolCall}}
		last["choices"] = []object{{"index": 0, "message": message, "finish_reason": "tool_calls"}}
		last["usage"] = usage
		c.end()
		send(c.out, http.StatusOK, last)
		return
	}
	deltas := []object{{"role": "assistant", "reasoning_content": reasoning}, {"content": text}, {"tool_calls": []object{toolCall}}}
	for piece := range slices.Chunk([]rune(c.script.Arguments), 4) {
		deltas = append(deltas, object{"tool_calls": []object{{"index": 0, "function": object{"arguments": string(piece)}}}})
	}
	for _, delta := range deltas {
		if !c.pause(c.script.Interval) {
			return
		}
		chunk := c.completion(true, "", nil)
		chunk["choices"] = []object{{"index": 0, "delta": delta}}
		c.event(chunk)
	}
	c.end()
	c.event(last)
	if c.StreamOptions["include_usage"] == true {
		last["choices"], last["usage"] = []object{}, usage
		c.event(last)
	}
	fmt.Fprint(c.out, "data: [DONE]\n\n")
}
