package launch

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
)

// Fingerprint identifies a launch on some hardware, whatever its ports and paths: figures that were
// measured under one fingerprint hold for the same one later. The prefix is the version of the recipe.
//
// contents maps the path of each file that matters (the program, the weights) to what identifies its
// content. Environment values go into the hash and cannot be read back from it.
func (l *Launch) Fingerprint(contents map[string]string, hardware string) string {
	identify := func(words []string) []string {
		words = slices.Clone(words)
		for i, word := range words {
			if content, ok := contents[word]; ok {
				words[i] = content
			} else if i > 0 && (words[i-1] == "--alias" || words[i-1] == "--slot-save-path") {
				words[i] = "" // neither a model's name nor the state folder changes what is measured
			}
		}
		return words
	}
	env := l.Env
	if len(env) == 0 {
		env = nil
	}
	// Strings, and lists and maps of them, always encode.
	text, _ := json.Marshal([]any{l.Engine, identify(l.Command), identify(l.Weights), env, l.URL, l.Name, hardware})
	sum := sha256.Sum256(text)
	return "v1-" + hex.EncodeToString(sum[:12])
}

// ShortID hashes the parts to an id that begins with the version of its format.
func ShortID(version string, parts []string) string {
	sum := sha256.Sum256([]byte(strings.Join(parts, "\n")))
	return fmt.Sprintf("%s-%x", version, sum[:12])
}
