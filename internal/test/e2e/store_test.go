package e2e

import (
	"fmt"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/openai/openai-go/v3"
	"github.com/tidwall/gjson"

	"drayman/internal/core/reason"
	"drayman/internal/store/pgtest"
	"drayman/internal/test/testkit/scripted"
)

// onEachStore runs a test on SQLite and on PostgreSQL. top is for the top level of the configuration.
func onEachStore(t *testing.T, test func(s *server, top object)) {
	t.Parallel()
	t.Run("sqlite", func(t *testing.T) { test(newServer(t), nil) })
	t.Run("postgres", func(t *testing.T) {
		slowWithStore(t)
		test(newServer(t), object{"store": pgtest.URL(t), "fleet": object{"lease": "2s"}})
	})
}

func slowWithStore(t *testing.T) {
	if testing.Short() {
		t.Skip("it waits for leases and polls")
	}
}

// heldBatch makes lines of which one waits for the worker's release.
func heldBatch(lines, held int, more string) (text string) {
	for i := range lines {
		text += batchLine(i, map[int]string{held: `,"user":"held"`}[i]+more)
	}
	return text
}

func (s *server) oneResultEach(b *openai.Batch, lines int) {
	s.Helper()
	b = s.awaitBatch(b, is(openai.BatchStatusCompleted))
	outputs := s.results(b.OutputFileID)
	s.equal("outputs", len(outputs), lines)
	for i, r := range outputs {
		s.equal("custom_id", r.Get("custom_id").Str, fmt.Sprint(i))
	}
}

func TestABatchIsTakenOverFromAFrozenNode(t *testing.T) {
	slowWithStore(t)
	nodes := newNodes(t, "front", "back")
	front, back := nodes[0], nodes[1]
	front.lease = "2s"
	back.join(back.hot("a"), nil)
	front.join(front.hot("other"), nil)
	front.awaitNode(back, "serving")
	front.until("it knows the other's model", func() bool { return front.do(async(ask{model: "a"})).status == http.StatusAccepted })
	db := pgtest.Connect(t, front.store)
	find := func(query string) (answer string) { back.must(db.QueryRow(query).Scan(&answer)); return answer }

	// The file has several chunks, and its model is only on the other node.
	lines := heldBatch(120, 10, `,"pad":"`+strings.Repeat("x", 10_000)+`"`)
	b := back.awaitBatch(front.batch(lines), func(b *openai.Batch) bool { return b.Status == openai.BatchStatusInProgress })
	back.equal("the input, through the other node", back.get("/v1/files/"+b.InputFileID+"/content", nil).body == lines, true)
	front.must(front.cmd.Process.Signal(syscall.SIGSTOP))
	defer front.cmd.Process.Signal(syscall.SIGCONT) //nolint:errcheck // it may have exited
	back.release()
	back.oneResultEach(b, 120)

	front.must(front.cmd.Process.Signal(syscall.SIGCONT))
	front.oneResultEach(b, 120)
	front.until("the batch is over", func() bool { return find("SELECT stage FROM batches") == "over" })
	front.stop(syscall.SIGTERM)
	back.equal("files, contents and lines", find("SELECT concat_ws(' ', count(*), (SELECT count(size) FROM file_contents), (SELECT count(grp) FROM jobs)) FROM files"), "2 2 0")
}

