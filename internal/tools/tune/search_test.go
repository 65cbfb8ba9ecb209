package tune

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"drayman/internal/tools/bench"
)

var (
	work       = Workload{ISL: 512, OSL: 100, Concurrency: 4, Rounds: 1}
	cpuCommand = strings.Fields("llama-server --parallel 1 --n-gpu-layers 0")
)

// machine is a Lab on a virtual clock. A run of 400 tokens at speed 1 takes ten seconds, and a load one.
type machine struct {
	now   time.Duration
	speed func(Setting) float64
	fault func(s Setting, nth int) string
	noise float64
	drift float64 // of the speed, a minute
	seed  uint64
	rng   *rand.Rand
	runs  map[string]int
}

// hilly is best with four slots, four threads and a physical batch of 128. More slots make each token slower.
func hilly(s Setting) float64 {
	speed := 1.0
	for part, factor := range map[string]float64{"slots=4": 2, "slots=2": 1.5, "threads=4": 1.3, "threads=2": 0.2, "ubatch=128": 1.1, "flash-attn=off": 0.9} {
		if slices.Contains(strings.Fields(s.String()), part) {
			speed *= factor
		}
	}
	return speed
}

func flat(Setting) float64 { return 1 }

func (m *machine) Elapsed() time.Duration { return m.now }

func (m *machine) Try(_ context.Context, s Setting, run, whole time.Duration) Trial {
	m.runs[s.String()]++
	speed := 40 * m.speed(s) * math.Exp(m.noise*m.rng.NormFloat64()+m.drift*m.now.Minutes())
	load, runTime := time.Second, time.Duration(400/speed*float64(time.Second))
	if m.fault != nil {
		switch m.fault(s, m.runs[s.String()]) {
		case "crash":
			m.now += min(load, whole)
			return Trial{End: Failed, Cause: "SIGSEGV"}
		case "hang":
			runTime = 100 * time.Hour
		case "hang in load":
			load = 100 * time.Hour
		}
	}
	took := load + min(run, runTime)
	m.now += min(took, whole)
	switch {
	case took > whole:
		return Trial{End: OutOfTime}
	case runTime > run:
		return Trial{End: TooSlow}
	}
	return Trial{End: Measured, RunMs: bench.Ms(runTime), Figures: Figures{speed, Latency{100, 1000 * float64(max(1, s.Slots())) / speed, bench.Ms(runTime)}}}
}

func (m *machine) search(ctx context.Context, t *testing.T, p Plan) *Result {
	t.Helper()
	m.rng, m.runs = rand.New(rand.NewPCG(m.seed, 1)), map[string]int{}
	p.Workload, p.Space = work, NewSpace(cpuCommand, work, 8, map[string][]string{cache: {"f16", "q8_0"}})
	if p.Budget == 0 {
		p.Budget = 20 * time.Minute
	}
	r := Search(ctx, m, p)
	if _, err := json.Marshal(r); err != nil || m.now > p.Budget {
		t.Fatalf("took %s of %s; %v", m.now, p.Budget, err)
	}
	if c := r.Choice(); c != nil && c.Dropped != "" {
		t.Fatalf("chose %s, which was dropped: %s", c.Name, c.Dropped)
	}
	return r
}

func when(part, fault string, from int) func(Setting, int) string {
	return func(s Setting, nth int) string {
		if strings.Contains(s.String(), part) && nth >= from {
			return fault
		}
		return ""
	}
}

