package sdktest

import (
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"drayman/internal/core/launch"
	"drayman/internal/core/ticket"
	"drayman/internal/engine"
	"drayman/internal/engine/checkpoint"
	"drayman/internal/engine/llamacpp"
	"drayman/internal/engine/llamacpp/plan"
	"drayman/internal/text/size"
)

// cut is an interruption, sent at the first report that has come this far.
type cut struct {
	at    ticket.Progress
	evict bool
	after time.Duration
}

func atToken(n int, evict bool) cut { return cut{at: ticket.Progress{Output: n}, evict: evict} }

// stage plays the node for one real llama-server, and interrupts requests on cue.
type stage struct {
	*front
	t        *testing.T
	model    string
	launch   string
	args     []string
	dir      string
	store    *checkpoint.Store
	kill     func()
	yields   []ticket.Progress
	stride   int // everyCut cuts only at every so many tokens, if this is set
	holds    int
	paused   func() // if set, is called at each yield
	stopping func() // if set, is called before a swap kills the worker
}

func newStage(t *testing.T, model string, limit int64, args ...string) *stage {
	state := t.TempDir()
	s := &stage{
		front: serve(t, launch.LlamaCpp, launch.Endpoint{}), t: t, model: model, dir: checkpoint.Dir(state),
		store: must(checkpoint.Open(state, limit))(t),
	}
	s.args = append([]string{"--slot-save-path", s.dir, "--cache-ram", "0", "--fit", "off", "--no-warmup", "--jinja", "-c", "4096"}, args...)
	s.node.Turn.Launch.FixedState = must(plan.Plan(plan.Input{Weights: model}))(t).FixedState
	store := s.store // a test may go on without it
	t.Cleanup(func() { store.Close() })
	s.node.OnHold = func() { s.holds++ }
	s.start()
	return s
}

const roomy = size.GiB

func (s *stage) start() {
	turn := &s.node.Turn
	turn.Endpoint, s.kill = startKillable(s.t, s.model, slices.Clone(s.args)...)
	turn.Launch.Slots, turn.Launch.Weights = 2, []string{s.model}
	s.attach()
}

func (s *stage) attach() {
	turn := &s.node.Turn
	turn.Session = llamacpp.Engine{}.Attach(s.t.Context(), engine.Worker{Launch: turn.Launch, LaunchID: s.launch, Endpoint: turn.Endpoint, Checkpoints: s.store})
}

func (s *stage) swap() {
	s.node.Turn.Session.Flush(s.t.Context())
	if s.stopping != nil {
		s.stopping()
	}
	s.kill()
	s.start()
}

func (s *stage) files(kind string) []string {
	return must(filepath.Glob(filepath.Join(s.dir, kind+"-*.bin")))(s.t)
}

// plain sends a request that is not preemptible.
func (s *stage) plain(path, body string) string {
	s.t.Helper()
	s.node.Turn.Preemptible, s.node.Turn.Interrupt, s.node.OnReport = false, nil, nil
	return s.send(path, body)
}

// cutting sends a preemptible request. After an eviction it goes on in a new process, and otherwise in the
// other slot.
func (s *stage) cutting(path, body string, cuts ...cut) string {
	s.t.Helper()
	var interrupt chan ticket.Interruption
	var sent *cut
	turn := &s.node.Turn
	renew := func() {
		interrupt, sent = make(chan ticket.Interruption, 1), nil
		turn.Preemptible, turn.Interrupt = true, interrupt
	}
	renew()
	s.yields, s.holds = nil, 0
	s.node.OnReport = func(p ticket.Progress) {
		if sent == nil && len(cuts) > 0 && p.Prompt >= cuts[0].at.Prompt && p.Output >= cuts[0].at.Output {
			sent, cuts = &cuts[0], cuts[1:]
			to, i := interrupt, ticket.Interruption{Evict: sent.evict}
			if sent.after > 0 {
				time.AfterFunc(sent.after, func() { to <- i })
				return
			}
			to <- i
			for len(to) > 0 {
				time.Sleep(time.Millisecond)
			}
			// A gate that was waiting gets the value directly, so the channel is empty before the gate has run.
			// This sleep hands it the processor, so that a quick model cannot outrun the cut.
			time.Sleep(2 * time.Millisecond)
		}
	}
	s.node.OnYield = func(p ticket.Progress) ticket.Turn {
		if s.paused != nil {
			s.paused()
		}
		s.yields = append(s.yields, p)
		if sent.evict {
			s.swap()
		} else {
			turn.Slot = 1 - turn.Slot
		}
		renew()
		return *turn
	}
	return s.send(path, body)
}

func (s *stage) send(path, body string) string {
	s.t.Helper()
	status, reply := s.post(s.t, path, body)
	if <-s.node.Results; status != http.StatusOK {
		s.t.Fatalf("%s: %d %s", path, status, reply)
	}
	if left := s.files("request"); len(left) > 0 {
		s.eventually("checkpoints are left", func() bool { return len(s.files("request")) == 0 })
	}
	return reply
}

func (s *stage) eventually(failure string, ok func() bool) {
	s.t.Helper()
	for start := time.Now(); !ok(); time.Sleep(5 * time.Millisecond) {
		if time.Since(start) > 30*time.Second {
			s.t.Fatal(failure)
		}
	}
}

// gist is what a caller makes of a reply, streamed or not.
type gist struct {
	Reasoning, Content, Finish, Usage, Object string
	IDs, Roles, Done                          int
}

func gistOf(reply string) (g gist) {
	ids := map[string]bool{}
	for line := range strings.Lines(reply) {
		line = strings.TrimPrefix(strings.TrimSpace(line), "data: ")
		if line == "[DONE]" {
			g.Done++
		}
		if !strings.HasPrefix(line, "{") {
			continue
		}
		chunk := gjson.Parse(line)
		ids[chunk.Get("id").Str], g.Object = true, chunk.Get("object").Str+" of "+chunk.Get("model").Str
		choice := chunk.Get("choices.0")
		for _, part := range []gjson.Result{choice.Get("delta"), choice.Get("message")} {
			g.Reasoning += part.Get("reasoning_content").Str
			g.Content += part.Get("content").Str
			g.Roles += len(part.Get("role").Array())
		}
		g.Content += choice.Get("text").Str
		g.Finish += choice.Get("finish_reason").Str
		g.Usage += chunk.Get("[usage.prompt_tokens,usage.completion_tokens,usage.total_tokens,usage.prompt_tokens_details.cached_tokens]").Raw
		g.Usage = strings.ReplaceAll(g.Usage, "[]", "")
	}
	g.IDs = len(ids)
	return g
}
