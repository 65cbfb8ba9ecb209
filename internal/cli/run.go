package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"drayman/internal/cli/termchat"
	"drayman/internal/text/size"
	"drayman/internal/text/textfile"
)

const (
	// mostPiped is the size of the largest input, which is also a server's default limit for a request.
	mostPiped = 64 * size.MiB
	// pipePatience is how long standard input may stay open before `run` says that it waits for that.
	pipePatience = 3 * time.Second
)

// runFlags are those flags of `run` that have to be checked.
type runFlags struct {
	think, format string
	parameters    []string
}

func (e *env) runCommand() *cobra.Command {
	var settings termchat.Settings
	var given runFlags
	cmd := &cobra.Command{
		Use:        "run MODEL [PROMPT]",
		SuggestFor: []string{"chat", "ask"},
		Short:      "Chat with a model, pulling it and starting a server if need be",
		Long: "Chat with a model in the terminal. With a PROMPT or piped input, print one reply and exit.\n" +
			"MODEL is a name that `drayman list` shows, or a source such as hf:ORG/REPO. If no server is running, one is\n" +
			"started, and stays in the background until `drayman stop`.",
		Example: "  drayman run hf:HuggingFaceTB/SmolLM2-135M-Instruct\n" +
			"  git diff | drayman run smollm2-135m-instruct \"Write a commit message for this\"",
		Args: needs("a model, as in `drayman run hf:HuggingFaceTB/SmolLM2-135M-Instruct`; `drayman list` shows those at hand"),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := given.apply(&settings); err != nil {
				return wrongUse{err}
			}
			return e.chat(cmd.Context(), settings, args[0], args[1:])
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&settings.System, "system", "", "the system message, as `TEXT`")
	flags.StringArrayVarP(&given.parameters, "parameter", "p", nil, "a sampling parameter as `NAME=VALUE`, such as temperature=0 or max_tokens=200")
	flags.StringVar(&given.think, "think", "", "turn reasoning on, or give a `LEVEL`: false, low, medium or high (default: the model's own way)")
	flags.Lookup("think").NoOptDefVal = "true"
	flags.BoolVar(&settings.HideThinking, "hidethinking", false, "do not show the model's reasoning")
	flags.StringVar(&given.format, "format", "", "with the `FORMAT` json, the model writes only JSON")
	flags.BoolVarP(&settings.Verbose, "verbose", "v", false, "show each reply's tokens and speed")
	return e.withJSON(e.withServer(cmd))
}

func (f runFlags) apply(settings *termchat.Settings) error {
	if f.think != "" {
		if err := settings.SetThink(f.think); err != nil {
			return err
		}
	}
	for _, parameter := range f.parameters {
		name, value, found := strings.Cut(parameter, "=")
		if !found {
			return fmt.Errorf("--parameter takes NAME=VALUE, such as temperature=0, not %.40q", parameter)
		}
		if err := settings.SetParameter(name, value); err != nil {
			return err
		}
	}
	return settings.SetFormat(f.format)
}

// chat converses if the user is at a terminal and gave no prompt, and otherwise prints one reply.
func (e *env) chat(ctx context.Context, settings termchat.Settings, model string, words []string) error {
	if strings.TrimSpace(model) == "" {
		return wrongUse{errors.New("the model's name is empty; `drayman list` shows the names")}
	}
	o := termchat.Options{Settings: settings, Stdout: e.stdout, Stderr: e.stderr}
	o.Serve = func(ctx context.Context, name string) (termchat.Model, error) {
		m, err := e.serveModel(ctx, name)
		return termchat.Model{Name: m.Name, Server: m.Server}, err
	}
	if len(words) == 0 && termchat.IsTerminal(os.Stdin) && !e.json {
		stateDir, err := e.stateFolder()
		if err != nil {
			return err
		}
		o.History = filepath.Join(stateDir, "history.jsonl")
		return termchat.Chat(ctx, o, model)
	}
	piped, err := e.readPiped(ctx)
	if err != nil {
		return err
	}
	prompt := strings.Trim(strings.TrimRight(piped, "\n")+"\n\n"+strings.Join(words, " "), "\n")
	if strings.TrimSpace(prompt) == "" {
		return wrongUse{errors.New("there is nothing to ask: give a PROMPT or pipe text in. A chat needs a terminal, and no --json")}
	}
	return termchat.Answer(ctx, o, model, prompt, e.json)
}

// readPiped returns all of standard input, or nothing if that is a terminal.
func (e *env) readPiped(ctx context.Context) (string, error) {
	if termchat.IsTerminal(os.Stdin) {
		return "", nil
	}
	var text []byte
	done := make(chan error, 1)
	go func() {
		var err error
		text, err = textfile.ReadProse("standard input", os.Stdin, mostPiped)
		done <- err
	}()
	slow := time.After(pipePatience)
	for {
		select {
		case err := <-done:
			if errors.Is(err, textfile.ErrEmpty) {
				return "", nil
			}
			return string(text), err
		case <-slow:
			fmt.Fprintln(e.stderr, "Waiting for the end of standard input. If nothing is to be piped in, add </dev/null.")
		case <-ctx.Done():
			return "", ctx.Err()
		}
	}
}
