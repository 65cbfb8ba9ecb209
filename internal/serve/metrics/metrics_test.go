package metrics

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"drayman/internal/core/launch"
	"drayman/internal/core/reason"
	"drayman/internal/core/ticket"
	"drayman/internal/serve/activity"
	"drayman/internal/serve/node"
)

func end(model, class string, took, deadline time.Duration, outcome ticket.Outcome) activity.Request {
	now := time.Now()
	return activity.Request{
		Change: activity.Ended, At: now.Add(took), Arrived: now, ETA: 2 * time.Second,
		Ask:    ticket.Ask{Model: model, Class: class, Kind: launch.Chat, Deadline: deadline},
		Result: ticket.Result{Outcome: outcome, PromptTokens: 7, CachedTokens: -1},
	}
}

func scrape(t *testing.T, m *Meters, models ...string) string {
	t.Helper()
	state := State{Expires: time.Now(), Fleet: &Fleet{Nodes: map[string]int{"serving": 1}}}
	state.Models = map[string]node.ModelFacts{}
	state.Pools = []node.PoolStatus{{Name: "ram"}}
	for _, name := range models {
		state.Models[name] = node.ModelFacts{}
	}
	text, err := m.Write(state)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestCounts(t *testing.T) {
	var m Meters
	m.Keep([]string{"a"}, []string{"c"})
	m.Request(end("a", "c", time.Second, time.Second, ticket.Answered))
	m.Request(end("a", "c", time.Hour, time.Second, ticket.Answered))
	m.Request(end("a", "c", time.Second, time.Minute, ticket.Abandoned))
	m.Request(end("a", "c", time.Minute, time.Second, ticket.Abandoned))
	m.Request(activity.Request{Change: activity.Ended, Ask: ticket.Ask{Model: "a", Class: "c"}}) // a load
	m.Worker(activity.Worker{Change: activity.Frozen, Model: "a"})
	m.Worker(activity.Worker{Change: activity.Exited, Model: "a", Why: &reason.Error{Code: reason.Idle}})
	m.Worker(activity.Worker{Change: activity.FallingAsleep, Model: "a"})
	m.Worker(activity.Worker{Change: activity.FallingAsleep, Model: "a", Paused: 2})
	m.Worker(activity.Worker{Change: activity.Awake, Model: "a", Took: time.Second / 2})
	got := scrape(t, &m, "a")
	for line := range strings.Lines(`deadlines_total{class="c",model="a",result="met"} 1
deadlines_total{class="c",model="a",result="missed"} 2
requests_total{class="c",model="a",outcome="abandoned"} 2
request_duration_seconds_bucket{class="c",model="a",le="0.5"} 0
request_duration_seconds_bucket{class="c",model="a",le="1"} 1
request_duration_seconds_bucket{class="c",model="a",le="1800"} 1
request_duration_seconds_bucket{class="c",model="a",le="+Inf"} 2
request_duration_seconds_sum{class="c",model="a"} 3601
eta_error_seconds_sum{class="c",model="a"} 3599
eta_ratio_bucket{class="c",model="a",le="0.5"} 1
tokens_total{model="a",type="prompt"} 28
tokens_total{model="a",type="cached"} 0
preemptions_total{kind="freeze",model="a"} 1
swaps_total{model="a"} 0
sleeps_total{model="a"} 2
preemptions_total{kind="sleep",model="a"} 1
wake_seconds_sum{model="a"} 0.5
worker_stops_total{model="a",reason="idle"} 1
`) {
		if !strings.Contains(got, "\ndrayman_"+line) {
			t.Errorf("missing: %s", line)
		}
	}
}

func TestOnlyWhatIsConfiguredIsCounted(t *testing.T) {
	var m Meters
	m.Keep([]string{"a", "removed"}, []string{"c", "dropped"})
	for _, lane := range [][2]string{{"removed", "c"}, {"a", "dropped"}, {"guest", "c"}, {"a", "minted"}} {
		m.Request(end(lane[0], lane[1], time.Second, 0, ticket.Answered))
	}
	m.Keep([]string{"a"}, []string{"c"})
	m.Worker(activity.Worker{Change: activity.Ready, Model: "removed"})
	got := scrape(t, &m, "a", "guest")
	for _, name := range []string{`"removed"`, `"dropped"`, `"guest"`, `"minted"`} {
		if strings.Contains(got, name) {
			t.Errorf("%s is a label", name)
		}
	}
	if len(m.models) != 1 || len(m.models["a"].classes) != 0 {
		t.Errorf("still held: %v", m.models)
	}
}

func TestCountingAllocatesNothing(t *testing.T) {
	var m Meters
	m.Keep([]string{"a"}, []string{"c"})
	e := end("a", "c", time.Second, time.Minute, ticket.Answered)
	if n := testing.AllocsPerRun(10, func() { m.Request(e) }); n > 0 {
		t.Errorf("%v allocations for each request", n)
	}
}

func TestMonitoringExamplesAndDocsNameTheMetricsThatAreServed(t *testing.T) {
	// A metric is listed only once it has a sample.
	var m Meters
	m.Keep([]string{"a"}, []string{"c"})
	m.Failed(404)
	e := end("a", "c", time.Second, 0, ticket.Answered)
	m.Request(e)
	m.Request(activity.Request{Change: activity.Started, Ask: e.Ask, Turns: 1})
	m.Request(activity.Request{Change: activity.Ended, Ask: e.Ask, Why: &reason.Error{Code: reason.QueueFull}})
	m.Worker(activity.Worker{Change: activity.Ready, Model: "a"})
	m.Worker(activity.Worker{Change: activity.Asleep, Model: "a"})
	m.Worker(activity.Worker{Change: activity.Awake, Model: "a"})
	kinds := map[string]string{}
	for _, match := range regexp.MustCompile(`# TYPE (\S+) (\S+)`).FindAllStringSubmatch(scrape(t, &m, "a"), -1) {
		kinds[match[1]] = match[2]
	}
	read := func(path string) string {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		return string(text)
	}
	files, _ := filepath.Glob("../../../examples/monitoring/*")
	if len(files) != 4 {
		t.Fatalf("example files: %v", files)
	}
	for _, file := range files {
		for _, match := range regexp.MustCompile(`\b(drayman_\w+?)(_bucket|_sum|_count)?\b`).FindAllStringSubmatch(read(file), -1) {
			if kind := kinds[match[1]]; kind == "" || (kind == "histogram") != (match[2] != "") {
				t.Errorf("%s uses %s, which is not served", file, match[0])
			}
		}
	}
	docs := read("../../../docs/reference/metrics.md")
	for name := range kinds {
		if !strings.Contains(docs, "`"+strings.TrimPrefix(name, "drayman_")+"`") {
			t.Errorf("docs/reference/metrics.md lacks %s", name)
		}
	}
}
