package e2e

import (
	"net/http"
	"testing"

	"drayman/internal/reason"
	"drayman/internal/testkit/scripted"
)

func TestSleepRoutesAreNotPassedThrough(t *testing.T) {
	s := newServer(t)
	s.serve(object{"a": s.model(script{Name: "a"}, object{"sleep": "POST /nap?level=1", "wake": "POST " + scripted.WakePath})}, nil)
	for _, path := range []string{"nap", "Nap/?level=2", "%6eap", "sleep", "wake_up"} {
		s.refused(s.do(ask{path: "/upstream/a/" + path}), http.StatusForbidden, reason.Forbidden, "only drayman")
	}
	s.equal("another route", s.get("/upstream/a/health", nil).status, http.StatusOK)
	s.chat("a")
	s.equal("story", s.story(scripted.Start, scripted.Asleep), "start a")
}
