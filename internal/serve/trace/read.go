package trace

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"drayman/internal/text/textfile"
)

// Options say how a trace is read.
type Options struct {
	// Span keeps only the requests that arrive within this time of the first. Only those use memory, however long the
	// file is. Zero keeps all.
	Span time.Duration
	// Unit is that of times which are plain numbers. Without one, the file has to tell.
	Unit Unit
	// Progress, if set, is told now and then what share of a file has been read.
	Progress func(share float64)
}

// Trace is the requests of a file.
type Trace struct {
	Arrivals []Arrival // in order of time
	// ForeignModels says that the rows name the models of the service that published the trace, not the user's.
	ForeignModels bool
	// Doubt, if not empty, says why the times may have been read in the wrong unit.
	Doubt string
}

// Read returns all requests of a trace, in order of arrival.
func Read(path string) ([]Arrival, error) {
	t, err := Load(context.Background(), path, Options{})
	return t.Arrivals, err
}

// Load reads a CSV file, a file of JSON lines, or the server's record in a state folder.
func Load(ctx context.Context, path string, o Options) (Trace, error) {
	r := &reader{Options: o}
	r.window = window{span: o.Span, valid: r.validReading}
	files := []string{path}
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		r.inStateFolder, files = true, []string{filepath.Join(path, previousFile), filepath.Join(path, currentFile)}
	}
	for _, file := range files {
		err := r.readFile(ctx, file)
		if r.inStateFolder && errors.Is(err, os.ErrNotExist) {
			continue
		} else if err != nil {
			return Trace{}, err
		}
	}
	t, err := r.finish()
	if err != nil {
		return Trace{}, fmt.Errorf("%s: %w", path, err)
	}
	return t, nil
}

// reader holds the state of reading one trace.
type reader struct {
	Options
	inStateFolder bool
	names         cells
	clock         *clock // nil for the server's record, whose times need no guessing
	window        window
}

func (r *reader) validReading(reading int) bool {
	if r.clock == nil {
		return reading == 0
	}
	return r.clock.valid(reading)
}

// watched is a file that reports how far it has been read, and stops when its context ends.
type watched struct {
	io.Reader
	stopped    func() error
	progress   func(share float64)
	done, size int64
}

func (w *watched) Read(p []byte) (int, error) {
	if err := w.stopped(); err != nil {
		return 0, err
	}
	n, err := w.Reader.Read(p)
	w.done += int64(n)
	if w.progress != nil && w.size > 0 {
		w.progress(min(float64(w.done)/float64(w.size), 1))
	}
	return n, err
}

func (r *reader) readFile(ctx context.Context, path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return err
	}
	text := textfile.NewReader(&watched{Reader: f, stopped: ctx.Err, progress: r.Progress, size: info.Size()})
	if err := r.read(bufio.NewReaderSize(text, maxRow)); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

// read tells a file's format by its start.
func (r *reader) read(in *bufio.Reader) error {
	start, err := in.Peek(maxRow)
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if len(start) == maxRow && !bytes.Contains(start, []byte("\n")) {
		return fmt.Errorf("line 1: %w", errLongRow)
	}
	first, _, _ := bytes.Cut(bytes.TrimSpace(start), []byte("\n"))
	if len(first) == 0 {
		return nil
	}
	if separator, ok := findSeparator(start); ok && first[0] != '{' {
		return r.readCSV(in, separator)
	}
	title, isJSON := titleOfJSON(start)
	switch {
	case first[0] == '[':
		return errors.New("it is one JSON list; put one request on each line, as `jq -c '.[]'` does")
	case isJSON:
		return r.readJSON(in, title)
	case bytes.IndexByte(start, 0) >= 0:
		return textfile.ErrBinary
	}
	return fmt.Errorf("no header in its first %d lines, which begin %.60q; a CSV trace needs the columns %s", textfile.TitleLines, first, neededColumns)
}

// begin takes the names of a file's columns, and what separates them.
func (r *reader) begin(names cells, separator rune) {
	r.names, r.clock = names, &clock{given: r.Unit}
	if r.Unit == 0 {
		r.clock.given = unitInName(names[timeColumn])
	}
	if names.isMooncake() {
		r.clock.layout = Milliseconds
	} else if names.isBurstGPT() {
		r.clock.layout = Seconds
	}
	if r.clock.layout != 0 {
		r.clock.thousands = ","
		if separator == ';' { // as spreadsheets save where the comma is the decimal mark
			r.clock.thousands = "."
		}
	}
}

// addRow checks a row, and keeps it if it lies within the span.
func (r *reader) addRow(line int, values *cells) error {
	a, err := r.names.arrival(values)
	if err != nil {
		return fmt.Errorf("line %d: %w", line, err)
	}
	at, err := r.clock.read(line, values[timeColumn])
	if err != nil || !r.window.reaches(at) {
		return err
	}
	blocks, err := parseBlocks(values[blocksColumn])
	if err != nil {
		return fmt.Errorf("line %d: %w", line, err)
	}
	// The values are substrings of the line, and would keep all of it in memory unless they are copied.
	a.Model, a.Class, a.Key = strings.Clone(a.Model), strings.Clone(a.Class), strings.Clone(a.Key)
	return r.window.add(&row{Arrival: a, times: at, blocks: blocks, session: strings.Clone(values[sessionColumn])})
}

func (r *reader) finish() (t Trace, err error) {
	if len(r.window.rows) == 0 {
		return t, ErrEmpty
	}
	if r.clock != nil {
		t.Doubt, err = r.clock.judge()
		if err != nil {
			return t, err
		}
	}
	t.ForeignModels = r.names.isBurstGPT()
	t.Arrivals, err = r.window.arrivals()
	return t, err
}
