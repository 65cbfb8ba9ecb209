// Package termchat is the chat of `drayman run`. It is an ordinary client of a server's chat completions.
//
// Only the text of replies goes to standard output. Reasoning, waits and notes go to standard error.
package termchat

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"drayman/internal/admin"
	"drayman/internal/core/chat"
	"drayman/internal/core/launch"
	"drayman/internal/core/reason"
	"drayman/internal/text/phrase"
)

// Model is a model on a running server.
type Model struct {
	Name   string
	Server admin.Client
}

// Options are what a chat needs of its command.
type Options struct {
	Settings       Settings
	Stdout, Stderr io.Writer
	// Serve returns once a server serves the named model. It may pull the model and start the server.
	Serve func(ctx context.Context, name string) (Model, error)
	// History is the file that keeps typed messages for later chats.
	History string
}

// session is one conversation with one model at a time.
type session struct {
	Options
	model   Model
	context int // the most tokens that a request can have; zero if unknown
	past    conversation
	screen  *screen
	history *history
}

func newSession(ctx context.Context, o Options, model string) (*session, error) {
	s := &session{Options: o, screen: newScreen(o.Stdout, o.Stderr)}
	return s, s.use(ctx, model)
}

// use makes the named model the one that answers.
func (s *session) use(ctx context.Context, name string) error {
	model, err := s.Serve(ctx, name)
	if err != nil {
		return err
	}
	entry, err := model.Server.Model(ctx, model.Name)
	if err != nil {
		return err
	}
	if entry.Kind != launch.Unknown && !entry.Kind.Serves(launch.Chat) {
		return fmt.Errorf("%s is a model of the kind %q, so it cannot chat; the server offers it through the API under that name", model.Name, entry.Kind)
	}
	s.model, s.context = model, entry.Context
	return nil
}

// Answer prints the reply to one prompt. With asJSON it prints one object when the reply is whole.
func Answer(ctx context.Context, o Options, model, prompt string, asJSON bool) error {
	stdout := o.Stdout
	if asJSON {
		o.Stdout, o.Settings.HideThinking = io.Discard, true
	}
	s, err := newSession(ctx, o, model)
	if err != nil {
		return err
	}
	r, err := s.say(ctx, prompt)
	if err != nil || !asJSON {
		return err
	}
	return json.NewEncoder(stdout).Encode(map[string]any{
		"model": s.model.Name, "text": string(r.Text), "reasoning": string(r.Reasoning), "finish_reason": r.Reason,
		"prompt_tokens": r.usage.Prompt, "completion_tokens": r.usage.Output,
	})
}

// Chat reads messages from the terminal and prints their replies, until the user leaves.
func Chat(ctx context.Context, o Options, model string) error {
	s, err := newSession(ctx, o, model)
	if err != nil {
		return err
	}
	// From here on, Ctrl-C ends only the reply or the command that is under way. Catching it in a channel that
	// nobody reads keeps it from ending the process between two of those.
	ignored := make(chan os.Signal, 1)
	signal.Notify(ignored, os.Interrupt)
	defer signal.Stop(ignored)
	ctx, stop := signal.NotifyContext(context.WithoutCancel(ctx), syscall.SIGTERM)
	defer stop()

	s.history = openHistory(o.History)
	input, err := newInput(o.Stdout, o.Stderr, s.history)
	if err != nil {
		return err
	}
	defer input.close()
	s.greet(ctx)
	for {
		message, err := input.read(ctx)
		switch {
		case errors.Is(err, errInterrupted):
			s.screen.note("Press Ctrl-D or type /bye to leave.")
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		case s.handle(ctx, message):
			return nil
		}
	}
}

// handle carries out a message or a command, and reports whether the user wants to leave. A failure is shown, and
// leaves the conversation as it was.
func (s *session) handle(ctx context.Context, message string) (leave bool) {
	if strings.TrimSpace(message) == "" {
		return false
	}
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt)
	defer stop()
	var err error
	if name, rest, ok := parseCommand(message); ok {
		err = s.command(ctx, name, rest)
	} else {
		err = s.converse(ctx, unquote(message))
	}
	switch {
	case errors.Is(err, errLeave):
		return true
	case err != nil && ctx.Err() != nil:
		s.screen.note("Stopped.")
	case err != nil:
		s.screen.fail(err)
	}
	s.screen.blankLine()
	return false
}

// greet names the model, and has it loaded while the user types. A failure to load shows at the first message.
func (s *session) greet(ctx context.Context) {
	s.screen.note("Chatting with %s. Type /? for help, and Ctrl-D to leave.", s.model.Name)
	// A load on request counts as interactive work, which a chat as NAME@batch must not be.
	if model := s.model; !strings.Contains(model.Name, "@") {
		go func() { _, _ = model.Server.Load(context.WithoutCancel(ctx), model.Name) }()
	}
}

// converse is say in a chat that may have been open for long, so that its server may have gone.
func (s *session) converse(ctx context.Context, prompt string) error {
	entry, err := s.model.Server.Model(ctx, s.model.Name)
	if err == nil {
		s.context = entry.Context
	} else if admin.NotRunning(err) {
		err = s.use(ctx, s.model.Name)
	}
	if err != nil {
		return err
	}
	_, err = s.say(ctx, prompt)
	return err
}

// say sends a message and shows its reply. When the conversation has outgrown the context, it leaves out the oldest
// exchanges. They are forgotten only once the model has said something, so a message that fails costs nothing.
func (s *session) say(ctx context.Context, prompt string) (reply, error) {
	kept := s.past
	if kept.crowds(s.context, prompt) {
		kept = kept.withoutOlderHalf()
	}
	r, err := s.ask(ctx, kept, prompt)
	for tooLong(err) && len(r.Text) == 0 && len(kept.exchanges) > 0 {
		kept = kept.withoutOlderHalf()
		r, err = s.ask(ctx, kept, prompt)
	}
	s.screen.endReply()
	if err == nil || len(r.Text) > 0 {
		if dropped := len(s.past.exchanges) - len(kept.exchanges); dropped > 0 {
			s.screen.note("The conversation has outgrown the model's context, so the model no longer sees its oldest %s.", phrase.Count(dropped, "exchange"))
		}
		s.past = kept.with(exchange{prompt, string(r.Text)}, r.usage)
	}
	if err != nil {
		return r, err
	}
	s.report(r)
	return r, s.screen.err
}

func tooLong(err error) bool {
	return err != nil && reason.Of(err, reason.Internal).Code == reason.ContextExceeded
}

// report says why a reply ended early, and gives its figures if they were asked for.
func (s *session) report(r reply) {
	if r.Reason == chat.Length {
		if limit := s.Settings.maxTokens(); limit > 0 && (r.usage.Output == 0 || r.usage.Output >= limit) {
			s.screen.note("The reply was cut at its limit of %s.", phrase.Count(limit, "token"))
		} else {
			s.screen.note("The reply was cut, because the context is full or the server limits its length.")
		}
	}
	if s.Settings.Verbose {
		s.screen.note("%s", r.figures())
	}
}