func TestANodeKeepsItsRecipesAndItsPasswordWhileTheStoreIsDown(t *testing.T) {
	slowWithStore(t)
	s := newServer(t)
	line := pgtest.Through(t, pgtest.EmptyURL(t))
	u, _ := url.Parse(line.URL)
	password, _ := u.User.Password()
	u.User = url.User("drayman")
	s.env = append(s.env, "DB="+password, "PGPASSWORD=unused", "DATABASE_URL="+line.URL)
	s.write("bin/vllm", fmt.Sprintf("#!/bin/sh\nenv > %s\nfor PORT; do :; done\nexec %s\n", s.path("env"), strings.Join(s.workerCommand(script{Name: "a"}), " ")))
	s.write("r.yaml", "recipe_version: 1\nid: mine\nengine: vllm\nmodel: acme/tiny\nconcurrency: 3\n")
	models := object{"a": object{"recipe": "mine", "memory": "1GiB"}, "plain": s.model(script{Name: "plain"}, nil)}
	top := object{"store": object{"url": u.String(), "password_env": "DB"}}

	line.Cut()
	s.serve(models, top)
	s.chat("plain")
	for _, path := range []string{"/v1/files", "/v1/batches", "/v1/batches/batch_1", "/v1/files/file-1/content"} {
		s.refused(s.get(path, nil), http.StatusServiceUnavailable, reason.StoreDown)
	}
	line.Heal()
	s.succeeds("recipe", "import", "r.yaml")
	// A node launches a vLLM recipe from the database only once its own file has the digest that `check` gives.
	_, refusal := s.run("check")
	s.contains(refusal, "`fleet.trust.recipes`")
	top["fleet"] = object{"trust": object{"recipes": []string{regexp.MustCompile(`r-[0-9a-f]{32}`).FindString(refusal)}}}
	s.configure(models, top)
	s.must(s.cmd.Process.Signal(syscall.SIGHUP))
	s.until("the recipe is in force", func() bool { return s.about("a", "slots").Int() == 3 })
	s.chat("a")
	pid, said := s.pid("a"), s.succeeds("check")
	s.contains(said, "Store: postgres://drayman@127.0.0.1")

	line.Cut()
	s.configure(models, object{"fleet": top["fleet"]})
	s.must(s.cmd.Process.Signal(syscall.SIGHUP))
	s.until("it has reloaded again", func() bool { return strings.Count(s.log(), "configuration reloaded") == 2 })
	s.contains(s.log(), "`store` needs a restart")
	s.chat("a")
	s.equal("the worker", s.pid("a"), pid)
	s.stop(syscall.SIGTERM)
	s.serve(models, top)
	s.chat("a")
	status, out := s.run("recipe", "list")
	s.equal("status", status, 1)
	s.contains(out, "cannot be used")
	said += out + s.succeeds("check") + s.succeeds("ps", "--json") + s.read("log1") + s.log() + s.read("env")
	s.equal("the password shows", strings.Contains(said, password) || strings.Contains(s.read("env"), "PGPASSWORD"), false)
}

func TestStoreMove(t *testing.T) {
	slowWithStore(t)
	nodes := newNodes(t, "old", "running")
	s, running := nodes[0], nodes[1]
	running.join(running.models(script{}, nil, "a"), nil)
	running.release()
	models, top := s.models(script{}, nil, "a"), object{"state_dir": "state", "store": s.store}
	s.serve(models, object{"state_dir": "state"})
	keyed := async(ask{model: "a", header: header{"Idempotency-Key": "once"}})
	id := s.submit(keyed)
	b := s.awaitBatch(s.batch(heldBatch(20, 10, "")), func(b *openai.Batch) bool { return b.RequestCounts.Completed == 10 })
	s.configure(models, top)
	status, out := s.run("store", "move")
	s.equal("status", status, 1)
	s.contains(out, "is serving from")
	s.stop(syscall.SIGKILL)

	s.start()
	s.until("it tells of the work", func() bool { return strings.Contains(s.log(), "drayman store move") })
	s.stop(syscall.SIGTERM)
	before := s.read("state/drayman.db")
	s.contains(s.succeeds("store", "move"), "verified")
	s.equal("the file is as it was", s.read("state/drayman.db") == before, true)
	s.must(os.RemoveAll(s.path("state/files")))

	running.oneResultEach(b, 20)
	s.equal("the lines that were left", len(running.events().Of(scripted.End, "a")), 10)
	s.start()
	s.equal("the job of the key", gjson.Get(s.do(keyed).body, "job_id").Str, id)
	s.contains(s.get(jobsPath+"/"+id, nil).body, scripted.Text("a", 5))
	s.contains(s.get("/v1/files/"+b.InputFileID+"/content", nil).body, batchLine(19, ""))
	s.equal("a warning", strings.Contains(s.log(), "drayman store move"), false)
	s.stop(syscall.SIGTERM)
	s.contains(s.succeeds("store", "move"), "Nothing was left to move")
}
