package sweep

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"math/bits"
	"strings"

	"gonum.org/v1/gonum/mathext/prng"
)

// prompt is token ids, or one user's message for a server that takes no ids.
type prompt struct {
	ids  []int
	text string
}

// hash returns the SHA-256 of the ids as a JSON array without spaces, or of the
// text.
func (p prompt) hash() string {
	data := []byte(p.text)
	if p.ids != nil {
		data, _ = json.Marshal(p.ids) // numbers always encode
	}
	return fmt.Sprintf("%x", sha256.Sum256(data))
}

// draw gives what Python's random.Random(seed).randrange(low, high) does, n times.
func draw(seed int64, n, low, high int) []int {
	magnitude := uint64(max(seed, -seed))
	key := []uint32{uint32(magnitude)}
	if magnitude>>32 > 0 {
		key = append(key, uint32(magnitude>>32))
	}
	source := prng.NewMT19937()
	source.SeedFromKeys(key)
	span := uint32(high - low)
	values := make([]int, 0, n)
	for len(values) < n {
		if v := source.Uint32() >> bits.LeadingZeros32(span); v < span {
			values = append(values, low+int(v))
		}
	}
	return values
}

// lowestID keeps random prompts clear of special tokens, as far as the vocabulary allows.
func lowestID(vocabMax int) int {
	if vocabMax < 1064 {
		return vocabMax / 4
	}
	return 1000
}

// random makes a prompt of n tokens, determined by the seed. For a server that
// takes only text, the length is approximate.
func (s *Server) random(n int, seed int64) prompt {
	if s.API != OpenAI {
		return prompt{ids: draw(seed, n, lowestID(s.vocabMax), s.vocabMax)}
	}
	return prompt{text: randomWords(s.words.count(n), seed)}
}

// lexicon has words that are one token in most vocabularies.
var lexicon = strings.Fields(`able area back ball bank base bear bell bird blue boat body book call card care city class cold
	color cover dark deep door draw drive earth east edge face fact fall farm field fire fish floor food form free game glass gold
	green ground group hand hard head heat hill home horse house idea iron king lake land leaf light line list long main mark mind
	money moon music name night north note ocean open page paper park part plan plant point power rain river road rock room rule
	salt sand school ship shore sign snow song sound space star stone story street table time town train tree voice wall water wheel`)

func randomWords(n int, seed int64) string {
	words := make([]string, n)
	for i, at := range draw(seed, n, 0, len(lexicon)) {
		words[i] = lexicon[at]
	}
	return strings.Join(words, " ")
}

// wordScale turns tokens into words, for a server that only takes text.
type wordScale struct {
	template int // the tokens around a message
	perWord  float64
}

func (w wordScale) count(tokens int) int {
	return max(int(math.Round(float64(tokens-w.template)/w.perWord)), 1)
}

// calibrate learns the scale from the server's own counts, on prompts of up to the given size.
func (s *Server) calibrate(ctx context.Context, largest int, seed int64) error {
	const few, enough = 16, 4000
	count := func(words int) (int, error) {
		p := prompt{text: randomWords(words, seed+int64(words))}
		got := s.generate(ctx, p, firstToken)
		if !s.strict && (strings.HasPrefix(got.Error, "status 400") || strings.HasPrefix(got.Error, "status 422")) && words == 1 {
			s.strict = true
			got = s.generate(ctx, p, firstToken)
		}
		if got.Error == "" && got.Prompt == 0 {
			got.Error = errNoCount
		}
		return got.Prompt, failure(got)
	}
	one, err := count(1)
	if err != nil {
		return err
	}
	s.words.template = one - 1
	for words := few; ; {
		tokens, err := count(words)
		if err != nil && words > 2*few && tooLong(err.Error()) {
			words /= 2 // the context is smaller than was assumed
			continue
		} else if err != nil {
			return err
		}
		if tokens <= one {
			return fmt.Errorf("the server counts %d tokens for one word and %d for %d words, so its counts cannot be used", one, tokens, words)
		}
		s.words.perWord = float64(tokens-one) / float64(words-1)
		next := s.words.count(min(largest, enough, s.window()/2))
		if words != few || next <= few {
			return nil
		}
		words = next
	}
}

