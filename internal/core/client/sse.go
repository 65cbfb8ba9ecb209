package client

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
)

// MaxEvent is the size of the largest event that is read. An event may hold a whole image.
const MaxEvent = 32 << 20

// EventBuffer is the size of the buffer that each open stream is read through. It holds the event of one token.
const EventBuffer = 512

// ErrEventTooLarge ends a stream that has an event larger than MaxEvent.
var ErrEventTooLarge = fmt.Errorf("the stream has an event larger than %d MiB", MaxEvent>>20)

// Event is one server-sent event.
type Event struct {
	Name string // empty for an event without an `event:` line
	Data []byte // several `data:` lines are joined by line feeds
}

// AppendTo appends the event in its wire form.
func (e Event) AppendTo(b []byte) []byte {
	if e.Name != "" {
		b = append(append(append(b, "event: "...), e.Name...), '\n')
	}
	for line := range bytes.SplitSeq(e.Data, []byte{'\n'}) {
		b = append(append(append(b, "data: "...), line...), '\n')
	}
	return append(b, '\n')
}

// Events reads server-sent events whose lines end in LF or CRLF. Comments are skipped.
type Events struct {
	r          *bufio.Reader
	long, data []byte
	begun      bool
}

// NewEvents reads events from r.
func NewEvents(r io.Reader) *Events { return &Events{r: bufio.NewReaderSize(r, EventBuffer)} }

// Next returns the next event as soon as it is whole. Its data is valid until the next call.
// The error is io.EOF at the end of the stream. A last event that lacks its blank line is still
// delivered when the stream ends cleanly, because some servers end that way.
func (s *Events) Next() (Event, error) {
	var name string
	s.data = s.data[:0]
	for {
		line, err := s.line()
		if err != nil && !errors.Is(err, io.EOF) {
			return Event{}, err
		}
		field, value, _ := bytes.Cut(line, []byte{':'})
		value = bytes.TrimPrefix(value, []byte{' '})
		switch string(field) {
		case "event":
			name = string(value)
		case "data":
			s.data = append(append(s.data, value...), '\n')
		}
		if len(line) > 0 && err == nil {
			continue
		}
		if len(s.data) > 0 {
			return Event{Name: name, Data: s.data[:len(s.data)-1]}, nil
		}
		if err != nil {
			return Event{}, err
		}
		name = ""
	}
}

// line returns the next line without its ending.
func (s *Events) line() ([]byte, error) {
	line, err := s.r.ReadSlice('\n')
	if errors.Is(err, bufio.ErrBufferFull) {
		s.long = append(s.long[:0], line...)
		for errors.Is(err, bufio.ErrBufferFull) && len(s.long) <= MaxEvent {
			line, err = s.r.ReadSlice('\n')
			s.long = append(s.long, line...)
		}
		line = s.long
	}
	if len(line)+len(s.data) > MaxEvent {
		return nil, ErrEventTooLarge
	}
	if !s.begun {
		s.begun = true
		line = bytes.TrimPrefix(line, []byte("\xef\xbb\xbf"))
	}
	return bytes.TrimSuffix(bytes.TrimSuffix(line, []byte{'\n'}), []byte{'\r'}), err
}
