package campaign_test

import (
	"bytes"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"drayman/internal/model/hub"
	"drayman/internal/tools/campaign"
	"drayman/internal/tools/campaign/report"
)

func TestAModelUnderSeveralSourcesGetsOneTask(t *testing.T) {
	w := newWorld(t, openStore(t), 1, "a")
	w.service.Free("a", 9)
	mirror, selected := model("org/m0"), model("org/m0")
	mirror.Source.Hub, mirror.Revision, selected.Source.Select = hub.HuggingFace, "its own", "F16"
	w.shelf.models = append(w.shelf.models, mirror, selected)
	w.once()
	w.finishAll()
	w.once()
	w.want("passed duplicate duplicate", 1)

	summary, err := report.Summarise(t.Context(), w.store(), "", epoch)
	must(t, err)
	var csv strings.Builder
	if must(t, report.Matrix{Summary: summary, Store: w.store()}.CSV(t.Context(), &csv)); !strings.Contains(csv.String(), "org/m0,passed") {
		t.Errorf("the verdict is hidden: %s", &csv)
	}

	w.shelf.models[0].Revision = "r2"
	w.once()
	w.want("passed duplicate duplicate active", 2)
}

// moveStore carries the intents to a new state folder.
func (w *world) moveStore() {
	var journal bytes.Buffer
	must(w.t, w.store().Export(w.t.Context(), "", "test", &journal))
	w.db = openStore(w.t)
	_, err := w.store().Import(w.t.Context(), "x", "journal", &journal, false)
	must(w.t, err)
}

func TestAnImportedVerdictIsNotTakenForANewRevisions(t *testing.T) {
	w := newWorld(t, openStore(t), 1, "a")
	w.service.Free("a", 9)
	w.once()
	w.finishAll()
	w.once()
	w.moveStore()
	w.shelf.models[0].Revision = "r2"
	w.once()
	w.want("passed active", 2)
}

func TestAnUnclearIntentStillSettlesAfterAMove(t *testing.T) {
	w := newWorld(t, openStore(t), 1, "a")
	w.service.Free("a", 9)
	w.wire = wire(func(r *http.Request) (*http.Response, error) {
		if r.Method == http.MethodPost {
			return nil, io.ErrUnexpectedEOF // and the service may still be at work on it
		}
		return w.service.RoundTrip(r)
	})
	w.once()
	w.moveStore()
	w.wire = w.service
	w.once()
	w.want(string(campaign.Unclear), 0)
	w.clock.pass(10 * time.Minute)
	w.once()
	w.want("active", 1)
}
