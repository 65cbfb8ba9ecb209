package trace

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/tidwall/gjson"

	"drayman/internal/text/textfile"
)

// titleOfJSON returns how many lines stand above the first JSON object, if the start of a file has one.
func titleOfJSON(start []byte) (lines int, isJSON bool) {
	filled := 0
	for line := range bytes.Lines(start) {
		line = bytes.TrimSpace(line)
		if bytes.HasPrefix(line, []byte("{")) {
			return lines, true
		}
		lines++
		filled += min(len(line), 1)
		if filled > textfile.TitleLines {
			break
		}
	}
	return 0, false
}

// readJSON reads a file with one object on each line: the server's record, or a trace such as Mooncake's.
func (r *reader) readJSON(in *bufio.Reader, title int) error {
	var read func(number int, text []byte) error
	for number := 1; ; number++ {
		text, err := in.ReadSlice('\n')
		if errors.Is(err, bufio.ErrBufferFull) {
			return fmt.Errorf("line %d: %w", number, errLongRow)
		} else if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		if trimmed := bytes.TrimSpace(text); number > title && len(trimmed) > 0 && !isFence(string(trimmed[:min(len(trimmed), 3)])) {
			if read == nil {
				read = r.readerOfLines(text)
			}
			if err := read(number, text); err != nil {
				return err
			}
		}
		if err != nil {
			return nil //nolint:nilerr // the file has ended
		}
	}
}

// readerOfLines tells the server's record from other traces by the first line.
func (r *reader) readerOfLines(first []byte) func(number int, text []byte) error {
	if r.inStateFolder || gjson.GetBytes(first, "v").Exists() {
		return r.addRecorded
	}
	// Every line repeats the keys, and working out their columns takes longer than all the rest.
	known := map[string]column{}
	return func(number int, text []byte) error {
		object := gjson.ParseBytes(text)
		if !object.IsObject() || !gjson.ValidBytes(text) {
			return fmt.Errorf("line %d, %.60q, is not a whole JSON object; put one request on each line, as `jq -c` does, and delete a line that was cut off",
				number, bytes.TrimSpace(text))
		}
		var names, values cells
		for key, value := range object.ForEach {
			c, ok := known[key.Str]
			if !ok {
				c, ok = columnNamed(key.Str)
			}
			if !ok {
				continue
			}
			if len(known) < 4*int(columns) {
				known[key.Str] = c
			}
			if names[c] != "" {
				return fmt.Errorf("line %d: key %.40q repeats an earlier one; remove one of the two", number, key.Str)
			}
			names[c], values[c] = key.Str, strings.TrimSpace(value.String())
		}
		if !names.complete() {
			return fmt.Errorf("line %d, %.60q, lacks one of the keys %s; correct or delete the line", number, bytes.TrimSpace(text), neededColumns)
		}
		if r.clock == nil {
			r.begin(names, ',')
		}
		return r.addRow(number, &values)
	}
}
