package node

import (
	"context"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"drayman/internal/core/launch"
	"drayman/internal/core/reason"
	"drayman/internal/core/ticket"
	"drayman/internal/text/size"
)

func TestTimesAreLearnedAndOutliveARestart(t *testing.T) {
	bubble(t, func(r *rig) {
		r.configure(spec("a", 1))
		first := r.enter(chatAsk("a"))
		_, guess := first.ETA()
		r.equal("the first ETA is a guess", guess, true)
		turn := r.slot(first)
		r.equal("loaded", turn.Loaded, loadTakes)
		r.equal("queued", turn.Queued, time.Duration(0))
		r.finish(first)
		r.stop()

		r = newRig(r.T, r.dir)
		r.configure(spec("a", 1))
		f, err := r.Forecast(chatAsk("a"))
		r.must(err)
		r.equal("the ETA after a restart", f.ETA.Round(time.Millisecond), loadTakes+replyTokens*tokenTakes)
		r.equal("it is a guess", f.Guess, false)
		r.happened() // a forecast loads nothing
	})
}

func TestLowerWorkIsFrozenForAChat(t *testing.T) {
	bubble(t, func(r *rig) {
		r.configure(spec("chat", 1), spec("big", 1))
		r.answer("chat")
		batch := r.enter(batchAsk("big", 100))
		turn := r.slot(batch)
		r.happened("start chat", "start big")

		chat := r.enter(chatAsk("chat"))
		r.slot(chat)
		r.happened("freeze big")
		r.because(batch.Outlook().Why, reason.Outranked, "frozen")
		r.finish(chat)
		time.Sleep(time.Minute)
		r.happened("thaw big")
		r.equal("the time frozen", turn.Frozen().Truncate(time.Second), replyTokens*tokenTakes)
		r.equal("interruptions", len(turn.Interrupt), 0)
		r.finish(batch)
	})
}

func TestAChatTakesTheSlotAndGivesItBack(t *testing.T) {
	bubble(t, func(r *rig) {
		r.configure(spec("a", 1))
		batch := r.enter(batchAsk("a", 100))
		turn := r.slot(batch)
		chat := r.enter(chatAsk("a"))
		r.equal("the interruption", <-turn.Interrupt, ticket.Interruption{})
		synctest.Wait()
		r.equal("turns of the chat before the yield", len(chat.Turns()), 0)

		batch.Yield(ticket.Progress{Prompt: 1, Output: 5, Resumable: true})
		r.slot(chat)
		r.finish(chat)
		r.equal("the wait of the interrupted request", r.slot(batch).Queued, replyTokens*tokenTakes)
		r.finish(batch)
		r.happened("start a")
	})
}

func TestEvictionSavesCachesUnlessTheWorkerIsInAPrefill(t *testing.T) {
	for name, c := range map[string]struct {
		progress ticket.Progress
		want     []string
	}{
		"while it writes": {ticket.Progress{Prompt: 1, Output: 5, Resumable: true}, []string{"start big", "flush big", "stop big", "start chat"}},
		"while it reads":  {ticket.Progress{Prompt: 0.5, Resumable: true}, []string{"start big", "stop big", "start chat"}},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(r *rig) {
				r.configure(spec("chat", 6), spec("big", 6))
				batch := r.enter(batchAsk("big", 100))
				turn := r.slot(batch)
				chat := r.enter(chatAsk("chat"))
				r.equal("the interruption", <-turn.Interrupt, ticket.Interruption{Evict: true})
				batch.Yield(c.progress)
				r.slot(chat)
				r.happened(c.want...)
				r.finish(chat)
				r.equal("the load before it goes on", r.slot(batch).Loaded, loadTakes)
				r.finish(batch)
			})
		})
	}
}

