package sim

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"drayman/internal/serve/estimate"
	"drayman/internal/serve/sched"
	"drayman/internal/text/size"
)

const s, ms = time.Second, time.Millisecond

func scenario(budget int64) *Scenario {
	return &Scenario{Models: map[string]Model{}, Settings: sched.Configure{
		Budget: size.Pools{size.RAM: budget},
		Classes: map[string]sched.Class{
			"interactive": {Priority: 96, MaxWait: 10 * s},
			"batch":       {Priority: 55, MaxWait: 2 * time.Minute, Preemptible: true},
		},
	}}
}

// model adds one that needs one unit of memory. The first is hot.
func (sc *Scenario) model(name string, load time.Duration, prefill, decode float64) *sched.Spec {
	m := Model{Load: load, PerPrompt: 1 / prefill, PerOutput: 1 / decode, Crowding: 0.5}
	m.Known.LearnLoad(load, true)
	sc.Models[name] = m
	sc.Settings.Models = append(sc.Settings.Models, sched.Spec{
		Name: name, Version: "1", Size: size.Pools{size.RAM: 1}, Slots: 1, Replicas: 1, Hot: len(sc.Models) == 1, Freezable: true, Resumable: true,
	})
	return &sc.Settings.Models[len(sc.Models)-1]
}

func (sc *Scenario) ask(at time.Duration, model, class string, prompt, output int) *Request {
	sc.Requests = append(sc.Requests, Request{At: at, Model: model, Class: class, Prompt: prompt, Output: output, MaxTokens: output})
	return &sc.Requests[len(sc.Requests)-1]
}

func (sc *Scenario) poisson(seed uint64, n int, every time.Duration, model, class string, prompt, output int) {
	random, at := rand.New(rand.NewPCG(seed, 0)), time.Duration(0)
	for range n {
		at += time.Duration(random.ExpFloat64() * float64(every))
		sc.ask(at, model, class, prompt, output)
	}
}

func (sc *Scenario) run(policy Policy) Result {
	slices.SortStableFunc(sc.Requests, func(a, b Request) int { return cmp.Compare(a.At, b.At) })
	result, _ := Run(context.Background(), *sc, policy, func(int) {})
	return result
}

func near(t *testing.T, what string, got, want int64) {
	t.Helper()
	if got < want-3 || got > want+3 {
		t.Errorf("%s is %d ms, want %d", what, got, want)
	}
}

func TestSlotsShareADevice(t *testing.T) {
	sc := scenario(1)
	sc.model("chat", s, 100, 10).Slots = 2
	sc.ask(0, "chat", "interactive", 100, 21)
	sc.ask(0, "chat", "interactive", 100, 21)
	for _, policy := range Policies {
		near(t, "two prefills of 1s, and 2s of steps that are half as long again", sc.run(policy).Classes[0].P50Ms, 5000)
	}
}

func TestFrozenWorkTakesNothing(t *testing.T) {
	sc := scenario(2)
	sc.model("chat", s, 100, 10)
	sc.model("summary", s, 100, 10).Hot = true
	sc.ask(0, "summary", "batch", 400, 1)
	sc.ask(s, "chat", "interactive", 100, 1)
	near(t, "a chat beside frozen work", sc.run(Drayman).Classes[0].P50Ms, 1000)
	near(t, "the frozen work", sc.run(Drayman).Classes[1].P50Ms, 5020)
	near(t, "a chat beside running work", sc.run(FIFO).Classes[0].P50Ms, 2000)
}

func TestSleepShortensASwapAndLosesNothing(t *testing.T) {
	sc := scenario(1)
	for _, name := range []string{"chat", "summary"} {
		sc.model(name, 13*s, 100, 10).Resumable = false
		m := sc.Models[name]
		m.Sleep = sched.SleepSpec{Possible: true, Takes: 350 * ms, Wake: 500 * ms, KeepsRequests: true}
		sc.Models[name] = m
	}
	sc.ask(0, "summary", "batch", 100, 201)
	sc.ask(20*s, "chat", "interactive", 100, 1)
	r := sc.run(Drayman)
	near(t, "the chat", r.Classes[0].P50Ms, 350+500+1000)
	if r.Sleeps != 3 || r.Swaps != 3 || r.Interruptions != 0 || r.WastedMs != 0 || r.Classes[1].Unfinished != 0 {
		t.Errorf("%+v", r)
	}
}

func TestWhatAnInterruptionLoses(t *testing.T) {
	for _, c := range []struct {
		name               string
		at                 time.Duration
		model              string
		resumable          bool
		wastedMs, chatTook int64
	}{
		{"part of a slice", 1500 * ms, "other", true, 500, 1140},
		{"part of a token", 3250 * ms, "other", true, 50, 1140},
		{"everything", 3250 * ms, "other", false, 3250, 1140},
		{"nothing, if only the slot is wanted", 1500 * ms, "summary", true, 0, 1520},
	} {
		sc := scenario(1)
		sc.model("summary", 100*ms, sliceTokens, 10).Resumable = c.resumable
		sc.model("other", 100*ms, sliceTokens, 10)
		sc.ask(0, "summary", "batch", 3*sliceTokens, 50)
		sc.ask(c.at, c.model, "interactive", sliceTokens, 1)
		r := sc.run(Drayman)
		near(t, c.name+": the waste", r.WastedMs, c.wastedMs)
		near(t, c.name+": the chat", r.Classes[0].P50Ms, c.chatTook)
	}
}

