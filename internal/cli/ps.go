package cli

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"drayman/internal/admin"
	"drayman/internal/core/reason"
	"drayman/internal/engine/llamacpp/plan"
	"drayman/internal/serve/node"
	"drayman/internal/serve/sched"
	"drayman/internal/text/phrase"
	"drayman/internal/text/size"
)

// mostRequests is how many requests the table lists without --all.
const mostRequests = 20

// mostModels is how many models the table has without --all before it leaves out those that were never loaded.
const mostModels = 20

func (e *env) ps() *cobra.Command {
	var all bool
	cmd := e.onServer(&cobra.Command{
		Use:        "ps",
		SuggestFor: []string{"status"},
		Short:      "Show what is loaded, what runs, what waits and why",
		Args:       cobra.NoArgs,
	}, func(ctx context.Context, server admin.Client, _ []string) error {
		status, err := server.Status(ctx)
		if err != nil {
			return err
		}
		return e.show(status, func() { e.showStatus(status, all) })
	})
	cmd.Flags().BoolVarP(&all, "all", "a", false, fmt.Sprintf("list every model, and every request, not only the first %d", mostRequests))
	return cmd
}

func (e *env) showStatus(status admin.Status, all bool) {
	fmt.Fprintf(e.stdout, "Serving at %s\n", status.Server.URL)
	for _, p := range status.Pools {
		const width = 24
		filled := int(min(math.Ceil(float64(p.Reserved*width)/float64(max(p.Budget, 1))), width)) // rounded up, so that a small model shows
		fmt.Fprintf(e.stdout, "%-5s [%s%s] %s of %s\n", p.Name, strings.Repeat("#", filled), strings.Repeat(".", width-filled),
			size.Format(p.Reserved), size.Format(p.Budget))
	}
	if len(status.Models) > 0 || status.Fleet == nil { // a node may be only a way in
		fmt.Fprintln(e.stdout)
		shown := status.Models
		if !all && len(shown) > mostModels {
			shown = slices.DeleteFunc(slices.Clone(shown), func(m node.ModelStatus) bool { return m.State == node.Unloaded && m.Loads+m.Waiting == 0 })
		}
		e.showModels(shown...)
		if more := len(status.Models) - len(shown); more > 0 {
			fmt.Fprintf(e.stdout, "and %d more that have not been loaded; --all lists them\n", more)
		}
	}

	if shown := status.Requests; len(shown) > 0 {
		if !all {
			shown = shown[:min(len(shown), mostRequests)]
		}
		var rows [][]string
		for _, r := range shown {
			starts := ""
			if r.Reason != nil {
				starts = milliseconds(r.StartsMs)
			}
			rows = append(rows, []string{fmt.Sprint(r.ID), r.Model, r.Class, r.Key, r.State, milliseconds(r.AgeMs), starts, etaText(r.EtaMs, r.EtaBoundMs, r.EtaGuess, r.EtaDoubt), why(r.Reason)})
		}
		fmt.Fprintln(e.stdout)
		e.table("REQUEST MODEL CLASS KEY STATE AGE STARTS-IN DONE-IN WHY", rows)
		if more := len(status.Requests) - len(shown); more > 0 {
			fmt.Fprintf(e.stdout, "and %d more; --all lists them\n", more)
		}
	}
	for _, model := range slices.Sorted(maps.Keys(status.Jobs)) {
		fmt.Fprintf(e.stdout, "Unfinished jobs for %s: %d; see `drayman jobs`\n", phrase.Plain(model), status.Jobs[model])
	}
	if status.Fleet != nil {
		fmt.Fprintln(e.stdout)
		e.showFleet(status.Fleet)
	}
	if status.Server.ConfigError != "" {
		e.warn([]string{"the last good configuration is in force, because the file now has errors:\n" + status.Server.ConfigError})
	}
	if status.Server.StateError != "" {
		e.warn([]string{status.Server.StateError})
	}
}

func (e *env) showModels(models ...node.ModelStatus) {
	var rows [][]string
	for _, m := range models {
		state := m.State
		if m.Pinned {
			state += ", pinned"
		} else if m.Hot {
			state += ", hot"
		}
		var pids []string
		for _, w := range m.Workers {
			pids = append(pids, number(w.PID))
		}
		holds := memory(m.Memory)
		if m.State == string(sched.Asleep) && holds != "" {
			holds = cmp.Or(memory(m.Workers[0].Memory), "none") + " (awake " + holds + ")"
		}
		rows = append(rows, []string{
			m.Name, string(m.Kind), state, holds, fmt.Sprintf("%d/%d", m.Running, m.Slots*max(len(m.Workers), 1)),
			fmt.Sprint(m.Waiting), strings.Join(pids, ","), why(m.Reason),
		})
	}
	e.table("MODEL KIND STATE MEMORY RUNNING WAITING PID WHY", rows)
	for _, m := range models {
		if len(m.Workers) > 0 {
			e.showPlacement(m.Name, m.Placement)
		}
	}
}

// showPlacement leaves out the placement that goes without saying.
func (e *env) showPlacement(model, placement string) {
	if placement != "" && placement != plan.OnCPU {
		fmt.Fprintf(e.stdout, "%s has %s\n", phrase.Plain(model), placement)
	}
}

func memory(p size.Pools) string {
	if len(p) == 0 {
		return ""
	}
	return p.String()
}

func why(r *reason.Error) string {
	if r == nil {
		return ""
	}
	return string(r.Code) + ": " + r.Message
}

// etaText is an ETA for people, with its bound if it has one. One that is only a guess says so, and one that is in doubt gives no time.
func etaText(ms, boundMs int64, guess bool, doubt reason.Doubt) string {
	if doubt != "" {
		return string(doubt)
	}
	text := milliseconds(ms)
	if boundMs > 0 && milliseconds(boundMs) != text {
		text += ", up to " + milliseconds(boundMs)
	}
	if guess {
		text += " (a guess)"
	}
	return text
}
