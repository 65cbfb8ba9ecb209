package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"drayman/internal/admin"
	"drayman/internal/config"
	"drayman/internal/text/phrase"
	"drayman/internal/text/progress"
	"drayman/internal/tools/campaign"
	"drayman/internal/tools/campaign/report"
	"drayman/internal/tools/campaign/runner"
	"drayman/internal/tools/rig/lend"
)

func (e *env) campaign() *cobra.Command {
	cmd := group(&cobra.Command{
		Use:   "campaign",
		Short: "Find out which models run on which hardware",
		Long: "Find out which models run on which hardware, without losing or repeating a submission.\n" +
			"A campaign file (default ./campaign.yaml) names sources, and may have a policy and targets.\n" +
			"Without targets, each model is validated on this machine:\n\n" +
			"  sources:\n" +
			"    - hf:HuggingFaceTB/SmolLM2-135M-Instruct\n" +
			"    - {search: hf, author: ORG, task: text-generation, limit: 20}\n" +
			"  policy: {max_size: 2GiB}\n\n" +
			"With `targets: fleet`, each kind of hardware among the nodes gives its own verdict.",
		Example: "  drayman campaign plan\n  drayman campaign run\n  drayman campaign report --html matrix.html",
	})
	cmd.AddCommand(e.campaignPlan(), e.campaignRun(), e.campaignStatus(), e.campaignReport(), e.campaignImport(), e.campaignExport())
	return cmd
}

// campaignCheck is the process in which a node of a fleet checks one model.
func (e *env) campaignCheck() *cobra.Command {
	return &cobra.Command{
		Use: runner.CheckCommand, Hidden: true, Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return runner.RunCheck(cmd.Context(), os.Stdin, e.stdout, campaignServer)
		},
	}
}

// withCampaign reads the campaign file before it opens anything, so that a wrong one changes nothing.
func (e *env) withCampaign(ctx context.Context, args []string, use func(runner.Campaign) error) (err error) {
	path, c := campaign.DefaultFile, runner.Campaign{}
	if len(args) > 0 {
		path = args[0]
	} else if e.file != "" {
		if _, err := campaign.Load(e.file); err == nil {
			return wrongUse{fmt.Errorf("-f names drayman's configuration: write the campaign file %s without it", e.file)}
		}
	}
	c.File, err = campaign.Load(path)
	if err != nil {
		return err
	}
	c.Config, err = e.config()
	if err != nil {
		return err
	}
	c.DB, err = e.openStore(ctx)
	if err != nil {
		return err
	}
	defer c.DB.Close()
	reporter, stop := progress.New(e.stderr)
	defer stop()
	c.Progress, c.Say = reporter, func(line string) { progress.Note(reporter, time.Now().Format("15:04:05 ")+phrase.Plain(line)) }
	return use(c)
}

func (e *env) campaignPlan() *cobra.Command {
	return e.withJSON(&cobra.Command{
		Use:   "plan [FILE]",
		Short: "Say no, plausible or unknown for each model and target, and submit nothing",
		Long: "Say no, plausible or unknown for each model and target, from metadata and the heads of files alone.\n" +
			"It submits nothing, downloads no weights and needs no target's token. RUN is what a run would do.",
		Example: "  drayman campaign plan\n  drayman campaign plan nightly.yaml --json",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return e.withCampaign(cmd.Context(), args, func(c runner.Campaign) error {
				if e.json {
					return e.planJSON(cmd.Context(), c)
				}
				return e.planTable(cmd.Context(), c)
			})
		},
	})
}

// planJSON writes as it goes, since a plan may be long.
func (e *env) planJSON(ctx context.Context, c runner.Campaign) error {
	fmt.Fprintf(e.stdout, "{\n  \"version\": %d,\n  \"plan\": [", report.Version)
	defer fmt.Fprint(e.stdout, "\n  ]\n}\n")
	comma := ""
	return c.Plan(ctx, func(f campaign.Forecast) error {
		line, err := json.Marshal(f)
		if err == nil {
			_, err = fmt.Fprintf(e.stdout, "%s\n    %s", comma, line)
		}
		comma = ","
		return err
	})
}

