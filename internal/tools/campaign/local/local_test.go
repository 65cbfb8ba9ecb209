package local

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"drayman/internal/core/launch"
	"drayman/internal/core/reason"
	"drayman/internal/model/download"
	"drayman/internal/model/gguf"
	"drayman/internal/model/gguf/gguftest"
	"drayman/internal/model/hub"
	"drayman/internal/model/hub/hubtest"
	"drayman/internal/model/library"
	"drayman/internal/serve/estimate"
	"drayman/internal/serve/recipe"
	"drayman/internal/text/size"
	"drayman/internal/tools/campaign"
	"drayman/internal/tools/campaign/screen"
	"drayman/internal/tools/rig"
)

// stage is a hub, a scheduler and an embedder, each of which can be made to fail.
type stage struct {
	*testing.T
	*Target
	hub     *hubtest.Hub
	worker  rig.Worker
	holdErr error
	spec    rig.Spec
	learned []estimate.Sample
	opened  int
	crowd   int // how much more often than once a step gives way
	saved   []recipe.Recipe
	weights string
}

func worker(t *testing.T, reply func(path, body string) string) rig.Worker {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		fmt.Fprint(w, reply(r.URL.Path, string(body)))
	}))
	t.Cleanup(server.Close)
	return rig.Worker{Endpoint: launch.Endpoint{URL: server.URL}}
}

// embedder puts texts about France on one axis, and all others on another.
func embedder(_, body string) string {
	var in struct{ Input []string }
	_ = json.Unmarshal([]byte(body), &in)
	var data []string
	for i, text := range in.Input {
		data = append(data, fmt.Sprintf(`{"index":%d,"embedding":[%d,1]}`, i, strings.Count(text, "France")))
	}
	return `{"usage":{"prompt_tokens":9},"data":[` + strings.Join(data, ",") + `]}`
}

func newStage(t *testing.T) *stage {
	s := &stage{T: t, hub: hubtest.New(t), worker: worker(t, embedder)}
	data, err := os.ReadFile(gguftest.Embedder(t))
	if err != nil {
		t.Fatal(err)
	}
	s.weights = string(data)
	s.Target = New(Options{
		Machine: screen.Machine{Budget: size.Pools{size.RAM: size.GiB}}, DataDir: t.TempDir(), Lender: s, Recipes: s,
		Engine: func() (string, error) { return "", nil },
	})
	return s
}

func (s *stage) Open(_ context.Context, spec rig.Spec) (rig.Rig, error) {
	s.spec, s.opened = spec, s.opened+1
	return s, nil
}

func (s *stage) About() rig.About                                 { return rig.About{Kind: launch.Embedding, Fingerprint: "f"} }
func (s *stage) Receipt(context.Context) (json.RawMessage, error) { return []byte("{}"), nil }
func (s *stage) Log(context.Context, int) ([]string, error)       { return []string{"\x1b[31mred"}, nil }
func (s *stage) Close() error                                     { return nil }

func (s *stage) Hold(ctx context.Context, _ time.Duration, step func(context.Context, rig.Worker) error) error {
	interrupted, cancel := context.WithCancel(ctx)
	cancel()
	for range 1 + s.crowd {
		_ = step(interrupted, s.worker) // it gives way
	}
	return cmp.Or(ctx.Err(), s.holdErr, step(ctx, s.worker))
}

func (s *stage) Learn(_ context.Context, samples []estimate.Sample) error {
	s.learned = append(s.learned, samples...)
	return nil
}

func (s *stage) Save(_ context.Context, r recipe.Recipe) (recipe.Recipe, error) {
	r.ID, s.saved = "id", append(s.saved, r)
	return r, nil
}

func (s *stage) publish(repo string) campaign.Request {
	commit := s.hub.Commit(repo, hubtest.Files{"m.gguf": s.weights})
	return campaign.Request{Candidate: campaign.Candidate{Source: hub.Source{Hub: hub.HuggingFace, Repo: repo}, Revision: commit}}
}

func (s *stage) want(r campaign.Request, status campaign.Status) *campaign.Verdict {
	s.Helper()
	v, err := s.Follow(s.Context(), r, "")
	if err != nil || v.Status != status {
		s.Fatalf("%s: got %+v, %v; want %s", r.Source, v, err, status)
	}
	return v
}

func (s *stage) folders() int {
	found, _ := filepath.Glob(filepath.Join(s.DataDir, "campaigns", "model-*"))
	return len(found)
}

func exists(path string) bool { _, err := os.Stat(path); return err == nil }

