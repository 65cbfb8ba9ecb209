package gguftest

import (
	"testing"

	"drayman/internal/model/gguf"
)

// ToolTemplate is a template whose tool calls open with "@", which a bias then makes the model's first choice. From there
// on, llama-server's grammar spells out the call, and the other biases close it.
const ToolTemplate = `{% for t in tools %}{{ t | tojson }}{% endfor %}{% for m in messages %}` +
	`{{ '<|im_start|>' + m.role + '\n' + (m.content or '') }}{% for c in m.tool_calls %}` +
	`{{ '@{"name": "' + c.function.name + '", "arguments": ' + (c.function.arguments | tojson) + '}#' }}{% endfor %}` +
	`{{ '<|im_end|>\n' }}{% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}`

// ToolBias is the logit_bias with which a ToolCaller calls a tool that it must. Token 2 ends the turn.
const ToolBias = `[[2,2e6],["@",1.5e6],["{",1e6],["}",1e6],["\"",1e6],[":",1e6],[",",1e6],["#",1e6]]`

// ToolCaller returns a chat model that can be made to call a tool.
func ToolCaller(t testing.TB) string {
	return File(t, Spec{Meta: gguf.Metadata{"tokenizer.chat_template": ToolTemplate}})
}
