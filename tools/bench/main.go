// Command bench runs the benchmarks on drayman and its peers, and writes the figures of docs/benchmarks.md
// and docs/benchmarks/details.md. `make bench` prepares what it needs.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"drayman/internal/test/testkit/scripted"
)

// harness is the flags, and the results so far.
type harness struct {
	servers, parts                   []string
	chats, peerChats, seeds          int
	summaries, samples               int
	limit                            time.Duration
	drayman, llamaServer, llamaSwap  string
	llamaQuantize                    string
	dataDir, resultsPath, docsFolder string
	tracesFolder                     string
	again                            bool

	sizeFlags   string // the flags that were given and change the size of a case
	limitGiven  bool
	resume      bool   // no case was named, so those that are finished are skipped
	fingerprint string // see identify
	started     string // when this command began

	file    *file
	current string // the case that is running
	part    string // the part of it, if it has several
	began   time.Time
}

// benchmark is one case: how it is run, and how its results are judged and shown.
type benchmark struct {
	name, title string
	run         func(*harness, context.Context) error
	// judge gets the results of one part at a time, and table those of all parts.
	judge func([]result) []verdict
	table func([]result) table
}

var benchmarks = []benchmark{
	{"overhead", "Overhead", (*harness).overhead, judgeOverhead, overheadTable},
	{"proxy", "The request path beside nginx", (*harness).proxy, judgeProxy, proxyTable},
	{"tokens", "Tokens a second from " + realName, (*harness).tokens, judgeTokens, tokensTable},
	{"streams", "Open streams", (*harness).streams, judgeStreams, streamsTable},
	{"one-fits", "One model fits", oneFits.run, judgeOneFits, mixedTable},
	{"busy", "One model fits, a chat every 2 s", busy.run, judgeBusy, mixedTable},
	{"long", "One model fits, 1,000-token prompts", long.run, judgeLong, mixedTable},
	{"both-fit", "Both models fit", bothFit.run, judgeBothFit, mixedTable},
	{"agents", "Agents hold every slot", (*harness).agents, judgeAgents, agentsTable},
	{"coding", "Coding agents on the chat's model", coding{}.run, judgeCoding, codingTable},
	{"coding-swap", "Coding agents, with room for one model", coding{swap: true}.run, judgeCoding, codingTable},
	{"rag", "A question beside indexing", (*harness).rag, judgeRAG, ragTable},
	{"speed", "Speed with default settings", (*harness).speed, judgeSpeed, speedTable},
	{"swap", "A swap of two 2 GB models", (*harness).swap, judgeSwap, swapTable},
	{"sleep", "A swap of workers with vLLM's times", (*harness).sleep, judgeSleep, sleepTable},
	{"backlog", "A backlog beside chats", (*harness).backlog, judgeBacklog, backlogTable},
	{"edits", "Edits of code, and prose", (*harness).edits, judgeEdits, editsTable},
	{"prefix", "A turn with 8,000 known tokens", (*harness).prefix, judgePrefix, prefixTable},
	{"indexing", "A question during indexing, in the same class", (*harness).indexing, judgeIndexing, indexingTable},
	{"identical", "Interrupted output", (*harness).identical, judgeIdentical, identicalTable},
	{"eta", "ETA", (*harness).eta, judgeETA, etaTable},
	{"eta-traces", "ETA on replies of unknown length", (*harness).etaTraces, judgeETATraces, etaTracesTable},
	{"deadlines", "Deadlines under the mixed trace", (*harness).deadlines, judgeDeadlines, deadlinesTable},
	{"decisions", "Scheduling decisions", (*harness).decisions, judgeDecisions, decisionsTable},
	{"jobs", "A backlog of jobs", (*harness).jobs, judgeJobs, jobsTable},
	{"fleet-scale", "Eight nodes against one", (*harness).fleetScale, judgeScale, scaleTable},
	{"fleet-forward", "Forwarding between nodes", (*harness).fleetForward, judgeForward, forwardTable},
	{"fleet-claims", "Claims until the database is the limit", (*harness).fleetClaims, judgeClaims, claimsTable},
	{"sweep-known", "`bench run` against known rates", (*harness).sweepKnown, judgeWithin("a scripted server's rates", 2), checksTable},
	{"sweep-llama", "`bench run` beside llama-server's own timings and llama-benchy", (*harness).sweepLlama, judgeWithin("llama-server's own timings", 5), checksTable},
	{"sweep-client", "`bench run` with 256 streams", (*harness).sweepClient, judgeClient, clientTable},
	{"tune", "Tuning " + realName, (*harness).tune, judgeTune, tuneTable},
	{"hashing", "Hashing and inspecting", (*harness).hashing, judgeHashing, hashingTable},
	{"campaign", "A large campaign", (*harness).campaign, judgeCampaign, campaignTable},
	{"local-campaign", "Chat beside a local campaign", (*harness).localCampaign, judgeLocalCampaign, localCampaignTable},
}

