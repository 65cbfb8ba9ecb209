package job

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"drayman/internal/core/reason"
	"drayman/internal/core/ticket"
	"drayman/internal/engine"
)

func answers500(text string) error {
	return engine.Refuse(http.StatusInternalServerError, reason.WorkerError, "%s", text)
}

func (r *rig) submitMany(n int) []Job {
	r.Helper()
	specs := make([]Spec, n)
	for i := range specs {
		specs[i] = spec(fmt.Sprint(i))
	}
	all, err := r.Store(specs...)
	r.must(err)
	return all
}

func waitsFor(code reason.Code) func(Job) bool {
	return func(j Job) bool { return j.Why != nil && j.Why.Code == code }
}

func TestJobsWaitWhileTheirModelIsAtFault(t *testing.T) {
	t.Parallel()
	for _, code := range []reason.Code{reason.ModelUnavailable, reason.UnknownModel, reason.WrongKind, reason.NeverFits, reason.LoadFailed, reason.WorkerError, reason.WorkerExited} {
		t.Run(string(code), func(t *testing.T) {
			onBoth(t, func(t *testing.T, open opener) {
				var mended atomic.Bool
				var tries atomic.Int64
				r := open(func(_ context.Context, input string) (string, error) {
					if tries.Add(1); mended.Load() {
						return input, nil
					} else if code == reason.WorkerError {
						return "", answers500("it quotes " + input)
					}
					return "", reason.New(code, "out of order")
				})
				if code != reason.WorkerError && code != reason.WorkerExited {
					// The scheduler gives these in place of a turn. A turn would show that the model works again.
					r.slots.refuse = func() error {
						if tries.Add(1); mended.Load() {
							return nil
						}
						return reason.New(code, "out of order")
					}
				}
				r.cfg.Jobs.Attempts = 1
				all := r.submitMany(60)
				last := r.until("the last job has the reason", all[59], waitsFor(code))
				if code == reason.WorkerError && !strings.HasSuffix(last.Why.Message, "it quotes "+probeInput) {
					t.Errorf("the reason must come from a probe, and not from another key's job: %v", last.Why)
				}
				time.Sleep(2 * retryPause)
				if n := tries.Load(); n > 1+lookAhead+10 {
					t.Errorf("the model was tried %d times, so it did not back off", n)
				}
				mended.Store(true)
				for i, j := range all {
					j = r.ends(j, Done, fmt.Sprint(i))
					if j.Failures != 0 {
						t.Errorf("job %d was blamed", i)
					}
				}
			})
		})
	}
}

// The model has answered no job yet, as after a restart.
func TestJobsWaitForAWorkerThatTurnsEverybodyAway(t *testing.T) {
	t.Parallel()
	for _, status := range []int{http.StatusBadRequest, http.StatusConflict, http.StatusPaymentRequired, http.StatusForbidden, http.StatusNotFound} {
		t.Run(fmt.Sprint(status), func(t *testing.T) {
			code := reason.WorkerError
			if status == http.StatusBadRequest {
				code = reason.BadRequest
			}
			var mended atomic.Bool
			r := newRig(t, func(_ context.Context, input string) (string, error) {
				if !mended.Load() || input == "unwelcome" {
					return "", engine.Refuse(status, code, "not with this model")
				}
				return input, nil
			})
			all := r.submitMany(40)
			r.until("the model is found to be at fault", all[39], waitsFor(code))
			mended.Store(true)
			for i, j := range all {
				r.ends(j, Done, fmt.Sprint(i))
			}
			r.ends(r.submit(spec("unwelcome")), Failed, "")
		})
	}
}

func TestABacklogOfBadRequestsFailsWithoutAPause(t *testing.T) {
	t.Parallel()
	for name, refusesProbe := range map[string]bool{"the probe is answered": false, "the probe is bad in another way": true} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newNode(t, "", "", func(_ context.Context, input string) (string, error) {
					switch {
					case input != probeInput:
						return "", engine.Refuse(http.StatusBadRequest, reason.BadRequest, "no such language")
					case refusesProbe:
						return "", engine.Refuse(http.StatusBadRequest, reason.BadRequest, "it needs a voice")
					}
					return input, nil
				}).start()
				began := time.Now()
				all := r.submitMany(1000)
				for _, j := range all {
					r.ends(j, Failed, "")
				}
				if took, n := time.Since(began), r.slots.admitted.Load(); took >= retryPause || n > 2*int64(len(all)) {
					t.Errorf("it took %s and %d requests", took, n)
				}
			})
		})
	}
}

