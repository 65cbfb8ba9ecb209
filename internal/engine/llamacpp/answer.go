package llamacpp

import (
	"slices"

	"drayman/internal/core/chat"
)

// answerTool lets a request have both tools and a JSON format, although llama-server can enforce only one of the two.
// The format becomes the parameters of an extra tool with this name, and the model must call some tool. If it calls
// this one, the caller gets the arguments as the reply's text.
const answerTool = "final_answer_json"

// withAnswerTool adds answerTool to the tools that are offered, in place of the request's format.
func (a *adapter) withAnswerTool(offered []tool) ([]tool, error) {
	schema := a.body.get("response_format").Get("json_schema.schema")
	if schema.Get("type").Str != "object" || slices.ContainsFunc(offered, func(t tool) bool { return t.name == answerTool }) {
		return nil, badRequest("beside `tools`, the schema of `response_format` must have the type \"object\", and no tool may be named %s; "+
			"change that, or ask for the format with `tool_choice` \"none\"", answerTool)
	}
	text := chat.Marshal(chat.Tool{
		Name: answerTool, Description: "Give your final answer, once you need no other tool.", Parameters: []byte(schema.Raw),
	})
	return append(offered, tool{answerTool, text}), nil
}

// answersByTool reports whether adapt has added answerTool.
func (r *run) answersByTool() bool {
	const query = `#(function.name=="` + answerTool + `")`
	return (r.req.Chat.Has("response_format") || r.req.Chat.Has("json_schema")) &&
		r.workerRequest.Body.Get("tools").Get(query).Exists() && !r.req.Chat.Body.Get("tools").Get(query).Exists()
}

// unwrapAnswer makes the first call of answerTool into text, and numbers the other calls without it. Text that
// the model writes before a call does not fit the format, so it counts as reasoning.
func unwrapAnswer(events []chat.Event, calls []chat.Call) (out []chat.Event) {
	isAnswer := func(c chat.Call) bool { return c.Name == answerTool }
	for _, e := range events {
		switch e.Kind {
		case chat.Text:
			e.Kind = chat.Reasoning
		case chat.Finish:
			if e.Reason == chat.Called && !slices.ContainsFunc(calls, func(c chat.Call) bool { return !isAnswer(c) }) {
				e.Reason = chat.Stopped
			}
		case chat.ToolCall, chat.Arguments:
			switch {
			case !isAnswer(calls[e.Index]):
				e.Index = len(slices.DeleteFunc(slices.Clone(calls[:e.Index]), isAnswer))
			case e.Kind == chat.Arguments && e.Index == slices.IndexFunc(calls, isAnswer):
				e.Kind, e.Index = chat.Text, 0
			default:
				continue
			}
		}
		out = append(out, e)
	}
	return out
}
