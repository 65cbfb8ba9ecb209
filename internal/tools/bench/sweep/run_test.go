package sweep

import (
	"context"
	"encoding/json"
	"errors"
	"math"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"drayman/internal/core/launch"
	"drayman/internal/serve/estimate"
	"drayman/internal/store"
	"drayman/internal/tools/bench"
	"drayman/internal/tools/bench/benchtest"
	"drayman/internal/tools/rig"
)

// job is a small sweep of a scripted server. Its pace keeps tokens apart in time.
func job(t *testing.T, server *benchtest.Server) Job {
	server.Decode = 5000
	listening := httptest.NewServer(server)
	t.Cleanup(listening.Close)
	dir := t.TempDir()
	return Job{
		Target: Remote{Endpoint: launch.Endpoint{URL: listening.URL}}, Out: filepath.Join(dir, "out.json"),
		Options: Options{URL: listening.URL, Card: "card", BestKnown: filepath.Join(dir, bestName), Prefill: []int{200, 400}, Conc: []int{1, 2}, Reps: 2},
	}
}

// run returns the result as it is read from its file.
func run(t *testing.T, j Job) (*Result, error) {
	t.Helper()
	r, err := Run(t.Context(), j)
	if r == nil {
		return nil, err
	}
	r, unread := Read(j.Out)
	if unread != nil {
		t.Fatal(unread)
	}
	return r, err
}

func mustRun(t *testing.T, j Job) *Result {
	t.Helper()
	r, err := run(t, j)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func write(t *testing.T, path, text string) {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
}

func contents(path string) string {
	data, _ := os.ReadFile(path)
	return string(data)
}

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want an error with %q", err, want)
	}
}

func TestPromptsAreThoseOfPython(t *testing.T) {
	for _, c := range []struct {
		seed int64
		high int
		want []int
	}{
		{1799126838, 128000, []int{47210, 2142, 88585, 30581, 116179}},
		{0, 150000, []int{101989, 111250, 11612, 68873, 135027}},
		{-7, 2024, []int{1663, 1308, 1808, 1098, 1148}},
		{1099511627779, 150000, []int{58615, 16946, 145039, 25801, 149479}},
	} {
		if got := draw(c.seed, len(c.want), 1000, c.high); !slices.Equal(got, c.want) {
			t.Errorf("seed %d gives %v, want %v", c.seed, got, c.want)
		}
	}
}

const sample = "../../../../../shared/samples/sweep.json"

func TestTheSample(t *testing.T) {
	theirs, err := Read(sample)
	if errors.Is(err, os.ErrNotExist) {
		t.Skip("the sample is not at hand")
	} else if err != nil {
		t.Fatal(err)
	}
	if outcome, why := theirs.Outcome(); outcome != Fail || !strings.Contains(why, "prefill_32768") || theirs.Verdicts()[0].Outcome != NoBaseline {
		t.Errorf("%s: %s %+v", outcome, why, theirs.Verdicts())
	}
	j := job(t, &benchtest.Server{API: VLLM, Context: 65536})
	j.Options = Options{URL: j.Options.URL, Prefill: []int{8192, 32768}, Seed: &theirs.Seed, VocabMax: 128000, PrefillOnly: true}
	ours := mustRun(t, j)
	if ours.Status != theirs.Status || !slices.EqualFunc(ours.Prompts, theirs.Prompts, func(a, b PromptReceipt) bool { return a.SHA256 == b.SHA256 }) {
		t.Errorf("%s, %+v", ours.Status, ours.Prompts)
	}
	for key := range gjson.Parse(contents(sample)).Map() {
		if !gjson.Get(contents(j.Out), key).Exists() {
			t.Errorf("the result lacks %s", key)
		}
	}
}