func TestPlainQueuesSwapAsTheirOrderSays(t *testing.T) {
	sc := scenario(1)
	sc.model("a", s, 100, 10)
	sc.model("b", s, 100, 10)
	for i := range 6 {
		sc.ask(0, []string{"a", "b"}[i%2], "interactive", 100, 1)
	}
	if strict, grouped := sc.run(FIFO).Swaps, sc.run(Grouped).Swaps; strict != 5 || grouped != 1 {
		t.Errorf("got %d and %d swaps, want 5 and 1", strict, grouped)
	}
}

func TestRefusedAndUnfinishedWorkIsLate(t *testing.T) {
	sc := scenario(1)
	sc.model("chat", s, 1, 1)
	sc.ask(0, "chat", "interactive", 2, 2).MaxTokens = 0
	sc.ask(10*s, "chat", "interactive", 2, 1).Deadline = s
	sc.ask(20*s, "chat", "interactive", 2, 100).Deadline = 5 * s // nothing seen so far says that it is long
	sc.ask(200*s, "chat", "interactive", 2, 1_000_000)
	got := sc.run(Drayman).Classes[0]
	if got.OnTimeShare != 0.25 || got.Refused != 1 || got.Broken != 1 || got.Unfinished != 1 || got.P50Ms != 101_000 || got.P99Ms != DrainLimit.Milliseconds() {
		t.Errorf("got %+v", got)
	}
}

func TestQuickLoadsUseTheLulls(t *testing.T) {
	var makespans []int64
	for seed := range uint64(11) {
		sc := scenario(1)
		sc.model("chat", 100*ms, 800, 75)
		sc.model("summary", 550*ms, 57, 30)
		sc.poisson(seed, 30, 4*s, "chat", "interactive", 40, 16)
		for range 6 {
			sc.ask(10*s, "summary", "batch", 40, 100)
		}
		r := sc.run(Drayman)
		if chat := r.Classes[0]; chat.OnTimeShare < 0.95 {
			t.Errorf("seed %d: chat fared %+v", seed, chat)
		}
		makespans = append(makespans, r.Classes[1].MakespanMs)
	}
	if slices.Sort(makespans); estimate.Percentile(makespans, 50) > 1.6*24_000 {
		t.Errorf("24s of work took %v ms", makespans)
	}
}

func TestSlowLoadsDoNotThrash(t *testing.T) {
	sc := scenario(1)
	sc.model("chat", 15*s, 500, 20)
	sc.model("summary", 104*s, 200, 10)
	sc.poisson(1, 2880, 30*s, "chat", "interactive", 300, 53)
	sc.poisson(2, 144, 600*s, "summary", "batch", 1000, 100)
	r, plain := sc.run(Drayman), sc.run(Grouped)
	chat, batch := r.Classes[0], r.Classes[1]
	if r.Swaps > plain.Swaps/2 || r.ProtectedMs == 0 || r.ProtectedMs > r.DurationMs/10 ||
		chat.OnTime <= plain.Classes[0].OnTime || batch.Unfinished > 0 || *batch.ETAError > 0.15 {
		t.Errorf("got %+v with an ETA error of %v, beside %+v", r, *batch.ETAError, plain)
	}
}

func TestEveryPolicyEndsAllWorkTheSameWayTwice(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		draw := func(low, high int) int { return rapid.IntRange(low, high).Draw(t, "n") }
		sc := scenario(int64(draw(1, 3)))
		sc.Settings.Leases = map[string]sched.Lease{"npu": {Exclusive: true}, "cpu": {Count: 1}}
		models := draw(1, 4)
		for i := range models {
			spec := sc.model(fmt.Sprint(i), time.Duration(draw(1, 3000))*ms, 700, 30)
			spec.Slots, spec.Replicas, spec.Resumable, spec.Pinned = draw(1, 3), draw(1, 2), draw(0, 3) > 0, draw(0, 9) == 9
			spec.Leases = []map[string]int{nil, {"npu": 1}, {"cpu": 1}}[draw(0, 2)]
		}
		for range draw(1, 40) {
			sc.ask(time.Duration(draw(0, 30_000))*ms, fmt.Sprint(draw(0, models-1)), []string{"interactive", "batch"}[draw(0, 1)], draw(0, 2000), draw(0, 100))
		}
		for _, policy := range Policies {
			r := sc.run(policy)
			if slices.ContainsFunc(r.Classes, func(c ClassResult) bool { return c.Unfinished > 0 }) || !reflect.DeepEqual(r, sc.run(policy)) {
				t.Fatalf("%+v is unfinished, or differs from a second run", r)
			}
		}
	})
}

func TestCancel(t *testing.T) {
	sc := scenario(1)
	sc.model("chat", s, 100, 10)
	sc.poisson(1, 5000, s, "chat", "interactive", 1, 1)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	if _, err := Run(ctx, *sc, Drayman, func(int) { cancel() }); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}
