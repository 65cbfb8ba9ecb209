package termchat

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"

	"drayman/internal/text/phrase"
	"drayman/internal/text/suggest"
)

// errLeave ends the chat.
var errLeave = errors.New("leave the chat")

var commandNames = []string{"/bye", "/clear", "/help", "/load", "/set", "/show"}

const help = `/clear                       Forget the conversation
/load MODEL                  Go on with another model, pulling it if need be
/show                        Show the model, the size of the conversation and the settings
/set system TEXT             Set the system message
/set parameter NAME VALUE    Set temperature, seed, max_tokens, stop, ...
/set think [LEVEL], nothink  Turn reasoning on (low, medium or high) or off
/set format json, noformat   Allow only JSON in replies, or any text
/set verbose, quiet          Show or hide each reply's tokens and speed
/set nohistory, history      Stop or resume saving what you type
/bye                         Leave, as Ctrl-D does

Ctrl-C stops a reply. Up and Ctrl-R bring back earlier messages.
For several lines, paste them, press Alt-Enter, or begin and end with """.`

// firstWord splits text after its first word.
func firstWord(text string) (word, rest string) {
	text = strings.TrimSpace(text)
	if end := strings.IndexFunc(text, unicode.IsSpace); end >= 0 {
		return text[:end], strings.TrimSpace(text[end:])
	}
	return text, ""
}

// parseCommand tells a command from a message that only begins with a slash, as a path or a comment in code does.
func parseCommand(message string) (name, rest string, ok bool) {
	name, rest = firstWord(message)
	name = strings.ToLower(name)
	word, slashed := strings.CutPrefix(name, "/")
	return name, rest, slashed && (word == "?" || strings.TrimFunc(word, unicode.IsLetter) == "")
}

func (s *session) command(ctx context.Context, name, rest string) error {
	switch name {
	case "/bye", "/exit", "/quit":
		return errLeave
	case "/", "/?", "/help":
		s.screen.print(help)
	case "/clear":
		s.past = conversation{}
		s.screen.note("The conversation is forgotten.")
	case "/load":
		return s.load(ctx, rest)
	case "/set":
		return s.set(rest)
	case "/show":
		s.screen.print(s.describe())
	default:
		return fmt.Errorf(`there is no command %s%s; /? lists them. To send it as a message, put """ before and after it`, name, suggest.Hint(name, commandNames))
	}
	return nil
}

func (s *session) load(ctx context.Context, name string) error {
	if name == "" {
		return errors.New("/load needs a model; `drayman list` shows them")
	}
	if err := s.use(ctx, name); err != nil {
		return err
	}
	s.greet(ctx)
	if len(s.past.exchanges) > 0 {
		s.screen.note("It sees the conversation so far; /clear forgets that.")
	}
	return nil
}

func (s *session) set(words string) (err error) {
	name, value := firstWord(words)
	name = strings.ToLower(name)
	switch name {
	case "system":
		s.Settings.System = unquote(value)
	case "parameter":
		fields := strings.Fields(value)
		if len(fields) < 2 {
			return errors.New("give a name and a value, as in /set parameter temperature 0.2")
		}
		err = s.Settings.SetParameter(fields[0], fields[1:]...)
	case "think":
		err = s.Settings.SetThink(value)
	case "nothink":
		err = s.Settings.SetThink("false")
	case "format":
		if value == "" {
			return errors.New("name the format, as in /set format json")
		}
		err = s.Settings.SetFormat(value)
	case "noformat":
		err = s.Settings.SetFormat("")
	case "verbose", "quiet":
		s.Settings.Verbose = name == "verbose"
	case "history", "nohistory":
		s.history.unsaved = name == "nohistory"
	default:
		return fmt.Errorf("/set has no setting %q; /? lists them", name)
	}
	if err == nil {
		s.screen.note("Set %s.", name)
	}
	return err
}

// describe is the answer to /show.
func (s *session) describe() string {
	var lines []string
	add := func(name string, value any) { lines = append(lines, fmt.Sprintf("%-17s %s", name, value)) }
	add("model", s.model.Name)
	size := fmt.Sprintf("%s, about %s", phrase.Count(len(s.past.exchanges), "exchange"), phrase.Count(s.past.tokens, "token"))
	if s.context > 0 {
		size += fmt.Sprintf(" of at most %d", s.context)
	}
	add("conversation", size)
	if s.Settings.System != "" {
		add("system", s.Settings.System)
	}
	if s.Settings.effort != "" {
		add("think", s.Settings.effort)
	}
	if s.Settings.jsonOnly {
		add("format", "json")
	}
	for _, name := range slices.Sorted(maps.Keys(s.Settings.parameters)) {
		add(name, s.Settings.parameters[name])
	}
	return strings.Join(lines, "\n")
}