func TestEachFlavour(t *testing.T) {
	for _, api := range []string{SGLang, VLLM, OpenAI} {
		t.Run(api, func(t *testing.T) {
			t.Parallel()
			// Answers are longer than a server's default limit, come in chunks, and are reasoning where they can be.
			server := &benchtest.Server{API: api, Context: 50000, Answer: 40, Chunk: 4, Reasoning: true, Caches: true, Strict: api == OpenAI}
			j := job(t, server)
			j.Options.Prefill, j.Options.High = []int{200, 49990}, []int{4}
			r := mustRun(t, j)
			if r.API != api || r.Status != Done || r.Finished == "" || r.Model() != "scripted" || r.Prefill["49990"].Skipped != "> context 50000" || len(r.CacheHits) > 0 {
				t.Fatal(contents(j.Out))
			}
			if got := r.Decode.Keys(); !slices.Equal(got, []string{"C1", "C2", "C4", "C1@32k"}) || !slices.Equal(r.Gates.Keys(), []string{"prefill_200", "decode_C1", "decode_C4"}) {
				t.Errorf("levels %v, gates %v", got, r.Gates.Keys())
			}
			if rate, ttft := r.Prefill["200"].All[0], r.Prompts[0].TTFT; math.Abs(rate*ttft/200-1) > 0.01 {
				t.Errorf("%v tokens a second in %v s", rate, ttft)
			}
			asked := map[string]bool{}
			for level, cell := range r.Decode {
				for _, round := range cell.Rounds {
					for _, s := range round.Streams {
						if s.Tokens != 40 || s.Finish != "stop" || asked[s.SHA256] || (s.PromptTokens > longPrefix) != (level == "C1@32k") {
							t.Errorf("%s: %+v", level, s)
						}
						asked[s.SHA256] = true
					}
				}
			}
			// The first chunk's four tokens took no time after it.
			round := r.Decode["C1"].Rounds[0]
			if span := round.Streams[0].Last - round.Streams[0].First; math.Abs(36/round.PerStreamMean-span)+math.Abs(40/round.Aggregate-span) > 5e-6+span/100 {
				t.Errorf("%+v", round)
			}
			if !strings.Contains(contents(j.Out), `"> context 50000"`) {
				t.Error("the result's text is escaped")
			}
			if strings.Contains(contents(j.Out), "hush") || strings.Contains(contents(j.Out), "random_seed") {
				t.Error("the result has the server's key or seed")
			}
		})
	}
}

func TestCacheHitsAreNotCounted(t *testing.T) {
	j := job(t, &benchtest.Server{API: SGLang, Caches: true})
	j.Options.Seed, j.Options.PrefillOnly = new(int64(7)), true
	first, second := mustRun(t, j), mustRun(t, j)
	if len(first.CacheHits) != 0 || len(second.CacheHits) != 4 || second.CacheHits[0].SHA256 != first.Prompts[0].SHA256 {
		t.Fatalf("%+v, then %+v", first.CacheHits, second.CacheHits)
	}
	for i, p := range second.Prompts {
		if p.Cached != 0 || p.Seed == 0 || p.SHA256 == first.Prompts[i].SHA256 {
			t.Errorf("counted %+v", p)
		}
	}
	j.Options.Prefill, j.Options.Conc, j.Options.PrefillOnly, j.Options.DecReps = []int{}, []int{1}, false, 1
	first, second = mustRun(t, j), mustRun(t, j)
	if long := func(r *Result) string { return r.Decode["C1@32k"].Rounds[0].Streams[0].SHA256 }; len(second.CacheHits) != 1 || long(first) == long(second) {
		t.Errorf("the long round counted a cached prompt: %+v", second.CacheHits)
	}
	r, err := run(t, job(t, &benchtest.Server{API: VLLM, Edit: replace(`"cached_tokens":0`, `"cached_tokens":128`)}))
	if wantError(t, err, "prefix cache"); r.Status != Failed || len(r.Prefill) > 0 {
		t.Errorf("%s, %v", r.Status, r.Prefill)
	}
}

func replace(old, with string) func(gjson.Result, string) string {
	return func(_ gjson.Result, event string) string { return strings.Replace(event, old, with, 1) }
}

