package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"drayman/internal/admin"
	"drayman/internal/api/jobs"
	"drayman/internal/serve/job"
	"drayman/internal/text/phrase"
)

// waitStep is how often `jobs wait` says how its job stands.
const waitStep = 5 * time.Second

func (e *env) jobs() *cobra.Command {
	cmd := e.jobsList("jobs")
	cmd.Short = "List, show, wait for, cancel and retry jobs"
	cmd.Example = "  drayman jobs --status error\n  drayman jobs wait JOB\n  drayman jobs cancel JOB\n  drayman jobs retry --model summary"
	list := cmd.RunE
	group(cmd).RunE = list
	cmd.AddCommand(e.jobsList("list"), e.jobsShow(), e.jobsWait(), e.jobsCancel(), e.jobsRetry())
	return cmd
}

func (e *env) jobsList(use string) *cobra.Command {
	var status, model, batch string
	var limit int
	cmd := e.onServer(&cobra.Command{Use: use, Short: "List jobs, the newest first", Args: cobra.NoArgs},
		func(ctx context.Context, server admin.Client, _ []string) error {
			query := url.Values{"status": {status}, "model": {model}, "batch_id": {batch}}
			all := jobs.List{Jobs: []jobs.View{}, HasMore: true}
			for all.HasMore && len(all.Jobs) < limit {
				query.Set("limit", strconv.Itoa(limit-len(all.Jobs)))
				page, err := server.Jobs(ctx, query)
				if err != nil {
					return err
				}
				all.Jobs, all.HasMore = append(all.Jobs, page.Jobs...), page.HasMore
				if all.HasMore {
					query.Set("after", all.Jobs[len(all.Jobs)-1].JobID)
				}
			}
			return e.show(all, func() {
				if len(all.Jobs) == 0 {
					fmt.Fprintln(e.stdout, "There are no such jobs. A request with the header `Prefer: respond-async` makes one.")
					return
				}
				e.showJobs(all.Jobs...)
				if all.HasMore {
					fmt.Fprintln(e.stdout, "and more; raise --limit")
				}
			})
		})
	flags := cmd.Flags()
	flags.StringVar(&status, "status", "", "only those in a `STATE`: queued, running, done, error, canceled or expired")
	flags.StringVar(&model, "model", "", "only those of a `MODEL`")
	flags.StringVar(&batch, "batch", "", "only the lines of a `BATCH`; once it has ended, only the failed ones are left")
	flags.IntVarP(&limit, "limit", "n", 20, "list at most `N`")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if limit < 1 {
			return wrongUse{fmt.Errorf("--limit must be at least 1, not %d", limit)}
		}
		return nil
	}
	return cmd
}

func oneJob(cmd *cobra.Command, args []string) error {
	if len(args) != 1 {
		return fmt.Errorf("`%s` needs the id of one job; `drayman jobs` lists them", cmd.CommandPath())
	}
	return nil
}

func (e *env) jobsShow() *cobra.Command {
	return e.onServer(&cobra.Command{Use: "show JOB", Short: "Show a job, and its outputs if it is done", Args: oneJob},
		func(ctx context.Context, server admin.Client, args []string) error {
			v, err := server.Job(ctx, args[0], 0)
			if err != nil {
				return err
			}
			return e.showJob(v)
		})
}

func (e *env) jobsWait() *cobra.Command {
	return e.onServer(&cobra.Command{Use: "wait JOB", Short: "Show a job once it has ended, and fail unless it is done", Args: oneJob},
		func(ctx context.Context, server admin.Client, args []string) error {
			v, err := server.Job(ctx, args[0], 0)
			for err == nil && !v.Status.Final() {
				fmt.Fprintf(e.stderr, "%s, time left: %s  %s\n", v.Status, etaText(*v.EtaMs, v.EtaBoundMs, v.EtaGuess, v.EtaDoubt), phrase.Plain(why(v.Reason)))
				v, err = server.Job(ctx, args[0], waitStep)
				if err != nil && ctx.Err() == nil {
					return fmt.Errorf("%w\nThe job is safe; wait for it again once the server runs", err)
				}
			}
			if err == nil {
				err = e.showJob(v)
			}
			if err == nil && v.Status != job.Done {
				err = fmt.Errorf("the job ended as %s", v.Status)
			}
			return err
		})
}

