package trace

import (
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"drayman/internal/text/textfile"
)

// table is a CSV file whose header has been read.
type table struct {
	*csv.Reader
	in     *rationed
	header []string
	names  cells
	index  [columns]int // of each column that has a name
	twice  string       // a column that the header has more than once
}

// rationed is a reader that stops a row from growing longer than maxRow.
type rationed struct {
	io.Reader
	left int
}

func (r *rationed) Read(p []byte) (int, error) {
	if r.left < 0 {
		return 0, errLongRow
	}
	n, err := r.Reader.Read(p)
	r.left -= n
	return n, err
}

func (t *table) row() ([]string, error) {
	t.in.left = maxRow
	return t.Read()
}

// openTable reads as far as the header. It returns nil if there is none with this separator.
func openTable(from io.Reader, separator rune) *table {
	in := &rationed{Reader: from}
	t := &table{Reader: csv.NewReader(in), in: in}
	t.Comma, t.FieldsPerRecord, t.LazyQuotes, t.TrimLeadingSpace, t.ReuseRecord = separator, -1, true, separator != '\t', true
	for range textfile.TitleLines {
		row, err := t.row()
		if err != nil {
			break
		}
		if t.takeHeader(row) {
			return t
		}
	}
	return nil
}

// findSeparator returns the one with which the start of a file has a header.
func findSeparator(start []byte) (rune, bool) {
	for _, separator := range ",;\t|" {
		if openTable(bytes.NewReader(start), separator) != nil {
			return separator, true
		}
	}
	return 0, false
}

func (t *table) takeHeader(row []string) bool {
	t.header, t.names, t.twice = slices.Clone(row), cells{}, ""
	for i, name := range row {
		if c, ok := columnNamed(name); ok && t.names[c] != "" {
			t.twice = name
		} else if ok {
			t.names[c], t.index[c] = strings.TrimSpace(name), i
		}
	}
	return t.names.complete()
}

func (t *table) line() int {
	n, _ := t.FieldPos(0)
	return n
}

func (r *reader) readCSV(from io.Reader, separator rune) error {
	t := openTable(from, separator)
	if t == nil {
		return errors.New("its header could not be read; check that the file is whole")
	}
	if t.twice != "" {
		return fmt.Errorf("line %d: column %.40q repeats an earlier one; remove one of the two", t.line(), t.twice)
	}
	r.begin(t.names, separator)
	for {
		row, err := t.row()
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case errors.Is(err, errLongRow):
			return fmt.Errorf("line %d: %w", t.line(), err)
		case err != nil:
			return err
		case blank(row) || slices.Equal(row, t.header) || isFence(row[0]):
			continue
		case len(row) > len(t.header) && !blank(row[len(t.header):]):
			return fmt.Errorf("line %d: %.60q has %d cells, and the header has %d; quote a value that holds a %q",
				t.line(), strings.Join(row, string(t.Comma)), len(row), len(t.header), t.Comma)
		}
		var values cells
		for c, name := range t.names {
			if name != "" && t.index[c] < len(row) {
				values[c] = strings.TrimSpace(row[t.index[c]])
			}
		}
		if err := r.addRow(t.line(), &values); err != nil {
			return err
		}
	}
}

func blank(row []string) bool {
	return !slices.ContainsFunc(row, func(cell string) bool { return strings.TrimSpace(cell) != "" })
}

// isFence reports whether a line opens or closes a Markdown code block.
func isFence(line string) bool { return strings.HasPrefix(line, "```") }
