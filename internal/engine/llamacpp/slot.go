package llamacpp

import (
	"strconv"
	"sync"

	"github.com/tidwall/gjson"

	"drayman/internal/engine"
	"drayman/internal/engine/rawjson"
	"drayman/internal/launch"
	"drayman/internal/ticket"
)

// roaming counts, per worker, the running requests whose slots llama-server chose.
var roaming = struct {
	sync.Mutex
	count map[launch.Endpoint]int
}{count: map[launch.Endpoint]int{}}

// place returns the request's id_slot, which replaces any that the caller set. Call release when the
// request has ended.
//
// While a request that could not be placed runs, it may hold any slot. Others are then not placed
// either: they would wait for that slot inside the worker while another one is free.
func place(req *engine.Request, turn ticket.Turn) (slot rawjson.Edit, release func()) {
	slot = rawjson.Edit{Key: "id_slot", Value: "-1"}
	roams := !placeable(req)
	roaming.Lock()
	defer roaming.Unlock()
	if !roams {
		if roaming.count[turn.Endpoint] == 0 {
			slot.Value = strconv.Itoa(turn.Slot)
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

// placeable reports whether the request takes one slot, and llama-server lets it say which.
func placeable(req *engine.Request) bool {
	if req.Route == engine.Messages || req.JSON.Get("n").Int() > 1 || req.JSON.Get("n_cmpl").Int() > 1 {
		return false
	}
	prompts, tokens := 0, false
	rawjson.Elements(req.JSON.Raw("prompt"), func(element []byte) {
		prompts++
		tokens = tokens || gjson.ParseBytes(element[:1]).Type == gjson.Number
	})
	return prompts <= 1 || tokens // an array with token ids in it is one prompt
}
