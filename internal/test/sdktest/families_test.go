package sdktest

import (
	"strings"
	"testing"

	"drayman/internal/core/ticket"
	"drayman/internal/model/gguf"
	"drayman/internal/model/gguf/gguftest"
)

// These have the marks by which llama-server picks its parsers for Qwen3.5 and for gpt-oss.
const (
	taggedTemplate = `{% for t in tools or [] %}{{ t | tojson }}{% endfor %}{% for m in messages %}{{ '<|im_start|>' + m.role + '\n' }}` +
		`{% if m.reasoning_content %}{{ '<think>\n' + m.reasoning_content + '\n</think>\n\n' }}{% endif %}{{ m.content or '' }}` +
		`{% for c in m.tool_calls or [] %}{{ '<tool_call>\n<function=' + c.function.name + '>\n' }}` +
		`{% for k, v in c.function.arguments | items %}{{ '<parameter=' + k + '>\n' + (v if v is string else v | tojson) + '\n</parameter>\n' }}{% endfor %}` +
		`{{ '</function>\n</tool_call>' }}{% endfor %}{{ '<|im_end|>\n' }}{% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\n<think>\n' }}{% endif %}`
	channelTemplate = `{% for t in tools or [] %}{{ t | tojson }}{% endfor %}{% for m in messages %}{{ '<|start|>' + m.role }}` +
		`{% if m.tool_calls %}{{ '<|channel|>analysis<|message|>' + (m.content or m.thinking or '') + '<|end|><|start|>assistant' }}{% for c in m.tool_calls %}` +
		`{{ '<|channel|>commentary to=functions.' + c.function.name + ' <|constrain|>json<|message|>' + (c.function.arguments | tojson) + '<|call|>' }}{% endfor %}` +
		`{% else %}{{ '<|message|>' + (m.content or '') + '<|end|>' }}{% endif %}{% endfor %}{% if add_generation_prompt %}<|start|>assistant{% endif %}`
)

func TestCutsUnderOtherFamiliesOfTemplate(t *testing.T) {
	const (
		tools    = `,"tools":[{"type":"function","function":{"name":"note","parameters":{"type":"object","properties":{"text":{"type":"string"}},"required":["text"]}}}]`
		analysis = "<|start|>assistant¦<|channel|>analysis<|message|>¦Th1¦Th2¦<|end|><|start|>assistant"
	)
	for _, c := range []struct {
		name, template, fields, want string
		chains                       []string // tokens, with ¦ between them
	}{
		{"a blank line in a tagged argument", taggedTemplate, tools, `{"text":"Pa1Pa2\n\nPa3Pa4Pa5"}`, []string{
			"<think>\n¦Th1¦\n</think>¦\n\n<tool_call>¦\n<function=note>¦\n<parameter=text>\n¦Pa1¦Pa2\n\n¦Pa3¦Pa4¦Pa5¦\n</parameter>\n</function>\n¦</tool_call>",
			"Pa2\n¦\nPa3¦Pa4", // what follows if the model is shown only one of the line breaks
		}},
		{"the start of a mark in plain text", channelTemplate, "", "Co1 <Co2 Co3 <Co4 Co5 Co6", []string{
			analysis + "<|channel|>final<|message|>¦Co1¦ <¦Co2¦ Co3 <¦Co4¦ Co5¦ Co6",
			"Th1Th2¦<|end|><|start|>assistant<|channel|>final<|message|>", // so that the text is tokenized otherwise than it was written
		}},
		{"a call in a channel", channelTemplate, tools, `{"text": "Pa1Pa2Pa3Pa4"}`, []string{
			analysis + "<|channel|>commentary¦ to=functions.note¦ <|constrain|>json<|message|>¦{\"text\": \"¦Pa1¦Pa2¦Pa3¦Pa4\"}",
		}},
	} {
		var script gguftest.Script
		for _, chain := range c.chains {
			script.Chains = append(script.Chains, strings.Split(chain, "¦"))
		}
		t.Run(c.name, func(t *testing.T) {
			s := newStage(t, gguftest.File(t, gguftest.Spec{Script: script, Meta: gguf.Metadata{"tokenizer.chat_template": c.template}}), roomy)
			k := kind{"with a saved slot", chatPath, greedy(says("hi") + `,"max_tokens":40` + c.fields + streamed)}
			if got := s.allSame(k, false); strings.Join(append(got.Texts, got.Arguments...), "") != c.want {
				t.Errorf("got %+v", got)
			}
			if c.fields != "" {
				s.store, k.name = nil, "without one"
				s.attach()
				s.allSame(k, false)
			}
		})
	}
}

// Some builds cannot reuse such a model's restored slot. A chat must still not have to wait for its whole prompt.
func TestRecurrentModelResumesAndIsReadInSlices(t *testing.T) {
	s := newStage(t, gguftest.File(t, gguftest.Spec{Family: gguftest.Mamba}), roomy)
	if got := gistOf(s.cutting(chatPath, greedy(says("hi")+`,"max_tokens":60`), atToken(10, false), atToken(30, true))); len(got.Content) != 60 {
		t.Errorf("got %+v", got)
	}
	s.yielded(2)
	var reports []float64
	s.node.OnReport = func(p ticket.Progress) { reports = append(reports, p.Prompt) }
	s.send(chatPath, greedy(says(strings.Repeat("a long story ", 140))+`,"max_tokens":1`))
	if reports[0] == 0 || reports[0] == 1 { // the request's own call begins with a report of nothing
		t.Errorf("the prompt's progress was %v", reports)
	}
}
