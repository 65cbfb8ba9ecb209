package sched

import (
	"iter"
	"time"

	"drayman/internal/core/reason"
	"drayman/internal/text/size"
)

type class struct {
	Class
	name         string
	lanes        []*lane // only those with waiters
	waiting      int
	waitingByKey map[*key]int // only keys with waiters
	open         int          // requests admitted and not ended
	lastDone     instant
}

// key is one caller. Those without an API key are one caller too.
type key struct {
	name      string
	limit     int // of running requests; zero is none
	running   int
	lastGrant uint64 // the value of Scheduler.grants when it last got a slot

	overruns map[modelClass]*overruns
}

func (k *key) full() bool { return k.limit > 0 && k.running >= k.limit }

type model struct {
	Spec
	Sleep     SleepSpec      // as of its last check
	exclusive []string       // its exclusive leases
	counted   map[string]int // its counting leases, with the units that a request holds

	need      amount        // what a worker reserves; nil while unknown
	peak      size.Pools    // the most that it was measured, or shown by a crash, to need
	cannotFit *reason.Error // why it cannot fit even alone beside the pinned models
	// outgrown says that its peak is more than it can reserve beside the pinned models.
	outgrown bool

	workers []*worker
	lanes   []*lane
	demands []*demand
	cards   []string // the GPU pools that it computes on
	check   checkState
	claim   *claim // its claim on room, while that is not met; derived in each step
	health  health

	meanRun      time.Duration // the run time assumed for requests without an estimate
	runs         int
	guessedLate  int           // deadlines refused only on a guess from smaller requests, since such a one was admitted
	latest       Footprint     // of its last request with a prompt, which stands for the others in sums
	slowestYield time.Duration // of its latest interruptions
	// interruptions and loads count over its whole time in the configuration.
	interruptions, loads int
	// roomCleared says that other workers were evicted for its waiters, so no other model may take that room.
	roomCleared bool
	// prefetched says that Prefetch has been sent for its present claim.
	prefetched bool
	// keepUnloaded keeps a hot or pinned model away after it was unloaded on purpose.
	keepUnloaded bool
	// nextRestore spaces out unasked loads that failed before they began.
	nextRestore instant
	// unmeasurable says that this version has run out of memory beside its neighbours, so it may hold more than measurements show.
	unmeasurable bool
	// nextSleep is when it may sleep again after a failure, and wasStopped says that it last gave way by a stop.
	nextSleep  instant
	wasStopped bool
}

// State is a stage in a worker's life.
type State string

// The stages.
const (
	Loading  State = "loading"
	Serving  State = "ready"
	Draining State = "draining" // only in views: serving, but taking no more work
	Frozen   State = "frozen"   // only in views: serving, but suspended
	Asleep   State = "sleeping"
	Waking   State = "waking"
	Stopping State = "stopping"

	fallingAsleep State = "falling asleep" // views show it as Asleep
	gone          State = "gone"
)

type worker struct {
	id         WorkerID
	model      *model
	version    string
	exclusive  []string
	planned    size.Pools // its model's Size when it was started
	size       amount     // what it needs to serve
	holds      amount     // what is reserved for it now
	asleep     amount     // what it holds asleep, or is expected to
	toWake     amount     // what size has beyond that
	sleepFrees amount     // size less asleep, which may be negative

	optional  bool // it is a further replica, or a hot model that came back unasked
	state     State
	startedAt instant
	loadedAt  instant
	calledAt  instant // when it was last told to start, sleep or wake
	readyAt   instant // when it last began to serve
	idleSince instant
	slots     []slot
	cache     int // the tokens that they share, or zero
	running   int
	used      bool // it has had a request
	users     []user

	frozenAt, thawedAt instant // the first is zero unless it is frozen or dormant
	frozenFor          *model

	lendsLeases bool    // as its SleepSpec said
	cannotWake  bool    // it is asleep and retired, and is not to be woken
	shortSince  instant // when other programs were first seen to have the memory that it needs to wake
	paused      lane    // stands for its requests while it sleeps; derived in each step

	retire *reason.Error // why it takes no more work and stops once idle
	ended  *reason.Error // why it was stopped or died
	breaks int           // connections lost since its last answer
	// blameless says that its running requests did not cause its end, so they may be retried.
	blameless bool

	claim      *claim // who wants its room; derived in each step
	toSleep    bool   // it gives that room by sleeping
	wasClaimed bool
}

