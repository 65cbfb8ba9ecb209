package node

import (
	"testing"
	"testing/synctest"

	"drayman/internal/core/reason"
	"drayman/internal/core/ticket"
)

func TestASharedCacheTakesRequestsByTheirTokens(t *testing.T) {
	bubble(t, func(r *rig) {
		s := spec("a", 1)
		shared := source(s)
		shared.Plan.Launch.Slots, shared.Plan.Launch.SharedCache = 8, 1000
		r.must(r.Configure(r.Context(), settings(s), map[string]Source{"a": shared}))

		// Without max_tokens, each is expected to write 256.
		var running []ticket.Ticket
		for slot := range 3 {
			running = append(running, r.enter(batchAsk("a", 0)))
			r.equal("slot", r.slot(running[slot]).Slot, slot)
		}
		fourth := r.enter(batchAsk("a", 0))
		r.because(fourth.Outlook().Why, reason.SlotsBusy, "266 tokens of the cache, where 798 of 1000 are taken")
		r.finish(running[0])
		r.equal("the slot that came free", r.slot(fourth).Slot, 0)

		direct := r.enter(ticket.Ask{Model: "a", Class: "batch", Trivial: true, WholeCache: true})
		for _, other := range []ticket.Ticket{running[1], running[2], fourth} {
			synctest.Wait()
			r.because(direct.Outlook().Why, reason.SlotsBusy, "1000 tokens")
			r.finish(other)
		}
		r.slot(direct)
		r.finish(direct)
	})
}
