package tune

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"drayman/internal/core/launch"
	"drayman/internal/serve/estimate"
	"drayman/internal/serve/recipe"
	"drayman/internal/text/progress"
	"drayman/internal/tools/rig"
)

// fakeHost lends guests and keeps recipes. The default launch cannot load, so that no outcome depends on a timing.
type fakeHost struct {
	open    int
	guests  []string
	recipes []recipe.Recipe
	learned map[string][]estimate.Sample // by arguments
}

func (h *fakeHost) Stored(context.Context) ([]recipe.Recipe, error) { return h.recipes, nil }

func (h *fakeHost) Save(_ context.Context, r recipe.Recipe) (recipe.Recipe, error) {
	r.ID = fmt.Sprint("r", len(h.recipes))
	h.recipes = append(h.recipes, r)
	return r, nil
}

func (h *fakeHost) Open(_ context.Context, spec rig.Spec) (rig.Rig, error) {
	args := strings.Join(spec.Guest.Args, " ")
	h.guests = append(h.guests, args)
	if strings.Contains(args, "--threads 9") {
		return nil, errors.New("it does not fit")
	}
	h.open++
	if h.open > 1 {
		return nil, errors.New("two guests at once")
	}
	return fakeRig{host: h, args: args}, nil
}

type fakeRig struct {
	rig.Rig
	host *fakeHost
	args string
}

func (r fakeRig) Close() error { r.host.open--; return nil }

func (r fakeRig) Learn(_ context.Context, samples []estimate.Sample) error {
	if r.host.learned != nil {
		r.host.learned[r.args] = samples
	}
	return nil
}

func (r fakeRig) About() rig.About {
	return rig.About{Fingerprint: "f " + r.args, WeightsID: "w", HardwareID: "h", Kind: launch.Chat, Slots: 2, Context: 100, Command: []string{"--hf-token", "hunter2"}}
}

func (r fakeRig) Hold(ctx context.Context, _ time.Duration, step func(context.Context, rig.Worker) error) error {
	if r.args == "" {
		return errors.New("out of <memory>")
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		body, _ := io.ReadAll(req.Body)
		if req.URL.Path != "/completion" {
			fmt.Fprint(w, "{}")
			return
		}
		w.Header().Set("Content-Type", "text/event-stream")
		fmt.Fprint(w, `data: {"content":"a","tokens_predicted":1}`+"\n\n")
		switch warm := !strings.Contains(string(body), `"n_predict":1,`); {
		case warm && r.args == "--threads 7":
			<-req.Context().Done()
		case warm && strings.Contains(r.args, "--threads 8"): // the stream is cut
		default:
			fmt.Fprint(w, `data: {"content":"b","tokens_predicted":2,"stop":true,"stop_type":"limit","tokens_evaluated":8,"timings":{"prompt_ms":250,"predicted_ms":500}}`+"\n\n")
		}
	}))
	defer server.Close()
	return step(ctx, rig.Worker{Endpoint: launch.Endpoint{URL: server.URL}})
}

func (h *fakeHost) tune(t *testing.T, o Options, values map[string][]string) (*Result, error) {
	o.Model, o.Budget, o.Values = "chat", time.Hour, map[string][]string{}
	o.Workload = cmp.Or(o.Workload, Workload{ISL: 8, OSL: 2, Rounds: 1})
	for _, k := range Knobs {
		o.Values[k.Name] = append(values[k.Name], Keep)
	}
	return Tuner{h, h, progress.Discard}.Tune(t.Context(), o)
}

