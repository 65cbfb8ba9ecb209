package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/tidwall/gjson"

	"drayman/internal/core/client"
	"drayman/internal/tools/bench"
)

const toolName = "write_file"

var toolSchema = object{"type": "object", "properties": object{"text": object{"type": "string"}}, "required": []string{"text"}}

// conversation is what an agent sends on each turn: its instructions, its task and the calls so far.
type conversation struct {
	model, system, task string
	steps               []step
}

// step is a call of the tool, and its result. The arguments are always the same.
type step struct{ callID, result string }

// agentReply is what a stream has said so far.
type agentReply struct {
	calls                   int
	callID, name, arguments string
	ended                   bool // with the API's last event
	prompt, output          int
	cached                  *int
}

// agentAPI is how an agent writes a request, and reads one event of the reply.
type agentAPI struct {
	path string
	body func(conversation) object
	read func(*agentReply, gjson.Result) error
}

var (
	messagesAPI  = agentAPI{"/v1/messages", messagesBody, (*agentReply).readMessages}
	responsesAPI = agentAPI{"/v1/responses", responsesBody, (*agentReply).readResponses}
)

func messagesBody(c conversation) object {
	messages := []object{{"role": "user", "content": c.task}}
	for _, s := range c.steps {
		messages = append(messages,
			object{"role": "assistant", "content": []object{{"type": "tool_use", "id": s.callID, "name": toolName, "input": object{"text": fileText()}}}},
			object{"role": "user", "content": []object{{"type": "tool_result", "tool_use_id": s.callID, "content": s.result}}})
	}
	return object{
		"model": c.model, "system": c.system, "messages": messages, "max_tokens": 2 * codingReply, "temperature": 0, "stream": true,
		"tools": []object{{"name": toolName, "description": "Write a file.", "input_schema": toolSchema}},
	}
}

func responsesBody(c conversation) object {
	input := []object{{"type": "message", "role": "user", "content": c.task}}
	for _, s := range c.steps {
		input = append(input,
			object{"type": "function_call", "call_id": s.callID, "name": toolName, "arguments": `{"text": "` + fileText() + `"}`},
			object{"type": "function_call_output", "call_id": s.callID, "output": s.result})
	}
	return object{
		"model": c.model, "instructions": c.system, "input": input, "max_output_tokens": 2 * codingReply, "temperature": 0, "stream": true,
		"tools": []object{{"type": "function", "name": toolName, "description": "Write a file.", "parameters": toolSchema}}, "store": false,
	}
}

func (r *agentReply) readMessages(event gjson.Result) error {
	switch event.Get("type").Str {
	case "error":
		return fmt.Errorf("error in the stream: %s", bench.Complaint([]byte(event.Raw)))
	case "content_block_start":
		if block := event.Get("content_block"); block.Get("type").Str == "tool_use" {
			r.calls++
			r.callID, r.name = block.Get("id").Str, block.Get("name").Str
		}
	case "content_block_delta":
		r.arguments += event.Get("delta.partial_json").Str
	case "message_start":
		r.readMessagesUsage(event.Get("message.usage"))
	case "message_delta":
		r.readMessagesUsage(event.Get("usage"))
		if reason := event.Get("delta.stop_reason").Str; reason != "tool_use" {
			return fmt.Errorf("the reply ended with %q, not with a call", reason)
		}
	case "message_stop":
		r.ended = true
	}
	return nil
}

// readMessagesUsage takes the counts that are there. In this API, input_tokens leaves out the cached ones.
func (r *agentReply) readMessagesUsage(usage gjson.Result) {
	cached := usage.Get("cache_read_input_tokens")
	if input := usage.Get("input_tokens"); input.Type == gjson.Number {
		r.prompt = int(input.Int() + cached.Int() + usage.Get("cache_creation_input_tokens").Int())
	}
	r.readCached(cached)
	r.output = int(usage.Get("output_tokens").Int())
}

func (r *agentReply) readResponses(event gjson.Result) error {
	switch event.Get("type").Str {
	case "error", "response.failed", "response.incomplete":
		return fmt.Errorf("error in the stream: %s", bench.Complaint([]byte(event.Raw)))
	case "response.function_call_arguments.delta":
		r.arguments += event.Get("delta").Str
	case "response.output_item.done":
		if item := event.Get("item"); item.Get("type").Str == "function_call" {
			r.calls++
			r.callID, r.name = item.Get("call_id").Str, item.Get("name").Str
		}
	case "response.completed":
		usage := event.Get("response.usage")
		r.prompt, r.output = int(usage.Get("input_tokens").Int()), int(usage.Get("output_tokens").Int())
		r.readCached(usage.Get("input_tokens_details.cached_tokens"))
		r.ended = true
	}
	return nil
}

func (r *agentReply) readCached(count gjson.Result) {
	if count.Type == gjson.Number {
		r.cached = new(int(count.Int()))
	}
}

// check says why the reply is not the model's one call, whole and with nothing repeated.
func (r *agentReply) check() error {
	switch {
	case !r.ended:
		return errors.New("the stream was cut short")
	case r.calls != 1 || r.name != toolName:
		return fmt.Errorf("the reply has %d calls, not one of %s", r.calls, toolName)
	case !gjson.Valid(r.arguments) || gjson.Get(r.arguments, "text").Str != fileText():
		return fmt.Errorf("the call's %d bytes of arguments are not what the model writes", len(r.arguments))
	}
	return nil
}

// agentTurn makes one streamed request, and returns its sample and the id of its call.
func (s *server) agentTurn(ctx context.Context, api agentAPI, c conversation) (bench.Sample, string) {
	ctx, cancel := context.WithTimeoutCause(ctx, s.limit, errLimit)
	defer cancel()
	began := time.Now()
	var reply agentReply
	err := s.streamTurn(ctx, api, c, &reply)
	got := bench.Sample{Total: bench.Ms(time.Since(began)), Prompt: reply.prompt, Output: reply.output, Cached: reply.cached}
	if err != nil {
		got.Error = cmp.Or(context.Cause(ctx), err).Error()
	}
	return got, reply.callID
}

func (s *server) streamTurn(ctx context.Context, api agentAPI, c conversation, reply *agentReply) error {
	body, err := json.Marshal(api.body(c))
	if err != nil {
		return err
	}
	to := client.For(s.endpoint)
	req, err := to.NewRequest(ctx, http.MethodPost, api.path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	req.Header.Set("Content-Type", "application/json")
	resp, err := to.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		complaint, _ := io.ReadAll(resp.Body) // the status is the failure
		return fmt.Errorf("status %d: %s", resp.StatusCode, bench.Complaint(complaint))
	}
	events := client.NewEvents(resp.Body)
	for {
		event, err := events.Next()
		if errors.Is(err, io.EOF) {
			return reply.check()
		}
		if err != nil {
			return err
		}
		if err := api.read(reply, gjson.ParseBytes(event.Data)); err != nil {
			return err
		}
	}
}
