package llamacpp

import (
	"context"
	"strings"

	"github.com/tidwall/gjson"

	"drayman/internal/engine/rawjson"
)

// thinking is how a chat template writes a reply that begins with reasoning.
type thinking struct {
	opening string   // the whole prompt, up to the reasoning
	closing string   // what stands between the reasoning and the answer
	pieces  []string // of closing, which the worker must spell out even if they are special tokens
}

// learnThinking has the worker render a made-up reply. The result is nil if that shows no reasoning.
func (r *run) learnThinking(ctx context.Context) *thinking {
	const thought, answer = "DraymanThought", "DraymanAnswer"
	messages := strings.TrimSuffix(string(r.req.JSON.Raw("messages")), "]") +
		`,{"role":"assistant","reasoning_content":"` + thought + `","content":"` + answer + `"}]`
	text, err := r.render(ctx, rawjson.Edit{Key: "messages", Value: messages})
	from, to := strings.LastIndex(text, thought), strings.LastIndex(text, answer)
	if err != nil || from < 0 || to < from {
		return nil
	}
	t := &thinking{opening: text[:from], closing: text[from+len(thought) : to]}
	var reply struct{ Tokens []struct{ Piece any } }
	if strings.TrimSpace(t.closing) == "" || r.ask(ctx, "/tokenize", map[string]any{"content": t.closing, "with_pieces": true}, &reply) != nil {
		return nil
	}
	for _, token := range reply.Tokens {
		if piece, ok := token.Piece.(string); ok {
			t.pieces = append(t.pieces, piece)
		}
	}
	return t
}

// piece is some of a reply's text.
type piece struct{ reasoning, content string }

func pieceOf(delta gjson.Result) piece {
	return piece{delta.Get("reasoning_content").Str, delta.Get("content").Str}
}

// splitter sorts the raw text of a resumed reply into reasoning and answer, as the chat route would have.
// The zero value takes everything for the answer.
type splitter struct {
	mark    string // ends the reasoning; empty once it has come
	space   string // may follow the mark, and is no part of the answer
	pending string
}

func (t *thinking) splitter() splitter {
	mark := strings.TrimSpace(t.closing)
	_, space, _ := strings.Cut(t.closing, mark)
	return splitter{mark: mark, space: space}
}

func (s *splitter) add(text string) (p piece) {
	text, s.pending = s.pending+text, ""
	if s.mark != "" {
		var found bool
		if p.reasoning, text, found = strings.Cut(text, s.mark); !found {
			n := min(len(s.mark)-1, len(p.reasoning))
			for !strings.HasSuffix(p.reasoning, s.mark[:n]) {
				n--
			}
			s.pending = s.mark[:n]
			return piece{reasoning: strings.TrimSuffix(p.reasoning, s.pending)}
		}
		s.mark = ""
	}
	for ; s.space != "" && text != ""; s.space = s.space[1:] {
		text = strings.TrimPrefix(text, s.space[:1])
	}
	return piece{p.reasoning, text}
}
