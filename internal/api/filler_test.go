package api

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"drayman/internal/core/client"
)

func TestOnlyAnAgentThatHasHadNoEventGetsFillers(t *testing.T) {
	for _, c := range []struct {
		path, agent string
		events      bool // one comes every minute
		want        int
	}{
		{"/v1/responses", "codex_exec/0.177.4", false, 3},
		{"/v1/messages?beta=true", "claude-cli/2.1.358 (external, sdk-cli)", false, 3},
		{"/v1/responses", "codex_exec/0.177.4", true, 0},
		{"/v1/responses", "OpenAI/Python 2.0.0", false, 0},
		{"/v1/chat/completions", "codex_exec/0.177.4", false, 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			r := httptest.NewRequest(http.MethodPost, c.path, nil)
			r.Header.Set("User-Agent", c.agent)
			w := httptest.NewRecorder()
			out := reply{w: w, control: http.NewResponseController(w), filler: fillerFor(r)}
			for range 10 {
				time.Sleep(time.Minute)
				if c.events {
					_ = out.Event(client.Event{Data: []byte("{}")}) // a recorder takes everything
				}
				_ = out.Heartbeat()
			}
			if got := strings.Count(w.Body.String(), "event: "); got != c.want {
				t.Errorf("%+v: got %d fillers in ten minutes:\n%s", c, got, w.Body)
			}
		})
	}
}