// inDecode spares the warm-up and prefill.
func inDecode(edit func(gjson.Result, string) string) func(gjson.Result, string) string {
	return func(request gjson.Result, event string) string {
		if request.Get("max_tokens").Int() == 1 || request.Get("sampling_params.max_new_tokens").Int() == 1 {
			return event
		}
		return edit(request, event)
	}
}

func TestABadStreamFailsTheRun(t *testing.T) {
	for _, c := range []struct{ api, old, with, want string }{
		{OpenAI, "[DONE]", `{"error":{"message":"out of memory"}}`, "out of memory"},
		{OpenAI, "[DONE]", "", "cut short"},
		{OpenAI, `"usage"`, `"other"`, "chunks are not tokens"},
		{VLLM, `"stop"`, `"length"`, "not by itself"},
		{VLLM, `"completion_tokens":12`, `"completion_tokens":13`, "usage counts 13"},
		{VLLM, `"token_ids"`, `"other"`, "no token_ids"},
		{SGLang, `{"type":"stop"}`, `{"type":"abort","message":"retracted"}`, "retracted"},
	} {
		j := job(t, &benchtest.Server{API: c.api, Edit: inDecode(replace(c.old, c.with))})
		j.Options.UpdateBest, j.Options.Prefill, j.Options.Reps = true, []int{100}, 1
		r, err := run(t, j)
		wantError(t, err, c.want)
		if outcome, _ := r.Outcome(); r.Status != Failed || outcome != Fail || r.Finished != "" || len(r.Decode) > 0 || contents(j.Options.BestKnown) != "" ||
			!strings.Contains(gjson.Get(contents(j.Out), "failed_decode_rounds.0.streams.0.error").Str, c.want) {
			t.Errorf("%s: %s", c.want, contents(j.Out))
		}
	}
}

func TestAPromptThatEndsAtOnceIsTimed(t *testing.T) {
	j := job(t, &benchtest.Server{API: VLLM, Edit: replace(`"length","text":"word ","token_ids":[7]`, `"stop","text":"","token_ids":[]`)})
	j.Options.PrefillOnly = true
	if r := mustRun(t, j); r.Prefill["400"].N != 2 {
		t.Errorf("%+v", r.Prefill)
	}
}

func TestVocabularyIsFound(t *testing.T) {
	for _, late := range []bool{false, true} {
		j := job(t, &benchtest.Server{API: VLLM, Vocab: 32011, LateRefusal: late})
		if r := mustRun(t, j); r.Drayman.Options.VocabMax != 32011 {
			t.Errorf("refused in the stream: %v; it is %d", late, r.Drayman.Options.VocabMax)
		}
	}
}

func TestGatesAndTheFloor(t *testing.T) {
	j := job(t, &benchtest.Server{API: VLLM})
	const best = `{"card": {"prefill_200": 1e15, "decode_C1": 0.01, "by": "hand"}, "other": {"decode_C1": 3}}`
	write(t, j.Options.BestKnown, best)
	j.Options.UpdateBest = true
	if r := mustRun(t, j); !strings.HasPrefix(r.Status, "EARLY_EXIT at prefill_200: ") || r.Finished != "" || len(r.Prefill) != 1 || contents(j.Options.BestKnown) != best {
		t.Errorf("%s, %v", r.Status, r.Prefill)
	}
	j.Options.NoEarlyExit = true
	r := mustRun(t, j)
	if outcome, _ := r.Outcome(); r.Status != Done || outcome != Fail || r.Gates["prefill_400"].Pass != nil || !*r.Gates["decode_C1"].Pass {
		t.Errorf("%s, %s, %+v", r.Status, outcome, r.Gates)
	}
	after := gjson.Parse(contents(j.Options.BestKnown))
	for path, want := range map[string]any{
		"card.prefill_200": 1e15, "card.prefill_400": r.Gates["prefill_400"].Value, "card.decode_C1": r.Gates["decode_C1"].Value, "card.by": "hand", "other.decode_C1": 3.0,
	} {
		if got := after.Get(path).Value(); got != want {
			t.Errorf("%s is %v, want %v", path, got, want)
		}
	}
	j.Options.MinPrefill, j.Options.UpdateBest = 1e12, false
	r = mustRun(t, j)
	if r.PrefillAborted == "" || len(r.Prefill) != 1 || r.Prefill["200"].N != 1 || len(r.Gates) != 1 || r.Decode["C2"].Aggregate.N != 2 {
		t.Errorf("%q, %v, %v", r.PrefillAborted, r.Prefill, r.Gates)
	}
}

