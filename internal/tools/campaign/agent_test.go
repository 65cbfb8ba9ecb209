package campaign_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"drayman/internal/tools/campaign"
	"drayman/internal/tools/campaign/modelhub/modelhubtest"
)

func TestAFullTargetIsLeftAloneAndOthersGoOn(t *testing.T) {
	w := newWorld(t, openStore(t), 2, "full", "free")
	w.service.Free("free", 9)
	w.once()
	const stuck = "capacity_deferred active queued active"
	w.want(stuck, 3)
	for n, minutes := range []time.Duration{15, 60, 210, 210} {
		w.clock.pass(minutes*time.Minute - time.Second)
		w.once()
		w.want(stuck, 3+n)
		w.clock.pass(time.Second)
		w.once()
		w.want(stuck, 4+n)
	}
	w.service.Free("full", 2)
	must(t, w.store().Release(t.Context(), w.agent().File))
	w.once()
	w.want("active active active active", 9)
	if reads := w.shelf.reads.Load(); reads != 2 {
		t.Errorf("two models were read %d times", reads)
	}
}

func TestBackoffHasJitter(t *testing.T) {
	for chance, want := range map[float64]time.Duration{0: 12 * time.Minute, 1: 18 * time.Minute} {
		w := newWorld(t, openStore(t), 1, "full")
		a := w.agent()
		a.Chance = func() float64 { return chance }
		must(t, a.Run(t.Context(), campaign.Once))
		waits, err := w.store().Waits(t.Context(), "", epoch)
		if err != nil || len(waits) != 1 || waits[0].Until.Sub(epoch) != want {
			t.Errorf("chance %v: %v, %v; want a wait of %s", chance, waits, err, want)
		}
	}
}

func TestAnEndedTaskEndsTheWait(t *testing.T) {
	w := newWorld(t, openStore(t), 2, "a")
	w.service.Free("a", 1)
	w.once()
	w.want("active capacity_deferred", 2)
	w.finishAll()
	w.service.Free("a", 1)
	w.once()
	w.want("passed active", 3)
}

func TestARefusalLastsUntilTheRevisionOrTheConfigChanges(t *testing.T) {
	w := newWorld(t, openStore(t), 1, "a")
	w.service.Refuse("org/m0", "Already submitted")
	w.once()
	w.clock.pass(1000 * time.Hour)
	w.targets[0].Name, w.targets[0].ModelHub.Settle, w.policy.MaxPerDay = "renamed", time.Hour, 9
	w.shelf.models[0].Source.Repo = "Org/M0"
	w.once()
	w.want("duplicate", 1)

	w.shelf.models[0] = model("org/m0")
	w.shelf.models[0].Revision = "r2"
	w.once()
	w.want("duplicate duplicate", 2)
	w.targets[0].Context = 2048
	w.once()
	w.want("duplicate duplicate duplicate", 3)
}

func TestAUniquenessRefusalCoversOtherCards(t *testing.T) {
	for perCard, submissions := range map[bool]int{false: 1, true: 2} {
		w := newWorld(t, openStore(t), 1, "a", "b")
		w.service.Refuse("org/m0", "not unique")
		w.targets[0].ModelHub.UniquePerCard, w.targets[1].ModelHub.UniquePerCard = perCard, perCard
		// The second lane takes a turn while the first one's submission is on its way.
		var lanes []campaign.Step
		overlapped := false
		w.wire = wire(func(r *http.Request) (*http.Response, error) {
			if r.Method == http.MethodPost && !overlapped {
				overlapped = true
				_, _, err := lanes[1](t.Context())
				must(t, err)
			}
			return w.service.RoundTrip(r)
		})
		a := w.agent()
		lanes = a.Steps()
		must(t, a.Discover(t.Context()))
		_, _, err := lanes[0](t.Context())
		must(t, err)
		w.once()
		w.want("uniqueness_rejected uniqueness_rejected", submissions)
	}
}

