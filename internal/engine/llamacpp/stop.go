package llamacpp

import (
	"strings"

	"github.com/tidwall/gjson"

	"drayman/internal/chat"
)

// stopFilter ends a reply's text at a stop string. It takes that over from llama-server for callers that have to
// be told which string it was, since a chat completion does not say.
type stopFilter struct {
	Held    string // text that may be the start of a stop string
	Matched string // once set, only the finish passes
}

func (f *stopFilter) filter(events []chat.Event, stops []gjson.Result) (out []chat.Event) {
	for _, e := range events {
		switch {
		case f.Matched != "" && e.Kind == chat.Finish:
			e.Reason, e.Stop = chat.Stopped, f.Matched
		case f.Matched != "":
			continue
		case e.Kind == chat.Text:
			if e.Text = f.pass(f.Held+e.Text, stops); e.Text == "" {
				continue
			}
		case f.Held != "":
			out, f.Held = append(out, chat.Event{Kind: chat.Text, Text: f.Held}), ""
		}
		out = append(out, e)
	}
	return out
}

// pass returns the start of a text that is sure to come before any stop string.
func (f *stopFilter) pass(text string, stops []gjson.Result) string {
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