func TestAnotherModelsFiguresAreNoBaseline(t *testing.T) {
	server := &benchtest.Server{API: VLLM, Model: "first", Context: 1000}
	j := job(t, server)
	j.Options.UpdateBest, j.Options.Config, j.Options.Tol = true, "fp8", new(1.0)
	mustRun(t, j)
	j.Options.UpdateBest, j.Options.Config, j.Options.PrefillOnly, j.Options.Prefill = false, "fp16", true, []int{200}
	if v := mustRun(t, j).Verdicts(); len(v) != 3 || v[0].Note != "the baseline had another config (fp8)" {
		t.Errorf("%+v", v)
	}
	server.Model = "second"
	if r := mustRun(t, j); len(r.BestKnownBefore) != 3 || len(r.Verdicts()) != 1 || r.Verdicts()[0].Outcome != NoBaseline {
		t.Errorf("%+v", r.Verdicts())
	}
	j.Options.Card = "Card"
	if notes := mustRun(t, j).Drayman.Notes; !strings.Contains(strings.Join(notes, ""), `has no card "Card", only "card"`) {
		t.Errorf("%q", notes)
	}
}

func TestAContextThatIsNotToldIsMet(t *testing.T) {
	server := &benchtest.Server{API: OpenAI, Context: 2048, Decode: 5000}
	j := job(t, server)
	j.Target = through(t, server, func(w http.ResponseWriter, r *http.Request) bool {
		if r.URL.Path == "/v1/models" {
			_, _ = w.Write([]byte(`{"data": [{"id": "scripted"}]}`))
		}
		return r.URL.Path == "/v1/models"
	})
	j.Options.Prefill, j.Options.Conc = []int{200, 4000}, []int{1}
	if r := mustRun(t, j); r.Prefill["4000"].Skipped == "" || r.Decode["C1"].Aggregate.N != 2 {
		t.Error(contents(j.Out))
	}
	for complaint, want := range map[string]bool{
		"error in a 200 reply: Input length (9000 tokens) exceeds the maximum allowed length (8186 tokens)": true,
		"error in a 200 reply: the CUDA context is lost":                                                    false,
	} {
		if tooLong(complaint) != want {
			t.Error(complaint)
		}
	}
}

// through is a server behind a handler, which reports whether it has answered.
func through(t *testing.T, server http.Handler, first func(http.ResponseWriter, *http.Request) bool) Remote {
	listening := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !first(w, r) {
			server.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(listening.Close)
	return Remote{Endpoint: launch.Endpoint{URL: listening.URL}}
}

func TestALoadIsHeardFromInItsGaps(t *testing.T) {
	server := &benchtest.Server{API: VLLM}
	j := job(t, server)
	ctx, heard := context.WithCancel(t.Context())
	var lists atomic.Int32
	j.Target = &fakeRig{about: rig.About{Fingerprint: "f"}, Remote: through(t, server, func(_ http.ResponseWriter, r *http.Request) bool {
		if r.URL.Path == "/v1/models" && lists.Add(1) == 3 {
			heard()
		}
		return false
	})}
	j.Options, j.keepAliveEvery = Options{Rates: []float64{0.05}, Arrivals: Even, Requests: 2}, time.Millisecond
	if _, err := Run(ctx, j); !errors.Is(err, context.Canceled) {
		t.Errorf("the gap passed in silence: %v", err)
	}
}

func TestNothingChangesWithoutAServer(t *testing.T) {
	j := job(t, &benchtest.Server{})
	write(t, j.Out, "earlier")
	for want, handler := range map[string]http.HandlerFunc{
		"--key-env":      func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusUnauthorized) },
		"lists no model": func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte("<html>")) },
		"cannot reach": func(w http.ResponseWriter, _ *http.Request) {
			conn, _, _ := http.NewResponseController(w).Hijack()
			conn.Close()
		},
	} {
		server := httptest.NewServer(handler)
		j.Target = Remote{Endpoint: launch.Endpoint{URL: server.URL}}
		_, err := run(t, j)
		server.Close()
		if wantError(t, err, want); contents(j.Out) != "earlier" {
			t.Errorf("%s: the file changed", want)
		}
	}
}

