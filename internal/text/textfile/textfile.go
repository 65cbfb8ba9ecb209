// Package textfile reads files that a person saved, whatever editor or shell wrote them, and says
// where one is wrong.
package textfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"unicode/utf8"

	"drayman/internal/text/size"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Why a file was not read. They come wrapped in an *Error.
var (
	ErrFolder   = errors.New("this is a folder: name a file in it")
	ErrEmpty    = errors.New("the file is empty")
	ErrTooLarge = errors.New("the file is too large")
	ErrBinary   = errors.New("this is a binary file, not text: check that it is the right one, and unpack it if it is compressed")
	ErrEncoding = errors.New("this is not UTF-8 text: save the file as UTF-8")
)

// Error is a fault at a place in a file.
type Error struct {
	File         string
	Line, Column int    // from 1, in characters; 0 if the fault is the whole file's
	Field        string // such as results[2].name; empty at the top
	Err          error
}

// Error returns "file:line:column: field: cause".
func (e *Error) Error() string {
	place := e.File
	if e.Line > 0 {
		place += fmt.Sprintf(":%d:%d", e.Line, e.Column)
	}
	if e.Field != "" {
		place += ": " + e.Field
	}
	return place + ": " + e.Err.Error()
}

func (e *Error) Unwrap() error { return e.Err }

func errorAt(name string, text []byte, offset int, field string, cause error) *Error {
	before := text[:min(max(offset, 0), len(text))]
	line := before[bytes.LastIndexByte(before, '\n')+1:]
	return &Error{name, bytes.Count(before, []byte("\n")) + 1, utf8.RuneCount(line) + 1, field, cause}
}

// Read returns a file of at most limit bytes as UTF-8 with line feeds and no byte order mark. A file
// with nothing but white space is ErrEmpty, and a missing one is fs.ErrNotExist.
func Read(path string, limit int64) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	if info, err := f.Stat(); err == nil && info.IsDir() {
		return nil, &Error{File: path, Err: ErrFolder}
	} else if err == nil && info.Size() > limit {
		return nil, tooLarge(path, limit)
	}
	return ReadFrom(path, f, limit)
}

// ReadFrom is Read for a stream, such as standard input. Errors call it name.
func ReadFrom(name string, r io.Reader, limit int64) ([]byte, error) {
	return readAs(Plain, name, r, limit)
}

// ReadProse is ReadFrom for text in which a Markdown fence is part of what is said, and so stays.
func ReadProse(name string, r io.Reader, limit int64) ([]byte, error) {
	return readAs(decode, name, r, limit)
}

func readAs(normalise func([]byte) []byte, name string, r io.Reader, limit int64) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, limit+1))
	if err != nil {
		return nil, &Error{File: name, Err: err}
	}
	if int64(len(data)) > limit {
		return nil, tooLarge(name, limit)
	}
	text := normalise(data)
	if len(bytes.TrimSpace(text)) == 0 {
		return nil, &Error{File: name, Err: ErrEmpty}
	}
	if bytes.IndexByte(text, 0) >= 0 {
		return nil, &Error{File: name, Err: ErrBinary}
	}
	if !utf8.Valid(text) {
		return nil, errorAt(name, text, firstInvalid(text), "", ErrEncoding)
	}
	return text, nil
}

func tooLarge(name string, limit int64) error {
	return &Error{File: name, Err: fmt.Errorf("%w: the limit is %s; check that it is the right one", ErrTooLarge, size.Format(limit))}
}

func firstInvalid(text []byte) (offset int) {
	for offset < len(text) {
		r, width := utf8.DecodeRune(text[offset:])
		if r == utf8.RuneError && width == 1 {
			break
		}
		offset += width
	}
	return offset
}

// Plain returns data with line feeds, no byte order mark and no Markdown fence around it, and turns UTF-16
// that has such a mark into UTF-8. It leaves bytes that are not text as they are, for the caller to refuse.
func Plain(data []byte) []byte { return unfenced(decode(data)) }

// decode is Plain, but leaves a fence in place.
func decode(data []byte) []byte {
	data, _, _ = transform.Bytes(unicode.BOMOverride(transform.Nop), data) // bad UTF-16 is replaced, and is no error
	for _, ending := range []string{"\r\n", "\r"} {
		if bytes.IndexByte(data, '\r') >= 0 {
			data = bytes.ReplaceAll(data, []byte(ending), []byte("\n"))
		}
	}
	return data
}
