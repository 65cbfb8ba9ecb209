package llamacpp

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"drayman/internal/core/launch"
	"drayman/internal/core/ticket"
	"drayman/internal/engine"
	"drayman/internal/engine/checkpoint"
	"drayman/internal/engine/llamacpp/kvcache"
)

const (
	// anySlot leaves the choice of a slot to llama-server.
	anySlot = -1
	// maxRecent bounds worker.recent.
	maxRecent = 16
)

// worker is the ticket.Session of one llama-server.
type worker struct {
	launch   *launch.Launch
	launchID string
	endpoint launch.Endpoint
	slots    *checkpoint.Slots
	// saves says that it writes its slots to drayman's folder. Only one that drayman planned does.
	saves   bool
	weights weights
	planned string // engine.Worker.WeightsID

	cache       *kvcache.Cache // nil unless the slots share one
	defragTimer *time.Timer    // runs defragment; nil unless the slots share a cache

	props engine.Lazy[props]
	mixes engine.Lazy[bool] // see mixesKeys

	// slicing is a lock that a preemptible request holds while a slice of its prompt is processed. Without it, the
	// worker would put the slices of all its slots in one batch, and a chat would wait for all of them.
	slicing chan struct{}
	// sliceDue is when the slice in progress should end. The worker finishes it even if its request has hung up.
	sliceDue atomic.Pointer[time.Time]
	groups   groupSize
	decoding atomic.Int32 // calls that are past their prompt
	// draftsDelayed says that a request gave up its slot while drafts were making its steps slow.
	draftsDelayed atomic.Bool

	mu     sync.Mutex
	shared int // running calls that may be in any slot
	// recent are the latest prompts of a worker that saves nothing for drayman, but may have a cache of its own.
	recent  []recentPrompt
	forgets bool // it has shown that it has no such cache
}

type recentPrompt struct {
	key    string
	tokens []int32
}

// Attach implements engine.Engine.
func (Engine) Attach(ctx context.Context, w engine.Worker) ticket.Session {
	s := newWorker(w.Launch, w.Endpoint, w.Launch.Slots)
	s.launchID, s.planned = w.LaunchID, w.WeightsID
	if w.Checkpoints != nil {
		s.slots, s.saves = w.Checkpoints.Attach(w.LaunchID, w.Endpoint, w.Launch.Slots, w.Launch.FixedState), true
	}
	if w.Launch.SharedCache > 0 {
		s.cache = kvcache.New(w.Launch.SharedCache, w.Launch.Slots)
		s.defragTimer = time.AfterFunc(defragDelay, s.defragment)
	}
	if w.Restores != nil {
		s.slots.SetReusable(*w.Restores)
	}
	s.weights, _ = s.findWeights(ctx) // identity asks again
	return s
}

func newWorker(l *launch.Launch, e launch.Endpoint, slots int) *worker {
	return &worker{launch: l, endpoint: e, slots: checkpoint.Unsaved(e, max(slots, 1)), slicing: make(chan struct{}, 1)}
}

func workerOf(turn ticket.Turn) *worker {
	if w, attached := turn.Session.(*worker); attached {
		return w
	}
	return newWorker(turn.Launch, turn.Endpoint, turn.Slot+1)
}

func (w *worker) Flush(ctx context.Context) {
	if deadline, set := ctx.Deadline(); set {
		w.slots.SaveIdleWithin(ctx, time.Until(deadline))
		return
	}
	w.slots.SaveIdle(ctx)
}

func (w *worker) Restores() (works, known bool) { return w.slots.Reusable() }

func (w *worker) Share(ctx context.Context) (release func()) {
	count := func(n int) {
		w.slots.Disown()
		if w.cache != nil {
			w.cache.Disown()
		}
		w.mu.Lock()
		defer w.mu.Unlock()
		w.shared, w.recent = w.shared+n, nil
	}
	w.slots.SaveIdle(ctx)
	count(1)
	return func() { count(-1) }
}

// isShared reports whether a running call lets llama-server pick its slot. Other requests must then not name a slot
// either, or they could queue behind that call while another slot is free.
func (w *worker) isShared() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.shared > 0
}

// sliceLeft returns about how long the worker needs for the slice in progress, before which it can save nothing.
func (w *worker) sliceLeft() time.Duration {
	if due := w.sliceDue.Load(); due != nil {
		return time.Until(*due)
	}
	return 0
}

// keepsPrompts reports whether the worker is believed to keep a prompt by itself when another one takes its slot.
func (w *worker) keepsPrompts() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return !w.saves && !w.forgets
}

func (w *worker) noteNoCache() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.forgets, w.recent = true, nil
}

// remember notes that the worker has read these tokens for a key.
func (w *worker) remember(key string, tokens []int32) {
	if len(tokens) == 0 || !w.keepsPrompts() {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.recent = slices.DeleteFunc(w.recent, func(p recentPrompt) bool {
		return p.key == key && 2*checkpoint.Shared(p.tokens, tokens) > len(p.tokens) // an earlier turn
	})
	w.recent = append(w.recent[max(len(w.recent)+1-maxRecent, 0):], recentPrompt{key, tokens})
}

// cachedTokens returns how many of the tokens the worker's own cache should have for a key.
func (w *worker) cachedTokens(key string, tokens []int32) (n int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, p := range w.recent {
		if p.key == key {
			n = max(n, checkpoint.Agreed(p.tokens, tokens))
		}
	}
	return n
}

// templateFacts are what has been asked about one chat template on one launch.
type templateFacts struct {
	template engine.Lazy[template]
	prefills engine.Lazy[prefillSupport]
}

// templates caches the *templateFacts of each launch and template across workers. Probing takes many calls, which a
// chat should not wait for after every swap.
var templates sync.Map

func (w *worker) templateFacts(ctx context.Context) (*templateFacts, error) {
	p, err := w.props.Get(ctx, w.endpoint, askProps)
	if err != nil {
		return nil, err
	}
	facts, _ := templates.LoadOrStore([2]string{w.launchID, p.templateID}, &templateFacts{})
	return facts.(*templateFacts), nil
}

func (w *worker) template(ctx context.Context) (template, error) {
	facts, err := w.templateFacts(ctx)
	if err != nil {
		return template{}, err
	}
	return facts.template.Get(ctx, w.endpoint, probeTemplate)
}

func (w *worker) prefills(ctx context.Context) (prefillSupport, error) {
	facts, err := w.templateFacts(ctx)
	if err != nil {
		return prefillSupport{}, err
	}
	return facts.prefills.Get(ctx, w.endpoint, probePrefill)
}
