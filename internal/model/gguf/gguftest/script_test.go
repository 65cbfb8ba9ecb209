package gguftest_test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"drayman/internal/engine/llamacpp/plan"
	"drayman/internal/engine/llamacpp/plan/plantest"
	"drayman/internal/model/gguf/gguftest"
)

type object = map[string]any

func TestAScriptedModelWritesItsReplies(t *testing.T) {
	const poem, song = `{"path": "poem.txt", "text": "The horse, the horse. 马"}`, `{"path": "song.txt", "text": "La la la"}`
	script := gguftest.Script{
		Call:   gguftest.Thought("A file is needed.") + "I will write it." + gguftest.ToolCall("write", poem) + gguftest.ToolCall("write", song),
		Answer: "The files are written.",
		Plain:  "Good morning!",
	}
	server := plantest.Start(t, plan.Input{Weights: gguftest.File(t, gguftest.Spec{Script: script}), Slots: 1})
	text := object{"type": "string"}
	tools := []object{{"type": "function", "function": object{
		"name": "write", "parameters": object{"type": "object", "properties": object{"path": text, "text": text}, "required": []string{"path", "text"}},
	}}}
	ask := func(want string, tools []object, messages ...any) gjson.Result {
		t.Helper()
		reply := server.Post(t, "/v1/chat/completions", object{"messages": messages, "tools": tools, "parallel_tool_calls": true, "max_tokens": 200})
		if got := int(reply.Get("usage.completion_tokens").Int()); got != len(script.Pieces(want))+1 {
			t.Fatalf("want the tokens %q and the end, got %s", script.Pieces(want), reply)
		}
		return reply.Get("choices.0.message")
	}

	question := object{"role": "user", "content": "Write."}
	call := ask(script.Call, tools, question)
	if call.Get("reasoning_content").Str != "A file is needed." || call.Get("content").Str != "I will write it." ||
		call.Get("tool_calls.0.function.arguments").Str != poem || call.Get("tool_calls.1.function.arguments").Str != song {
		t.Errorf("the call is %s", call)
	}
	result := object{"role": "tool", "tool_call_id": call.Get("tool_calls.0.id").Str, "content": "Done."}
	if answer := ask(script.Answer, tools, question, call.Value(), result); answer.Get("content").Str != script.Answer {
		t.Errorf("the answer is %s", answer)
	}
	if plain := ask(script.Plain, []object{}, question); plain.Get("content").Str != script.Plain {
		t.Errorf("the reply without tools is %s", plain)
	}

	prompt := server.Post(t, "/apply-template", object{"messages": []any{question}, "tools": tools}).Get("prompt").Str
	written := ""
	for _, piece := range script.Pieces(script.Call) {
		rest := server.Post(t, "/completion", object{"prompt": prompt + written, "n_predict": 200}).Get("content").Str
		if written+rest != script.Call {
			t.Fatalf("after %q it wrote %q", written, rest)
		}
		written += piece
	}
}

func TestAReplyInsideAnotherIsRefused(t *testing.T) {
	err := gguftest.Write(filepath.Join(t.TempDir(), "m.gguf"), gguftest.Spec{Script: gguftest.Script{Call: "It is done.", Plain: "done."}})
	if err == nil || !strings.Contains(err.Error(), "part of another reply") {
		t.Errorf("got %v", err)
	}
}