func TestAReplyThatCannotGiveWayShowsInTheChatsETAAndReason(t *testing.T) {
	for name, c := range map[string]struct {
		model string
		code  reason.Code
		load  time.Duration
	}{"by slot": {"big", reason.SlotsBusy, 0}, "by eviction": {"chat", reason.NoRoom, loadTakes}} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(r *rig) {
				r.configure(spec("chat", 6), spec("big", 6))
				r.answer("chat")
				r.answer("big")
				time.Sleep(time.Minute)
				batch := r.enter(batchAsk("big", 100))
				turn := r.slot(batch)
				time.Sleep(20 * tokenTakes)
				batch.Hold()
				batch.Report(ticket.Progress{Prompt: 1, Output: 20})

				hurried := chatAsk(c.model)
				hurried.Deadline = 5 * time.Second
				r.because(r.refusal(hurried), reason.DeadlineTooSoon, "cannot be resumed")
				chat := r.enter(chatAsk(c.model))
				eta, _ := chat.ETA()
				r.equal("the ETA", eta.Round(tokenTakes), (80+replyTokens)*tokenTakes+c.load)
				synctest.Wait()
				r.because(chat.Outlook().Why, c.code, "cannot be resumed, and needs about 8s more")
				r.equal("interruptions", len(turn.Interrupt), 0)
				r.finish(batch)
				r.slot(chat)
				r.finish(chat)
			})
		})
	}
}

// The clock alone would say that the running reply is nearly done.
func TestADeadlineIsJudgedByHowFarRunningWorkHasCome(t *testing.T) {
	bubble(t, func(r *rig) {
		r.configure(spec("a", 1))
		r.answer("a")
		long := chatAsk("a")
		long.MaxTokens = 100
		running := r.enter(long)
		r.slot(running)
		time.Sleep(99 * tokenTakes)
		hurried := chatAsk("a")
		hurried.Deadline = 3 * time.Second

		running.Report(ticket.Progress{Prompt: 1, Output: 33})
		r.because(r.refusal(hurried), reason.DeadlineTooSoon, "20s to wait") // 67 tokens at a third of the usual speed
		running.Report(ticket.Progress{Prompt: 1, Output: 99})
		r.enter(hurried).Close(ticket.Result{})
		r.finish(running)
	})
}

// Its tokens alone would say that it is nearly done.
func TestAReplyThatIsStuckNearItsEndIsNotNearlyDone(t *testing.T) {
	bubble(t, func(r *rig) {
		r.configure(spec("a", 1))
		r.answer("a")
		stuck := r.enter(chatAsk("a"))
		r.slot(stuck)
		stuck.Report(ticket.Progress{Prompt: 1, Output: replyTokens - 1})
		time.Sleep(5 * time.Second)
		outlook := stuck.Outlook()
		outlook.Bound = outlook.Bound.Round(time.Second)
		r.equal("its outlook", outlook, ticket.Outlook{ETA: 5 * time.Second, Bound: 50 * time.Second, Guess: true})
		hurried := chatAsk("a")
		hurried.Deadline = 10 * time.Second
		refusal := r.refusal(hurried)
		r.because(refusal, reason.DeadlineTooSoon, "cannot be promised")
		r.equal("the refusal's ETA is a guess", refusal.Guess, true)
		r.finish(stuck)
	})
}

func TestABrokenConnectionGetsTheWorkersLastWords(t *testing.T) {
	bubble(t, func(r *rig) {
		r.configure(spec("a", 1))
		running, waiting := r.enter(chatAsk("a")), r.enter(chatAsk("a"))
		r.slot(running)
		running.ConnectionFailed(io.ErrUnexpectedEOF, true)
		time.Sleep(time.Second) // the caller notices before the supervisor does
		r.crash("a", "an assertion failed")
		r.because((<-running.Turns()).Err, reason.WorkerExited, "an assertion failed")
		running.Close(ticket.Result{})
		r.slot(waiting)
		r.happened("start a", "crash a", "start a")
		r.finish(waiting)
	})
}

