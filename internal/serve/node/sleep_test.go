package node

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"drayman/internal/core/launch"
	"drayman/internal/core/reason"
	"drayman/internal/core/ticket"
	"drayman/internal/serve/estimate"
	"drayman/internal/serve/sched"
	"drayman/internal/sys/host"
	"drayman/internal/text/size"
)

func gib(n int64) size.Pools { return size.Pools{size.RAM: n * size.GiB} }

func bySteps() *launch.Sleep {
	return &launch.Sleep{Steps: []launch.Step{launch.Post("/sleep", "")}, KeepsRequests: true, Memory: gib(1)}
}

// configureSleepers sets up "a" and "b", of which one fits awake, and "giant", which needs all of the memory.
func (r *rig) configureSleepers(how *launch.Sleep) {
	specs := []sched.Spec{spec("a", 6), spec("b", 6), spec("giant", 10)}
	sources := map[string]Source{}
	for _, s := range specs {
		sources[s.Name] = source(s)
		sources[s.Name].Plan.Launch.Sleep = how
	}
	r.must(r.Configure(r.Context(), settings(specs...), sources))
}

func (r *rig) statusOf(model string) ModelStatus {
	inv, err := r.Inventory()
	r.must(err)
	return inv.Models[model].ModelStatus
}

func TestASwapIsASleepAndAWakeWhoseTimesOutliveARestart(t *testing.T) {
	bubble(t, func(r *rig) {
		r.configureSleepers(bySteps())
		r.answer("a")
		r.answer("b")
		r.happened("start a", "sleep a", "start b")
		a := r.statusOf("a")
		r.equal("state", a.State, "sleeping")
		r.equal("reserved", a.Workers[0].Memory[size.RAM], size.GiB)
		r.because(a.Reason, reason.Evicted, "b needs 6 GiB")

		time.Sleep(time.Minute)
		asked, chat := time.Now(), r.enter(chatAsk("a"))
		turn := r.slot(chat)
		r.equal("the wait", time.Since(asked), sleepTakes+wakeTakes)
		r.equal("its part that counts as a load", turn.Loaded, wakeTakes)
		r.finish(chat)
		r.happened("sleep b", "wake a")
		r.stop()

		r = newRig(r.T, r.dir)
		r.configureSleepers(bySteps())
		r.answer("a")
		r.answer("b")
		time.Sleep(time.Minute)
		f, err := r.Forecast(chatAsk("a"))
		r.must(err)
		r.equal("the forecast wait", (f.ETA - f.Run).Round(time.Millisecond), sleepTakes+wakeTakes)
		r.equal("a guess", f.Guess, false)
	})
}

func TestASwapOnACardWaitsForOneReadingOfIt(t *testing.T) {
	const readingTakes = 50 * time.Millisecond
	bubble(t, func(r *rig) {
		r.card = func() (card host.Pool) {
			card.Free = 8 * size.GiB
			r.set(func() {
				for _, p := range r.processes {
					if !p.asleep {
						card.Free -= 6 * size.GiB
					}
				}
			})
			time.Sleep(readingTakes)
			return card
		}
		config, sources := settings(spec("a", 1), spec("b", 1)), map[string]Source{}
		config.Budget["gpu0"] = 8 * size.GiB
		for _, s := range config.Models {
			s.Size["gpu0"] = 6 * size.GiB
			sources[s.Name] = source(s)
			sources[s.Name].Plan.Launch.Sleep = bySteps()
			sources[s.Name].Plan.Launch.Sleep.Memory = gib(3)
		}
		r.must(r.Configure(r.Context(), config, sources))
		r.answer("a")
		r.answer("b")
		time.Sleep(time.Minute)
		asked, chat := time.Now(), r.enter(chatAsk("a"))
		r.slot(chat)
		r.equal("the wait", time.Since(asked), sleepTakes+readingTakes+wakeTakes)
		r.finish(chat)
	})
}

// cutIn has a chat for b put a batch request for a to sleep.
func (r *rig) cutIn() (batch ticket.Ticket, turn ticket.Turn, chat ticket.Ticket) {
	batch = r.enter(batchAsk("a", 1000))
	turn = r.slot(batch)
	time.Sleep(10 * time.Second)
	chat = r.enter(chatAsk("b"))
	r.slot(chat)
	r.happened("start a", "sleep a", "start b")
	return batch, turn, chat
}

