package cli

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"drayman/internal/api/certs"
	"drayman/internal/cli/agent"
	"drayman/internal/config"
	"drayman/internal/text/phrase"
)

type launchFlags struct {
	model, class string
	keepEnv      []string
}

func (e *env) launchCommand() *cobra.Command {
	var f launchFlags
	var chosen agent.Agent
	names := strings.Join(agent.Names(), ", ")
	cmd := &cobra.Command{
		Use:   "launch AGENT [-- ARG...]",
		Short: "Start a coding agent against drayman: " + names,
		Long: "Start a coding agent against drayman: " + names + ".\n\n" +
			"A server is started and the model is pulled if need be. The agent gets none of your cloud credentials,\n" +
			"and your settings for it are not changed. Arguments after -- go to the agent.",
		Example: "  drayman launch claude --model coder\n" +
			"  drayman launch codex --class background -- exec \"Fix the failing test\"",
		Args: func(cmd *cobra.Command, args []string) (err error) {
			if dash := cmd.ArgsLenAtDash(); dash >= 0 {
				args = args[:dash]
			}
			if len(args) == 0 {
				return fmt.Errorf("`drayman launch` needs an agent: %s", names)
			}
			if len(args) > 1 {
				return fmt.Errorf("put -- before the agent's own arguments, such as %q, and --model before a model", args[1])
			}
			chosen, err = agent.Named(args[0])
			return err
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			return e.launchAgent(cmd.Context(), chosen, f, args[1:])
		},
	}
	cmd.SetFlagErrorFunc(func(_ *cobra.Command, err error) error {
		return fmt.Errorf("%w; put -- before the agent's own flags", err)
	})
	flags := cmd.Flags()
	flags.StringVarP(&f.model, "model", "m", "", "the `MODEL`: a name, a source to pull, or a file (default: the only chat model)")
	flags.StringVar(&f.class, "class", "", "the `CLASS` of the agent's requests (default "+config.Batch+", which gives way to chats)")
	flags.StringSliceVar(&f.keepEnv, "keep-env", nil, "pass on the variable `NAME` even though it looks like a credential")
	return e.withServer(cmd)
}

// launchAgent replaces this process with the agent, so that the terminal, signals and the exit status are the agent's own.
func (e *env) launchAgent(ctx context.Context, a agent.Agent, f launchFlags, args []string) error {
	program, err := a.Program()
	if err != nil {
		return err
	}
	stateDir, err := e.stateFolder()
	if err != nil {
		return err
	}
	model, err := e.agentModel(ctx, f)
	if err != nil {
		return err
	}
	name, _, _ := strings.Cut(model.Name, "@")
	warning, err := a.CheckContext(name, model.Context)
	if err != nil {
		return err
	}
	command, err := a.Prepare(agent.Options{
		URL: model.Public.URL, Key: model.Public.Token, Authority: os.Getenv(certs.CAVar), Model: model.Name, Context: model.Context,
		Dir: filepath.Join(stateDir, "agents", a.Name), Args: args, Environ: os.Environ(), Keep: f.keepEnv,
	})
	if err != nil {
		return err
	}

	fmt.Fprintf(e.stderr, "Starting %s with %s at %s\n", a.Title, phrase.Plain(model.Name), model.Public.URL)
	if len(command.Withheld) > 0 {
		fmt.Fprintf(e.stderr, "Not passed on: %s (--keep-env NAME passes one on)\n", phrase.Plain(phrase.Some(command.Withheld, 6)))
	}
	if warning != "" {
		fmt.Fprintf(e.stderr, "warning: %s\n", warning)
	}
	if a.CallsTools && lacksTools(ctx, model) {
		fmt.Fprintf(e.stderr, "warning: the chat template of %s has no tools, so %s can answer but cannot read files or run commands; choose a model that supports tools\n",
			phrase.Plain(name), a.Title)
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	err = syscall.Exec(program, append([]string{program}, command.Args...), command.Env)
	return fmt.Errorf("start %s: %w", program, err)
}