func TestOutcomes(t *testing.T) {
	const best = "slots=4 threads=4 ubatch=128"
	lossy := func(gain float64) func(Setting) float64 {
		return func(s Setting) float64 { return map[bool]float64{false: 1, true: gain}[s.lossy()] }
	}
	for name, c := range map[string]struct {
		machine      machine
		plan         Plan
		outcome      Outcome
		chosen, says string
	}{
		"a clear winner":           {machine{speed: hilly}, Plan{}, Better, best, "+186.0%"},
		"nothing matters":          {machine{speed: flat}, Plan{}, DefaultBest, "default", "did better"},
		"a limit":                  {machine{speed: hilly}, Plan{Limit: Latency{TPOT: 26}}, Better, "slots=2 threads=4 ubatch=128", "faster"},
		"the default misses it":    {machine{speed: hilly}, Plan{Limit: Latency{TPOT: 18}}, Better, "threads=4 ubatch=128", "the default does not (time per token 25 ms)"},
		"all miss it":              {machine{speed: hilly}, Plan{Limit: Latency{TPOT: 10}}, OverLimit, "", "nearest was threads=4 ubatch=128, with time per token 17.5 ms"},
		"all miss it, in haste":    {machine{speed: hilly}, Plan{Limit: Latency{TPOT: 10}, Budget: 100 * time.Second}, OverLimit, "", "nearest"},
		"a crash":                  {machine{speed: hilly, fault: when("threads=4", "crash", 1)}, Plan{}, Better, "slots=4 ubatch=128", ""},
		"a hang":                   {machine{speed: hilly, fault: when("slots=4", "hang", 1)}, Plan{}, Better, "slots=2 threads=4 ubatch=128", ""},
		"a hang in a load":         {machine{speed: hilly, fault: when("slots=4", "hang in load", 1)}, Plan{}, Better, "slots=2 threads=4 ubatch=128", ""},
		"the default crashes":      {machine{speed: hilly, fault: when("default", "crash", 1)}, Plan{}, Better, best, "the default does not: SIGSEGV"},
		"the default hangs":        {machine{speed: hilly, fault: when("default", "hang", 1)}, Plan{}, Better, best, "the default does not: not finished"},
		"all crash":                {machine{speed: hilly, fault: when("", "crash", 1)}, Plan{}, AllFailed, "", "SIGSEGV"},
		"a budget below one run":   {machine{speed: hilly}, Plan{Budget: 5 * time.Second}, ShortBudget, "", "--budget"},
		"a budget of a few runs":   {machine{speed: hilly}, Plan{Budget: time.Minute}, Unconfirmed, "slots=4 threads=4", "not confirmed and could be chance: a trial takes up to 11s, so paired runs need a --budget of about 3m"},
		"a budget of two runs":     {machine{speed: hilly}, Plan{Budget: 19 * time.Second}, Unconfirmed, "slots=4", "80 tokens/s in 1 run, against the default's 40"},
		"a late winner":            {machine{speed: func(s Setting) float64 { return map[bool]float64{false: 0.9, true: 2}[s[flash] == "off"] }}, Plan{Budget: 110 * time.Second}, Unconfirmed, "flash-attn=off", "could be chance"},
		"an early winner in haste": {machine{speed: func(s Setting) float64 { return 1 + 9*float64(min(s.Slots(), 1)) }}, Plan{Budget: 70 * time.Second}, Better, "slots=4", "3 pairs"},
		"only others finish":       {machine{speed: func(s Setting) float64 { return 0.1 + float64(len(s)) }}, Plan{Budget: time.Minute}, Unconfirmed, "slots=4 threads=4", "The default has no figure"},
		"a slight lead in haste":   {machine{speed: func(s Setting) float64 { return 1 + 0.05*float64(min(len(s), 1)) }}, Plan{Budget: time.Minute}, Unconfirmed, "default", "too near"},
		"the least budget":         {machine{speed: hilly}, Plan{Budget: 99 * time.Second}, Better, "slots=4 threads=4", ""},
		"no time for a second":     {machine{speed: hilly, fault: when("slots=4", "crash", 5)}, Plan{Budget: 99 * time.Second}, DefaultBest, "default", "was dropped (SIGSEGV)"},
		"an earlier winner": {machine{speed: hilly}, Plan{Budget: 99 * time.Second, First: []Setting{{cache: "q4_0"}, {slots: "4", threads: "4", ubatch: "128"}}},
			Better, best, ""},
		"rounding for little": {machine{speed: lossy(1.04)}, Plan{}, DefaultBest, "default", ""},
		"rounding for much":   {machine{speed: lossy(1.2)}, Plan{}, Better, "cache=q8_0", ""},
	} {
		t.Run(name, func(t *testing.T) {
			r := c.machine.search(t.Context(), t, c.plan)
			if r.Outcome != c.outcome || r.Chosen != c.chosen || !strings.Contains(r.Summary, c.says) {
				t.Errorf("%s, %q: %s", r.Outcome, r.Chosen, r.Summary)
			}
			if (r.Outcome == OverLimit || r.Outcome == Unconfirmed) && r.Untried > 0 && r.SpentMs < 0.8*r.BudgetMs {
				t.Errorf("gave up after %v ms", r.SpentMs)
			}
		})
	}
}

