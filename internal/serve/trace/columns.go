package trace

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"unicode"
)

// column is a column of a CSV file, or a key of a JSON line.
type column int

const (
	timeColumn column = iota
	promptColumn
	outputColumn
	maxTokensColumn // from here on they are optional
	modelColumn
	classColumn
	keyColumn
	sessionColumn
	blocksColumn
	columns
)

const neededColumns = "TIMESTAMP (or time), ContextTokens (or prompt_tokens, input_length, Request tokens) and " +
	"GeneratedTokens (or output_tokens, output_length, Response tokens)"

// plainName is a column's name without case, spaces and punctuation.
func plainName(name string) string { return strings.Map(letter, name) }

func letter(r rune) rune {
	if unicode.IsLetter(r) || unicode.IsDigit(r) {
		return unicode.ToLower(r)
	}
	return -1
}

// timeName is the plain name of the time's column, which may end in a unit.
var timeName = regexp.MustCompile(`^(?:timestamp|time|arrivaltime|arrival|offset)(?:in)?(.*)$`)

func columnNamed(name string) (column, bool) {
	switch plainName(name) {
	case "contexttokens", "prompttokens", "inputtokens", "inputlength", "requesttokens":
		return promptColumn, true
	case "generatedtokens", "outputtokens", "completiontokens", "outputlength", "responsetokens":
		return outputColumn, true
	case "maxtokens":
		return maxTokensColumn, true
	case "model":
		return modelColumn, true
	case "class":
		return classColumn, true
	case "key":
		return keyColumn, true
	case "sessionid":
		return sessionColumn, true
	case "hashids":
		return blocksColumn, true
	case "timestamp", "time", "arrivaltime", "arrival":
		return timeColumn, true
	}
	return timeColumn, unitInName(name) != 0
}

// unitInName returns the unit of a column such as time_ms or "Time (s)", or zero.
func unitInName(name string) Unit {
	m := timeName.FindStringSubmatch(plainName(name))
	if m == nil {
		return 0
	}
	unit, _ := ParseUnit(m[1])
	return unit
}

// cells has a text for each column: a header's names, or a row's values. What the file lacks is empty.
type cells [columns]string

// complete reports whether a header has the columns that every trace needs.
func (names *cells) complete() bool {
	return names[timeColumn] != "" && names[promptColumn] != "" && names[outputColumn] != ""
}

// isMooncake reports whether a header is that of Mooncake's traces, whose times are milliseconds.
func (names *cells) isMooncake() bool {
	return plainName(names[promptColumn]) == "inputlength" && names[blocksColumn] != ""
}

// isBurstGPT reports whether a header is that of BurstGPT's traces, whose times are seconds.
func (names *cells) isBurstGPT() bool {
	return plainName(names[promptColumn]) == "requesttokens" && plainName(names[outputColumn]) == "responsetokens" && names[modelColumn] != ""
}

// arrival reads a row under this header, but for its time and its prefix.
func (names *cells) arrival(values *cells) (Arrival, error) {
	a := Arrival{Model: values[modelColumn], Class: values[classColumn], Key: values[keyColumn], Outcome: Answered}
	for i, to := range []*int{&a.Prompt, &a.Output, &a.MaxTokens} {
		c := promptColumn + column(i)
		if c == maxTokensColumn && values[c] == "" {
			continue
		}
		n, ok := count(values[c])
		if !ok {
			return a, fmt.Errorf("%s is %.40q, which is not a whole number from 0 to %d; correct or delete the line", names[c], values[c], MaxTokens)
		}
		*to = n
	}
	return a, nil
}

// count also reads a whole number as a spreadsheet shows it: 1,200 or 1.200 or 1 200, 1200.00, 1.2E+03.
// A count has no fraction, so three digits after a mark are thousands. Only 12.000 could be either.
func count(text string) (int, bool) {
	n, err := strconv.Atoi(text)
	if err != nil {
		if f, ok := number(text); ok && f <= MaxTokens && f == math.Trunc(f) && strings.ContainsAny(text, "eE") {
			return int(f), true
		}
		shown := shownCount.FindStringSubmatch(text)
		if shown == nil || shown[2] == ".000" && shown[3] == "" {
			return 0, false
		}
		n, err = strconv.Atoi(strings.Map(letter, shown[1]))
	}
	return n, err == nil && n >= 0 && n <= MaxTokens
}

var shownCount = regexp.MustCompile(`^([1-9]\d{0,2}((?:[,.'’ \x{a0}\x{202f}]\d{3})+)|\d+)([.,]00?)?$`)
