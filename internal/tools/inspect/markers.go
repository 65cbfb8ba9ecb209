package inspect

import (
	"encoding/json"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"drayman/internal/core/receipt"
	"drayman/internal/model/digest"
	"drayman/internal/model/gguf"
	"drayman/internal/text/size"
)

const (
	maxTemplate  = size.MiB
	maxTokenizer = 128 * size.MiB
)

// findMarkers reads the vocabulary, and the model's own template if no flag has replaced it.
func (c *capture) findMarkers() {
	pairs, flagged := c.profile.Markers, c.value("reasoning_start") != "" && c.value("reasoning_end") != ""
	if flagged {
		pairs = [][]string{{c.value("reasoning_start"), c.value("reasoning_end")}}
	}
	ids, method, err := c.vocabulary(slices.Concat(pairs...))
	if err != nil {
		c.receipt.Markers = receipt.Unknown[receipt.Markers](method + " cannot be read: " + why(err))
		return
	}
	single := func(pair []string) bool {
		_, hasStart := ids[pair[0]]
		_, hasEnd := ids[pair[1]]
		return hasStart && hasEnd
	}
	// A vocabulary may have several pairs, of which the template uses one.
	used := func(pair []string) bool {
		return flagged || strings.Contains(c.template, pair[0]) || strings.Contains(c.template, pair[1])
	}
	i := slices.IndexFunc(pairs, used)
	if i < 0 {
		i = slices.IndexFunc(pairs, single)
	}
	switch parser, named := c.receipt.Launch.ReasoningParser.Get(); {
	case i >= 0 && single(pairs[i]):
		start, end := pairs[i][0], pairs[i][1]
		c.receipt.Markers = receipt.Known(receipt.Markers{StartText: start, EndText: end, Start: []int{ids[start]}, End: []int{ids[end]}, Method: method})
	case i >= 0:
		c.receipt.Markers = c.askMarkers(pairs[i][0], pairs[i][1])
	case named && parser != "none":
		c.receipt.Markers = receipt.Unknown[receipt.Markers]("no pair of the profile's `markers` is in the model's template or among its tokens")
	}
}

// askMarkers has the engine tokenize markers that are not single tokens, since
// only it knows the tokenizer's full rules.
func (c *capture) askMarkers(start, end string) receipt.Fact[receipt.Markers] {
	const several = "they are not one special token each, and the engine "
	if c.tokenize == nil {
		return receipt.Unknown[receipt.Markers](several + "was not asked to split them")
	}
	m := receipt.Markers{StartText: start, EndText: end, Method: "the engine's /tokenize"}
	var err error
	m.Start, err = c.tokenize(start)
	if err == nil {
		m.End, err = c.tokenize(end)
	}
	if err != nil {
		return receipt.Unknown[receipt.Markers](several + "did not split them: " + err.Error())
	}
	return receipt.Known(m)
}

func (c *capture) vocabulary(texts []string) (ids map[string]int, method string, err error) {
	if i := slices.IndexFunc(c.files, func(f *file) bool { return f.Name == "tokenizer_config.json" }); i >= 0 && !c.names[receipt.TemplateName] {
		if template := gjson.Get(c.view.head(c.files[i].Path, maxTokenizer), "chat_template"); template.String() != "" {
			c.addTemplate(template.String())
		}
	}
	if i := slices.IndexFunc(c.files, func(f *file) bool { return f.Name == "tokenizer.json" }); i >= 0 {
		ids, err = addedTokens(c.files[i].real)
		return ids, "tokenizer.json", err
	}
	weights := c.first(receipt.Weights)
	if weights == nil || !strings.HasSuffix(weights.Name, ".gguf") && !c.isGGUF(weights.Path) {
		return nil, "", nil
	}
	var template string
	_, err = digest.Stat(weights.real)
	if err == nil {
		ids, template, err = gguf.Tokens(weights.real, texts)
	}
	if template != "" && !c.names[receipt.TemplateName] {
		c.addTemplate(template)
	}
	return ids, "the GGUF vocabulary", err
}

func (c *capture) isGGUF(name string) bool { return name != "" && c.view.head(name, 4) == "GGUF" }

// addedTokens reads the special tokens of a tokenizer.json. It stops there,
// before the megabytes of vocabulary that follow.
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
		key, err = in.Token()
		if err != nil {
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
