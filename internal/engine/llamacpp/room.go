package llamacpp

import (
	"context"
	"errors"
	"strings"
	"sync"
	"time"

	"drayman/internal/engine"
	"drayman/internal/engine/llamacpp/kvcache"
)

// This file handles workers whose slots share one KV cache. On other workers, run.reservation is nil.

const (
	// mostMediaTokens is the size that is reserved for an image or a sound until the worker has counted its tokens.
	mostMediaTokens = 4096
	// defragDelay is how long a worker must be idle before its fragmented slots are cleared.
	defragDelay = 100 * time.Millisecond
	// overflowLimit is how often in one turn a request goes on after the cache has overflowed.
	overflowLimit = 3
)

var errNoRoom = errors.New("the request's room in the cache is needed")

// enter waits until the cache has room for the request, and clears the idle slots that are in its way.
func (r *run) enter(ctx context.Context) (err error) {
	cache := r.worker.cache
	if cache == nil {
		return nil
	}
	request := kvcache.Request{Slot: r.turn.Slot, Priority: r.priority, Arrival: r.arrival, Preemptible: r.turn.Preemptible, Alone: r.overflows > 0}
	if !r.turn.Preemptible && !r.Text.begun() {
		// A chat that has the worker to itself starts without waiting for its prompt to be tokenized. The worker's
		// first progress report gives the real size.
		request.Usage = kvcache.Usage{Tokens: r.roughPrompt, Guessed: true, Stays: true}
		r.reservation = cache.EnterAlone(request)
	}
	if r.reservation == nil {
		request.Usage, request.Most, err = r.measure(ctx)
		if err != nil {
			return err
		}
		r.reservation = cache.Enter(request)
	}
	stop := watchProgress(ctx, r.turn, r.gate) // others are at work meanwhile
	err = await(ctx, r.reservation.Admitted())
	stop()
	if err != nil {
		return err
	}
	cleared := r.worker.clear(r.reservation.InTheWay(r.worker.slots)...)
	for _, done := range append(r.reservation.Pending(), cleared) {
		if err := await(ctx, done); err != nil {
			return err
		}
	}
	return nil
}

// measure returns what the request needs of the cache now, and the most tokens that it can ever need (zero if
// unknown).
func (r *run) measure(ctx context.Context) (u kvcache.Usage, most int, err error) {
	body, single := r.req.JSON, true
	if r.req.Route.IsLlamaNative() {
		single = r.req.Route == engine.Completion && len(choicesOf(body, false)) == 1
		if single {
			err = r.readPrompt(ctx, body)
		}
	} else {
		err = r.begin(ctx)
		if err == nil {
			body, single = r.choiceBody(), len(r.choices) == 1
			err = r.readPrompt(ctx, body)
		}
	}
	if r.prompt == nil {
		return kvcache.Usage{Tokens: r.roughPrompt, Guessed: true, Stays: true}, 0, err
	}
	prompt := r.promptTokens()
	if limit, limited := tokenLimit(body); limited && single && !r.media {
		most = prompt + max(limit, 1)
	}
	stays := r.req.Route.IsLlamaNative() || !continuable(r.workerRequest, r.isChat())
	return kvcache.Usage{Tokens: prompt + r.Text.Count, Stays: stays}, most, err
}

// promptTokens returns the size of the current choice's prompt, which must have been read. It errs high.
func (r *run) promptTokens() int {
	switch {
	case r.Text.Prompt > 0:
		return r.Text.Prompt
	case len(r.prompt.Tokens) >= r.turn.Launch.Context:
		return 0 // it will be refused at once
	case r.media:
		return len(r.prompt.Tokens) + len(mediaOf(r.workerRequest))*mostMediaTokens
	}
	return len(r.prompt.Tokens)
}

// await waits for a channel, which may be nil, to be closed.
func await(ctx context.Context, done <-chan struct{}) error {
	if done == nil {
		return nil
	}
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// occupy records how many tokens the request has, or is about to have, in its slot. It returns errNoRoom if the
// request must give up its room to another.
func (r *run) occupy(tokens int) error {
	if r.reservation == nil {
		return nil
	}
	u := kvcache.Usage{Tokens: tokens, Stays: !r.Tracked}
	if r.decoding {
		u.Unsaved = max(tokens-r.savedTokens, 0)
	}
	if !r.reservation.Update(u) {
		return errNoRoom
	}
	r.worker.clear(r.worker.cache.Surplus()...)
	return nil
}

// vacate releases the request's room in the cache. A paused request's tokens stay in its slot until the room is
// needed.
func (r *run) vacate(paused bool) {
	if r.reservation == nil {
		return
	}
	if paused {
		r.reservation.Pause()
		r.paused = r.reservation
	} else {
		r.reservation.Leave()
	}
	r.worker.defragTimer.Reset(defragDelay)
}

// abandonSlot tells the cache that the tokens left by the job's last pause are no longer wanted.
func (j *job) abandonSlot() {
	if j.paused != nil {
		j.paused.Abandon()
		j.paused = nil
	}
}

// staysInSlot reports whether an interrupted request can skip its checkpoint. Its tokens then stay in the shared cache
// while there is room, and are saved as its conversation's prompt cache when they have to go.
func (r *run) staysInSlot() bool {
	if r.reservation == nil || !r.use.Keepable() || len(r.conversation) == 0 || r.refusesCache() || r.fixedState() || r.seeded() || r.media {
		return false
	}
	if !r.decoding {
		return !r.busy && r.at > 0
	}
	_, known := r.Text.exact()
	return known || r.plain() // for anything else, only a saved slot tells which tokens the model chose
}

// overflowed reports whether the worker ran out of cache, and so failed all of its requests.
func overflowed(err error) bool {
	refusal, refused := errors.AsType[*engine.Refusal](err)
	return refused && strings.Contains(refusal.Reason.Message, "Context size has been exceeded")
}

// recoverFromOverflow prepares a reply to continue after the cache has overflowed, and reports whether it can.
func (r *run) recoverFromOverflow() bool {
	switch {
	case r.Tracked:
	case r.gate.Restart():
		r.state = newState(r.Weights)
		r.dropPrompt()
	case r.req.Route.IsLlamaNative() || !continuable(r.workerRequest, r.isChat()):
		return false
	default:
		r.Tracked = true // by its text alone
	}
	return true
}

// clear empties idle slots. It returns a channel that is closed afterwards, or nil if there are none.
func (w *worker) clear(all ...kvcache.Clearing) <-chan struct{} {
	if len(all) == 0 {
		return nil
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		var wg sync.WaitGroup
		for _, c := range all {
			wg.Go(func() {
				defer c.Done()
				if !w.isShared() { // or the slot may be in use after all
					w.slots.Clear(context.Background(), c.Slot) // it ends with the worker, at the latest
				}
			})
		}
		wg.Wait()
	}()
	return done
}

// defragment clears the slots that concurrent requests have left fragmented. It clears one at a time, so that a chat waits
// for one at most.
func (w *worker) defragment() {
	for {
		c, found := w.cache.NextScattered()
		if !found {
			return
		}
		<-w.clear(c)
	}
}
