package gguftest

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"
	"unicode/utf8"

	"drayman/internal/model/gguf"
)

// Script makes a chat model write fixed replies and then end its turn, whatever the sampler and with no
// help from the request. The model still costs what its shape does.
//
// A reply is raw text, which may hold a Thought and ToolCalls. It comes in the tokens that Pieces
// shows. Text that ends at one of those is tokenized as it was written, so a reply can be continued from its text.
// No reply may be part of another, or hold only lower-case letters.
//
// The model's template shows the names of tools, and refuses a system message that is not the first.
type Script struct {
	// Call is the reply to a request that offers tools.
	Call string
	// Answer is the reply to the results of tool calls. If it is empty, the model writes Call again.
	Answer string
	// Plain is the reply to a request without tools. If it is empty, the model writes letters without end.
	Plain string
	// Until, if it is set, makes the model write Call until a message contains one of these, and Answer from then on.
	Until []string
	// Chains are lists of tokens, in which each is followed by the next and the last by the end of the turn.
	// They script a model under a template of the test's own: the first is the end of that template's prompt.
	Chains [][]string
}

// ToolCall is the raw text of a call. Write arguments with a space after each colon and comma, as the template
// does, and the next turn's prompt will match the worker's cache.
func ToolCall(name, arguments string) string {
	return fmt.Sprintf("<tool_call>\n{\"name\": \"%s\", \"arguments\": %s}\n</tool_call>", name, arguments)
}

// Thought is the raw text of reasoning, with which a reply may begin.
func Thought(text string) string { return "<think>" + text + "</think>" }

// The model sees only its last token. So the template ends each message with a cue for the reply that is due,
// and the vocabulary has one long token for each cue together with the opening of the assistant's turn.
const (
	callCue   = "<call>"
	answerCue = "<answer>"
	opening   = "<|im_end|>\n<|im_start|>assistant\n"
)

const scriptTemplate = `{%- set state = namespace(called=false, found=false) -%}
{%- if tools -%}
{{ '<|im_start|>tools\n' }}{%- for tool in tools -%}{{ tool.function.name + '\n' }}{%- endfor -%}{{ '<|im_end|>\n' }}
{%- endif -%}
{%- for message in messages -%}
{%- if message.role in ['system', 'developer'] and not loop.first -%}
{{ raise_exception('System message must be at the beginning.') }}
{%- endif -%}
{{ '<|im_start|>' + message.role + '\n' }}
{%- if message.reasoning_content -%}{{ '<think>' + message.reasoning_content + '</think>' }}{%- endif -%}
{%- if message.content -%}{{ message.content }}{%- endif -%}
{%- for text in until -%}{%- if message.content and text in message.content -%}{%- set state.found = true -%}{%- endif -%}{%- endfor -%}
{%- if message.role == 'assistant' -%}
{%- set state.called = false -%}
{%- for call in message.tool_calls or [] -%}
{%- set state.called = true -%}
{{ '<tool_call>\n{"name": "' + call.function.name + '", "arguments": ' + (call.function.arguments | tojson) + '}\n</tool_call>' }}
{%- endfor -%}
{%- elif state.found or (state.called and not until) -%}` + answerCue + `{%- elif tools -%}` + callCue + `{%- endif -%}
{{ '<|im_end|>\n' }}
{%- endfor -%}
{%- if add_generation_prompt -%}{{ '<|im_start|>assistant\n' }}{%- endif -%}`

func (s Script) template() string {
	until, _ := json.Marshal(append([]string{}, s.Until...)) // strings always encode
	return "{%- set until = " + string(until) + " -%}" + scriptTemplate
}

// Pieces splits one of the script's replies into its tokens. The end of the turn is one token more.
//
// Each piece occurs only once in the whole script, so that it alone decides what comes next. None is a
// single character or only lower-case letters, which keep their usual tokens.
func (s Script) Pieces(reply string) []string {
	all := strings.Join([]string{callCue + opening, answerCue + opening, s.Call, s.Answer, s.Plain}, opening)
	usable := func(piece string) bool {
		return utf8.RuneCountInString(piece) > 1 && utf8.ValidString(piece) &&
			strings.ContainsFunc(piece, func(c rune) bool { return c < 'a' || c > 'z' }) &&
			strings.Index(all, piece) == strings.LastIndex(all, piece)
	}
	var pieces []string
	start := 0
	for end := 1; end <= len(reply); end++ {
		if usable(reply[start:end]) {
			pieces = append(pieces, reply[start:end])
			start = end
		}
	}
	if len(pieces) > 0 {
		pieces[len(pieces)-1] += reply[start:]
	}
	return pieces
}

// addScript adds the script's tokens to the vocabulary, and returns the token that follows each.
func (m *model) addScript() (map[int]int, error) {
	next := map[int]int{}
	add := func(text string) int {
		m.addTokens(gguf.TokenUserDefined, text)
		return len(m.tokens) - 1
	}
	first := map[string]int{}
	s := m.Script
	for _, turn := range []struct{ cue, reply string }{{callCue, s.Call}, {answerCue, cmp.Or(s.Answer, s.Call)}, {"", s.Plain}} {
		if turn.reply == "" {
			continue
		}
		last := add(turn.cue + opening)
		if id, ok := first[turn.reply]; ok {
			next[last] = id
			continue
		}
		pieces := s.Pieces(turn.reply)
		if len(pieces) == 0 {
			return nil, fmt.Errorf("cannot script %q: it is part of another reply, or has only lower-case letters", turn.reply)
		}
		first[turn.reply] = last + 1
		for _, piece := range pieces {
			next[last] = add(piece)
			last = next[last]
		}
		next[last] = endOfTurn
	}
	ids := map[string]int{}
	for _, chain := range s.Chains {
		last := -1
		for _, text := range chain {
			if _, ok := ids[text]; !ok {
				ids[text] = add(text)
			}
			if last >= 0 {
				next[last] = ids[text]
			}
			last = ids[text]
		}
		if _, ok := next[last]; !ok {
			next[last] = endOfTurn
		}
	}
	if len(m.tokens) > 1<<idBits {
		return nil, fmt.Errorf("the script needs %d tokens, but at most %d fit", len(m.tokens), 1<<idBits)
	}
	return next, nil
}

// idBits is how many dimensions, after the first, carry the id of the next token past the layers.
const idBits = 16

// chain makes each token of the script choose its successor. A token's embedding spells the successor's id
// in ones and minus ones. The successor's output row rewards each bit that matches its own id, and takes off
// so much that it is far above every other token if all bits match, and far below them if one does not.
func (m *model) chain(next map[int]int, input, output []float32) {
	const margin = 1e4
	for id := range len(input) / m.Width {
		clear(input[id*m.Width+1:][:idBits])
	}
	for from, to := range next {
		output[to*m.Width] = -(idBits - 1) * margin
		for bit := range idBits {
			sign := float32(to>>bit&1)*2 - 1
			input[from*m.Width+1+bit] = sign
			output[to*m.Width+1+bit] = sign * margin
		}
	}
}