func TestTuneStoresWhatItMeasured(t *testing.T) {
	h := &fakeHost{learned: map[string][]estimate.Sample{}}
	values := map[string][]string{threads: {"8", "9"}, cache: {"q8_0"}}
	r, err := h.tune(t, Options{Context: 100, Own: Own{Args: []string{"-ctk", "f16"}}}, values)
	if err != nil || r.Chosen != "cache=q8_0" || h.open != 0 || len(h.recipes) != 1 {
		t.Fatalf("%+v, %v", r, err)
	}
	stored := h.recipes[0]
	args := strings.Join(stored.Args, " ")
	var evidence Result
	if err := json.Unmarshal(stored.Evidence, &evidence); err != nil || len(evidence.Trials) != len(r.Trials) ||
		args != "--cache-type-k q8_0 --cache-type-v q8_0" || stored.Fingerprint != "f "+args || stored.Concurrency != 2 {
		t.Errorf("stored %+v, %v", stored, err)
	}
	want := estimate.Sample{Prompt: 8, MaxTokens: 2, Output: 2, Took: 750 * time.Millisecond, Decode: 500 * time.Millisecond}
	if len(h.learned) != 1 || !slices.Equal(h.learned[args], []estimate.Sample{want}) {
		t.Errorf("only the launch that worked has timings, and they are the server's own: %+v", h.learned)
	}
	if r.Settings != "{context: 100, args: "+args+"}" || stored.Context != 100 {
		t.Errorf("settings %s, context %d", r.Settings, stored.Context)
	}
	html := r.Page().HTML()
	for _, want := range []string{"changes numerics", "out of &lt;memory&gt;", "it does not fit", "cut short", "from its configuration: `-ctk`", "<svg"} {
		if !strings.Contains(string(html), want) {
			t.Errorf("the page lacks %q", want)
		}
	}
	if strings.Contains(string(html)+string(stored.Evidence), "hunter2") {
		t.Error("the model's own arguments have leaked")
	}

	h.guests = nil
	r, err = h.tune(t, Options{}, values)
	if err != nil || r.Replaces != "r0" || h.guests[2] != args {
		t.Errorf("the earlier winner must come right after the default: %q, %v", h.guests, err)
	}
}

func TestAnUnconfirmedResultKeepsAConfirmedRecipe(t *testing.T) {
	for earlier, kept := range map[Outcome]bool{Better: true, WithinNoise: true, Unconfirmed: false} {
		evidence, _ := json.Marshal(Result{Version: Version, Outcome: earlier, Chosen: Keep, Candidates: []*Candidate{{Name: Keep}}})
		before := recipe.Recipe{Origin: recipe.Tuned, Evidence: evidence}
		if outranks(before, Unconfirmed) != kept || outranks(before, Better) {
			t.Errorf("after %s, kept must be %v", earlier, kept)
		}
	}
}

func TestTuneStoresNothingElse(t *testing.T) {
	h := &fakeHost{}
	works := map[string][]string{threads: {"3"}}
	for outcome, o := range map[Outcome]Options{Better: {NoSave: true}, OverLimit: {Limit: Latency{Total: 1e-6}}} {
		if r, err := h.tune(t, o, works); err != nil || r.Outcome != outcome {
			t.Errorf("want %s: %+v, %v", outcome, r, err)
		}
	}
	if _, err := h.tune(t, Options{Workload: Workload{ISL: 90, OSL: 10}}, works); err == nil || !strings.Contains(err.Error(), "context") {
		t.Error(err)
	}
	if len(h.recipes) > 0 || h.open > 0 {
		t.Errorf("%d recipes, %d open guests", len(h.recipes), h.open)
	}
}

func TestAHungWorkerIsGivenUp(t *testing.T) {
	h := &fakeHost{}
	l := &lab{Options: Options{Workload: Workload{ISL: 8, OSL: 2}}, lender: h, progress: progress.Discard}
	const soon, never = 20 * time.Millisecond, time.Hour
	got := []End{l.Try(t.Context(), Setting{threads: "7"}, soon, never).End, l.Try(t.Context(), Setting{threads: "7"}, never, soon).End}
	if !slices.Equal(got, []End{TooSlow, OutOfTime}) || h.open != 0 {
		t.Error(got, h.open)
	}
}

func TestAModelsOwnSettingsAreLeftAlone(t *testing.T) {
	values, kept := Own{Args: []string{"-t", "2", "--ubatch_size", "64"}, Slots: true}.keep(map[string][]string{slots: {"4"}})
	if got := fmt.Sprint(values, kept); got != "map[slots:[4] threads:[default] threads-batch:[default] ubatch:[default]] [threads ubatch]" {
		t.Error(got)
	}
}

func TestPlot(t *testing.T) {
	r := &Result{Limit: Latency{TPOT: 30}}
	for i, at := range [][2]float64{{10, 20}, {40, 100}, {20, 60}, {35, 40}} {
		r.Candidates = append(r.Candidates, &Candidate{Name: fmt.Sprint(i), Runs: 1, Figures: Figures{at[1], Latency{TPOT: at[0]}}})
	}
	r.markFront()
	const want = `tokens/s
     100 |                                      :                 A
         |                                      :
         |                                      :
         |                                      :
         |                   B                  :
         |                                      :
         |                                      :        c
         |                                      :
      20 | D                                    :
         +---------------------------------------------------------
           10 ms                                              40 ms
           time per token, p95. Capitals are the front. The dots are the limit.
`
	if got := r.Plot(); got != want {
		t.Errorf("got\n%s", got)
	}
}
