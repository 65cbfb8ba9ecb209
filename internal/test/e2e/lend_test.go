package e2e

import (
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"drayman/internal/admin"
	"drayman/internal/app"
	"drayman/internal/core/reason"
	"drayman/internal/model/gguf/gguftest"
	"drayman/internal/serve/estimate"
	"drayman/internal/test/testkit/scripted"
	"drayman/internal/tools/bench"
	"drayman/internal/tools/rig"
	"drayman/internal/tools/rig/lend"
)

// borrow opens a rig over the control socket.
func (s *server) borrow(spec rig.Spec) rig.Rig {
	s.Helper()
	control, err := admin.ConnectLocal(s.path("state"))
	s.must(err)
	r, err := lend.Client(control).Open(s.Context(), spec)
	s.must(err)
	s.Cleanup(func() { _ = r.Close() })
	return r
}

var ownState = object{"state_dir": "state"}

// measure is a step that makes one streamed chat.
func measure(user string) func(context.Context, rig.Worker) error {
	return func(ctx context.Context, w rig.Worker) error {
		body := object{"model": w.Name, "user": user, "stream": true, "max_tokens": 4, "messages": []object{{"role": "user", "content": "Hello"}}}
		if sample := bench.Call(ctx, w.Endpoint, bench.Request{Path: "/v1/chat/completions", Body: body}); sample.Error != "" {
			return errors.New(sample.Error)
		}
		return nil
	}
}

func (s *server) failedWith(err error, code reason.Code, parts ...string) {
	s.Helper()
	why := reason.Of(errors.Join(err, io.EOF), "none")
	s.equal("code of "+why.Message, why.Code, code)
	s.contains(why.Message, parts...)
}

func TestAStepHasTheMachineToItself(t *testing.T) {
	s := newServer(t)
	s.serve(s.models(script{}, object{"memory": "1GiB", "slots": 2}, "a", "b"), ownState)
	s.chat("b")
	var others []call
	s.must(s.borrow(rig.Spec{Model: "a"}).Hold(t.Context(), time.Minute, func(ctx context.Context, w rig.Worker) error {
		others = []call{s.send(ask{model: "a", user: "other"}), s.send(ask{model: "b"})}
		s.awaitRequests(3)
		s.equal("reasons", s.status(`requests.#(state=="waiting")#.reason.code`).Raw, `["measuring","measuring"]`)
		s.equal("ETAs count the step", s.status(`requests.#(eta_ms>30000)#|#`).Int(), int64(3))
		s.equal("pid", w.PID, s.pid("a"))
		return measure("step")(ctx, w)
	}))
	s.answered(others[0].wait(), "a")
	s.answered(others[1].wait(), "b")
	s.equal("the step went first", s.turn("step") < s.turn("other"), true)
}

func TestABackgroundStepGivesWayAndStartsAgain(t *testing.T) {
	for _, chat := range []string{"a", "b"} { // by interruption, and by a freeze
		t.Run(chat, func(t *testing.T) {
			s := newServer(t)
			s.serve(s.models(script{}, object{"memory": "1GiB"}, "a", "b"), ownState)
			r, done, attempts := s.borrow(rig.Spec{Model: "a", Class: "background"}), make(chan error), 0
			go func() {
				done <- r.Hold(t.Context(), time.Second, func(ctx context.Context, w rig.Worker) error {
					attempts++
					if attempts == 1 {
						return measure(scripted.Held)(ctx, w)
					}
					return measure("again")(ctx, w)
				})
			}()
			s.await(scripted.Begin, "a", 1)
			s.chat(chat)
			s.must(<-done)
			s.equal("attempts", attempts, 2)
		})
	}
}

func TestAStepLearnsWhyItsWorkerDied(t *testing.T) {
	s := newServer(t)
	s.serve(s.models(script{DieAfter: 2}, nil, "a"), ownState)
	s.failedWith(s.borrow(rig.Spec{Model: "a"}).Hold(t.Context(), time.Second, measure("")), reason.WorkerExited, "status 1")
}

