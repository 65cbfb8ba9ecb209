package campaign_test

import (
	"errors"
	"net/http"
	"reflect"
	"runtime"
	"strings"
	"testing"
	"time"

	"drayman/internal/store"
	"drayman/internal/store/pgtest"
	"drayman/internal/tools/campaign"
)

// TestOnPostgreSQL runs the tests that have a store again. openStore goes by their names.
func TestOnPostgreSQL(t *testing.T) {
	long(t)
	for _, test := range []func(*testing.T){
		TestAFullTargetIsLeftAloneAndOthersGoOn, TestBackoffHasJitter, TestAnEndedTaskEndsTheWait,
		TestARefusalLastsUntilTheRevisionOrTheConfigChanges, TestAUniquenessRefusalCoversOtherCards, TestAnUnknownReplyIsReconciledAndBlocksNoOtherModel,
		TestNothingIsSentWhileTheTargetCannotBeAsked, TestAnEarlierTaskIsNotTakenForANewRevisions, TestWhatTheFileNoLongerWantsIsNotSent,
		TestPolicy, TestBudgets, TestOneUnreadableModelHoldsUpNoOther,
		TestAVanishedTaskEndsAfterADay, TestAgentsOnOneStoreDoNotDoubleSubmit, TestASignalLetsASubmissionFinish,
		TestLocalWorkSurvivesFaultsAndAModelThatKillsTheAgent, TestAnExportMovesACampaignToAnotherStore, TestAnImportedRefusalIsRemembered,
		TestImport, TestImportKeepsTheNewerOfTwoVersions, TestAModelUnderSeveralSourcesGetsOneTask,
		TestAnImportedVerdictIsNotTakenForANewRevisions, TestAnUnclearIntentStillSettlesAfterAMove,
	} {
		_, name, _ := strings.Cut(runtime.FuncForPC(reflect.ValueOf(test).Pointer()).Name(), ".Test")
		t.Run(name, test)
	}
	t.Run("CrashesAndLostReplies", func(t *testing.T) { seededRuns(t, 4) })
}

func TestALostLockEndsTheSubmission(t *testing.T) {
	long(t)
	url := pgtest.URL(t)
	line := pgtest.Through(t, url)
	w := newWorld(t, pgtest.Connect(t, url), 2, "a")
	w.service.Free("a", 9)
	w.lock = campaign.Locks(w.db, "")
	other := w.agent()

	w.lock = campaign.Locks(pgtest.Connect(t, line.URL), "")
	w.wire = wire(func(r *http.Request) (*http.Response, error) {
		if r.Method != http.MethodPost {
			return w.service.RoundTrip(r)
		}
		if rested, _, err := other.Steps()[0](t.Context()); !rested || err != nil {
			t.Errorf("another agent got the lane: %v", err)
		}
		line.Cut()
		select {
		case <-r.Context().Done():
			return nil, r.Context().Err()
		case <-time.After(time.Minute):
			return w.service.RoundTrip(r)
		}
	})
	if err := w.agent().Run(t.Context(), campaign.Once); !errors.Is(err, store.ErrLockLost) {
		t.Fatalf("got %v", err)
	}
	w.want("unclear queued", 0)
	w.clock.pass(time.Hour)
	must(t, other.Run(t.Context(), campaign.Once))
	w.want("active active", 2)
}
