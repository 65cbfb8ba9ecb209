package e2e

import (
	"database/sql"
	"encoding/base64"
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"drayman/internal/core/reason"
	"drayman/internal/model/gguf/gguftest"
	"drayman/internal/store"
	"drayman/internal/store/pgtest"
)

// The job samples without a seed, so only one that goes on can have the beginning that was saved.
func TestLlamaJobGoesOnAfterACleanRestart(t *testing.T) {
	// It is running at the stop on SQLite, and has been evicted by a chat on PostgreSQL.
	onEachStore(t, func(s *server, top object) { jobGoesOnAfterACleanRestart(s, top, top != nil) })
}

func jobGoesOnAfterACleanRestart(s *server, top object, paused bool) {
	const tokens = 1500
	weights := s.path("job.gguf")
	made, err := os.ReadFile(gguftest.File(s.T, gguftest.Spec{Context: 4096}))
	s.must(err)
	s.write("job.gguf", string(made))
	if top == nil {
		top = object{"state_dir": "state"}
	}
	s.serve(object{"job": s.llama(weights, object{"memory": "6GiB"}), "chat": s.model(script{Name: "chat"}, nil)}, top)
	id := s.submit(ask{model: "job", fields: object{"max_tokens": tokens, "temperature": 5, "top_k": 0, "min_p": 0, "ignore_eos": true}})
	s.until("it runs", func() bool { return s.job(id).Get("status").Str == "running" })
	pid := s.pid("job")
	before := s.computed(pid)
	s.until("it has written some of its reply", func() bool { return s.computed(pid) > before+50*time.Millisecond })
	if paused {
		chat := s.hold("chat")
		defer time.AfterFunc(time.Second, chat.leave).Stop()
	}
	s.stop(syscall.SIGTERM)

	var db *sql.DB
	if url, shared := top["store"].(string); shared {
		db = pgtest.Connect(s.T, url)
	} else {
		db, err = store.ReadOnly(s.Context(), s.path("state"))
		s.must(err)
		defer db.Close()
	}
	var state string
	s.must(db.QueryRow("SELECT state FROM suspensions").Scan(&state))

	// The progress also outlasts a start without the weights.
	s.must(os.Rename(weights, weights+".hidden"))
	s.start()
	s.until("it waits for its weights", func() bool { return s.job(id).Get("reason.code").Str == string(reason.ModelUnavailable) })
	s.must(os.Rename(weights+".hidden", weights))
	j := s.job(id + "?wait=2m")
	text := j.Get("outputs.choices.0.message.content").Str
	s.equal("tokens and attempts", j.Get("[outputs.usage.completion_tokens,failed_attempts]").Raw, fmt.Sprintf("[%d,0]", tokens))
	s.equal("it begins with what was saved", len(text) > 12 && strings.Contains(state, base64.StdEncoding.EncodeToString([]byte(text[:12]))), true)
}

// computed is the processor time that a process has used in user mode.
func (s *server) computed(pid int) time.Duration {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	s.must(err)
	_, rest, _ := strings.Cut(string(stat), ") ")
	ticks, err := strconv.Atoi(strings.Fields(rest)[11])
	s.must(err)
	return time.Duration(ticks) * 10 * time.Millisecond
}