func TestAnUnknownReplyIsReconciledAndBlocksNoOtherModel(t *testing.T) {
	w := newWorld(t, openStore(t), 2, "a")
	w.service.Free("a", 9)
	w.service.Refuse("org/m0", "请稍后再试")
	w.once()
	w.clock.pass(10*time.Minute - time.Second)
	w.once()
	w.want("unclear queued", 1)
	w.clock.pass(5*time.Minute + time.Second) // the back-off
	w.once()
	w.want("unclear active", 3)
	records, err := w.store().About(t.Context(), "", "modelscope:org/M0")
	if must(t, err); len(records[0].Submissions) != 2 || !strings.Contains(records[0].Submissions[0].Reply, "请稍后再试") {
		t.Errorf("the raw replies were not kept: %+v", records)
	}
}

func TestNothingIsSentWhileTheTargetCannotBeAsked(t *testing.T) {
	w := newWorld(t, openStore(t), 1, "a")
	w.service.Free("a", 9)
	down := false
	w.wire = wire(func(r *http.Request) (*http.Response, error) {
		if r.Method == http.MethodPost {
			down = true
		} else if down {
			return nil, io.ErrUnexpectedEOF
		}
		res, err := w.service.RoundTrip(r)
		if down {
			return nil, io.ErrUnexpectedEOF
		}
		return res, err
	})
	for range 2 {
		a := w.agent()
		if err := a.Run(t.Context(), campaign.UntilDone); err == nil || !a.Troubled() {
			t.Fatalf("the run ended with %v", err)
		}
		w.want("unclear", 1)
	}
	down = false
	w.once()
	w.want("recovered_active", 1)
}

func TestAnEarlierTaskIsNotTakenForANewRevisions(t *testing.T) {
	w := newWorld(t, openStore(t), 1, "a")
	w.service.Free("a", 9)
	for _, revision := range []string{"r1", "r2", "r3"} {
		w.shelf.models[0].Revision = revision
		w.once()
		w.finishAll()
	}
	w.want("passed passed active", 3)

	// With the state folder lost, the newest task is taken over, and the older ones are known for what they are.
	w.db = openStore(t)
	w.service.Change(func(t *modelhubtest.Task) { t.Status = "running" })
	w.once()
	w.shelf.models[0].Revision = "r4"
	w.once()
	w.want("recovered_active queued", 3)
	w.finishAll()
	w.once()
	w.want("passed active", 4)
}

func TestWhatTheFileNoLongerWantsIsNotSent(t *testing.T) {
	w := newWorld(t, openStore(t), 3, "a")
	w.once()
	w.shelf.models[1].Revision = "r2"
	all := w.shelf.models
	w.shelf.models, w.policy.Poll = all[:2], time.Hour
	w.service.Free("a", 9)
	w.clock.pass(time.Hour)
	w.once()
	w.want("active withdrawn withdrawn active", 3)
	w.shelf.models = all
	w.once()
	w.want("active withdrawn active active", 4)
}

func TestPolicy(t *testing.T) {
	w := newWorld(t, openStore(t), 5, "a")
	w.service.Free("a", 9)
	w.policy.MinAge, w.policy.MaxAge, w.policy.Tasks = time.Hour, 100*time.Hour, []string{"text-generation"}
	m := w.shelf.models
	m[0].Modified, m[1].Modified, m[2].Task = epoch, epoch.Add(-101*time.Hour), "text-to-image"
	w.shelf.fits = func(repo string, _ campaign.Settings) bool { return repo != "org/m3" }
	w.policy.MaxSize = 1 << 29
	w.once()
	w.want("age_policy_deferred age_policy_deferred screened_out screened_out screened_out", 0)
	if reads := w.shelf.reads.Load(); reads != 2 {
		t.Errorf("%d models were read, though the listing ruled out all but two", reads)
	}
	w.clock.pass(time.Hour)
	w.policy.MaxSize = 1 << 30
	w.once()
	w.want("active age_policy_deferred screened_out screened_out active", 2)
}