func (e *env) planTable(ctx context.Context, c runner.Campaign) error {
	add, flush := e.longTable("MODEL TARGET ANSWER RUN REASON")
	all, submitted := 0, 0
	err := c.Plan(ctx, func(f campaign.Forecast) error {
		run := string(f.Status)
		all++
		if f.Status.Waiting() {
			run, submitted = "submit", submitted+1
		} else if f.Status == campaign.ScreenedOut {
			run = "skip"
		}
		add([]string{f.Source, strings.TrimSuffix(f.Target+"/"+f.Kind, "/"), string(f.Screening.Answer), run, f.Reason})
		return nil
	})
	flush()
	if err == nil {
		fmt.Fprintf(e.stdout, "A run would submit %d of %s, as far as budgets and slots allow.\n", submitted, phrase.Count(all, "model and target pair"))
	}
	return err
}

// longTable prints a table in parts, so that its length does not matter.
func (e *env) longTable(header string) (add func([]string), flush func()) {
	const part = 1000
	var rows [][]string
	flush = func() {
		if len(rows) > 0 {
			e.table(header, rows)
			fmt.Fprintln(e.stdout)
		}
		rows = nil
	}
	return func(row []string) {
		rows = append(rows, row)
		if len(rows) == part {
			flush()
		}
	}, flush
}

func (e *env) campaignRun() *cobra.Command {
	var o runner.Options
	var wait, watch bool
	cmd := &cobra.Command{
		Use:   "run [FILE]",
		Short: "Submit each model to each target once, and follow the tasks to their verdicts",
		Long: "Read the sources, submit what the targets will take now, and collect the verdicts that are in.\n" +
			"It can be stopped and started at any time. A model that fails is a finding: the exit status is still 0.",
		Example: "  drayman campaign run\n  drayman campaign run nightly.yaml --wait\n  drayman campaign run --watch --health :8080",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			switch {
			case wait && watch:
				return wrongUse{errors.New("--wait ends with the last verdict, and --watch never does: keep one")}
			case wait:
				o.Mode = campaign.UntilDone
			case watch:
				o.Mode = campaign.Watch
			}
			if o.Health != "" {
				o.Health, err = config.ParseListen(o.Health)
				if err != nil {
					return wrongUse{err}
				}
			}
			return e.withCampaign(cmd.Context(), args, func(c runner.Campaign) error { return e.runCampaign(cmd.Context(), c, o) })
		},
	}
	flags := cmd.Flags()
	flags.BoolVar(&wait, "wait", false, "wait for slots and verdicts until nothing is left")
	flags.BoolVar(&watch, "watch", false, "keep running, and read the sources again now and then")
	flags.StringVar(&o.Health, "health", "", "serve /health on `ADDRESS`: a port on loopback, or HOST:PORT")
	flags.BoolVar(&o.RetryNow, "retry-now", false, "end the targets' back-off first")
	return e.withJSON(cmd)
}

func (e *env) runCampaign(ctx context.Context, c runner.Campaign, o runner.Options) error {
	lender, err := e.lend()
	if err != nil {
		return err
	}
	o.Server = runner.Server{Lender: lender, Status: admin.LocalStatus}
	if err := errors.Join(c.Run(ctx, o), lender.Close()); err != nil {
		return err
	}
	summary, err := report.Summarise(context.WithoutCancel(ctx), campaign.Store{DB: c.DB}, c.File.Name, time.Now())
	if err != nil {
		return err
	}
	return e.show(summary, func() { e.printSummary(summary) })
}

// campaignServer connects to the node that started a check.
func campaignServer(stateDir string) (runner.Server, error) {
	server, err := admin.ConnectLocal(stateDir)
	return runner.Server{Lender: lend.Client(server), Status: admin.LocalStatus}, err
}
