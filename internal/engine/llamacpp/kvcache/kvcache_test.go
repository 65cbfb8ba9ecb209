package kvcache

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

func batch(slot, tokens int) Request {
	return Request{Slot: slot, Arrival: time.Unix(int64(slot), 0), Preemptible: true, Usage: Usage{Tokens: tokens}}
}

func chat(slot, tokens int) Request {
	return Request{Slot: slot, Priority: 100, Arrival: time.Unix(int64(slot), 0), Usage: Usage{Tokens: tokens}}
}

func admitted(t *Reservation) bool {
	select {
	case <-t.Admitted():
		return true
	default:
		return false
	}
}

// cleared ends the clearings, and returns their slots.
func cleared(all []Clearing) (slots []int) {
	for _, c := range all {
		c.Done()
		slots = append(slots, c.Slot)
	}
	return slots
}

func TestRequestsEnterInOrder(t *testing.T) {
	c := New(2000, 4)
	first, large, small := c.Enter(batch(0, 1000)), c.Enter(batch(1, 1000)), c.Enter(batch(2, 10))
	if !admitted(first) || admitted(large) || admitted(small) {
		t.Fatal("only the first should run")
	}
	first.Leave()
	if !admitted(large) || !admitted(small) {
		t.Error("both should run now")
	}
}

func TestLimitOnTokensSparesHeadroom(t *testing.T) {
	c := New(2000, 2)
	for slot := range 2 {
		r := batch(slot, 900)
		r.Most = 1000
		if !admitted(c.Enter(r)) {
			t.Errorf("request %d waits", slot)
		}
	}
}

func TestYoungestMakesWayAsRepliesGrow(t *testing.T) {
	c := New(2000, 2)
	older, younger := c.Enter(batch(0, 500)), c.Enter(batch(1, 500))
	if !older.Update(Usage{Tokens: 1000}) || younger.Update(Usage{Tokens: 500}) {
		t.Fatal("the younger one alone should be asked to leave")
	}
	younger.Pause()
	if admitted(c.Enter(batch(1, 500))) {
		t.Error("it came straight back")
	}
	if older.Update(Usage{Tokens: 1300}); !slices.Equal(cleared(c.Surplus()), []int{1}) {
		t.Error("its slot was not cleared when the room was needed")
	}
}

func TestChatDisplacesLowerWorkButNoChat(t *testing.T) {
	c := New(2000, 3)
	low, first := c.Enter(batch(0, 1000)), c.Enter(chat(1, 1000))
	if admitted(first) || low.Update(Usage{Tokens: 1000}) {
		t.Fatal("the chat should wait while the lower request leaves")
	}
	low.Pause()
	higher := chat(2, 1000)
	higher.Priority++
	if second := c.Enter(higher); !admitted(first) || admitted(second) || !first.Update(Usage{Tokens: 1001}) {
		t.Error("the first chat should run to its end")
	}
}

func TestNobodyJoinsAGuess(t *testing.T) {
	c := New(2000, 2)
	r := chat(0, 10)
	r.Guessed, r.Stays = true, true
	lone, next := c.EnterAlone(r), c.Enter(chat(1, 10))
	if admitted(next) || c.EnterAlone(r) != nil {
		t.Fatal("a request joined one of unknown size")
	}
	if lone.Update(Usage{Tokens: 20, Stays: true}); !admitted(next) {
		t.Error("it still waits")
	}
}

func TestWhichIdleSlotsAreCleared(t *testing.T) {
	for name, tt := range map[string]struct {
		next Request
		want []int
	}{
		"a short chat clears none":        {chat(2, 50), nil},
		"a long chat clears all":          {chat(2, 500), []int{0, 1}},
		"a backlog keeps its slots":       {batch(2, 500), nil},
		"a paused request's room is last": {batch(2, 2500), []int{1}},
	} {
		c := New(4000, 3)
		paused, done := c.Enter(batch(0, 1000)), c.Enter(batch(1, 1000))
		cleared(done.InTheWay(speeds{}))
		paused.Pause()
		done.Leave()
		if got := cleared(c.Enter(tt.next).InTheWay(speeds{})); !slices.Equal(got, tt.want) {
			t.Errorf("%s: cleared %v", name, got)
		}
	}
}

type speeds struct{ save, read time.Duration }

func (s speeds) SaveTime(tokens int) time.Duration { return time.Duration(tokens) * s.save }
func (s speeds) PerToken() time.Duration           { return s.read }