func TestAPassIsOfThePinnedRevision(t *testing.T) {
	s := newStage(t)
	r := s.publish("org/m")
	s.hub.Commit("org/m", hubtest.Files{"m.gguf": "a newer, broken one"})
	v := s.want(r, campaign.Passed)
	if v.Cause != "" || len(v.Checks) != 2 || len(v.Figures) != 2 || v.Recipe != "id" || v.Receipt == nil || len(s.learned) == 0 {
		t.Fatalf("%+v", v)
	}
	if rough := s.learned[0].Prompt; rough != 73 {
		t.Errorf("the scheduler learned a size of %d for 289 bytes, which the worker counts as 9 tokens", rough)
	}
	if s.spec.Class != "background" || len(s.saved) != 1 || s.saved[0].Origin != recipe.Validated || s.folders() != 0 {
		t.Errorf("%+v, recipes %+v, %d folders left", s.spec, s.saved, s.folders())
	}
}

func TestAProjectorComesAlong(t *testing.T) {
	s := newStage(t)
	chat, _ := os.ReadFile(gguftest.Chat(t))
	projector, _ := os.ReadFile(gguftest.File(t, gguftest.Spec{Meta: gguf.Metadata{"general.architecture": "clip"}}))
	r := s.publish("org/m")
	r.Revision = s.hub.Commit("org/m", hubtest.Files{"m-Q8_0.gguf": string(chat), "mmproj-f16.gguf": string(projector)})
	s.want(r, campaign.Passed)
	if args := s.spec.Guest.Args; len(args) != 2 || filepath.Base(args[1]) != "mmproj-f16.gguf" || len(s.saved[0].Args) > 0 {
		t.Errorf("launched with %v, and the recipe has %v", args, s.saved[0].Args)
	}
}

func TestACrowdedServerCostsOnlyTheFigures(t *testing.T) {
	s := newStage(t)
	s.crowd = mostTries
	if v := s.want(s.publish("org/m"), campaign.Passed); len(v.Figures) > 0 || !strings.Contains(v.Cause, "never quiet") {
		t.Errorf("%+v", v)
	}
}

func TestWhoIsBlamed(t *testing.T) {
	s := newStage(t)
	r := s.publish("org/m")
	for why, status := range map[*reason.Error]campaign.Status{
		reason.New(reason.Quarantined, `model "m#1": the worker exited: missing tensor. It is quarantined after 3 faults`): campaign.Failed,
		reason.New(reason.WorkerExited, "the worker was killed by SIGSEGV"):                                                campaign.Failed,
		reason.New(reason.WorkerExited, "the worker was killed by SIGKILL"):                                                campaign.Inconclusive,
		reason.New(reason.WorkerExited, "the worker was killed by SIGABRT: std::bad_alloc"):                                campaign.Inconclusive,
		reason.New(reason.WorkerStalled, "the worker sent nothing"):                                                        campaign.Inconclusive,
		reason.New(reason.WorkerExited, "CUDA error: uncorrectable ECC error encountered"):                                 "",
		reason.New(reason.OutOfMemory, "no room"):                                                                          campaign.Inconclusive,
		reason.New(reason.LoadFailed, "error while loading shared libraries: libggml.so"):                                  "",
		reason.New(reason.LoadFailed, "error: invalid argument: --nope"):                                                   "",
		reason.New(reason.ShuttingDown, "the server stops"):                                                                "",
		reason.New(reason.MemoryTaken, "another program has the memory"):                                                   "",
	} {
		s.holdErr = why
		if status == "" {
			if v, err := s.Follow(t.Context(), r, ""); v != nil || err == nil || s.folders() != 1 {
				t.Errorf("%v: got %+v, with %d folders", why, v, s.folders())
			}
		} else if v := s.want(r, status); strings.Contains(v.Cause, "#1") || strings.Contains(v.Cause, "quarantined") || v.Log != "[31mred" || s.folders() != 0 {
			t.Errorf("%v: got %+v, with %d folders", why, v, s.folders())
		}
	}
	s.holdErr, s.opened = reason.New(reason.LoadFailed, "the worker exited with status 1: it printed no error"), 0
	if s.want(r, campaign.Failed); s.opened != mostLaunches {
		t.Errorf("a silent worker was launched %d times", s.opened)
	}
	s.holdErr, s.Settings.Local.TimeLimit = nil, time.Nanosecond
	s.want(r, campaign.Inconclusive)
	s.hub.Close()
	if v, err := s.Follow(t.Context(), r, ""); v != nil || !errors.Is(err, hub.ErrUnreachable) || len(s.saved) > 0 {
		t.Errorf("without the hub: %+v, %v", v, err)
	}
}

func TestAModelTooLargeForTheDiskHoldsUpNoOther(t *testing.T) {
	v, err := New(Options{}).unobtained(fmt.Errorf("downloading: %w", download.ErrDiskFull))
	if err != nil || v.Status != campaign.Inconclusive {
		t.Errorf("%+v, %v", v, err)
	}
}