// fakeRig lends a Remote. before is called ahead of each step, with its number.
type fakeRig struct {
	Remote
	about   rig.About
	before  func(step int) (preempt bool)
	steps   int
	pid     int
	learned estimate.Record
	taught  int
}

func (f *fakeRig) About() rig.About { return f.about }

func (f *fakeRig) Hold(ctx context.Context, _ time.Duration, step func(context.Context, rig.Worker) error) error {
	f.steps++
	if f.before != nil && f.before(f.steps) {
		taken, cancel := context.WithCancel(ctx)
		cancel()
		_ = step(taken, rig.Worker{Endpoint: f.Endpoint, PID: f.pid})
		f.pid++
	}
	return step(ctx, rig.Worker{Endpoint: f.Endpoint, PID: f.pid})
}

func (f *fakeRig) Learn(_ context.Context, samples []estimate.Sample) error {
	f.taught += len(samples)
	f.learned.Seed(samples)
	return nil
}

func TestResumeGoesOnFromEveryStep(t *testing.T) {
	const steps = 1 + 4 + 4
	for stop := 2; stop <= steps; stop++ {
		j := job(t, &benchtest.Server{API: VLLM})
		j.Options.DecReps, j.Options.URL = 2, ""
		j.Options.OutputTokens = new(4)
		ctx, cancel := context.WithCancel(t.Context())
		target := &fakeRig{Remote: j.Target.(Remote), about: rig.About{Fingerprint: "f"}, before: func(step int) bool {
			if step == stop {
				cancel()
			}
			return false
		}}
		j.Target = target
		if _, err := Run(ctx, j); !errors.Is(err, context.Canceled) {
			t.Fatal(err)
		}
		old, err := Read(j.Out)
		if err != nil || old.Status != Running {
			t.Fatal(err, contents(j.Out))
		}
		kept := slices.Clone(old.Prompts)
		_, err = Options{Reps: 5}.Continue(old)
		wantError(t, err, "began with reps 2")
		j.Options, err = (Options{Reps: 2}).Continue(old)
		if err != nil {
			t.Fatal(err)
		}
		j.Resume, target.before, target.about.Fingerprint = old, nil, "g"
		_, err = run(t, j)
		wantError(t, err, "another launch")
		target.steps, target.about.Fingerprint = 0, "f"
		r := mustRun(t, j)
		if r.Status != Done || len(r.Prompts) != 4 || !slices.Equal(r.Prompts[:len(kept)], kept) || len(r.Decode["C2"].Rounds) != 2 || len(r.Gates) != 3 || target.steps != steps-stop+2 {
			t.Errorf("stopped at step %d, then took %d: %s", stop, target.steps, contents(j.Out))
		}
		if target.taught != 4+2 {
			t.Errorf("stopped at step %d, the scheduler was given %d timings", stop, target.taught)
		}
	}
}