func TestLosersAreDroppedEarlyAndTheWinnerAlternates(t *testing.T) {
	r := (&machine{speed: hilly}).search(t.Context(), t, Plan{})
	var order string
	slow := 0
	for _, trial := range r.Trials {
		if strings.Contains(trial.Candidate, "threads=2") {
			slow++
			if trial.End != TooSlow || trial.WallMs > 12_000 {
				t.Errorf("a launch at a fraction of the speed was left to run: %+v", trial)
			}
		}
		if trial.Phase == Confirm {
			order += map[string]string{Keep: "A", r.Chosen: "B"}[trial.Candidate]
		}
	}
	if slow == 0 || order != strings.Repeat("ABBA", 5) || r.candidate("slots=4").Runs != 1 || r.Untried != 0 {
		t.Errorf("%d slow trials, order %s, %d untried", slow, order, r.Untried)
	}
	if !r.Choice().Front || r.candidate("slots=4").Front {
		t.Error("the front must have the fastest launch, and none that is worse in both ways")
	}
}

func TestALuckyDefaultDoesNotEndTheSearch(t *testing.T) {
	m := &machine{}
	m.speed = func(s Setting) float64 {
		if m.now == 0 {
			return 1.8
		}
		return map[bool]float64{false: 1, true: 1.35}[s[threads] == "4"]
	}
	if r := m.search(t.Context(), t, Plan{}); r.Chosen != "threads=4" {
		t.Error(r.Summary)
	}
}

func TestADefaultThatFailedOnceIsStillCompared(t *testing.T) {
	r := (&machine{
		speed: func(s Setting) float64 { return map[bool]float64{true: 1, false: 0.6}[len(s) == 0] },
		fault: func(s Setting, nth int) string { return map[bool]string{true: "crash"}[len(s) == 0 && nth == 1] },
	}).search(t.Context(), t, Plan{})
	if r.Outcome != DefaultBest {
		t.Errorf("a slower launch won: %s", r.Summary)
	}
}

func TestALeaderThatBreaksLateGivesWay(t *testing.T) {
	sound := (&machine{speed: hilly}).search(t.Context(), t, Plan{})
	for _, fault := range []string{"crash", "hang"} {
		r := (&machine{speed: hilly, fault: func(s Setting, nth int) string {
			return map[bool]string{true: fault}[s.String() == sound.Chosen && nth == sound.Choice().Runs-3]
		}}).search(t.Context(), t, Plan{})
		if r.Outcome != Better || r.Chosen == sound.Chosen || r.candidate(sound.Chosen).Front {
			t.Errorf("%s: %s", fault, r.Summary)
		}
	}
}

// A search always finds a leader in noise. It may pass the test about once in forty, even as the machine drifts.
func TestNoiseIsNotCalledAGain(t *testing.T) {
	if testing.Short() {
		t.Skip("needs hundreds of searches")
	}
	const seeds = 100
	none, some := map[Outcome]int{}, map[Outcome]int{}
	covered := 0
	for seed := range uint64(seeds) {
		r := (&machine{speed: flat, noise: 0.08, drift: 0.03, seed: seed}).search(t.Context(), t, Plan{Budget: 10 * time.Minute})
		none[r.Outcome]++
		if r.Outcome == WithinNoise && (r.Chosen != Keep || !strings.Contains(r.Summary, "within the noise")) {
			t.Fatal(r.Chosen, r.Summary)
		}
		r = (&machine{speed: hilly, noise: 0.08, seed: seed}).search(t.Context(), t, Plan{Budget: 5 * time.Minute})
		some[r.Outcome]++
		if gain, truth := r.Confirmation.Gain, hilly(r.Choice().Setting)-1; gain.Low <= truth && truth <= gain.High {
			covered++
		}
	}
	if none[Better] > seeds/20 || none[WithinNoise] < seeds/2 || some[Better] != seeds || covered < seeds*9/10 {
		t.Errorf("with no gain: %v; with one: %v, and %d intervals held it", none, some, covered)
	}
}

func TestTheBudgetHoldsWhateverGoesWrong(t *testing.T) {
	for seed := range uint64(100) {
		if testing.Short() && seed%10 != 1 {
			continue
		}
		m := &machine{speed: hilly, noise: 0.3, seed: seed}
		m.fault = func(Setting, int) string {
			return map[int]string{0: "crash", 1: "hang", 2: "hang in load"}[m.rng.IntN(15)]
		}
		r := m.search(t.Context(), t, Plan{Budget: time.Duration(1+9*seed) * time.Second, Limit: Latency{TPOT: float64(seed % 3 * 20)}})
		if r.Outcome == Better && r.Confirmation.Leader.share(r.Limit) > 1 {
			t.Fatalf("seed %d chose a launch over the limit", seed)
		}
	}
}