func TestOtherEnginesAreNotPulled(t *testing.T) {
	s := newStage(t)
	r := s.publish("org/voice")
	r.Revision = s.hub.Commit("org/voice", hubtest.Files{"v.onnx": "x", "v.onnx.json": "{}"})
	if v := s.want(r, campaign.Inconclusive); !strings.Contains(v.Cause, "speech") || s.hub.Sent() > 0 {
		t.Errorf("%+v", v)
	}
}

func TestTheDiskBudget(t *testing.T) {
	s := newStage(t)
	s.Settings.Local = campaign.Local{KeepPassed: true, Disk: int64(len(s.weights)) * 5 / 2}
	keep := func(repo string) string {
		s.want(s.publish(repo), campaign.Passed)
		return s.spec.Guest.Source
	}
	served, link := keep("org/served"), filepath.Join(t.TempDir(), "link.gguf")
	if err := os.Symlink(served, link); err != nil {
		t.Fatal(err)
	}
	s.Named = func() ([]string, error) { return []string{link}, nil }
	if old, fresh := keep("org/old"), keep("org/new"); !exists(served) || exists(old) || !exists(fresh) {
		t.Errorf("served %v, old %v, new %v", exists(served), exists(old), exists(fresh))
	}

	s.Settings.Local = campaign.Local{Disk: int64(len(s.weights)) * 3 / 2}
	if v := s.want(s.publish("org/more"), campaign.Inconclusive); !strings.Contains(v.Cause, "`disk`") || s.folders() != 2 {
		t.Errorf("%+v, with %d folders", v, s.folders())
	}

	// What the user has pulled needs no room, and stays even though it fails.
	r := s.publish("org/mine")
	mine, err := library.New(s.DataDir, nil).Get(t.Context(), "hf:org/mine")
	s.holdErr = reason.New(reason.LoadFailed, "missing tensor")
	if s.want(r, campaign.Failed); err != nil || s.spec.Guest.Source != mine.Path || !exists(mine.Path) {
		t.Errorf("ran %s, and the user has %s (%v)", s.spec.Guest.Source, mine.Path, err)
	}
}

func TestEveryCheckCanFail(t *testing.T) {
	const top = `[{"top_logprobs":[{"logprob":%s},{"logprob":-2}]}]`
	replies := map[string]string{
		"holds no text":    "data: {\"choices\":[{\"delta\":{},\"finish_reason\":\"length\"}]}\n\ndata: [DONE]\n\n",
		"not numbers":      `{"completion_probabilities":` + fmt.Sprintf(top, "null") + `,"data":[{"index":0,"embedding":[null]}],"results":[{"index":0,"relevance_score":null}]}`,
		"as likely as any": `{"completion_probabilities":` + fmt.Sprintf(top, "-2") + `}`,
		"zero":             `{"data":[{"index":0,"embedding":[0]}]}`,
		"the same": `{"completion_probabilities":` + fmt.Sprintf(top, "-1") + `,"choices":[{"logprobs":{"content":` + fmt.Sprintf(top, "-1") + `}}],` +
			`"data":[{"index":0,"embedding":[1]},{"index":1,"embedding":[1]}],"results":[{"index":0,"relevance_score":1},{"index":1,"relevance_score":1}]}`,
		"order":     `{"results":[{"index":0,"relevance_score":2},{"index":1,"relevance_score":1}]}`,
		"continues": `{"content":"qqq"}`,
	}
	for i, c := range []struct {
		run  func(context.Context, turns) (string, error)
		want string
	}{
		{answers, "holds no text"}, {readsPrompt, "not numbers"}, {readsPrompt, "as likely as any"}, {readsPrompt, "the same"}, {continuesPattern, "continues"},
		{sees, "the same"}, {embeds, "not numbers"}, {embeds, "zero"}, {embeds, "the same"}, {scores, "not numbers"}, {scores, "the same"}, {scores, "order"},
	} {
		w := worker(t, func(string, string) string { return replies[c.want] })
		_, err := c.run(t.Context(), func(ctx context.Context, work func(context.Context, rig.Worker) error) error { return work(ctx, w) })
		if err == nil || i > 0 && !strings.Contains(err.Error(), c.want) {
			t.Errorf("check %d: got %v, want %q", i, err, c.want)
		}
	}
}

func TestAPullWaitsWhileTheServerIsBusy(t *testing.T) {
	s := newStage(t)
	var looks atomic.Int64
	s.Busy = func(context.Context) bool {
		if looks.Add(1) == 3 && s.hub.Sent() >= int64(len(s.weights)) {
			t.Error("the model was downloaded while the server was busy")
		}
		return looks.Load() <= 3
	}
	if s.want(s.publish("org/m"), campaign.Passed); looks.Load() < 4 {
		t.Errorf("the server was asked %d times", looks.Load())
	}
}