func TestAToolThatLeavesFreesTheMachine(t *testing.T) {
	s := newServer(t)
	s.serve(s.models(script{}, nil, "a"), ownState)
	ctx, leave := context.WithCancel(t.Context())
	err := s.borrow(rig.Spec{Model: "a"}).Hold(ctx, time.Hour, func(ctx context.Context, _ rig.Worker) error {
		leave()
		<-ctx.Done()
		return nil
	})
	s.equal("canceled", errors.Is(err, context.Canceled), true)
	s.chat("a")
}

func TestAReloadCannotSwapTheLaunchUnderAMeasurement(t *testing.T) {
	s := newServer(t)
	s.serve(object{"a": s.model(script{Name: "old"}, nil)}, ownState)
	r := s.borrow(rig.Spec{Model: "a"})
	s.must(r.Hold(t.Context(), time.Second, measure("")))
	s.configure(object{"a": s.model(script{Name: "new"}, object{"hot": true})}, ownState)
	s.must(s.cmd.Process.Signal(syscall.SIGHUP))
	s.await(scripted.Ready, "new", 1)
	s.failedWith(r.Hold(t.Context(), time.Second, measure("")), reason.Conflict, "another way")
}

func TestAMeasurementSeedsTheFirstETA(t *testing.T) {
	s := newServer(t)
	s.serve(s.models(script{}, nil, "a"), ownState)
	r := s.borrow(rig.Spec{Model: "a"})
	s.must(r.Learn(t.Context(), []estimate.Sample{{Prompt: 10, MaxTokens: 100, Output: 100, Took: 101 * time.Second, Decode: 99 * time.Second}}))
	s.stop(syscall.SIGTERM)
	s.start()
	s.refused(s.do(ask{model: "a", fields: object{"max_tokens": 100}, header: header{"X-Drayman-Deadline": "60s"}}),
		http.StatusTooManyRequests, reason.DeadlineTooSoon)
}

func TestGuests(t *testing.T) {
	s := newServer(t)
	s.serve(object{"a": s.llama(gguftest.Chat(t), nil)}, ownState)
	served := s.borrow(rig.Spec{Model: "a"}).About()
	s.equal("an unvaried guest's fingerprint", s.borrow(rig.Spec{Model: "a", Guest: &rig.Guest{}}).About().Fingerprint, served.Fingerprint)

	guest, pid := s.borrow(rig.Spec{Model: "a", Guest: &rig.Guest{Slots: 2}}), 0
	about := guest.About()
	s.equal("another launch of the same weights", about.Fingerprint != served.Fingerprint && about.WeightsID == served.WeightsID, true)
	s.must(guest.Hold(t.Context(), time.Second, func(ctx context.Context, w rig.Worker) error { pid = w.PID; return measure("")(ctx, w) }))
	s.refused(s.do(ask{model: about.Model}), http.StatusNotFound, reason.UnknownModel)
	s.must(s.cmd.Process.Signal(syscall.SIGHUP))
	s.until("it has reloaded", func() bool { return strings.Contains(s.log(), "configuration reloaded") })
	s.equal("its worker after a reload", s.pid(about.Model), pid)
	s.must(guest.Close())
	s.equal("its worker lives", alive(pid), false)
	s.equal("it is listed", s.about(about.Model, "name").Exists(), false)

	bad := s.borrow(rig.Spec{Model: "a", Guest: &rig.Guest{Args: []string{"--no-such-flag"}}})
	s.failedWith(bad.Hold(t.Context(), time.Second, measure("")), reason.LoadFailed, "--no-such-flag")

	public, err := admin.ConnectURL(s.url)
	s.must(err)
	_, err = lend.Client(public).Open(t.Context(), rig.Spec{Model: "a", Guest: &rig.Guest{Args: []string{"--verbose"}}})
	s.failedWith(err, reason.Forbidden, "own machine")
}

func TestALenderWithoutAServer(t *testing.T) {
	s := newServer(t)
	s.configure(s.models(script{}, object{"memory": "1MiB", "hot": true}, "a", "b"), ownState)
	lender, err := app.Lend(app.LendOptions{ConfigPath: s.path("drayman.yaml"), Stderr: os.Stderr})
	s.must(err)
	defer lender.Close()
	r, err := lender.Open(t.Context(), rig.Spec{Model: "a"})
	s.must(err)
	s.must(r.Hold(t.Context(), time.Second, measure("")))
	s.must(r.Close())
	s.equal("lives", s.lives(), "start a, exit a")
	s.start() // the state folder is free again
}