var topics = [...]string{
	"the way a canal lock lifts a boat", "the making of paper", "why bridges expand and contract", "the migration of birds",
	"how a refrigerator moves heat", "the rise of medieval trade fairs", "how search engines rank pages", "the formation of glaciers",
	"how the ear turns sound into signals", "the workings of a central bank", "how an operating system schedules programs",
	"the chemistry of baking bread", "how tides arise", "the development of written alphabets", "how a power grid stays in balance",
	"how public-key encryption works",
}

// question asks for a long answer. It begins with the tag, so that no two share a prefix.
func question(tag int64, variant int) string {
	return fmt.Sprintf("Request %d-%d. Explain %s thoroughly, in sections with headings.", tag, variant, topics[variant%len(topics)])
}

// ServerTemplate leaves the chat format to the server.
const ServerTemplate = "server"

// templates are chat formats with the thinking block already closed.
var templates = map[string]string{
	"qwen":     "<|im_start|>user\n%s<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n",
	"glm":      "[gMASK]<sop><|user|>%s<|assistant|><think></think>",
	"deepseek": "<｜begin▁of▁sentence｜><｜User｜>%s<｜Assistant｜></think>",
}

var noThinking = object{"enable_thinking": false, "thinking": false}

// chat makes the prompt that asks a question.
func (s *Server) chat(ctx context.Context, template, text string) (prompt, error) {
	messages := []object{{"role": "user", "content": text}}
	var ids []int
	var err error
	switch {
	case s.API == OpenAI:
		return prompt{text: text}, nil
	case template != ServerTemplate:
		ids, err = s.tokenize(ctx, fmt.Sprintf(templates[template], text), false)
	case s.API == LlamaCpp:
		applied, failed := s.ask(ctx, "/apply-template", object{"model": s.Model, "messages": messages, "chat_template_kwargs": noThinking})
		err = failed
		if err == nil {
			ids, err = s.tokenize(ctx, applied.Get("prompt").Str, true)
		}
	default:
		ids, err = s.tokens(ctx, object{"model": s.Model, "messages": messages, "chat_template_kwargs": noThinking})
	}
	return prompt{ids: ids}, err
}

func (s *Server) tokenize(ctx context.Context, text string, begin bool) ([]int, error) {
	switch s.API {
	case LlamaCpp:
		return s.tokens(ctx, object{"model": s.Model, "content": text, "add_special": begin})
	case VLLM:
		return s.tokens(ctx, object{"model": s.Model, "prompt": text, "add_special_tokens": begin})
	}
	return s.tokens(ctx, object{"prompt": text})
}

func (s *Server) tokens(ctx context.Context, body object) (ids []int, err error) {
	reply, err := s.ask(ctx, "/tokenize", body)
	if err == nil && (json.Unmarshal([]byte(reply.Get("tokens").Raw), &ids) != nil || len(ids) == 0) {
		err = errors.New("/tokenize gave no token ids")
	}
	if err != nil {
		return nil, fmt.Errorf("%w; --api openai needs no tokenizer", err)
	}
	return ids, nil
}

// bytesPerToken estimates the bytes of ordinary text in one token.
func (s *Server) bytesPerToken(ctx context.Context) float64 {
	const usual = 4
	if s.API == OpenAI {
		return float64(len(strings.Join(lexicon, " "))) / float64(len(lexicon)) / cmp.Or(s.words.perWord, 1)
	}
	prose := "Explain " + strings.Join(topics[:], ". Then explain ") + "."
	ids, err := s.tokenize(ctx, prose, false)
	if err != nil {
		return usual
	}
	return float64(len(prose)) / float64(len(ids))
}