func TestBudgets(t *testing.T) {
	w := newWorld(t, openStore(t), 4, "a", "b", "c")
	w.policy.MaxPerDay, w.policy.MaxTasks = 2, 5
	for _, t := range w.targets {
		w.service.Free(t.Card, 9)
	}
	for n, want := range []int{2, 2, 4, 4, 5, 5, 5} {
		w.once()
		if _, sent := w.service.Tasks(); sent != want {
			t.Fatalf("after %d hours: %d submissions, want %d", 12*n, sent, want)
		}
		w.clock.pass(12 * time.Hour)
	}

	w = newWorld(t, openStore(t), 3, "a")
	w.service.Free("a", 9)
	w.targets[0].MaxActive = 2
	w.once()
	w.want("active active queued", 2)
}

func TestOneUnreadableModelHoldsUpNoOther(t *testing.T) {
	w := newWorld(t, openStore(t), 2, "a")
	w.service.Free("a", 9)
	w.shelf.broken = map[string]error{"org/m0": io.ErrUnexpectedEOF}
	if err := w.agent().Run(t.Context(), campaign.Once); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Fatal(err)
	}
	w.want("active", 1)
	w.shelf.broken = nil
	w.once()
	w.want("active active", 2)
}

func TestAVanishedTaskEndsAfterADay(t *testing.T) {
	w := newWorld(t, openStore(t), 1, "a")
	w.service.Free("a", 1)
	w.once()
	w.wire = modelhubtest.New()
	w.once()
	w.want("active", 1)
	w.clock.pass(25 * time.Hour)
	w.once()
	w.want("inconclusive", 1)
}

