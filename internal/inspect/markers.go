package inspect

import (
	"encoding/json"
	"io"
	"os"
	"slices"
	"strings"

	"drayman/internal/digest"
	"drayman/internal/gguf"
	"drayman/internal/inspect/receipt"
	"drayman/internal/size"
)

const (
	maxTemplate  = size.MiB
	maxTokenizer = 128 * size.MiB
)

// findMarkers reads the vocabulary, and from a GGUF file also the template that no flag has replaced.
func (c *capture) findMarkers() {
	pairs := c.profile.Markers
	if start, end := c.value("reasoning_start"), c.value("reasoning_end"); start != "" && end != "" {
		pairs = [][]string{{start, end}}
	}
	ids, method, err := c.vocabulary(slices.Concat(pairs...))
	if err != nil {
		c.receipt.Markers = receipt.Unknown[receipt.Markers](method + " cannot be read: " + why(err))
		return
	}
	pairs = slices.DeleteFunc(slices.Clone(pairs), func(pair []string) bool {
		_, hasStart := ids[pair[0]]
		_, hasEnd := ids[pair[1]]
		return !hasStart || !hasEnd
	})
	if len(pairs) == 0 {
		if parser, ok := c.receipt.Launch.ReasoningParser.Get(); ok && parser != "none" {
			c.receipt.Markers = receipt.Unknown[receipt.Markers]("no pair of the profile's `markers` was found among the model's tokens")
		}
		return
	}
	// A vocabulary may have several pairs, of which the template uses one.
	pair := pairs[max(0, slices.IndexFunc(pairs, func(pair []string) bool { return strings.Contains(c.template, pair[1]) }))]
	c.receipt.Markers = receipt.Known(receipt.Markers{StartText: pair[0], EndText: pair[1], Start: []int{ids[pair[0]]}, End: []int{ids[pair[1]]}, Method: method})
}

func (c *capture) vocabulary(texts []string) (ids map[string]int, method string, err error) {
	if i := slices.IndexFunc(c.files, func(f *file) bool { return f.Name == "tokenizer.json" }); i >= 0 {
		ids, err = addedTokens(c.files[i].real)
		return ids, "tokenizer.json", err
	}
	weights := c.first(receipt.Weights)
	if weights == nil || !strings.HasSuffix(weights.Name, ".gguf") && !c.isGGUF(weights.Path) {
		return nil, "", nil
	}
	var template string
	if _, err = digest.Stat(weights.real); err == nil {
		ids, template, err = gguf.Tokens(weights.real, texts)
	}
	if template != "" && !c.names[receipt.TemplateName] {
		c.addTemplate(template)
	}
	return ids, "the GGUF vocabulary", err
}

func (c *capture) isGGUF(name string) bool { return name != "" && c.view.head(name, 4) == "GGUF" }

// addedTokens reads no further than the special tokens, which come before the megabytes of the others.
func addedTokens(real string) (map[string]int, error) {
	if _, err := digest.Stat(real); err != nil { // a pipe would block
		return nil, err
	}
	f, err := os.Open(real)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	in := json.NewDecoder(io.LimitReader(f, maxTokenizer))
	_, err = in.Token()
	for err == nil && in.More() {
		var key json.Token
		if key, err = in.Token(); err != nil {
			break
		}
		if key != "added_tokens" {
			err = in.Decode(new(json.RawMessage))
			continue
		}
		var tokens []struct {
			ID      int
			Content string
		}
		err := in.Decode(&tokens)
		ids := map[string]int{}
		for _, token := range tokens {
			ids[token.Content] = token.ID
		}
		return ids, err
	}
	return nil, err
}