func TestFailedLoadsBackOffUntilALoadIsAskedFor(t *testing.T) {
	bubble(t, func(r *rig) {
		r.configure(spec("a", 1))
		r.set(func() { r.failLoads = true })
		for range 2 {
			failed := r.enter(chatAsk("a"))
			r.because((<-failed.Turns()).Err, reason.LoadFailed, "the weights are bad")
			failed.Close(ticket.Result{})
		}
		r.because(r.refusal(chatAsk("a")), reason.BackingOff, "the weights are bad")
		r.set(func() { r.failLoads = false })
		r.must(r.Load(r.Context(), "a", "interactive"))
		r.happened("start a", "kill a", "start a", "kill a", "start a")
		r.equal("loaded", r.Describe("a").Loaded, true)
	})
}

func TestAnIdleModelIsUnloadedOnTime(t *testing.T) {
	bubble(t, func(r *rig) {
		a := spec("a", 1)
		a.UnloadAfter = time.Hour
		r.configure(a)
		r.answer("a")
		time.Sleep(time.Hour - time.Millisecond)
		_, err := r.Status() // looking does not keep it loaded
		r.must(err)
		r.happened("start a")
		time.Sleep(time.Millisecond)
		r.happened("flush a", "stop a")
	})
}

func TestAMeasuredPeakCountsAgainstTheBudget(t *testing.T) {
	bubble(t, func(r *rig) {
		r.configure(spec("a", 1), spec("b", 4))
		r.set(func() { r.uses = 7 * size.GiB })
		r.answer("a")
		r.set(func() { r.uses = 0 })
		r.answer("b")
		r.happened("start a", "flush a", "stop a", "start b")
	})
}

func TestShutdownRefusesWaitersAndDrainsUpToTheLimit(t *testing.T) {
	bubble(t, func(r *rig) {
		r.configure(spec("quick", 1), spec("slow", 1))
		r.answer("quick")
		quick, slow, waiting := r.enter(chatAsk("quick")), r.enter(chatAsk("slow")), r.enter(chatAsk("slow"))
		r.slot(quick)
		r.slot(slow)
		r.happened("start quick", "start slow")

		began := time.Now()
		r.shutDown()
		r.because((<-waiting.Turns()).Err, reason.ShuttingDown, "")
		r.because(r.refusal(chatAsk("quick")), reason.ShuttingDown, "")
		r.finish(quick)
		r.happened("flush quick", "stop quick")
		<-r.Stopped()
		r.equal("the drain", time.Since(began), drainLimit)
		slow.ConnectionFailed(io.ErrUnexpectedEOF, false)
		r.because((<-slow.Turns()).Err, reason.ShuttingDown, "")
	})
}

func TestASlowDownloadHoldsUpNothingAndEndsWithItsModel(t *testing.T) {
	bubble(t, func(r *rig) {
		a, b := spec("a", 1), spec("b", 1)
		b.Size = nil
		canceled := make(chan struct{})
		downloading := Source{Prepare: func(ctx context.Context) (*Plan, error) {
			<-ctx.Done()
			close(canceled)
			return nil, ctx.Err()
		}}
		r.must(r.Configure(r.Context(), settings(a, b), map[string]Source{"a": source(a), "b": downloading}))
		waiting := r.enter(chatAsk("b"))
		r.answer("a")
		r.because(waiting.Outlook().Why, reason.Preparing, "")

		r.configure(a)
		<-canceled
		r.because((<-waiting.Turns()).Err, reason.UnknownModel, "removed")
		r.happened("start a")
	})
}

func TestTheWrongKindOfWorkLoadsNothing(t *testing.T) {
	bubble(t, func(r *rig) {
		r.configure(spec("a", 1))
		r.because(r.refusal(ticket.Ask{Model: "a", Class: "interactive", Kind: launch.Speech}), reason.WrongKind, "of kind")
		r.happened()
	})
}
