package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"drayman/internal/admin"
	"drayman/internal/config"
	"drayman/internal/core/receipt"
	"drayman/internal/serve/statedir"
	"drayman/internal/text/phrase"
	"drayman/internal/text/size"
	"drayman/internal/tools/inspect/capture"
	"drayman/internal/tools/rig/lend"
)

// mostChanges bounds the list for people: another version of a Python engine differs in thousands of files.
const mostChanges = 40

type inspectFlags struct {
	capture.Options
	from, against, format string
}

// inspection is what --json prints. It can be read back as a receipt.
type inspection struct {
	capture.Result
	Findings   []receipt.Finding `json:"findings"`
	Comparison *comparison       `json:"comparison,omitempty"`
}

type comparison struct {
	Against string           `json:"against"`
	Drift   bool             `json:"drift"`
	Changes []receipt.Change `json:"changes"`
	Trend   string           `json:"trend,omitempty"`
}

func (e *env) inspect() *cobra.Command {
	var f inspectFlags
	cmd := &cobra.Command{
		Use:   "inspect [MODEL | --pid N | --container C | --from FILE]",
		Short: "Show what is really running, and whether it has drifted",
		Long: "Capture a receipt of a runtime: its memory limits and flags, and the hashes of its engine, libraries, template and weights. " +
			"Print what that shows, worst first. Without --probe it sends no inference request and loads no model.\n\n" +
			"Exit status 3 means that --against found drift, that --source or --probe did not pass, or that the subject restarted meanwhile.",
		Example: "  drayman inspect chat\n" +
			"  drayman inspect chat --json > good.json\n" +
			"  drayman inspect chat --against good.json\n" +
			"  sudo drayman inspect --container vllm --source ~/src/vllm\n" +
			"  drayman inspect --from today.json --against good.json",
		Args: func(cmd *cobra.Command, args []string) error { return e.checkInspect(cmd, args, &f) },
		RunE: func(cmd *cobra.Command, _ []string) error { return e.runInspect(cmd.Context(), f) },
	}
	flags := cmd.Flags()
	flags.IntVar(&f.PID, "pid", 0, "inspect process `N` and its descendants")
	flags.StringVar(&f.Container, "container", "", "inspect the Docker or Podman container of this `NAME` or id")
	flags.StringVar(&f.from, "from", "", "read a receipt of either schema from `FILE`, or with - from standard input")
	flags.StringVar(&f.against, "against", "", "say what differs from the receipt in `FILE`")
	flags.StringVar(&f.Source, "source", "", "compare the engine's files with a source tree or a manifest at `PATH`")
	flags.StringVar(&f.format, "format", "", "`FORMAT` of the output: text, json, or anvil for anvil-serving's schema (default text)")
	flags.BoolVar(&f.Rehash, "rehash", false, "read every file again, though it seems unchanged")
	flags.BoolVar(&f.Probe, "probe", false, "also send a request, to check the thinking budget against the reasoning markers")
	flags.StringVar(&f.Profiles, "profile", "", "`FILE` that extends the engines' profiles (default inspect.yaml beside the configuration)")
	flags.StringVar(&f.Socket, "socket", "", "`PATH` of the container engine's socket (default $DOCKER_HOST, then Docker's and Podman's usual ones)")
	flags.StringVar(&e.server, "server", "", "`URL` of the server that has MODEL (default: the one using the state folder)")
	return e.withJSON(cmd)
}

func (e *env) checkInspect(cmd *cobra.Command, args []string, f *inspectFlags) error {
	subjects := len(args)
	for _, name := range []string{"pid", "container", "from", "against", "source", "profile", "socket"} {
		if given := cmd.Flags().Changed(name); given && cmd.Flags().Lookup(name).Value.String() == "" {
			return fmt.Errorf("--%s is empty", name) // as after an unset variable, which must not pass for a clean comparison
		} else if given && (name == "pid" || name == "container" || name == "from") {
			subjects++
		}
	}
	if len(args) == 1 {
		f.Model = args[0]
	}
	f.format = strings.ToLower(f.format)
	if e.json {
		f.format = cmp.Or(f.format, "json")
	}
	f.format = cmp.Or(f.format, "text")
	switch {
	case subjects != 1, len(args) == 1 && f.Model == "":
		return errors.New("name one thing to inspect: a model, --pid N, --container NAME or --from FILE")
	case cmd.Flags().Changed("pid") && f.PID <= 0:
		return errors.New("--pid takes a process's id, which is above 0")
	case f.format != "text" && f.format != "json" && f.format != "anvil", e.json && f.format == "text":
		return fmt.Errorf("--format is json or anvil, or without --json also text; not %.40q", f.format)
	case f.from != "" && (f.Probe || f.Rehash || f.Profiles != ""):
		return errors.New("--probe, --rehash and --profile need something that runs, not --from")
	case f.from == "-" && f.against == "-":
		return errors.New("only one of --from and --against can read standard input")
	case f.Model != "" && f.Profiles != "":
		return errors.New("a model's profiles are in inspect.yaml beside its configuration, so that `expect` uses them too; move the file there")
	case f.Model != "" && f.Probe && f.Rehash:
		return errors.New("for a model, run --rehash and --probe one after the other")
	case e.server != "" && f.Model == "":
		return errors.New("--server goes with a model's name")
	case f.Socket != "" && f.Container == "":
		return errors.New("--socket goes with --container")
	}
	e.json = f.format != "text"
	if e.server != "" {
		_, err := admin.ConnectURL(e.server)
		return err
	}
	return nil
}

