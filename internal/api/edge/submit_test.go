package edge

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"drayman/internal/api"
	"drayman/internal/config"
	"drayman/internal/core/ticket"
	"drayman/internal/serve/job"
	"drayman/internal/serve/node"
)

// oneModel is a node whose chat model is in the given state, and promises the given ETA.
type oneModel struct {
	Node
	state string
	eta   time.Duration
}

func (n oneModel) Forecast(ticket.Ask) (ticket.Forecast, error) {
	return ticket.Forecast{ETA: n.eta}, nil
}

func (n oneModel) Inventory() (node.Inventory, error) {
	return node.Inventory{Models: map[string]node.ModelFacts{chatModel: {ModelStatus: node.ModelStatus{State: n.state}}}}, nil
}

func TestAdmitForetellsHowATaskIsScheduled(t *testing.T) {
	cfg, err := config.Parse("drayman.yaml", []byte(`{models: {llm-chat: {url: "http://127.0.0.1:1"}}}`))
	if err != nil {
		t.Fatal(err)
	}
	for n, want := range map[oneModel]string{
		{state: "ready"}:                 syncAdmitted,
		{state: "frozen"}:                syncAdmitted,
		{state: "unloaded"}:              coldStart,
		{state: "ready", eta: time.Hour}: overDeadline,
	} {
		s := &Service{Options: Options{Node: n, Queue: &job.Queue{}}}
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "http://localhost/admit/"+chatModel, nil)
		r.RemoteAddr = "127.0.0.1:1"
		api.New(api.Options{Config: func() *config.Config { return cfg }, Routes: s.Routes()}).ServeHTTP(w, r)
		if got := gjson.Get(w.Body.String(), "reason").Str; got != want {
			t.Errorf("%s with an ETA of %s: got %s, want %s", n.state, n.eta, w.Body, want)
		}
	}
}
