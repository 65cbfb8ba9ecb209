package config

import (
	"slices"

	"github.com/goccy/go-yaml/token"
)

// Limits on a file. The parser's work grows with the square of the depth, of the number of entries and of
// a line's tabs, and it keeps with each value a copy of the keys that lead to it.
const (
	maxFile     = 1 << 20
	maxTokens   = 60_000
	maxDepth    = 64
	maxKeys     = 2048    // bytes, of all the keys above one value
	maxTabs     = 256     // in one line
	maxExpanded = 4 << 20 // rough bytes, once every alias is written out
	nodeWeight  = 16
)

func (d *decoder) withinLimits(tokens token.Tokens) bool {
	if len(tokens) > maxTokens {
		d.fail(position{1, 1}, "the file has too many entries: the limit is %d YAML tokens", maxTokens)
		return false
	}
	var n nesting
	for _, t := range tokens {
		n.add(t)
		if max(n.brackets, n.dashes, len(n.keys)) > maxDepth {
			d.fail(positionOf(t), "nested more than %d levels deep", maxDepth)
			return false
		}
		if n.keyBytes() > maxKeys {
			d.fail(positionOf(t), "this key and those above it have more than %d bytes: put quotes around text that has : in it", maxKeys)
			return false
		}
	}
	return true
}

// nesting follows how deep the tokens are, before the parser spends anything on them.
type nesting struct {
	brackets int
	dashes   int // in a row
	keys     []openKey
	margin   position // of the line's first token, dashes aside
	latest   int      // the length of the token that a colon would make a key
}

type openKey struct{ brackets, column, bytes int }

func (n *nesting) add(t *token.Token) {
	at, dashes := positionOf(t), n.dashes
	if at.line != n.margin.line && t.Type != token.SequenceEntryType {
		n.margin = at
	}
	n.dashes = 0
	switch t.Type {
	case token.SequenceStartType, token.MappingStartType:
		n.brackets++
	case token.SequenceEndType, token.MappingEndType:
		n.brackets = max(0, n.brackets-1)
	case token.SequenceEntryType, token.MappingKeyType:
		n.dashes = dashes + 1
	case token.MappingValueType:
		n.keys = slices.DeleteFunc(n.keys, func(k openKey) bool {
			return k.brackets >= max(n.brackets, 1) || (n.brackets == 0 && k.column >= n.margin.column)
		})
		n.keys = append(n.keys, openKey{n.brackets, n.margin.column, n.latest})
	case token.CommentType:
	default:
		n.latest = len(t.Value)
	}
}

func (n *nesting) keyBytes() (sum int) {
	for _, k := range n.keys {
		sum += k.bytes
	}
	return sum
}