type slot struct {
	request      *request
	last         RequestID // the latest to have had it
	conversation []uint64  // whose prompt cache it holds
	usedAt       instant
}

type request struct {
	Arrive
	model      *model
	class      *class
	demand     *demand
	key        *key
	arrived    instant
	initialETA etaEstimate   // at admission
	forecast   time.Duration // its wait and runTime at admission, before any slowdown
	estimated  bool          // that rested on evidence
	// startBy orders the queue, and is when others have to stop passing this request.
	startBy instant
	// mustBy is when half of the slack before the caller's own deadline is spent; the other half is the
	// margin for wrong estimates. It is zero without a deadline.
	mustBy instant
	// target is when a request with a deadline should be done, to leave a margin for wrong estimates.
	target instant
	// cutBy is the latest time at which work that is about to end may still be cut for it.
	cutBy instant
	// urgent says that its deadline has no slack left, and becomesUrgent that it is urgent from the next pass on.
	urgent, becomesUrgent bool
	retried               bool
	precedes              *protectedTurn // the protected turn that waits for it

	overtaken *request // during admission: the foremost long request that it goes before
	passedBy  int      // the size of the short requests that have gone before it
	// wholeRun is the longest that it was ever expected to run.
	wholeRun time.Duration
	// passes is the work on other models that stands aside while it runs, up to passesUntil.
	passes      []*demand
	passesUntil instant

	outgrew WorkerID // this worker and earlier ones are too small for it
	resumed bool     // it has been interrupted before
	// lostAttempts counts the attempts in a row that were interrupted before anything could be kept.
	lostAttempts       int
	longestLostAttempt time.Duration
	// wasProtected says that this attempt ran in a protected turn, and lostProtectedWork that such an attempt was lost
	// too.
	wasProtected, lostProtectedWork bool

	queue      *queue // while it waits
	prev, next *request
	queuedAt   instant

	leastWidth int // on a shared cache; see firstWidth

	worker  *worker // while it runs
	slot    int
	began   instant
	lag     time.Duration // what the others on a shared cache have cost this attempt
	meter   meter
	leases  map[string]int
	broke   *ConnectionFailed
	brokeAt instant
	// preemptible is its class's setting at the time when it started, since the Run action passed that on.
	preemptible bool
	interrupted bool // it has been asked to yield
	held        bool // it can no longer be interrupted; see Hold
	mustFinish  bool // a protected turn keeps it from being interrupted
	invalidated bool // other work ran during this measurement, so its figures are invalid

	interruptedAt instant
}

// frozen reports whether the worker's requests stand still, as they also do while it sleeps.
func (w *worker) frozen() bool { return !w.frozenAt.IsZero() }

// requests yields the running ones, in slot order.
func (w *worker) requests() iter.Seq[*request] {
	return func(yield func(*request) bool) {
		for i := range w.slots {
			if r := w.slots[i].request; r != nil && !yield(r) {
				return
			}
		}
	}
}

func (m *model) usable() int {
	n := 0
	for _, w := range m.workers {
		if w.usable() {
			n++
		}
	}
	return n
}

// firstUsable returns the oldest worker that serves or loads, or nil.
func (m *model) firstUsable() *worker {
	for _, w := range m.workers {
		if w.usable() {
			return w
		}
	}
	return nil
}

// openSlots counts the free slots of workers that serve or load.
func (m *model) openSlots() int {
	n := 0
	for _, w := range m.workers {
		if w.usable() {
			n += w.openSlots()
		}
	}
	return n
}

func (w *worker) openSlots() int {
	if w.cache == 0 {
		return len(w.slots) - w.running
	}
	return max(w.model.widthFor(w.model.latest)-w.running, 0)
}

func (m *model) waiting() int {
	n := 0
	for _, l := range m.lanes {
		n += l.count
	}
	return n
}

func (m *model) running() int {
	n := 0
	for _, w := range m.workers {
		n += w.running
	}
	return n
}
