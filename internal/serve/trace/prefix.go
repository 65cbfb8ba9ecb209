package trace

import (
	"fmt"
	"strconv"
	"strings"
)

// Prefix is the start of a prompt, without its text. The prefixes of a trace form a tree, and two prompts
// begin with the same tokens as far as their prefixes have a common ancestor.
type Prefix struct {
	Parent *Prefix // nil for a prompt's first part
	Tokens int     // from the start of the prompt to the end of this part
}

// Len returns the number of tokens, which is zero for nil.
func (p *Prefix) Len() int {
	if p == nil {
		return 0
	}
	return p.Tokens
}

// Common returns the longest start that two prefixes share, or nil.
func Common(a, b *Prefix) *Prefix {
	for a != b && a != nil && b != nil {
		if a.Tokens > b.Tokens {
			a = a.Parent
		} else {
			b = b.Parent
		}
	}
	if a != b {
		return nil
	}
	return a
}

// usualBlock is how many tokens each of Mooncake's hash_ids stands for.
const usualBlock = 512

// parseBlocks reads a list of hash_ids, such as [0, 1, 2].
func parseBlocks(text string) ([]uint64, error) {
	fields := strings.FieldsFunc(text, func(r rune) bool { return strings.ContainsRune("[], \t\"", r) })
	ids := make([]uint64, len(fields))
	for i, field := range fields {
		field = strings.TrimSuffix(field, ".0")
		id, err := strconv.ParseUint(field, 10, 64)
		if signed, signedErr := strconv.ParseInt(field, 10, 64); err != nil && signedErr == nil {
			id, err = uint64(signed), nil
		}
		if err != nil {
			return nil, fmt.Errorf("hash_ids has %.40q, and must be a list of whole numbers; correct or delete the line", field)
		}
		ids[i] = id
	}
	return ids, nil
}

// prefixTree builds the prefixes of one trace.
type prefixTree struct {
	blocks   map[block]*Prefix
	sessions map[string]*Prefix // the latest turn of each, with its reply
}

// block is one of a prompt's hash_ids, at its place in the tree.
type block struct {
	Prefix
	id uint64
}

func newPrefixTree() prefixTree { return prefixTree{map[block]*Prefix{}, map[string]*Prefix{}} }

// of returns a row's prefix, or nil if the trace says nothing of it. Rows must come in order of time.
func (t prefixTree) of(r *row) *Prefix {
	switch {
	case len(r.blocks) > 0:
		return t.ofBlocks(r.blocks, r.Prompt)
	case r.session != "" && r.Prompt > 0:
		return t.ofTurn(r.session, r.Prompt, r.Output)
	}
	return nil
}

func (t prefixTree) ofBlocks(ids []uint64, prompt int) (last *Prefix) {
	// Other traces in Mooncake's layout have smaller blocks, which shows in the number of ids.
	size := usualBlock
	for size > 1 && (len(ids)-1)*size >= prompt {
		size /= 2
	}
	for _, id := range ids {
		if last.Len() == prompt {
			break
		}
		b := block{Prefix{last, min(last.Len()+size, prompt)}, id}
		if t.blocks[b] == nil {
			t.blocks[b] = new(b.Prefix)
		}
		last = t.blocks[b]
	}
	return last
}

// ofTurn assumes that a turn begins with its session's last prompt and reply, unless it is too short to hold them.
func (t prefixTree) ofTurn(session string, prompt, output int) *Prefix {
	before := t.sessions[session]
	if before.Len() >= prompt {
		before = nil
	}
	t.sessions[session] = &Prefix{before, prompt + output}
	return t.sessions[session]
}