func TestAgentsOnOneStoreDoNotDoubleSubmit(t *testing.T) {
	w := newWorld(t, openStore(t), 8, "a", "b")
	w.service.Free("a", 99)
	w.service.Free("b", 99)
	dir := t.TempDir()
	var wg sync.WaitGroup
	for range 3 {
		w.lock = campaign.Locks(w.db, dir)
		a := w.agent()
		wg.Go(func() {
			if err := a.Run(t.Context(), campaign.Once); err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
	w.want(strings.TrimSpace(strings.Repeat("active ", 16)), 16)
}

func TestASignalLetsASubmissionFinish(t *testing.T) {
	w := newWorld(t, openStore(t), 2, "a")
	w.service.Free("a", 9)
	ctx, signal := context.WithCancel(t.Context())
	w.wire = wire(func(r *http.Request) (*http.Response, error) {
		if r.Method == http.MethodPost {
			signal()
		}
		if err := r.Context().Err(); err != nil {
			return nil, err
		}
		return w.service.RoundTrip(r)
	})
	must(t, w.agent().Run(ctx, campaign.Watch))
	w.want("active queued", 1)
}

// workshop is a target that works in this process.
type workshop func(campaign.Request) (*campaign.Verdict, error)

func (workshop) Find(context.Context, campaign.Request) ([]string, error) { return nil, nil }

func (workshop) Submit(_ context.Context, r campaign.Request) campaign.Reply {
	return campaign.Reply{Status: campaign.Active, Task: r.Intent}
}

func (f workshop) Follow(_ context.Context, r campaign.Request, _ string) (*campaign.Verdict, error) {
	return f(r)
}

func TestLocalWorkSurvivesFaultsAndAModelThatKillsTheAgent(t *testing.T) {
	w := newWorld(t, openStore(t), 2)
	w.targets = []campaign.Settings{{Name: "here", Kind: campaign.KindLocal, MaxActive: 1}}
	run := func(work workshop) (err error) {
		a := w.agent()
		a.Targets["here"] = work
		defer func() {
			if recover() != nil {
				err = errCrash
			}
		}()
		must(t, a.Discover(t.Context()))
		for step, rested := a.Steps()[0], false; !rested && err == nil; {
			rested, _, err = step(t.Context())
		}
		return err
	}
	for range 5 {
		if err := run(func(campaign.Request) (*campaign.Verdict, error) { return nil, io.EOF }); !errors.Is(err, io.EOF) {
			t.Fatal(err)
		}
	}
	w.want("active queued", 0)
	crashes := 0
	for run(func(r campaign.Request) (*campaign.Verdict, error) {
		if r.Source.Repo == "org/m0" {
			panic("out of memory")
		}
		return &campaign.Verdict{Status: campaign.Failed}, nil
	}) != nil && crashes < 9 {
		crashes++
	}
	if w.want("inconclusive failed", 0); crashes != 3 {
		t.Errorf("%d crashes", crashes)
	}
	// A larger budget asks again about what was left open, and not about what was settled.
	w.targets[0].Local.Disk = 1 << 40
	must(t, run(func(campaign.Request) (*campaign.Verdict, error) {
		return &campaign.Verdict{Status: campaign.Passed}, nil
	}))
	w.want("passed failed", 0)
}

func TestAnExportMovesACampaignToAnotherStore(t *testing.T) {
	w := newWorld(t, openStore(t), 4, "a")
	w.service.Free("a", 1)
	w.service.Refuse("org/m1", "already submitted")
	w.once()
	var journal bytes.Buffer
	must(t, w.store().Export(t.Context(), "", "test", &journal))
	same, err := w.store().Import(t.Context(), "x", "journal", bytes.NewReader(journal.Bytes()), false)
	if must(t, err); same.Intents != 4 || same.Added+same.Updated != 0 {
		t.Errorf("its own export gave %+v", same)
	}

	w.db = openStore(t)
	_, err = w.store().Import(t.Context(), "x", "journal", &journal, false)
	must(t, err)
	w.finishAll()
	w.service.Free("a", 9)
	w.once()
	w.want("passed duplicate active active", 5)
}

func TestAnImportedRefusalIsRemembered(t *testing.T) {
	w := newWorld(t, openStore(t), 3, "a")
	w.service.Free("a", 9)
	w.shelf.models[2].Modified, w.targets[0].ModelHub.UniquePerCard = epoch, false
	journal := journalLine("0", "org/m0", "other", "uniqueness_rejected") + journalLine("1", "org/m1", "other", "duplicate") +
		journalLine("2", "org/m2", "a", "duplicate")
	_, err := w.store().Import(t.Context(), "x", "journal", strings.NewReader(journal), false)
	must(t, err)
	var planned []campaign.Status
	must(t, w.agent().Plan(t.Context(), func(f campaign.Forecast) error { planned = append(planned, f.Status); return nil }))
	if !slices.Equal(planned, []campaign.Status{campaign.UniquenessRejected, campaign.Queued, campaign.Queued}) {
		t.Errorf("the plan is %v", planned)
	}
	w.want("uniqueness_rejected duplicate duplicate", 0)
	w.once()
	w.want("uniqueness_rejected duplicate duplicate uniqueness_rejected active active", 2)
}

// lapsing is a claim that was lost without its holder's noticing, as while the holder's machine was suspended.
type lapsing struct {
	campaign.Firm
	lost *bool
}

func (l lapsing) Confirm() error {
	if *l.lost {
		return errors.New("the lock was lost")
	}
	return nil
}

func TestAnAgentThatWasFrozenPastItsLockSubmitsNothing(t *testing.T) {
	w := newWorld(t, openStore(t), 1, "a")
	w.service.Free("a", 9)
	w.lock = func(context.Context, string) (campaign.Claim, error) { return campaign.Firm(func() {}), nil }
	other := w.agent()

	lost := false
	w.lock = func(context.Context, string) (campaign.Claim, error) { return lapsing{func() {}, &lost}, nil }
	w.wire = wire(func(r *http.Request) (*http.Response, error) {
		if r.Method == http.MethodPost && !lost {
			// The agent stands still with its request unsent. The other waits for the task, and then submits.
			lost = true
			for range 2 {
				must(t, other.Run(t.Context(), campaign.Once))
				w.clock.pass(time.Hour)
			}
			w.want("active", 1)
		}
		return w.service.RoundTrip(r)
	})
	must(t, w.agent().Run(t.Context(), campaign.Once))
	if tasks, _ := w.service.Tasks(); !lost || len(tasks) != 1 {
		t.Errorf("the model has %d tasks", len(tasks))
	}
}
