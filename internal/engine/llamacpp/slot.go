package llamacpp

import (
	"context"
	"sync"

	"github.com/tidwall/gjson"

	"drayman/internal/engine"
	"drayman/internal/launch"
	"drayman/internal/ticket"
)

// roaming counts, per worker, the running requests whose slots llama-server chose.
var roaming = struct {
	sync.Mutex
	count map[launch.Endpoint]int
}{count: map[launch.Endpoint]int{}}

// anySlot leaves the choice to llama-server.
const anySlot = -1

// place returns the request's id_slot, which replaces any that the caller set. Call release when the
// request has ended.
//
// While a request that could not be placed runs, it may hold any slot. Others are then not placed
// either: they would wait for that slot inside the worker while another one is free.
func place(ctx context.Context, req *engine.Request, turn ticket.Turn) (slot int, release func()) {
	return take(ctx, turn, !single(req) || (req.Route == engine.Messages && turn.Launch.Slots != 1)) // which ignores id_slot
}

// Roam readies a worker for a call that may overwrite any slot. Call release when the call has ended.
func Roam(ctx context.Context, turn ticket.Turn) (release func()) {
	_, release = take(ctx, turn, true)
	return release
}

func take(ctx context.Context, turn ticket.Turn, roams bool) (slot int, release func()) {
	slot, release = seat(turn, roams)
	if slot == anySlot && turn.Cache != nil {
		turn.Cache.SaveIdle(ctx) // any of them may be overwritten
	}
	return slot, release
}

func seat(turn ticket.Turn, roams bool) (slot int, release func()) {
	slot = anySlot
	roaming.Lock()
	defer roaming.Unlock()
	if !roams {
		if roaming.count[turn.Endpoint] == 0 {
			slot = turn.Slot
		}
		return slot, func() {}
	}
	roaming.count[turn.Endpoint]++
	return slot, func() {
		roaming.Lock()
		defer roaming.Unlock()
		if roaming.count[turn.Endpoint]--; roaming.count[turn.Endpoint] == 0 {
			delete(roaming.count, turn.Endpoint)
		}
	}
}

// single reports whether the request takes one slot.
func single(req *engine.Request) bool {
	if req.JSON.Get("n").Int() > 1 || req.JSON.Get("n_cmpl").Int() > 1 {
		return false
	}
	prompts, tokens := 0, false
	req.JSON.Elements("prompt", func(element []byte) {
		prompts++
		tokens = tokens || gjson.ParseBytes(element[:1]).Type == gjson.Number
	})
	return prompts <= 1 || tokens // an array with token ids in it is one prompt
}