func TestASmallServedModel(t *testing.T) {
	t.Parallel()
	db, err := store.Open(t.Context(), t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()
	results := &Store{DB: db}
	target := &fakeRig{
		Remote: Remote{Endpoint: llamaServer(t, "-c 1024 -np 2"), Inspection: json.RawMessage(`{"schema":"x"}`)},
		about:  rig.About{Model: "tiny", Fingerprint: "f1", Hardware: "two cores", Slots: 1, Context: 512},
		before: func(step int) bool { return step == 2 || step == 5 },
	}
	r, err := Run(t.Context(), Job{Target: target, Store: results})
	if err != nil {
		t.Fatal(err)
	}
	stored, err := results.Find(t.Context(), "f1", 0)
	if err != nil || stored.Drayman.ID != r.Drayman.ID || stored.Card != "two cores" || stored.API != LlamaCpp || stored.Drayman.Receipt == nil {
		t.Fatalf("%+v, %v", stored, err)
	}
	if len(r.Prefill) != 1 || r.Prefill["256"].N != 3 || len(r.Decode) != 1 || r.Decode["C1"].Rounds[1].Tokens != 256 || target.steps != 6 {
		t.Errorf("%d steps, %+v, %+v", target.steps, r.Prefill, r.Decode)
	}
	// This model has a token for each letter, so admission takes its 256 for about 64.
	if line := target.learned.Prompt; line.X/line.Weight > 100 || line.X/line.Weight < 30 || len(target.learned.Outputs) != 2 || target.learned.Run(estimate.Work{Prompt: 64}) == 0 {
		t.Errorf("learned %+v", target.learned)
	}
	time.Sleep(2 * time.Millisecond) // results are ordered by the millisecond
	short, err := Run(t.Context(), Job{Target: target, Store: results, Options: Options{Prefill: []int{16}, Reps: 1, PrefillOnly: true}})
	if err != nil {
		t.Fatal(err)
	}
	if entries, err := results.List(t.Context()); err != nil || len(entries) != 2 || entries[0].ID != short.Drayman.ID {
		t.Errorf("%+v, %v", entries, err)
	}
}

func TestOpenLoop(t *testing.T) {
	server := &benchtest.Server{API: VLLM, Context: 1000, Edit: func(request gjson.Result, event string) string {
		if request.Get("max_tokens").Int() == 7 {
			return `{"error":"full"}`
		}
		return event
	}}
	j := job(t, server)
	j.Options = Options{URL: j.Options.URL, Rates: []float64{500, 1000}, Requests: 10, InputTokens: 50, OutputTokens: new(5)}
	if r := mustRun(t, j); len(r.Prefill)+len(r.Decode) > 0 || len(r.Loads) != 2 || r.Loads[1].Good != 10 || r.Loads[1].Samples[9].Prompt != 50 {
		t.Error(contents(j.Out))
	}
	j.Options = Options{URL: j.Options.URL, Trace: filepath.Join(t.TempDir(), "day.csv"), Speed: 100}
	const rows = "timestamp,prompt_tokens,output_tokens\n0,30,5\n2,40,7\n5,60,9\n"
	write(t, j.Options.Trace, rows)
	if load := mustRun(t, j).Loads[0]; load.Failed != 1 || load.Good != 2 || load.Samples[2].Output != 9 || load.Samples[2].At < 50 {
		t.Errorf("%+v", load)
	}
	write(t, j.Options.Trace, rows+"6,999,9\n")
	_, err := run(t, j)
	wantError(t, err, "request 4")
}

func TestFormulas(t *testing.T) {
	f := Summarize([]bench.Sample{
		{At: 1000, First: 100, Last: 500, Total: 510, Prompt: 30, Output: 5},
		{At: 1500, First: 300, Last: 400, Total: 400, Prompt: 30, Output: 13, Extra: 2},
		{At: 1600, First: 50, Last: 50, Total: 50, Prompt: 40, Output: 1},
		{At: 2000, Total: 1000, Error: "lost", Output: 9},
	}, Limits{TTFT: 200, PerToken: 100})
	if f.Seconds != 2 || f.Failed != 1 || f.Good != 2 || f.Goodput != 1 || f.RequestRate != 1.5 || f.InputRate != 50 || f.OutputRate != 9.5 ||
		f.TTFT != (Times{150, 100, 300, 300, 300, 300}) || f.PerToken.Mean != 55 || f.EndToEnd.Max != 510 {
		t.Errorf("%+v", f)
	}
}
