package report

import (
	"bytes"
	"encoding/csv"
	"io"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"
)

var plainNumber = regexp.MustCompile(`^[-+]?\d+(\.\d+)?([eE][-+]?\d+)?%?$`)

// WriteCSV writes rows that a spreadsheet will not run: a cell that could be a formula gets an apostrophe
// before it. Numbers stay numbers. Text beyond ASCII brings a byte order mark, without which Excel garbles it.
func WriteCSV(w io.Writer, rows [][]string) error {
	var out bytes.Buffer
	table := csv.NewWriter(&out)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = inert(cell)
		}
		if err := table.Write(cells); err != nil {
			return err
		}
	}
	table.Flush()
	text := out.Bytes()
	if utf8.RuneCount(text) != len(text) {
		text = append([]byte("\ufeff"), text...)
	}
	_, err := w.Write(text)
	return err
}

// formula matches the start of a formula wherever a cell could begin. Some
// locales split a line at semicolons, even inside quotes.
var formula = regexp.MustCompile(`(^|[;\n])([\s\p{Z}"]*[-=+@＝＋－＠])`)

func inert(cell string) string {
	if plainNumber.MatchString(cell) {
		return cell
	}
	return formula.ReplaceAllString(printable(cell), "$1'$2")
}

// printable turns control characters, but for the line feed, into spaces.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if r != '\n' && unicode.IsControl(r) || r == 0xfffe || r == 0xffff {
			return ' '
		}
		return r
	}, text)
}