func readReceipt(name string) (*receipt.Receipt, error) {
	switch name {
	case "":
		return nil, nil
	case "-":
		return receipt.ReadFrom("standard input", os.Stdin)
	}
	return receipt.Read(name)
}

func (e *env) runInspect(ctx context.Context, f inspectFlags) error {
	// Files are read first, so that a wrong name costs no hashing.
	expected, err := readReceipt(f.against)
	if err == nil {
		f.From, err = readReceipt(f.from)
	}
	if err == nil && f.Source != "" {
		_, err = os.Stat(f.Source)
		if err != nil {
			err = fmt.Errorf("--source %s: %w; name a source tree or a manifest", f.Source, errors.Unwrap(err))
		}
	}
	if err != nil {
		return err
	}
	var out inspection
	out.Result, err = e.capture(ctx, f.Options)
	if err != nil {
		return err
	}
	out.Findings = receipt.Findings(out.Receipt)
	failed := out.Unstable != "" && f.From == nil || f.Source != "" && !out.Parity.Value().Holds() || f.Probe && !out.Probe.Value().Passed()
	if expected != nil {
		changes := append([]receipt.Change{}, receipt.Diff(expected, out.Receipt)...)
		out.Comparison = &comparison{f.against, len(receipt.Drift(changes)) > 0, changes, receipt.Trend(expected, out.Receipt)}
		failed = failed || out.Comparison.Drift
	}
	if f.format == "anvil" {
		err = e.show(out.Anvil(), nil)
		out.showVerdicts(e.stderr) // that schema has no place for them
	} else {
		err = e.show(out, func() { out.showFindings(e.stdout); out.showVerdicts(e.stdout) })
	}
	if err == nil && failed {
		return errCheckFailed
	}
	return err
}

func (e *env) capture(ctx context.Context, o capture.Options) (_ capture.Result, err error) {
	o.Stderr = e.stderr
	if o.From == nil && e.server == "" {
		o.ConfigPath, err = config.Find(e.file)
		if err == nil {
			o.StateDir, err = e.stateFolder()
		}
	}
	if err == nil && o.Probe && o.Model != "" {
		var lender *lend.Lender
		lender, err = e.lend()
		if err == nil {
			defer lender.Close()
			o.Lender = lender
		}
	}
	if err == nil && o.Model != "" && !o.Probe && (e.server != "" || statedir.Serving(o.StateDir)) {
		o.Server, err = e.connect()
	}
	if err != nil {
		return capture.Result{}, err
	}
	return capture.Run(ctx, o)
}

func (i inspection) showFindings(w io.Writer) {
	about := []string{strings.TrimSpace(i.Subject.Kind + " " + i.Subject.Name), strings.ReplaceAll(i.Identity.State, "_", " ")}
	if engine := strings.TrimSpace(i.Identity.Engine + " " + i.Identity.Version.Value()); engine != "" {
		about = append(about, engine)
	}
	if i.Subject.PID != 0 {
		about = append(about, fmt.Sprint("pid ", i.Subject.PID))
	}
	if i.Subject.Workers > 1 {
		about = append(about, fmt.Sprintf("the oldest of %d workers", i.Subject.Workers))
	}
	var files int
	var bytes int64
	for _, a := range i.Artifacts {
		if a.SHA256 != "" {
			files, bytes = files+1, bytes+a.Bytes
		}
	}
	fmt.Fprintf(w, "%s; files hashed: %d (%s)\n\n", phrase.Plain(strings.Join(about, ", ")), files, size.Format(bytes))
	for _, f := range i.Findings {
		level := string(f.Level)
		if f.Level == receipt.Critical || f.Level == receipt.Warning {
			level = strings.ToUpper(level)
		}
		fmt.Fprintf(w, "%-8s  %s\n", level, phrase.Plain(f.Text))
	}
}

func (i inspection) showVerdicts(w io.Writer) {
	if result, ok := i.Probe.Get(); ok {
		fmt.Fprintf(w, "\nProbe: %s (%s)\n", phrase.Plain(result.Detail), result.Verdict)
	} else if !i.Probe.IsZero() {
		fmt.Fprintf(w, "\nProbe: %s\n", phrase.Plain(i.Probe.String()))
	}
	c := i.Comparison
	if c == nil {
		return
	}
	switch drift := len(receipt.Drift(c.Changes)); {
	case drift > 0:
		fmt.Fprintf(w, "\nDRIFT from %s:\n", phrase.Plain(c.Against))
	case len(c.Changes) > 0:
		fmt.Fprintf(w, "\nNo drift from %s in what both receipts hold:\n", phrase.Plain(c.Against))
	default:
		fmt.Fprintf(w, "\nNo drift from %s.\n", phrase.Plain(c.Against))
	}
	for n, change := range c.Changes {
		if n == mostChanges {
			fmt.Fprintf(w, "  and %d more, which --json lists\n", len(c.Changes)-n)
			break
		}
		fmt.Fprintf(w, "  %s\n", phrase.Plain(change.String()))
	}
	if c.Trend != "" {
		fmt.Fprintln(w, c.Trend)
	}
}
