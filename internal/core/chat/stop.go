package chat

import (
	"strings"

	"github.com/tidwall/gjson"
)

// StopFilter ends a reply's text at a stop string. An engine uses it instead of the worker's own matching if the caller
// must be told which string matched, or if text that the worker holds back would be lost in an interruption.
type StopFilter struct {
	Held    string // text that may be the start of a stop string
	Matched string // the stop string that was found; after it, only Finish events pass
}

// Filter returns the events that are sure to come before any stop string.
func (f *StopFilter) Filter(events []Event, stops []gjson.Result) (out []Event) {
	for _, e := range events {
		switch {
		case f.Matched != "" && e.Kind == Finish:
			e.Reason, e.Stop = Stopped, f.Matched
		case f.Matched != "":
			continue
		case e.Kind == Text:
			e.Text = f.pass(f.Held+e.Text, stops)
			if e.Text == "" {
				continue
			}
		case f.Held != "":
			out, f.Held = append(out, Event{Kind: Text, Text: f.Held}), ""
		}
		out = append(out, e)
	}
	return out
}

// pass returns the start of a text that is sure to come before any stop string.
func (f *StopFilter) pass(text string, stops []gjson.Result) string {
	match, partial := len(text), len(text)
	for _, stop := range stops {
		if at := strings.Index(text, stop.Str); stop.Str != "" && at >= 0 && at < match {
			match, f.Matched = at, stop.Str
		}
		for at := max(len(text)-len(stop.Str), 0); at < partial; at++ {
			if strings.HasPrefix(stop.Str, text[at:]) {
				partial = at
			}
		}
	}
	if f.Matched != "" {
		f.Held = ""
		return text[:match]
	}
	f.Held = text[partial:]
	return text[:partial]
}
