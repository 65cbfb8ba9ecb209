package trace

import (
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"drayman/internal/lazy"
	"drayman/internal/textfile"
)

// maxRow bounds the cells of a row, each of which costs some forty bytes.
const maxRow = 1 << 20

type column int

const (
	timeColumn column = iota
	promptColumn
	outputColumn
	maxTokensColumn // from here on they are optional
	modelColumn
	classColumn
	keyColumn
)

// columnNamed ignores case, spaces and punctuation.
func columnNamed(name string) (column, bool) {
	switch strings.Map(letter, name) {
	case "timestamp", "time", "arrival":
		return timeColumn, true
	case "contexttokens", "prompttokens", "inputtokens":
		return promptColumn, true
	case "generatedtokens", "outputtokens", "completiontokens":
		return outputColumn, true
	case "maxtokens":
		return maxTokensColumn, true
	case "model":
		return modelColumn, true
	case "class":
		return classColumn, true
	case "key":
		return keyColumn, true
	}
	return 0, false
}

func letter(r rune) rune {
	if unicode.IsLetter(r) || unicode.IsDigit(r) {
		return unicode.ToLower(r)
	}
	return -1
}

// table is a CSV file whose header has been read.
type table struct {
	*csv.Reader
	in     *rationed
	header []string
	index  map[column]int
	twice  string // a column that the header has more than once
}

// rationed ends a row that is longer than maxRow.
type rationed struct {
	*bytes.Reader
	left int
}

var errLongRow = fmt.Errorf("a row is longer than %d MiB; look for a quote that is never closed", maxRow>>20)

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

func findHeader(data []byte) (*table, error) {
	for _, separator := range ",;\t|" {
		in := &rationed{Reader: bytes.NewReader(data)}
		t := &table{Reader: csv.NewReader(in), in: in}
		t.Comma, t.FieldsPerRecord, t.LazyQuotes, t.TrimLeadingSpace = separator, -1, true, separator != '\t'
		for range textfile.TitleLines {
			cells, err := t.row()
			if err != nil {
				break
			}
			if !t.takeHeader(cells) {
				continue
			}
			if t.twice != "" {
				return nil, fmt.Errorf("line %d: column %.40q repeats an earlier one; remove one of the two", t.line(), t.twice)
			}
			return t, nil
		}
	}
	first, _, _ := bytes.Cut(bytes.TrimSpace(data), []byte("\n"))
	return nil, fmt.Errorf("no header in its first %d lines, which begin %.60q; a CSV trace needs the columns "+
		"TIMESTAMP (or time), ContextTokens (or prompt_tokens) and GeneratedTokens (or output_tokens)", textfile.TitleLines, first)
}

func (t *table) takeHeader(cells []string) bool {
	t.header, t.index, t.twice = cells, map[column]int{}, ""
	required := 0
	for i, name := range cells {
		c, ok := columnNamed(name)
		if _, seen := t.index[c]; ok && seen {
			t.twice = name
		} else if ok {
			if t.index[c] = i; c < maxTokensColumn {
				required++
			}
		}
	}
	return required == int(maxTokensColumn)
}

func (t *table) line() int {
	n, _ := t.FieldPos(0)
	return n
}

func (t *table) cell(cells []string, c column) string {
	if i, ok := t.index[c]; ok && i < len(cells) {
		return strings.TrimSpace(cells[i])
	}
	return ""
}

func parseCSV(data []byte) ([]Arrival, error) {
	t, err := findHeader(data)
	if err != nil {
		return nil, err
	}
	var arrivals []Arrival
	var stamps []stamp
	for {
		cells, err := t.row()
		switch {
		case errors.Is(err, io.EOF):
			return arrivals, setTimes(arrivals, stamps)
		case errors.Is(err, errLongRow):
			return nil, fmt.Errorf("line %d: %w", t.line(), err)
		case err != nil:
			return nil, err
		case blank(cells) || slices.Equal(cells, t.header):
			continue
		case len(arrivals) == MaxRows:
			return nil, errTooLarge
		}
		a, err := t.arrival(cells)
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", t.line(), err)
		}
		arrivals, stamps = append(arrivals, a), append(stamps, stamp{t.line(), t.cell(cells, timeColumn)})
	}
}

func blank(cells []string) bool { return strings.TrimSpace(strings.Join(cells, "")) == "" }

func (t *table) arrival(cells []string) (Arrival, error) {
	if len(cells) > len(t.header) && !blank(cells[len(t.header):]) {
		return Arrival{}, fmt.Errorf("%.60q has %d cells, and the header has %d; quote a value that holds a %q",
			strings.Join(cells, string(t.Comma)), len(cells), len(t.header), t.Comma)
	}
	a := Arrival{Model: t.cell(cells, modelColumn), Class: t.cell(cells, classColumn), Key: t.cell(cells, keyColumn), Outcome: Answered}
	for i, to := range []*int{&a.Prompt, &a.Output, &a.MaxTokens} {
		c := promptColumn + column(i)
		text := t.cell(cells, c)
		if c == maxTokensColumn && text == "" {
			continue
		}
		var ok bool
		if *to, ok = count(text); !ok {
			return a, fmt.Errorf("%s is %.40q, which is not a whole number from 0 to %d; correct or delete the line",
				strings.TrimSpace(t.header[t.index[c]]), text, MaxTokens)
		}
	}
	return a, nil
}

// count also reads a whole number as a spreadsheet shows it: 1,200 or 1.200 or 1 200, 1200.00, 1.2E+03.
// A count has no fraction, so three digits after a mark are thousands. Only 12.000 could be either.
func count(text string) (int, bool) {
	n, err := strconv.Atoi(text)
	if f, ok := number(text); ok && f <= MaxTokens && f == math.Trunc(f) && strings.ContainsAny(text, "eE") {
		return int(f), true
	}
	if err != nil {
		shown := shownCount().FindStringSubmatch(text)
		if shown == nil || shown[2] == ".000" && shown[3] == "" {
			return 0, false
		}
		n, err = strconv.Atoi(strings.Map(letter, shown[1]))
	}
	return n, err == nil && n >= 0 && n <= MaxTokens
}

var shownCount = lazy.Regexp(`^([1-9]\d{0,2}((?:[,.'’ \x{a0}\x{202f}]\d{3})+)|\d+)([.,]00?)?$`)
