package e2e

import (
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"drayman/internal/core/reason"
	"drayman/internal/test/testkit/scripted"
)

// The job must start again whenever it is cut, and takes far longer than anything that its model has answered.
func TestDeadlinesAreKeptBesideAProtectedTurn(t *testing.T) {
	const deadline = 2 * time.Second
	s := newServer(t)
	s.serve(s.models(script{}, nil, "a"), s.withKeys(object{"classes": object{"batch": object{"max_wait": "1s"}}}))
	s.chat("a", "a")
	job := s.send(ask{model: "a@batch", user: scripted.Held, header: bearer("one")})
	s.awaitRequests(1)
	s.until("a chat is refused for the protected turn", func() bool {
		sent := time.Now()
		r := s.do(ask{model: "a", header: header{"Authorization": "Bearer two", "X-Drayman-Deadline": deadline.String()}})
		if took := time.Since(sent); took > deadline {
			s.Fatalf("a chat with a deadline of %s took %s: %v", deadline, took, r)
		}
		if r.status != http.StatusTooManyRequests {
			s.answered(r, "a")
			time.Sleep(300 * time.Millisecond) // the job runs between the chats
			return false
		}
		s.refused(r, http.StatusTooManyRequests, reason.DeadlineTooSoon, "protected turn", "at a guess")
		s.equal("the header", r.header.Get("X-Drayman-Eta-Guess"), "true")
		s.equal("the field", gjson.Get(r.body, "error.eta_guess").Bool(), true)
		return true
	})
	s.until("ps calls the job overdue", func() bool {
		_, out := s.run("ps")
		return strings.Contains(out, "overdue")
	})
	s.release()
	s.answered(job.wait(), "a")
}

func TestFirstETAIsAGuess(t *testing.T) {
	s := newServer(t)
	s.serve(s.models(script{}, nil, "a"), nil)
	for _, want := range []string{"true", ""} {
		s.equal("the header", s.do(ask{model: "a"}).header.Get("X-Drayman-Eta-Guess"), want)
	}
}

func TestETAsGoByAKeysOwnRepliesAndHaveABound(t *testing.T) {
	s := newServer(t)
	s.serve(s.models(script{Tokens: 200, Interval: time.Millisecond}, nil, "a"), s.withKeys(object{}))
	promise := func(key string) (eta, bound int) {
		h := s.do(ask{model: "a", header: header{"Authorization": "Bearer " + key}}).header
		eta, _ = strconv.Atoi(h.Get("X-Drayman-Eta-Ms"))
		bound, _ = strconv.Atoi(h.Get("X-Drayman-Eta-Bound-Ms"))
		return eta, bound
	}
	promise("one")
	eta, bound := promise("one")
	stranger, _ := promise("two")
	if eta < 200 || bound <= eta || stranger > eta/2 {
		t.Errorf("got %d ms with a bound of %d ms, and %d ms for a key that has had no reply", eta, bound, stranger)
	}
}

func TestAJobsDeadlineReachesTheScheduler(t *testing.T) {
	s := newServer(t)
	s.serve(s.models(script{}, nil, "a"), nil)
	s.chat("a")
	within := func(deadline string) ask {
		return ask{model: "a", header: header{"Prefer": "respond-async", "X-Drayman-Class": "interactive", "X-Drayman-Deadline": deadline}}
	}
	held := s.hold("a")
	s.until("the running reply is overdue", func() bool { return s.status("requests.0.age_ms").Int() > 1000 })
	// Its ETA would fit, but rests on work that has outrun its forecast.
	s.refused(s.do(within("8s")), http.StatusTooManyRequests, reason.DeadlineTooSoon)
	s.equal("status", s.do(within("1h")).status, http.StatusAccepted)
	s.release()
	s.answered(held.wait(), "a")
	s.counts(`deadlines_total{class="interactive",model="a",result="met"} 1`)
}
