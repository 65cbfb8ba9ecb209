// Package trace reads lists of past requests, and keeps the server's own.
//
// A trace says when each request came and how large it was. It never holds the text of a prompt or a
// reply, or the value of a key.
package trace

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"drayman/internal/textfile"
)

// Limits on one trace.
const (
	MaxBytes  = 128 << 20
	MaxRows   = 1_000_000
	MaxTokens = 100_000_000
)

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
}

// ErrEmpty says that a trace has no requests.
var ErrEmpty = errors.New("it holds no requests")

// Read returns, in order of arrival, the requests of a CSV file, of a file of the server's record, or
// of the whole record in a state folder.
func Read(path string) ([]Arrival, error) {
	read := readFile
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		read = readFolder
	}
	arrivals, err := read(path)
	if err != nil {
		return nil, err
	}
	if len(arrivals) == 0 {
		return nil, fmt.Errorf("%s: %w", path, ErrEmpty)
	}
	slices.SortStableFunc(arrivals, func(a, b Arrival) int { return a.At.Compare(b.At) })
	return arrivals, nil
}

var errTooLarge = fmt.Errorf("a trace may have at most %d MiB and %d rows; keep its start, with `head` for example", MaxBytes>>20, MaxRows)

func readFile(path string) ([]Arrival, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	arrivals, err := parse(f)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return arrivals, nil
}

func parse(f *os.File) ([]Arrival, error) {
	if info, err := f.Stat(); err == nil && info.Size() > MaxBytes {
		return nil, errTooLarge
	}
	data, err := io.ReadAll(io.LimitReader(f, MaxBytes+1))
	if err != nil {
		return nil, err
	}
	if len(data) > MaxBytes {
		return nil, errTooLarge
	}
	data = textfile.Plain(data)
	switch text := bytes.TrimSpace(data); {
	case len(text) == 0:
		return nil, nil
	case text[0] == '{':
		return parseRecord(data)
	}
	return parseCSV(data)
}
