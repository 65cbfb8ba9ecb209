package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"drayman/internal/admin"
	"drayman/internal/fleet"
	"drayman/internal/sys/sleep"
	"drayman/internal/text/phrase"
	"drayman/internal/text/size"
)

// mostResidents is how many of a node's loaded models the table names.
const mostResidents = 6

func (e *env) fleetCommand() *cobra.Command {
	cmd := group(&cobra.Command{
		Use:   "fleet",
		Short: "Take a node out of service, or put it back",
		Long: "Take a node out of service, or put it back. Nodes whose files have the same `store` form a fleet, which\n" +
			"`drayman ps` shows. These commands work on any of its nodes, for any other.",
		Example: "  drayman fleet drain gpu-2 --wait\n  drayman fleet resume gpu-2",
	})
	cmd.AddCommand(e.drain(), e.changeNode(admin.Resume, &cobra.Command{
		SuggestFor: []string{"undrain", "uncordon"},
		Short:      "End a node's drain",
	}), e.changeNode(admin.Forget, &cobra.Command{
		SuggestFor: []string{"remove", "rm", "delete"},
		Short:      "Remove a node that is stopped or lost",
		Long:       "Remove a node that is stopped or lost, with its drain and the models that only it had. If it starts again, it joins anew.",
	}), e.onServer(&cobra.Command{
		Use: "list", SuggestFor: []string{"ls", "status", "nodes", "ps"}, Short: "Show the nodes", Args: cobra.NoArgs,
	}, func(ctx context.Context, server admin.Client, _ []string) error {
		status, err := server.Fleet(ctx)
		if err != nil {
			return err
		}
		return e.show(status, func() { e.showFleet(&status) })
	}))
	return cmd
}

func (e *env) changeNode(verb string, cmd *cobra.Command) *cobra.Command {
	return e.changeNodeThen(verb, cmd, func(context.Context, admin.Client, string, *fleet.Status) error { return nil })
}

func (e *env) changeNodeThen(verb string, cmd *cobra.Command, then func(context.Context, admin.Client, string, *fleet.Status) error) *cobra.Command {
	cmd.Use = verb + " NODE"
	cmd.Args = cobra.MatchAll(needs("a node's name; `drayman ps` lists them"), cobra.MaximumNArgs(1))
	return e.onServer(cmd, func(ctx context.Context, server admin.Client, args []string) error {
		name := strings.ToLower(strings.TrimSpace(args[0]))
		status, err := server.ChangeNode(ctx, name, verb)
		if err == nil {
			err = then(ctx, server, name, &status)
		}
		if err != nil {
			return err
		}
		return e.show(status, func() { e.showFleet(&status) })
	})
}

func (e *env) drain() *cobra.Command {
	var wait bool
	var limit time.Duration
	cmd := e.changeNodeThen(admin.Drain, &cobra.Command{
		SuggestFor: []string{"cordon", "pause"},
		Short:      "Give a node no new work, and let it finish what it has",
		Long: "Give a node no new work, and let it finish what it has. It claims no jobs, gets no requests from other nodes, and\n" +
			"passes its own callers on where another node has the model. That lasts, through restarts, until `drayman fleet resume`.",
		Example: "  drayman fleet drain gpu-2 --wait --timeout 10m && ssh gpu-2 sudo reboot",
	}, func(ctx context.Context, server admin.Client, name string, status *fleet.Status) error {
		if !wait && limit <= 0 {
			return nil
		}
		return e.awaitDrain(ctx, server, name, status, limit)
	})
	cmd.Flags().BoolVarP(&wait, "wait", "w", false, "return once nothing runs or waits on the node")
	cmd.Flags().DurationVar(&limit, "timeout", 0, "wait, and fail after this `TIME`; the drain stays (default: no limit)")
	return cmd
}

// awaitDrain keeps status up to date until the node has no work.
func (e *env) awaitDrain(ctx context.Context, server admin.Client, name string, status *fleet.Status, limit time.Duration) (err error) {
	for began, told := time.Now(), ""; err == nil; *status, err = server.Fleet(ctx) {
		i := slices.IndexFunc(status.Nodes, func(n fleet.Node) bool { return n.Name == name })
		if i < 0 || !status.Nodes[i].Drain {
			return fmt.Errorf("the drain of %s was ended by someone else", name)
		}
		n := status.Nodes[i]
		if n.State != fleet.Draining {
			return nil
		}
		left := fmt.Sprintf("%s has %d running, %d waiting and %d passed on", name, n.Load.Running, n.Load.Waiting, n.Load.Forwarded)
		if limit > 0 && time.Since(began) >= limit {
			return fmt.Errorf("after %s, %s; it goes on draining", limit, left)
		}
		if left != told {
			told = left
			fmt.Fprintln(e.stderr, left)
		}
		if !sleep.For(ctx, 100*time.Millisecond) {
			return ctx.Err()
		}
	}
	return err
}

func (e *env) showFleet(status *fleet.Status) {
	fmt.Fprintf(e.stdout, "Fleet of %s, as %s sees it; the store is %s\n", phrase.Count(len(status.Nodes), "node"), phrase.Plain(status.Node), phrase.Plain(status.Store.State))
	var rows [][]string
	var warnings []string
	if status.Store.Error != "" {
		warnings = append(warnings, fmt.Sprintf("the store has been out of reach for %s: %s", milliseconds(status.Store.AgeMs), phrase.Plain(status.Store.Error)))
	}
	for _, n := range status.Nodes {
		rows = append(rows, []string{
			n.Name, nodeState(n), n.Address, n.Version, fmt.Sprint(n.Load.Running), fmt.Sprint(n.Load.Waiting),
			size.Format(n.Load.Reserved) + " of " + size.Format(n.Load.Budget), n.Kind, n.Hardware, residents(n),
		})
		if n.Warning != "" {
			warnings = append(warnings, phrase.Plain("node "+n.Name+": "+n.Warning))
		}
	}
	e.table("NODE STATE ADDRESS VERSION RUNNING WAITING MEMORY KIND HARDWARE LOADED", rows)
	e.warn(warnings)
}

func nodeState(n fleet.Node) string {
	state := string(n.State)
	if n.State == fleet.Lost || n.State == fleet.Stopped {
		state += " " + milliseconds(n.SeenMs) + " ago"
		if n.Drain {
			state += ", drained"
		}
	}
	return state
}

func residents(n fleet.Node) string {
	var names []string
	for _, m := range n.Models {
		if m.Loaded {
			names = append(names, m.Name)
		}
	}
	return phrase.Some(names, mostResidents)
}