func TestAJobThatAloneIsAskedForPatienceBacksOffAndFails(t *testing.T) {
	t.Parallel()
	for _, status := range []int{http.StatusTooManyRequests, http.StatusServiceUnavailable} {
		synctest.Test(t, func(t *testing.T) {
			var tries atomic.Int64
			r := newNode(t, "", "", func(_ context.Context, input string) (string, error) {
				if input == probeInput {
					return input, nil
				}
				tries.Add(1)
				return "", engine.Refuse(status, reason.WorkerError, "later")
			}).start()
			j := r.submit(spec("huge"))
			time.Sleep(time.Minute)
			j, _ = r.Get(t.Context(), j.ID)
			if j.Failures != 0 || tries.Load() != freeDelays {
				t.Errorf("after a minute it has had %d tries, and %d count", tries.Load(), j.Failures)
			}
			time.Sleep(time.Minute)
			j = r.ends(j, Failed, "")
			if j.Failures != r.cfg.Jobs.Attempts {
				t.Errorf("it failed after %d attempts", j.Failures)
			}
		})
	}
}

func TestOtherJobsAreTheEvidenceWhenTheProbeIsNot(t *testing.T) {
	t.Parallel()
	t.Run("a refused probe", func(t *testing.T) {
		var mended atomic.Bool
		r := newRig(t, func(_ context.Context, input string) (string, error) {
			if input == probeInput {
				return "", engine.Refuse(http.StatusBadRequest, reason.BadRequest, "it needs a voice")
			} else if !mended.Load() || input == "poison" {
				return "", answers500("no")
			}
			return input, nil
		})
		r.cfg.Jobs.Attempts = 2
		all := r.submitMany(40)
		r.until("the model is found to be at fault", all[39], waitsFor(reason.WorkerError))
		mended.Store(true)
		for i, j := range all {
			r.ends(j, Done, fmt.Sprint(i))
		}
		r.ends(r.submit(spec("poison")), Failed, "")
	})
	t.Run("a probe that always fails", func(t *testing.T) {
		r := newRig(t, func(_ context.Context, input string) (string, error) {
			if input == probeInput || input == "poison" {
				return "", answers500("no")
			}
			return input, nil
		})
		r.cfg.Jobs.Attempts = 1
		poison := r.submit(spec("poison"))
		r.until("it fails", poison, func(j Job) bool {
			r.ends(r.submit(spec("good")), Done, "good")
			return j.Status == Failed
		})
	})
}

func TestAWorkerThatAJobHasBrokenIsStartedAgain(t *testing.T) {
	t.Parallel()
	var broken atomic.Bool
	var restarts atomic.Int64
	r := newNode(t, "", "", func(_ context.Context, input string) (string, error) {
		if input == "poison" {
			broken.Store(true)
		}
		if broken.Load() {
			return "", answers500("device-side assert")
		}
		return input, nil
	})
	r.unload = func(context.Context, string) error {
		restarts.Add(1)
		broken.Store(false)
		return nil
	}
	r.cfg.Jobs.Attempts = 2
	poison := r.start().submit(spec("poison"))
	for i, j := range r.submitMany(40) {
		j = r.ends(j, Done, fmt.Sprint(i))
		if j.Failures != 0 {
			t.Errorf("job %d was blamed", i)
		}
	}
	r.ends(poison, Failed, "")
	if n := restarts.Load(); n != 3 || broken.Load() {
		t.Errorf("after %d restarts, the worker is broken: %t", n, broken.Load())
	}
}

func TestACrashBesideOtherRequestsIsNotTheLastAttempt(t *testing.T) {
	var crashes atomic.Int64
	r := newRig(t, func(_ context.Context, input string) (string, error) {
		if input == "poison" || input == "bystander" && crashes.Add(1) == 1 {
			return "", &reason.Error{Code: reason.WorkerExited, Message: "segmentation fault", Shared: true}
		}
		return input, nil
	})
	r.cfg.Jobs.Attempts = 1
	bystander, poison := r.submit(spec("bystander")), r.submit(spec("poison"))
	r.ends(bystander, Done, "bystander")
	r.ends(poison, Failed, "") // live traffic does not shield it for ever
}

func TestANodeWhoseWorkerFailsLeavesItsJobsToAnother(t *testing.T) {
	url := database(t)
	sick := newNode(t, url, "sick", func(context.Context, string) (string, error) { return "", answers500("no") }).start()
	front := newNode(t, url, "front", nil).offering(nil).start()
	all := sick.submitMany(40)
	for _, j := range []Job{all[0], all[39]} {
		front.until("another node shows the reason", j, func(j Job) bool { return j.Why != nil && strings.HasPrefix(j.Why.Message, "on node sick") })
	}
	newNode(t, url, "well", gated(nil)).start()
	for i, j := range all {
		front.ends(j, Done, fmt.Sprint(i))
	}
}