func TestAChatWaitsForSlowSavesOnlyIfItsPromptIsSlower(t *testing.T) {
	for read, want := range map[time.Duration][]int{time.Millisecond: nil, 10 * time.Millisecond: {0}} {
		c := New(4000, 2)
		c.Enter(batch(0, 1000)).Pause()
		if got := cleared(c.Enter(chat(1, 500)).InTheWay(speeds{save: time.Millisecond, read: read})); !slices.Equal(got, want) {
			t.Errorf("at %v a token: cleared %v", read, got)
		}
	}
}

func TestARequestWaitsForTheClearingWhoseRoomItNeeds(t *testing.T) {
	for tokens, want := range map[int]int{10: 0, 2000: 1} {
		c := New(4000, 3)
		c.Enter(batch(0, 3000)).Leave()
		first := c.Enter(chat(1, 300))
		first.InTheWay(speeds{})
		first.Leave()
		if got := len(c.Enter(chat(2, tokens)).Pending()); got != want {
			t.Errorf("%d tokens wait for %d clearings", tokens, got)
		}
	}
}

func TestOnlyACrowdIsTidiedAway(t *testing.T) {
	c := New(4000, 2)
	lone := c.Enter(chat(0, 1000))
	cleared(lone.InTheWay(speeds{}))
	lone.Leave()
	beside := c.Enter(batch(1, 10))
	cleared(beside.InTheWay(speeds{}))
	beside.Pause()
	if _, found := c.NextScattered(); found {
		t.Error("it tidies while a request is paused")
	}
	beside.Abandon()
	first, found := c.NextScattered()
	if _, more := c.NextScattered(); !found || first.Slot != 1 || more {
		t.Errorf("want only slot 1, got %d, %v, %v", first.Slot, found, more)
	}
}

func TestEvictionSavesTheDearestInTime(t *testing.T) {
	c := New(10000, 4)
	var reservations []*Reservation
	for slot, unsaved := range []int{10, 900, 30, 500} {
		reservations = append(reservations, c.Enter(batch(slot, 1000)))
		reservations[slot].Update(Usage{Tokens: 1000, Unsaved: unsaved})
	}
	for slot, reservation := range reservations {
		saves := reservation.Evict(func(int) time.Duration { return savesLimit / 2 })
		if want := (Saves{Mine: slot%2 == 1, Time: savesLimit, Rescued: 1400}); saves != want {
			t.Errorf("slot %d: %+v", slot, saves)
		}
		reservation.Pause()
	}
}

// Requests of every kind come, grow by turns and go. The cache never overflows, and each of them ends.
func TestNeverOverflowsOrSticks(t *testing.T) {
	const size, slots = 4096, 8
	type work struct {
		Request
		end    int
		tenant *Reservation
	}
	for seed := range uint64(20) {
		random, c := rand.New(rand.NewPCG(seed, 0)), New(size, slots)
		running := make([]*work, slots)
		for left, round := 40, 0; left > 0 || slices.ContainsFunc(running, func(w *work) bool { return w != nil }); round++ {
			for slot, w := range running {
				switch {
				case w == nil && left > 0:
					r := Request{Slot: slot, Priority: random.IntN(3), Arrival: time.Unix(int64(round), 0), Preemptible: random.IntN(2) == 0}
					r.Tokens, r.Stays = random.IntN(size/3), random.IntN(5) == 0
					end := r.Tokens + random.IntN(size/2)
					r.Most = end * random.IntN(2)
					running[slot], left = &work{r, end, c.Enter(r)}, left-1
				case w == nil || !admitted(w.tenant):
				case w.Tokens == w.end:
					w.tenant.Leave()
					running[slot] = nil
				default:
					w.Tokens = min(w.Tokens+16, w.end)
					if !w.tenant.Update(w.Usage) {
						w.tenant.Pause()
						w.tenant = c.Enter(w.Request)
					}
				}
				cleared(c.Surplus())
			}
			used := 0
			for slot, w := range running {
				if w != nil && admitted(w.tenant) {
					used += w.Tokens
				} else if c.slots[slot].holds {
					used += c.slots[slot].usage.Tokens
				}
			}
			if used > size || round > 1e5 {
				t.Fatalf("seed %d: %d tokens in round %d", seed, used, round)
			}
		}
	}
}
