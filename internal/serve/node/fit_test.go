package node

import (
	"context"
	"testing"
	"time"

	"drayman/internal/core/launch"
	"drayman/internal/serve/estimate"
	"drayman/internal/text/size"
)

// A first `serve` installs the engine, and only that can tell of some cards.
func TestACardThatIsFoundLateGetsItsPool(t *testing.T) {
	bubble(t, func(r *rig) {
		unknown := spec("a", 1)
		unknown.Size = nil
		plan := &Plan{
			Launch: &launch.Launch{Kind: launch.Chat, Command: []string{"a"}, Memory: size.Pools{size.RAM: size.GiB, "gpu0": 6 * size.GiB}},
			Budget: size.Pools{size.RAM: 50 * size.GiB, "gpu0": 7 * size.GiB},
		}
		late := Source{Prepare: func(context.Context) (*Plan, error) { return plan, nil }, Loaded: func(context.Context) {}}
		r.must(r.Configure(r.Context(), settings(unknown), map[string]Source{"a": late}))
		r.answer("a")
		status, err := r.Status()
		r.must(err)
		r.equal("the card", status.Pools[0], PoolStatus{Name: "gpu0", Budget: 7 * size.GiB, Reserved: 6 * size.GiB})
		r.equal("the budget of RAM", status.Pools[1].Budget, 10*size.GiB)
	})
}

func TestSpeedsOutlastAChangeOfContext(t *testing.T) {
	for next, kept := range map[string]bool{"same": true, "other": false} {
		m := &model{plan: &Plan{Provisional: "short", SpeedsID: "same"}, record: &estimate.Record{Peak: size.Pools{size.RAM: size.GiB}}}
		m.record.LearnLoad(time.Second, true)
		new(Node).adopt(m, &Plan{Provisional: "long", SpeedsID: next}, &estimate.Record{})
		if m.record.KnowsLoad() != kept || m.record.Peak != nil {
			t.Errorf("a launch with %s speeds starts from %+v", next, m.record)
		}
	}
}

func TestAWorkerFreesOnlyWhatItHoldsOfACard(t *testing.T) {
	bubble(t, func(r *rig) {
		onCard := spec("a", 1)
		onCard.Size["gpu0"] = 7 * size.GiB
		all := settings(onCard)
		all.Budget["gpu0"] = 8 * size.GiB
		r.must(r.Configure(r.Context(), all, map[string]Source{"a": source(onCard)}))
		r.answer("a")
		var available size.Pools
		r.must(r.call(func() {
			for _, replica := range r.replicas {
				replica.holds = size.Pools{"gpu0": 6 * size.GiB}
			}
			available = r.available("b", size.Pools{"gpu0": size.GiB})
		}))
		r.equal("available", available["gpu0"], 7*size.GiB)
	})
}