func TestRetryRunsAFailedJobAgain(t *testing.T) {
	onBoth(t, func(t *testing.T, open opener) {
		var mended atomic.Bool
		gate := make(chan struct{})
		r := open(func(ctx context.Context, input string) (string, error) {
			if input == "bad" && !mended.Load() {
				return "", engine.Refuse(http.StatusBadRequest, reason.BadRequest, "too long")
			}
			return gated(gate)(ctx, input)
		})
		bad := r.ends(r.submit(spec("bad")), Failed, "")
		done := r.ends(r.submit(spec("done")), Done, "done")
		held := r.submit(spec("gate"))
		rest := r.submitMany(50)
		r.until("it runs", held, running)
		mended.Store(true)
		if n, err := r.Retry(t.Context(), bad, done); n != 1 || err != nil {
			t.Errorf("%d were retried, and %v", n, err)
		}
		close(gate)
		if j := r.ends(bad, Done, "bad"); j.Failure != nil {
			t.Errorf("it still has %v", j.Failure)
		}
		for i, j := range rest {
			r.ends(j, Done, fmt.Sprint(i))
		}
		r.eventually("each is counted once", func() bool { return r.Ended()[Done] == 53 && r.Ended()[Failed] == 0 && r.Backlogs()["m"].Open == 0 })
		if n := r.slots.admitted.Load(); n != 55 {
			t.Errorf("53 jobs, one probe and one retry were admitted %d times", n)
		}
	})
}

func TestAJobThatHasBegunDoesNotExpireWhileDraymanIsDown(t *testing.T) {
	onBoth(t, func(t *testing.T, open opener) {
		gate := make(chan struct{})
		r := open(gated(gate))
		s := spec("gate")
		s.Expires = time.Now().Add(2 * time.Second)
		all, err := r.Store(s, s)
		r.must(err)
		r.eventually("its start is stored", func() bool { return number(t, r.Reader, "SELECT count(due_ms) FROM jobs") == 1 })
		r.stop()
		close(gate)
		time.Sleep(time.Until(s.Expires))
		r.start().ends(all[0], Done, "gate")
		r.ends(all[1], Expired, "")
	})
}

func TestALargeResultIsStoredInParts(t *testing.T) {
	onBoth(t, func(t *testing.T, open opener) {
		r := open(gated(nil))
		for _, length := range []int{0, PartSize, PartSize + 1, 5*PartSize - 1} {
			s := spec(strings.Repeat("\x00ab\xffcde", length)[:length])
			s.Group = "g"
			r.ends(r.submit(s), Done, string(s.Input))
		}
		if bytes, err := r.Bytes(t.Context(), "g"); int(bytes) != 7*PartSize || err != nil {
			t.Errorf("got %d bytes and %v", bytes, err)
		}
		if most := number(t, r.Reader, "SELECT max(length(body)) FROM payloads"); most != PartSize {
			t.Errorf("a row has %d bytes", most)
		}
		r.must(r.DeleteGroup(t.Context(), "g"))
		if left := number(t, r.Reader, "SELECT count(*) FROM payload_parts"); left != 0 {
			t.Errorf("%d parts are left", left)
		}
	})
}

// Each of these jobs says that it reads 200 MiB, of the 256 MiB that all bodies may have.
func TestLargeJobsWaitWithoutTheirInputsAndWithinTheLimitOnBodies(t *testing.T) {
	t.Parallel()
	gate := make(chan struct{})
	var inMemory atomic.Int64
	r := newNode(t, "", "", gated(gate))
	r.cfg.MaxBody = 1 << 20
	r.wrap = func(run runFunc) runFunc {
		return func(ctx context.Context, j Job, input []byte, admitter ticket.Admitter) (Output, error) {
			inMemory.Add(1)
			defer inMemory.Add(-1)
			return run(ctx, j, input, admitter)
		}
	}
	large := func(key string) Job {
		s := spec("gate")
		s.Ask.Key, s.Reads = key, 200<<20
		return r.submit(s)
	}
	r.start()
	first := r.until("it runs", large("a"), running)
	second, other := large("a"), large("b")
	r.until("it waits for memory", second, func(j Job) bool { return j.Why != nil && strings.Contains(j.Why.Message, "large jobs") })
	r.eventually("the other key's job has its place, but not its input", func() bool { return r.slots.admitted.Load() == 2 && inMemory.Load() == 1 })
	close(gate)
	for _, j := range []Job{first, second, other} {
		r.ends(j, Done, "gate")
	}
	if n := r.slots.admitted.Load(); n != 3 {
		t.Errorf("three jobs were admitted %d times", n)
	}
}