func TestARequestSleepsWithItsWorker(t *testing.T) {
	bubble(t, func(r *rig) {
		r.configureSleepers(bySteps())
		batch, turn, chat := r.cutIn()
		r.because(batch.Outlook().Why, reason.Sleeping, "to make room for b")
		r.equal("asleep", turn.Asleep(), true)
		r.equal("the time that does not count", turn.Frozen(), sleepTakes+loadTakes)
		r.finish(chat)

		time.Sleep(time.Minute)
		r.happened("sleep b", "wake a")
		r.equal("asleep", turn.Asleep(), false)
		r.equal("interruptions", len(turn.Interrupt), 0)
		paused := turn.Frozen()
		r.finish(batch)
		r.equal("the time that does not count", turn.Frozen(), paused)
	})
}

func TestAFrozenSleeperSavesItsWorkBeforeItIsStopped(t *testing.T) {
	bubble(t, func(r *rig) {
		r.set(func() { r.uses, r.mapped = 6*size.GiB, 5*size.GiB })
		r.configureSleepers(launch.Freezing(nil))
		batch, turn, chat := r.cutIn()
		r.equal("reserved", r.statusOf("a").Workers[0].Memory[size.RAM], size.GiB)
		giant := r.enter(chatAsk("giant"))
		r.finish(chat)
		r.equal("an eviction", (<-turn.Interrupt).Evict, true)
		synctest.Wait()
		r.set(func() {
			r.equal("frozen while it saves", r.processes["a"].frozen, false)
			r.story = nil
		})
		batch.Yield(ticket.Progress{Prompt: 1, Output: 5, Resumable: true})
		r.slot(giant)
		r.equal("state", r.statusOf("a").State, Unloaded)
		r.finish(giant)
		r.slot(batch)
		r.finish(batch)
	})
}

func TestAWorkerThatFailsToWakeIsStartedAgain(t *testing.T) {
	bubble(t, func(r *rig) {
		r.set(func() { r.failures = map[string]error{"wake": errors.New("no")} })
		r.configureSleepers(bySteps())
		batch, turn, chat := r.cutIn()
		r.finish(chat)
		<-turn.Interrupt
		batch.Yield(ticket.Progress{Prompt: 1, Output: 5, Resumable: true})
		r.slot(batch)
		r.happened("sleep b", "wake a", "kill a", "start a")
		r.finish(batch)
	})
}

func TestWhatASleeperHoldsIsMeasuredAndIsNotItsPeak(t *testing.T) {
	bubble(t, func(r *rig) {
		r.configureSleepers(bySteps())
		r.answer("a")
		time.Sleep(time.Minute)
		chat := r.enter(chatAsk("b"))
		time.Sleep(sleepTakes / 2)
		r.set(func() { r.uses = 7 * size.GiB })
		time.Sleep(sleepTakes)
		r.set(func() { r.uses = 0 })
		r.slot(chat)
		r.happened("start a", "sleep a", "stop a", "start b")
		r.finish(chat)
		r.equal("its size awake", r.statusOf("a").Memory[size.RAM], 6*size.GiB)

		r.answer("a")
		r.answer("b")
		r.happened("sleep b", "start a", "flush a", "stop a", "wake b")
	})
}

func TestAnUnknownSleepReservesRAMForWhatIsOnTheCards(t *testing.T) {
	l := &launch.Launch{Memory: size.Pools{size.RAM: 2, "gpu0": 20}, Sleep: &launch.Sleep{Steps: bySteps().Steps}}
	record := &estimate.Record{}
	if got := SleepOf(l, record, time.Minute); got.Holds.String() != (size.Pools{size.RAM: 22}).String() || !got.Guess {
		t.Errorf("before any sleep: %+v", got)
	}
	knownSleep(l, record).LearnFall(time.Second, size.Pools{size.RAM: 3})
	if got := SleepOf(l, record, time.Minute); got.Holds[size.RAM] != 3 || got.Takes != time.Second {
		t.Errorf("after one: %+v", got)
	}
	l.Sleep.Steps[0].Path += "?level=1"
	if got := SleepOf(l, record, time.Minute); got.Holds[size.RAM] != 22 {
		t.Errorf("after its steps changed: %+v", got)
	}
}
