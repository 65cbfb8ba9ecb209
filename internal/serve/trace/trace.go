// Package trace reads lists of past requests, and keeps the server's own.
//
// A trace says when each request came and how large it was. It never holds the text of a prompt or a
// reply, or the value of a key.
package trace

import (
	"errors"
	"fmt"
	"time"
)

// Limits on what is kept of one trace. The file may be of any length.
const (
	MaxRows   = 1_000_000
	MaxTokens = 100_000_000
	maxBlocks = 4_000_000
	// maxRow bounds the bytes of a row, whose cells each cost some forty bytes.
	maxRow = 1 << 20
)

var errLongRow = fmt.Errorf("a row is longer than %d MiB; look for a quote that is never closed, or for missing line breaks", maxRow>>20)

// Outcomes, besides the reason code of a refusal.
const (
	Answered  = "answered"
	Abandoned = "abandoned" // the caller left
	Rejected  = "rejected"  // the worker replied with an error
	Stalled   = "stalled"
)

// Arrival is one request. What is not known is zero. Its JSON form is stored.
type Arrival struct {
	At         time.Time `json:"at"`
	Model      string    `json:"model"`
	Class      string    `json:"class"`
	Key        string    `json:"key,omitempty"` // its name
	DeadlineMs int64     `json:"deadline_ms,omitempty"`
	// Rough is the prompt's size as it was guessed at admission. The other counts are the worker's.
	Rough     int    `json:"rough_prompt_tokens,omitempty"`
	Prompt    int    `json:"prompt_tokens,omitempty"` // including cached ones
	Cached    int    `json:"cached_tokens,omitempty"`
	Output    int    `json:"output_tokens,omitempty"`
	MaxTokens int    `json:"max_tokens,omitempty"`
	Outcome   string `json:"outcome"`
	// Prefix says which other prompts of the trace begin as this one does. It is nil if the trace does not tell.
	Prefix *Prefix `json:"-"`
}

// ErrEmpty says that a trace has no requests.
var ErrEmpty = errors.New("it holds no requests")