func TestInterrupted(t *testing.T) {
	for _, after := range []int{1, 5, len((&machine{speed: hilly}).search(t.Context(), t, Plan{}).Trials) - 3} {
		ctx, cancel := context.WithCancel(t.Context())
		left := after
		r := (&machine{speed: hilly}).search(ctx, t, Plan{OnTrial: func(Trial) {
			left--
			if left == 0 {
				cancel()
			}
		}})
		if cancel(); r.Outcome != Interrupted || r.Chosen != "" || len(r.Trials) != after {
			t.Errorf("after %d: %s, %q, %d trials", after, r.Outcome, r.Chosen, len(r.Trials))
		}
	}
}

func TestChange(t *testing.T) {
	// The logarithms have a mean of 0.2 and a standard deviation of 0.1: 0.2 ± 4.303 × 0.1 / √3.
	var pairs []Pair
	for _, log := range []float64{0.1, 0.2, 0.3} {
		pairs = append(pairs, Pair{Leader: Figures{Throughput: math.Exp(log)}})
	}
	if got := change(pairs, func(p Pair) float64 { return p.Leader.Throughput }).String(); got != "+22.1% (95% interval -4.7% to +56.6%)" {
		t.Error(got)
	}
}

func TestSpace(t *testing.T) {
	gpu := strings.Fields("llama-server --parallel 2 --n-gpu-layers 32 -t 8 --threads 4 -fa off --ubatch_size 128")
	s := NewSpace(gpu, Workload{ISL: 50, Concurrency: 2}, 8, map[string][]string{cache: {"q4_0", "f16", "q4_0"}, threadsBatch: {Keep}})
	got, _ := json.Marshal(s.Values)
	if want := `{"cache":["q4_0"],"flash-attn":["on"],"gpu-layers":["0","24"],"slots":["1"],"threads":["8","6","2"],"ubatch":["32"]}`; string(got) != want {
		t.Errorf("got %s", got)
	}
	large := NewSpace(cpuCommand, work, 1, map[string][]string{ubatch: {"4096"}})
	if up := large.turn(nil, ubatch); fmt.Sprint(up, large.turn(up[0], ubatch)) != "[ubatch=4096 batch=4096] [default]" {
		t.Errorf("the batch must follow a larger physical one: %v", up)
	}
	both := Setting{cache: "q4_0", flash: "on", slots: "1"}
	if s.Has(Setting{cache: "q4_0"}) || !s.Has(both) {
		t.Error("a quantised cache needs flash attention")
	}
	if got := strings.Join(both.Args(), " "); got != "--flash-attn on --cache-type-k q4_0 --cache-type-v q4_0" {
		t.Error(got)
	}
}

func TestThreadsComeFirstOnACPUWithASharedCache(t *testing.T) {
	for command, first := range map[string]string{"--kv-unified -ngl 0": threads, "--kv-unified -ngl 32": slots, "-ngl 0": slots} {
		if order := NewSpace(strings.Fields(command), work, 8, nil).order; order[0].Name != first || len(order) != len(Knobs) {
			t.Errorf("%s begins with %s", command, order[0].Name)
		}
	}
}

func TestTheUsualValuesKeepRepliesAsTheyAre(t *testing.T) {
	for _, value := range NewSpace(cpuCommand, work, 8, nil).Values[cache] {
		if (Setting{cache: value}).lossy() {
			t.Errorf("the cache type %s is tried without being asked for", value)
		}
	}
}

func TestSpeculationIsVariedOnlyOnRealPrompts(t *testing.T) {
	command := append(slices.Clone(cpuCommand), strings.Fields("--spec-type ngram-simple --spec-ngram-simple-size-n 8")...)
	if s := NewSpace(command, work, 8, nil); s.Values[speculation] != nil || s.Values[draftMatch] != nil {
		t.Errorf("on random tokens it tries %v", s.Values)
	}
	own := work
	own.Prompts = 2
	s := NewSpace(command, own, 8, nil)
	s.addHeads()
	if got := fmt.Sprint(s.turn(nil, speculation), s.turn(nil, draftMatch)); got != "[speculation=draft-mtp speculation=none] [draft-match=4 draft-match=12]" {
		t.Error(got)
	}
	if near := s.turn(Setting{speculation: noDrafts}, draftMatch); near != nil {
		t.Errorf("without drafts it tries %v", near)
	}
}
