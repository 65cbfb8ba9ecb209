package checkpoint

import (
	"slices"
	"testing"
)

// promptOf has shared tokens that all prompts have, and then 100 of its own.
func promptOf(shared int, own int32) []int32 {
	return slices.Concat(make([]int32, shared), slices.Repeat([]int32{own}, 100))
}

func (r *rig) take(slot int, ask Ask) *Use {
	ask.Conversation = []uint64{uint64(slot), uint64(r.store.serial)}
	return r.Take(r.t.Context(), slot, ask)
}

func (r *rig) readToStop(u *Use, want int) {
	r.t.Helper()
	r.tokens = u.Advance(0, len(u.prompt))
	if r.tokens != want {
		r.t.Fatalf("it stops at %d, not at %d", r.tokens, want)
	}
	u.SavePrefix(r.t.Context(), want)
}

func closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func TestRequestsWaitForTheOneThatReadsTheirPrefix(t *testing.T) {
	r := newRig(t, 1<<20)
	first, second := r.take(0, Ask{Preemptible: true}), r.take(1, Ask{Preemptible: true})
	first.Join(promptOf(1000, 1), 0, true)
	saved := second.Join(promptOf(1000, 2), 0, true)
	if saved == nil || closed(saved) {
		t.Fatal("the second request does not wait")
	}
	for who, ask := range map[string]Ask{"a chat": {}, "another key": {Owner: "other", Preemptible: true}} {
		u := r.take(2, ask)
		if u.Join(promptOf(1000, 3), 0, true) != nil {
			t.Errorf("%s waits", who)
		}
		u.Close()
	}
	r.readToStop(first, 960)
	if !closed(saved) || second.Join(promptOf(1000, 2), 0, true) != nil || second.Borrow(t.Context()) != 960 || second.NextStop() != 0 {
		t.Error("the second request does not go on from the prefix")
	}
	r.called("save prefix-1.bin", "restore prefix-1.bin")
}

func TestAnotherRequestTakesOverFromOneThatLeaves(t *testing.T) {
	r := newRig(t, 1<<20)
	first, second := r.take(0, Ask{}), r.take(1, Ask{})
	first.Join(promptOf(1000, 1), 1000, true)
	saved := second.Join(promptOf(1000, 2), 1000, true)
	first.Close()
	if !closed(saved) || second.Join(promptOf(1000, 2), 1000, true) != nil {
		t.Fatal("it still waits")
	}
	r.readToStop(second, 960)
}

func TestOnlyTheHeadOfAConversationThatIsNotStoredStays(t *testing.T) {
	r := newRig(t, 1<<20)
	for slot, stop := range []int{512, 1984} {
		u := r.take(slot, Ask{Transient: true})
		u.Join(promptOf(2000, int32(slot+1)), 512, false)
		r.readToStop(u, stop)
	}
	r.restart()
	r.has("prefix-1.bin")
}
