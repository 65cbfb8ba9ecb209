package api

import (
	"bytes"
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/tidwall/gjson"

	"drayman/internal/config"
	"drayman/internal/core/chat"
	"drayman/internal/core/reason"
	"drayman/internal/core/ticket"
	"drayman/internal/engine"
	"drayman/internal/serve/estimate"
	"drayman/internal/text/suggest"
)

func tierClass(serviceTier string) string {
	if serviceTier == "flex" {
		return config.Batch
	}
	return ""
}

// ChooseClass returns the first non-empty class of named, or else the key's
// class, or else interactive. A class with a higher priority than the key's is
// lowered to the key's.
func ChooseClass(cfg *config.Config, key config.Key, named ...string) (string, error) {
	name := cmp.Or(cmp.Or(named...), key.Class, config.Interactive)
	class, ok := cfg.Classes[name]
	if !ok {
		name = strings.ToLower(name)
		class, ok = cfg.Classes[name]
	}
	if !ok {
		names := slices.Sorted(maps.Keys(cfg.Classes))
		return "", reason.New(reason.BadRequest, "there is no class %.100q%s; the classes are %s",
			name, suggest.Hint(name, names), strings.Join(names, ", "))
	}
	if key.Class != "" && class.Priority > cfg.Classes[key.Class].Priority {
		return key.Class, nil
	}
	return name, nil
}

// ParseDeadline parses the value of X-Drayman-Deadline. An empty value gives
// zero.
func ParseDeadline(text string) (time.Duration, error) {
	if text == "" {
		return 0, nil
	}
	withUnit := text
	if strings.Trim(text, "0123456789.") == "" {
		withUnit += "s"
	}
	d, err := time.ParseDuration(withUnit)
	if err != nil || d <= 0 {
		return 0, reason.New(reason.BadRequest, "X-Drayman-Deadline is %.40q; give a time above zero, such as 10s, 1m30s or 2.5", text)
	}
	return d, nil
}

const (
	// maxHashes bounds the length of Ask.Conversation. The first messages are
	// enough to find the slot that has the conversation cached.
	maxHashes = 1024
	// promptBlock is how many bytes of a plain prompt are hashed as one message.
	promptBlock = 1024
)

// conversationOwner returns the salt for a key's conversation hashes, so that
// one key cannot detect another's conversations, even from an ETA. In a fleet
// it is the key's name, since that is all that the nodes share about a key.
func conversationOwner(cfg *config.Config, key string) string {
	if cfg.Store != (config.Store{}) {
		return key
	}
	return cfg.CacheOwner(key)
}

// describeContent fills in the sizes and hashes that the scheduler gets in place of the request's content.
func describeContent(ask *ticket.Ask, req *engine.Request, owner string, size int) {
	ask.Trivial = req.Route.Trivial()
	if ask.Trivial {
		return
	}
	if req.Form != nil || req.Route == engine.OCR {
		ask.PromptTokens = size/1024 + 1 // audio and scans are measured in KiB instead of tokens
		return
	}
	body := req.JSON
	if req.Chat.Body.Bytes() != nil { // the normalized form hashes the same on every route and in every turn
		body = req.Chat.Body
	}
	ask.TurnKind = turnKind(req.Route, body)
	for _, key := range config.TokenLimits {
		ask.MaxTokens = cmp.Or(ask.MaxTokens, int(min(max(body.Get(key).Float(), 0)*max(body.Get("n").Float(), 1), 1<<30)))
	}
	hash := xxhash.New() // unseeded, so that nodes can ask each other who has a conversation cached
	if owner != "" {
		_, _ = hash.WriteString(owner + "\x00")
	}
	write := func(text []byte) { _, _ = hash.Write(text) }
	if req.Route == engine.Chat && bytes.Contains(body.Bytes(), []byte(`"cache_control"`)) {
		write = func(text []byte) { writeUnmarked(hash, gjson.ParseBytes(text)) }
	}
	message := func(text []byte) {
		if len(ask.Conversation) < maxHashes {
			write(text)
			ask.Conversation = append(ask.Conversation, hash.Sum64())
		}
	}
	for _, key := range [...]string{"tools", "system", "instructions", "messages", "input", "input_extra", "input_prefix", "input_suffix", "prompt", "query", "documents"} {
		value := body.Raw(key)
		ask.PromptTokens += roughTokens(value)
		switch {
		case value == nil || !req.Route.Generates():
		case key == "tools" || key == "system" || key == "instructions":
			write(value) // they come before the first message in the prompt
		case value[0] == '[' && key != "prompt":
			body.Elements(key, message)
		default:
			for block := range slices.Chunk(value, promptBlock) {
				message(block)
			}
		}
	}
}

// writeUnmarked hashes the values in a message. It skips `cache_control`, which
// clients move on each turn. It also skips `type`, so that a text hashes the
// same whether or not it was wrapped in a content part to carry
// `cache_control`.
func writeUnmarked(hash *xxhash.Digest, v gjson.Result) {
	if v.Type != gjson.JSON {
		_, _ = hash.WriteString(v.Raw)
		return
	}
	for key, inner := range v.ForEach {
		if key.Str != "cache_control" && key.Str != "type" {
			writeUnmarked(hash, inner)
		}
	}
}

// roughTokens estimates the tokens in JSON text from its size. A long string
// with no space, escape or non-ASCII byte in its last kilobyte is assumed to be
// base64 media, and counts as a fixed number of tokens.
func roughTokens(text []byte) int {
	const tail, long = 1024, 4096
	size, media := len(text), 0
	for len(text) > long {
		if quote := bytes.LastIndexByte(text[:long+1], '"'); quote >= 0 { // no long string begins before it
			text = text[quote+1:]
			continue
		}
		var run []byte
		run, text, _ = bytes.Cut(text, []byte{'"'})
		if !slices.ContainsFunc(run[len(run)-tail:], func(c byte) bool { return c == ' ' || c > '~' || c == '\\' }) {
			size, media = size-len(run), media+1
		}
	}
	return estimate.Rough(size) + media*chat.MediaTokens
}
