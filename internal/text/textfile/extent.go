package textfile

import (
	"bytes"
	"fmt"
)

// Extent is how large JSON is once it is decoded, which its length does not tell: the three bytes
// of `{},` may become a struct of hundreds.
type Extent struct {
	Depth  int
	Groups int // objects and lists
	Values int // counted by the commas between them
}

// Check says how text passes these limits, if it does. It leaves the syntax to a decoder, and allocates nothing.
func (limit Extent) Check(text []byte) error {
	var found Extent
	for i := 0; i < len(text); i++ {
		switch text[i] {
		case '"':
			i = endOfString(text, i)
		case '{', '[':
			found.Depth++
			if found.Depth > limit.Depth {
				return fmt.Errorf("the JSON is nested more than %d levels deep", limit.Depth)
			}
			found.Groups++
			if found.Groups > limit.Groups {
				return fmt.Errorf("the JSON has more than %d objects and lists", limit.Groups)
			}
		case '}', ']':
			found.Depth = max(found.Depth-1, 0)
		case ',':
			found.Values++
			if found.Values >= limit.Values {
				return fmt.Errorf("the JSON has more than %d values", limit.Values)
			}
		}
	}
	return nil
}

// endOfString returns the place of the quote that closes the one at start, or else the text's length.
func endOfString(text []byte, start int) int {
	for end := start; ; {
		n := bytes.IndexByte(text[end+1:], '"')
		if n < 0 {
			return len(text)
		}
		end += n + 1
		first := end
		for text[first-1] == '\\' {
			first--
		}
		if (end-first)%2 == 0 {
			return end
		}
	}
}
