package vllm

import (
	"slices"
	"strings"

	"drayman/internal/engine/pyserver"
)

// rule selects a parser for the models whose type begins with family and whose chat template contains mark. The
// template matters because models of one architecture are trained on different formats.
type rule struct{ family, mark, parser string }

// In each list the first rule that fits wins.
var (
	toolRules = []rule{
		{family: "gpt_oss", parser: "openai"},
		{family: "gemma4", parser: "gemma4"},
		{family: "deepseek_v32", parser: "deepseek_v32"},
		{family: "deepseek_v41", parser: "deepseek_v41"},
		{family: "deepseek_v4", parser: "deepseek_v4"},
		{mark: "<seed:tool_call>", parser: "seed_oss"},
		{mark: "<minimax:tool_call>", parser: "minimax_m2"},
		{mark: "<|tool_calls_section_begin|>", parser: "kimi_k2"},
		{mark: "<｜tool▁sep｜>' + tool['function']['name'] + '\\n' + '```json", parser: "deepseek_v3"},
		{mark: "<｜tool▁calls▁begin｜>", parser: "deepseek_v31"},
		{mark: "<arg_key>", parser: "glm47"},
		{mark: "<|tool_call_start|>", parser: "lfm2"},
		{mark: "[TOOL_CALLS]", parser: "mistral"},
		{mark: "<parameter=", parser: "qwen3_coder"},
		{mark: "<tool_call>", parser: "hermes"},
		{family: "granite", mark: "<|tool_call|>", parser: "granite"},
		{family: "olmo3", mark: "<function_calls>", parser: "olmo3"},
		{family: "llama4", parser: "llama4_pythonic"},
		{family: "llama", mark: "ipython", parser: "llama3_json"},
	}
	reasoningRules = []rule{
		{family: "gpt_oss", parser: "openai_gptoss"},
		{family: "gemma4", parser: "gemma4"},
		{family: "deepseek_v41", parser: "deepseek_v41"},
		{family: "deepseek_v4", parser: "deepseek_v4"},
		{mark: "<seed:think>", parser: "seed_oss"},
		{mark: "<minimax:tool_call>", parser: "minimax_m2"},
		{family: "glm", mark: "<think>", parser: "glm45"},
		{family: "nemotron", mark: "enable_thinking", parser: "nemotron_v3"},
		{mark: "enable_thinking", parser: "qwen3"},
	}
)

func choose(rules []rule, m pyserver.Model) string {
	for _, r := range rules {
		if strings.HasPrefix(m.Type, r.family) && strings.Contains(m.Template, r.mark) {
			return r.parser
		}
	}
	return ""
}

// reasoningParser returns nothing for a model that does not reason: a parser would take all its text for reasoning.
func reasoningParser(m pyserver.Model) string {
	if parser := choose(reasoningRules, m); parser != "" {
		return parser
	}
	// Look only at the generation prompt. Models that never reason may also have a template that strips reasoning from
	// earlier turns.
	if at := strings.LastIndex(m.Template, "add_generation_prompt"); at >= 0 && strings.Contains(m.Template[at:], "<think>") {
		if strings.Contains(m.Template[at:], "</think>") { // it has a switch of another name
			return "deepseek_v3"
		}
		return "deepseek_r1"
	}
	return ""
}

// parserFlags make vLLM tell reasoning and tool calls from text. Without them it refuses a request with tools.
func parserFlags(p pyserver.Plan) (flags []string) {
	if parser := choose(toolRules, p.Model); parser != "" || p.Args.Has("--tool-call-parser") {
		flags = slices.Concat(p.Args.Default("--enable-auto-tool-choice"), p.Args.Default("--tool-call-parser", parser))
	}
	if parser := reasoningParser(p.Model); parser != "" {
		flags = append(flags, p.Args.Default("--reasoning-parser", parser)...)
	}
	return flags
}