func (e *env) jobsCancel() *cobra.Command {
	return e.onServer(&cobra.Command{
		Use: "cancel JOB...", Short: "Cancel jobs, and free their workers", Args: needs("the id of a job; `drayman jobs` lists them"),
	}, func(ctx context.Context, server admin.Client, ids []string) error {
		var all []jobs.View
		for _, id := range ids {
			v, err := server.Cancel(ctx, id)
			if err != nil {
				return err
			}
			v.Outputs = nil
			if v.Status != job.Canceled {
				e.warn([]string{v.JobID + " had already ended, and stays as it is"})
			}
			all = append(all, v)
		}
		return e.show(all, func() { e.showJobs(all...) })
	})
}

func (e *env) jobsRetry() *cobra.Command {
	var model, batch string
	cmd := e.onServer(&cobra.Command{
		Use: "retry [JOB... | --model MODEL | --batch BATCH]", Short: "Queue failed jobs again, under the same ids",
		Args: func(_ *cobra.Command, ids []string) error {
			if (len(ids) == 0) == (model == "" && batch == "") {
				return errors.New("`drayman jobs retry` needs either the ids of jobs, or --model or --batch; `drayman jobs --status error` lists the failed jobs")
			}
			return nil
		},
	}, func(ctx context.Context, server admin.Client, ids []string) error {
		if len(ids) == 0 {
			return e.retryAll(ctx, server, url.Values{"model": {model}, "batch_id": {batch}})
		}
		var refusals []error
		all := []jobs.View{}
		for _, id := range ids {
			if v, err := server.Retry(ctx, id); err != nil {
				refusals = append(refusals, err)
			} else {
				all = append(all, v)
			}
		}
		if len(all) > 0 {
			refusals = append(refusals, e.show(all, func() { e.showJobs(all...) }))
		}
		return errors.Join(refusals...)
	})
	cmd.Flags().StringVar(&model, "model", "", "all failed jobs of a `MODEL`")
	cmd.Flags().StringVar(&batch, "batch", "", "all failed lines of a `BATCH`, even one that has ended")
	return cmd
}

func (e *env) retryAll(ctx context.Context, server admin.Client, query url.Values) error {
	done, err := server.RetryAll(ctx, query)
	if err != nil {
		return err
	}
	if done.Skipped > 0 {
		e.warn([]string{fmt.Sprintf("skipped %s whose requests an earlier version of drayman did not keep; submit those again", phrase.Count(done.Skipped, "job"))})
	}
	return e.show(done, func() {
		if done.Retried+done.Skipped == 0 {
			fmt.Fprintln(e.stdout, "There are no such failed jobs. `drayman jobs --status error` lists those that there are.")
			return
		}
		fmt.Fprintf(e.stdout, "Queued %s again.\n", phrase.Count(done.Retried, "job"))
	})
}

func (e *env) showJob(v jobs.View) error {
	return e.show(v, func() {
		e.showJobs(v)
		if v.Outputs != nil {
			text, _ := json.MarshalIndent(v.Outputs, "", "  ") // it was decoded a moment ago
			fmt.Fprintf(e.stdout, "\n%s\n", text)
		}
	})
}

func (e *env) showJobs(all ...jobs.View) {
	var rows [][]string
	inFleet := slices.ContainsFunc(all, func(v jobs.View) bool { return v.Node != "" })
	for _, v := range all {
		eta, cause := "", why(v.Reason)
		if v.EtaMs != nil {
			eta = etaText(*v.EtaMs, v.EtaBoundMs, v.EtaGuess, v.EtaDoubt)
		} else if v.Error != nil {
			cause = why(&v.Error.Error)
		}
		row := []string{v.JobID, string(v.Status), v.Model, v.Class, v.Key, v.Route, milliseconds(time.Since(v.CreatedAt).Milliseconds()), eta, cause}
		if inFleet {
			row = slices.Insert(row, 2, v.Node)
		}
		rows = append(rows, row)
	}
	head := "JOB STATUS "
	if inFleet {
		head += "NODE "
	}
	e.table(head+"MODEL CLASS KEY ROUTE AGE DONE-IN WHY", rows)
}