func main() {
	if len(os.Args) == 3 && os.Args[1] == instantFlag {
		fmt.Println(serveInstant(os.Args[2]))
		os.Exit(1)
	}
	if len(os.Args) > 1 && os.Args[1] == scriptedFlag {
		scripted.Main(os.Args[2:])
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	err := command().ExecuteContext(ctx)
	stop()
	if err != nil {
		os.Exit(1)
	}
}

func command() *cobra.Command {
	h := &harness{llamaServer: os.Getenv("DRAYMAN_TEST_LLAMA_SERVER"), dataDir: os.Getenv("DRAYMAN_TEST_DATA_DIR")}
	var names []string
	for _, b := range benchmarks {
		names = append(names, b.name)
	}
	cmd := &cobra.Command{
		Use:          "bench [CASE...] [report]",
		Long:         "Run the named cases, or all that this build has not finished on this machine: " + strings.Join(names, ", ") + ".\n`report` writes the results into the docs.",
		ValidArgs:    append(names, "report"),
		Args:         cobra.OnlyValidArgs,
		SilenceUsage: true,
		RunE: func(cmd *cobra.Command, steps []string) error {
			if len(steps) == 0 {
				steps, h.resume = names, !h.again
			}
			var given []string
			for _, name := range []string{"chats", "peer-chats", "seeds", "summaries", "samples", "limit"} {
				if flag := cmd.Flag(name); flag.Changed {
					given = append(given, "--"+name+" "+flag.Value.String())
				}
			}
			h.sizeFlags, h.limitGiven = strings.Join(given, " "), cmd.Flag("limit").Changed
			return h.main(cmd.Context(), steps)
		},
	}
	f := cmd.Flags()
	f.StringSliceVar(&h.servers, "servers", serverNames, "which servers to measure")
	f.StringSliceVar(&h.parts, "parts", []string{"*"}, "which parts to run of the cases that have several, as names in which * matches anything")
	f.IntVar(&h.chats, "chats", 0, "add seeds until each server has had this many chats (default: the case's own)")
	f.IntVar(&h.peerChats, "peer-chats", 0, "the same, for the peers alone")
	f.IntVar(&h.seeds, "seeds", 0, "run exactly this many seeds instead")
	f.IntVar(&h.summaries, "summaries", 6, "summaries in each run")
	f.IntVar(&h.samples, "samples", 0, "cold starts in overhead, outputs in identical, requests in eta, the backlog in jobs, and the size of each later case (default: the case's own)")
	f.DurationVar(&h.limit, "limit", 5*time.Minute, "longest run of one seed, or of one call outside a run; what is unfinished then has failed")
	f.BoolVar(&h.again, "again", false, "when no case is named, also run those that this build has already finished")
	f.StringVar(&h.drayman, "drayman", "bin/drayman", "the drayman `program`")
	f.StringVar(&h.llamaSwap, "llama-swap", "", "a llama-swap `program`; without one it is skipped (default: bench/llama-swap in the data folder)")
	f.StringVar(&h.llamaQuantize, "llama-quantize", "", "the `program` that quantises real models (default: the one beside llama-server)")
	f.StringVar(&h.resultsPath, "results", "", "the results `file` (default: bench/results.json in the data folder)")
	f.StringVar(&h.tracesFolder, "traces", "", "a `folder` of request traces in CSV, for eta-traces; without one that is skipped")
	f.StringVar(&h.docsFolder, "docs", "docs", "the `folder` that report writes to")
	return cmd
}

func (h *harness) main(ctx context.Context, steps []string) (err error) {
	h.resultsPath = cmp.Or(h.resultsPath, h.path("results.json"))
	// A report from a named file needs neither the program nor an engine.
	if !slices.Equal(steps, []string{"report"}) {
		if err := h.prepare(ctx); err != nil {
			return err
		}
	}
	h.file, err = readFile(h.resultsPath)
	if err != nil {
		return err
	}
	var failures []error
	for _, step := range steps {
		if i := slices.IndexFunc(benchmarks, func(b benchmark) bool { return b.name == step }); i >= 0 {
			err = h.runCase(ctx, benchmarks[i])
		} else {
			err = h.file.report(h.docsFolder)
		}
		if err != nil {
			fmt.Printf("%s failed: %v\n", step, err)
			failures = append(failures, fmt.Errorf("%s: %w", step, err))
		}
		if ctx.Err() != nil {
			break
		}
	}
	fmt.Println("The results are in", h.resultsPath)
	return errors.Join(failures...)
}

func (h *harness) prepare(ctx context.Context) (err error) {
	if h.llamaServer == "" || h.dataDir == "" {
		return errors.New("DRAYMAN_TEST_LLAMA_SERVER and DRAYMAN_TEST_DATA_DIR must be set; `make bench BENCH='...'` does that")
	}
	for _, name := range h.servers {
		if !slices.Contains(serverNames, name) {
			return fmt.Errorf("there is no server %q; the servers are %s", name, strings.Join(serverNames, ", "))
		}
	}
	if min(h.chats, h.peerChats, h.seeds, h.samples) < 0 || h.summaries < 1 || h.limit <= 0 {
		return errors.New("counts and limits must be above zero")
	}
	for _, path := range []*string{&h.llamaServer, &h.dataDir} {
		*path, err = filepath.Abs(*path)
		if err != nil {
			return err
		}
	}
	if err := os.MkdirAll(h.path("logs"), 0o755); err != nil {
		return err
	}
	h.llamaQuantize = cmp.Or(h.llamaQuantize, filepath.Join(filepath.Dir(h.llamaServer), "llama-quantize"))
	h.started = time.Now().UTC().Format(time.RFC3339)
	return h.identify(ctx)
}

func (h *harness) runCase(ctx context.Context, b benchmark) error {
	h.current, h.began = b.name, time.Now()
	if err := h.once(ctx, func() error { return b.run(h, ctx) }); err != nil {
		return err
	}
	h.say("done")
	fmt.Printf("\n%s%s", h.file.section(b), h.file.verdicts(b))
	return nil
}

// allowLongRuns doubles the default time limit for a case that needs it, until the returned function is called.
func (h *harness) allowLongRuns() (restore func()) {
	usual := h.limit
	if !h.limitGiven {
		h.limit *= 2
	}
	return func() { h.limit = usual }
}

// path is a place among what the benchmarks keep between runs.
func (h *harness) path(parts ...string) string {
	return filepath.Join(append([]string{h.dataDir, "bench"}, parts...)...)
}

func (h *harness) say(format string, args ...any) {
	fmt.Printf("%-9s %4.0fs  %s\n", strings.TrimSpace(h.current+" "+h.part), time.Since(h.began).Seconds(), fmt.Sprintf(format, args...))
}
