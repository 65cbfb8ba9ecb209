// Package cli is the command line: flags in, tables or JSON out.
package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"syscall"

	"github.com/spf13/cobra"

	"drayman/internal/admin"
	"drayman/internal/api"
	"drayman/internal/text/suggest"
)

// Exit statuses.
const (
	exitFailure  = 1
	exitWrongUse = 2
	exitCheck    = 3
)

// errCheckFailed ends a command that has already shown why its check failed.
var errCheckFailed = errors.New("check failed")

// wrongUse is an error in the command line that only the command itself could see.
type wrongUse struct{ error }

// env is what every command shares.
type env struct {
	stdout, stderr io.Writer
	file, stateDir string
	server, listen string
	json           bool
	// began says that the command line was accepted, so that an error is no longer the user's typing.
	began bool
	// warnedOfFile says that the user knows that the running server has another configuration file.
	warnedOfFile bool
}

// Main runs a command line and returns the exit status.
func Main(args []string, stdout, stderr io.Writer) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	// After the first signal the next one has its usual effect.
	defer context.AfterFunc(ctx, stop)()

	e := &env{stdout: stdout, stderr: stderr}
	root := e.root()
	e.completeIfAsked(root, args)
	root.SetArgs(args)
	root.SetOut(stdout)
	root.SetErr(stderr)
	cmd, err := root.ExecuteContextC(ctx)
	_, misused := errors.AsType[wrongUse](err)
	switch {
	case err == nil:
		return 0
	case errors.Is(err, errCheckFailed):
		return exitCheck
	case misused || !e.began:
		fmt.Fprintf(stderr, "drayman: %v\nSee `%s --help`.\n", err, cmd.CommandPath())
		return exitWrongUse
	case ctx.Err() != nil && errors.Is(err, context.Canceled):
		fmt.Fprintln(stderr, "drayman: interrupted")
	default:
		fmt.Fprintf(stderr, "drayman: %v\n", err)
	}
	return exitFailure
}

// Root returns the tree of commands, from which the manual's reference is generated.
func Root() *cobra.Command {
	return new(env).root()
}

func (e *env) root() *cobra.Command {
	root := group(&cobra.Command{
		Use:   "drayman",
		Short: "Serve many AI models behind one port, within a memory budget",
		Example: "  drayman run hf:HuggingFaceTB/SmolLM2-135M-Instruct\n" +
			"  drayman ps",
		Version:          currentVersion().Version,
		SilenceErrors:    true,
		SilenceUsage:     true,
		PersistentPreRun: func(*cobra.Command, []string) { e.began = true },
	})
	flags := root.PersistentFlags()
	flags.StringVarP(&e.file, "file", "f", "", "configuration `FILE` (default ./drayman.yaml, then the user's config folder)")
	flags.StringVar(&e.stateDir, "state-dir", "", "state folder `DIR` (default: the file's state_dir, then the user's state folder)")
	root.AddCommand(e.runCommand(), e.serve(), e.stop(), e.pull(), e.engine(), e.check(), e.ps(), e.load(), e.unload(), e.cache(), e.logs(), e.jobs(), e.simulate(),
		e.bench(), e.recipe(), e.tune(), e.inspect(), e.campaign(), e.importCommand(), e.fleetCommand(), e.storeCommand(), e.launchCommand(), e.version())
	root.AddCommand(e.list(), e.showCommand(), e.rm(), e.prune())
	return root
}

// group makes a command that only holds others, and refuses a word that is none of them.
func group(cmd *cobra.Command) *cobra.Command {
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			return nil
		}
		var names []string
		for _, sub := range cmd.Commands() {
			if slices.Contains(sub.SuggestFor, args[0]) {
				return fmt.Errorf("there is no command %q (did you mean %q?)", args[0], sub.Name())
			}
			names = append(names, sub.Name())
		}
		return fmt.Errorf("there is no command %q%s", args[0], suggest.Hint(args[0], names))
	}
	// After a mistyped command its flags are unknown too, but the word is the mistake. Subcommands inherit this function.
	cmd.SetFlagErrorFunc(func(failed *cobra.Command, err error) error {
		if failed != cmd {
			return err
		}
		return cmp.Or(cmd.ValidateArgs(cmd.Flags().Args()), err)
	})
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	return cmd
}

// needs requires at least one argument, and says what it is.
func needs(what string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			return fmt.Errorf("`%s` needs %s", cmd.CommandPath(), what)
		}
		return nil
	}
}

// withJSON gives a command the --json flag.
func (e *env) withJSON(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().BoolVar(&e.json, "json", false, "print JSON")
	return cmd
}

// onServer makes a command that talks to the running server.
func (e *env) onServer(cmd *cobra.Command, run func(context.Context, admin.Client, []string) error) *cobra.Command {
	cmd.Flags().StringVar(&e.server, "server", "", "`URL` of the server, with its key in $"+api.KeyVar+" (default: the one using the state folder)")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		server, err := e.connect()
		if err != nil {
			return err
		}
		return run(cmd.Context(), server, args)
	}
	return e.withJSON(cmd)
}
