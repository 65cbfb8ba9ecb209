package e2e

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/openai/openai-go/v3"
	"github.com/tidwall/gjson"

	"drayman/internal/core/reason"
	"drayman/internal/test/testkit/scripted"
)

const jobsPath = "/drayman/v1/jobs"

func async(a ask) ask {
	h := header{"Prefer": "respond-async"}
	maps.Copy(h, a.header)
	a.header = h
	return a
}

func (s *server) submit(a ask) string {
	s.Helper()
	r := s.do(async(a))
	id := gjson.Get(r.body, "job_id").Str
	if r.status != http.StatusAccepted || r.header.Get("Location") != jobsPath+"/"+id || r.header.Get("X-Drayman-Eta-Ms") == "" {
		s.Fatalf("want a job, got %v", r)
	}
	return id
}

func (s *server) job(id string) gjson.Result { return gjson.Parse(s.get(jobsPath+"/"+id, nil).body) }

func (s *server) ended(id, status string) gjson.Result {
	s.Helper()
	j := s.job(id + "?wait=30s")
	if j.Get("status").Str != status {
		s.Fatalf("want %s, got %s", status, j.Raw)
	}
	return j
}

// watch calls see with the data of each event until the stream ends. It returns once the stream is open.
func (s *server) watch(path string, see func(gjson.Result)) (wait func()) {
	resp, err := httpClient.Get(s.url + path)
	s.must(err)
	var reader sync.WaitGroup
	reader.Go(func() {
		defer resp.Body.Close()
		for lines := bufio.NewScanner(resp.Body); lines.Scan(); {
			if data, ok := strings.CutPrefix(lines.Text(), "data: "); ok && gjson.Valid(data) {
				see(gjson.Parse(data))
			}
		}
	})
	return reader.Wait
}

func TestJobOnEachSortOfRoute(t *testing.T) {
	s := newServer(t)
	s.serve(s.models(script{}, nil, "a"), nil)
	changes := make(chan string, 100)
	s.watch("/drayman/v1/events", func(j gjson.Result) { changes <- j.Get("status").Str })

	id := s.submit(ask{model: "a", stream: true})
	j := s.ended(id, "done")
	s.equal("text", j.Get("outputs.choices.0.message.content").Str, scripted.Text("a", 5))
	s.equal("class", j.Get("class").Str, "batch")
	s.equal("events", <-changes+" "+<-changes+" "+<-changes, "queued running done")
	s.answered(s.get(jobsPath+"/"+id+"/result", nil), "a")

	id = s.submit(ask{model: "a", path: "/v1/audio/speech", fields: object{"input": "hi"}})
	s.equal("sound", s.ended(id, "done").Get("outputs.content_type").Str, "audio/wav")
	s.equal("bytes", s.get(jobsPath+"/"+id+"/result", nil).body, "RIFF\x00\xff\r\nhi")

	var ids []string
	for _, boundary := range []string{"one", "two"} {
		form := fmt.Sprintf("--%s\r\nContent-Disposition: form-data; name=\"file\"; filename=\"a.wav\"\r\n\r\n123\r\n--%[1]s--\r\n", boundary)
		r := s.request(http.MethodPost, s.url+"/v1/audio/transcriptions", []byte(form),
			header{"Prefer": "wait=0, Respond-Async", "Idempotency-Key": "k", "Content-Type": "multipart/form-data; boundary=" + boundary}).wait()
		ids = append(ids, gjson.Get(r.body, "job_id").Str)
	}
	s.equal("the same key", ids[0], ids[1])
	s.equal("transcript", s.ended(ids[0], "done").Get("outputs.text").Str, "a heard 3 bytes")

	s.refused(s.do(async(ask{model: "a", header: header{"Idempotency-Key": "k"}})), http.StatusConflict, reason.Conflict, ids[0])
	s.refused(s.do(async(ask{model: "b"})), http.StatusNotFound, reason.UnknownModel)
	s.refused(s.get(jobsPath+"?status=dnoe", nil), http.StatusBadRequest, reason.BadRequest, "done")
	status, table := s.run("jobs", "--status", "done", "-n", "2")
	s.equal("status of `jobs`", status, 0)
	s.contains(table, ids[0], id, "and more")
}

func TestAJobWaitsWhileItsModelIsOfAnotherKind(t *testing.T) {
	s := newServer(t)
	serveAs := func(kind string) { s.serve(s.models(script{}, object{"kind": kind}, "a"), nil) }
	serveAs("chat")
	s.hold("a")
	id := s.submit(ask{model: "a"})
	s.stop(syscall.SIGKILL)
	s.release()

	serveAs("embedding")
	s.until("it waits for its model", func() bool { return strings.Contains(s.job(id).Get("reason").Raw, string(reason.WrongKind)) })
	s.refused(s.do(async(ask{model: "a"})), http.StatusBadRequest, reason.WrongKind)
	s.stop(syscall.SIGTERM)

	serveAs("chat")
	s.ended(id, "done")
}

func TestCancelFreesTheWorker(t *testing.T) {
	s := newServer(t)
	s.serve(s.models(script{}, nil, "a"), nil)
	held, next := s.submit(ask{model: "a", user: scripted.Held}), s.submit(ask{model: "a"})
	s.await(scripted.Begin, "a", 1)
	s.until("the next job waits for the slot", func() bool { return s.job(next).Get("reason.code").Str == string(reason.SlotsBusy) })
	s.contains(s.get("/metrics", nil).body, `drayman_requests_running{model="a"} 1`, `drayman_requests_waiting{model="a"} 1`)
	_, out := s.run("jobs", "cancel", held)
	s.contains(out, "canceled")
	s.await(scripted.Cancelled, "a", 1)
	s.ended(next, "done")
	status, _ := s.run("jobs", "wait", held)
	s.equal("status of waiting for a canceled job", status, 1)
}

func TestKeySeesOnlyItsOwnJobs(t *testing.T) {
	s := newServer(t)
	s.env = append(s.env, "ONE=secret-1", "TWO=secret-2", "BOSS=secret-3")
	s.serve(s.models(script{}, nil, "a"), object{"keys": object{"one": object{"env": "ONE"}, "two": object{"env": "TWO"}, "boss": object{"env": "BOSS", "scope": "admin"}}})
	id := s.submit(ask{model: "a", header: bearer("secret-1")})
	for key, want := range map[string]int64{"secret-1": 1, "secret-2": 0, "secret-3": 1} {
		s.equal("jobs of "+key, gjson.Get(s.get(jobsPath, bearer(key)).body, "jobs.#").Int(), want)
	}
	s.refused(s.request(http.MethodDelete, s.url+jobsPath+"/"+id, nil, bearer("secret-2")).wait(), http.StatusNotFound, reason.NotFound)
	s.refused(s.get(jobsPath+"/"+id, nil), http.StatusUnauthorized, reason.Unauthorized)
}

func TestCrashingJobFailsWithTheCauseButPreemptionIsNoAttempt(t *testing.T) {
	s := newServer(t)
	s.serve(s.models(script{DieAfter: 7}, nil, "a", "chat"), nil)
	poison := s.submit(ask{model: "a", fields: object{"max_tokens": 9}})
	j := s.ended(poison, "error")
	s.equal("attempts", j.Get("failed_attempts").Int(), int64(3))
	s.contains(j.Get("error.message").Str, "scripted crash")

	begun := len(s.events().Of(scripted.Begin, "a"))
	id := s.submit(ask{model: "a", user: scripted.Held})
	for i := range 3 {
		s.await(scripted.Begin, "a", begun+i+1)
		s.chat("chat")
	}
	s.release()
	s.equal("failed attempts", s.ended(id, "done").Get("failed_attempts").Int(), int64(0))
}

func TestNearlyFullDiskRefusesJobsOnly(t *testing.T) {
	s := newServer(t)
	s.serve(s.models(script{}, nil, "a"), object{"jobs": object{"min_free": "1000TiB"}})
	s.refused(s.do(async(ask{model: "a"})), http.StatusInsufficientStorage, reason.DiskFull, "jobs.min_free")
	s.chat("a")
}

// ledger is what clients were told over many runs of the server.
type ledger struct {
	mu       sync.Mutex
	accepted map[string]string // job by key; empty if no answer came
	endings  map[string]string // by job
	events   map[string]int    // of a final state, by job
}

func (l *ledger) saw(s *server, j gjson.Result, event bool) {
	id, ending := j.Get("job_id").Str, j.Get("[status,ended_at]").Raw
	if !j.Get("ended_at").Exists() {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if before := cmp.Or(l.endings[id], ending); before != ending {
		s.Errorf("%s ended as %s and as %s", id, before, ending)
	}
	l.endings[id] = ending
	if event {
		l.events[id]++
		if l.events[id] > 1 {
			s.Errorf("%s ended twice", id)
		}
	}
}

// offer submits the job of a key, and reports whether the server answered.
func (l *ledger) offer(s *server, key string) (string, bool) {
	r := s.do(async(ask{model: "a", user: key, fields: object{"max_tokens": 1 + len(key)%3}, header: header{"Idempotency-Key": key}}))
	id := gjson.Get(r.body, "job_id").Str
	l.mu.Lock()
	defer l.mu.Unlock()
	if r.status != http.StatusAccepted && r.err == nil {
		s.Errorf("%s: %v", key, r)
	} else if before := l.accepted[key]; id != "" && before != "" && before != id {
		s.Errorf("%s was %s, and is now %s", key, before, id)
	}
	l.accepted[key] = cmp.Or(l.accepted[key], id)
	return id, id != ""
}

func TestKillNineLosesNoJob(t *testing.T) {
	rounds, err := strconv.Atoi(cmp.Or(os.Getenv("DRAYMAN_SOAK_ROUNDS"), "5"))
	s := newServer(t)
	s.must(err)
	s.configure(s.models(script{Interval: 2 * time.Millisecond}, object{"slots": 4}, "a"), nil)
	l := &ledger{accepted: map[string]string{}, endings: map[string]string{}, events: map[string]int{}}
	for round := range rounds {
		s.start()
		wait := s.watch("/drayman/v1/events", func(j gjson.Result) { l.saw(s, j, true) })
		var clients sync.WaitGroup
		for client := range 4 {
			random := rand.New(rand.NewPCG(uint64(round), uint64(client)))
			clients.Go(func() {
				for i := 0; ; i++ {
					id, ok := l.offer(s, fmt.Sprintf("%d-%d-%d", round, client, i))
					if !ok {
						return
					} else if random.IntN(10) == 0 {
						l.saw(s, gjson.Parse(s.request(http.MethodDelete, s.url+jobsPath+"/"+id, nil, nil).wait().body), false)
					}
					time.Sleep(time.Duration(random.IntN(20)) * time.Millisecond)
				}
			})
		}
		time.Sleep(time.Duration(rand.New(rand.NewPCG(uint64(round), 99)).IntN(400_000)) * time.Microsecond)
		s.stop(syscall.SIGKILL)
		clients.Wait()
		wait()
	}

	s.start()
	before := len(l.endings)
	for _, key := range slices.Sorted(maps.Keys(l.accepted)) {
		id, _ := l.offer(s, key) // as a client that heard nothing would
		j := s.job(id + "?wait=30s")
		l.saw(s, j, false)
		if status := j.Get("status").Str; status != "canceled" && j.Get("outputs.choices.0.message.content").Str != scripted.Text("a", 1+len(key)%3) {
			s.Errorf("%s ended as %s", key, j.Raw)
		}
	}
	_, list := s.run("jobs", "--json", "-n", "1000000")
	s.equal("jobs", int(gjson.Get(list, "jobs.#").Int()), len(l.accepted))
	s.Logf("%d rounds, %d jobs, of which %d were seen to end before the last start; the workers began %d times",
		rounds, len(l.accepted), before, len(s.events().Of(scripted.Begin, "a")))
}

func (s *server) batch(lines string) *openai.Batch {
	s.Helper()
	f, err := s.sdk().Files.New(s.Context(), openai.FileNewParams{File: openai.File(strings.NewReader(lines), "in.jsonl", "application/jsonl"), Purpose: openai.FilePurposeBatch})
	s.must(err)
	s.equal("bytes", f.Bytes, int64(len(lines)))
	b, err := s.sdk().Batches.New(s.Context(), openai.BatchNewParams{
		InputFileID: f.ID, Endpoint: openai.BatchNewParamsEndpointV1ChatCompletions, CompletionWindow: openai.BatchNewParamsCompletionWindow24h,
	})
	s.must(err)
	return b
}

func (s *server) awaitBatch(b *openai.Batch, done func(*openai.Batch) bool) *openai.Batch {
	s.Helper()
	s.until("the batch is far enough", func() bool {
		var err error
		b, err = s.sdk().Batches.Get(s.Context(), b.ID)
		s.must(err)
		return done(b)
	})
	return b
}

func is(status openai.BatchStatus) func(*openai.Batch) bool {
	return func(b *openai.Batch) bool { return b.Status == status }
}

func (s *server) results(fileID string) (all []gjson.Result) {
	s.Helper()
	resp, err := s.sdk().Files.Content(s.Context(), fileID)
	s.must(err)
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	s.must(err)
	for line := range strings.Lines(string(text)) {
		all = append(all, gjson.Parse(line))
	}
	return all
}

func batchLine(id any, fields string) string {
	return fmt.Sprintf(`{"custom_id":"%v","method":"POST","url":"/v1/chat/completions","body":{"model":"a","messages":[]%s}}`+"\n", id, fields)
}

func TestBatchSurvivesAKill(t *testing.T) { onEachStore(t, batchSurvivesAKill) }

func batchSurvivesAKill(s *server, top object) {
	t := s.T
	s.serve(s.models(script{}, object{"unload_after": "200ms"}, "a"), top)
	lines := ""
	for i := range 50 {
		lines += batchLine(i, map[int]string{20: `,"user":"held"`, 30: `,"max_tokens":"many"`}[i])
	}
	b := s.awaitBatch(s.batch(lines), func(b *openai.Batch) bool { return b.RequestCounts.Completed == 20 })
	s.stop(syscall.SIGKILL)
	s.release()
	s.start()
	b = s.awaitBatch(b, is(openai.BatchStatusCompleted))
	s.equal("counts", fmt.Sprint(b.RequestCounts.Total, b.RequestCounts.Completed, b.RequestCounts.Failed), "50 49 1")
	outputs := s.results(b.OutputFileID)
	s.equal("outputs", len(outputs), 49)
	// The lines that ended since the restart stay counted once they have been deleted.
	s.counts(`jobs_kept{status="done"} 0`, `jobs_ended_total{status="done"} 29`, `jobs_ended_total{status="error"} 1`)
	for i, r := range outputs {
		s.equal("custom_id", r.Get("custom_id").Str, fmt.Sprint(i+i/30))
		s.equal("text", r.Get("response.body.choices.0.message.content").Str, scripted.Text("a", 5))
	}
	s.equal("the failure", s.results(b.ErrorFileID)[0].Get("[custom_id,response.status_code]").Raw, `["30",400]`)
	s.equal("answers, with the probe after the failure", len(s.events().Of(scripted.End, "a")), 50)
	s.awaitState("a", "unloaded")

	files, err := s.sdk().Files.List(t.Context(), openai.FileListParams{Purpose: openai.String("batch_output")})
	s.must(err)
	s.equal("result files", len(files.Data), 2)
	_, err = s.sdk().Files.Delete(t.Context(), b.OutputFileID)
	s.must(err)
	s.refused(s.get("/v1/files/"+b.OutputFileID+"/content", nil), http.StatusNotFound, reason.NotFound)
	s.until("only the failed line's job is left", func() bool { return gjson.Get(s.get(jobsPath, nil).body, "jobs.#.status").Raw == `["error"]` })
}

func TestFilesExpire(t *testing.T) {
	onEachStore(t, func(s *server, top object) {
		s.serve(s.models(script{}, nil, "a"), top)
		upload := func(seconds int64) (*openai.FileObject, error) {
			return s.sdk().Files.New(s.Context(), openai.FileNewParams{
				File: openai.File(strings.NewReader(batchLine(1, "")), "in.jsonl", "application/jsonl"), Purpose: openai.FilePurposeBatch,
				ExpiresAfter: openai.FileNewParamsExpiresAfter{Seconds: seconds},
			})
		}
		_, err := upload(-5)
		s.contains(fmt.Sprint(err), "400")
		input, err := upload(3600)
		s.must(err)
		s.equal("its life", input.ExpiresAt-input.CreatedAt, int64(3600))
		b, err := s.sdk().Batches.New(s.Context(), openai.BatchNewParams{
			InputFileID: input.ID, Endpoint: openai.BatchNewParamsEndpointV1ChatCompletions, OutputExpiresAfter: openai.BatchNewParamsOutputExpiresAfter{Seconds: 1},
		})
		s.must(err)
		output := s.awaitBatch(b, is(openai.BatchStatusCompleted)).OutputFileID
		s.until("the output has expired", func() bool { return s.get("/v1/files/"+output+"/content", nil).status == http.StatusNotFound })
		s.equal("files", gjson.Get(s.get("/v1/files", nil).body, "data.#.id").Raw, `["`+input.ID+`"]`)
		if top == nil { // the next start deletes its bytes
			s.stop(syscall.SIGTERM)
			stored := func() []string { found, _ := filepath.Glob(s.path("home/.local/state/drayman/files/*")); return found }
			s.equal("stored files", len(stored()), 2)
			s.start()
			s.until("only the input is stored", func() bool { return len(stored()) == 1 })
		}
	})
}

func TestBatchIsCheckedAndCanBeCancelled(t *testing.T) {
	onEachStore(t, batchIsCheckedAndCanBeCancelled)
}

func batchIsCheckedAndCanBeCancelled(s *server, top object) {
	t := s.T
	s.serve(s.models(script{}, nil, "a"), top)
	bad := s.awaitBatch(s.batch(batchLine(1, "")+"\n{oops\n"+batchLine(1, "")+strings.Replace(batchLine(2, ""), `"a"`, `"b"`, 1)+batchLine("caf\xe9", "")), is(openai.BatchStatusFailed))
	s.equal("problems", gjson.Get(bad.RawJSON(), "errors.data.#.[line,code]").Raw, `[[3,"invalid_json_line"],[4,"duplicate_custom_id"],[5,"model_not_found"],[6,"invalid_json_line"]]`)
	s.equal("requests", s.story(scripted.Begin), "nothing")
	s.equal("a batch's methods", s.post("/v1/batches/"+bad.ID, nil, nil).header.Get("Allow"), "GET")
	s.equal("HEAD", s.request(http.MethodHead, s.url+"/v1/batches/"+bad.ID, nil, nil).wait().status, http.StatusOK)

	// As Windows saves it.
	b := s.batch("\ufeff" + strings.ReplaceAll(batchLine("甲", "")+batchLine("b", `,"user":"held"`)+batchLine("c", ""), "\n", "\r\n"))
	s.awaitBatch(b, func(b *openai.Batch) bool { return b.RequestCounts.Completed == 1 })
	_, err := s.sdk().Batches.Cancel(t.Context(), b.ID)
	s.must(err)
	b = s.awaitBatch(b, is(openai.BatchStatusCancelled))
	s.equal("what was done is kept", s.results(b.OutputFileID)[0].Get("custom_id").Str, "甲")
	s.equal("the rest", len(s.results(b.ErrorFileID)), 2)

	count, pages := 0, s.sdk().Batches.ListAutoPaging(t.Context(), openai.BatchListParams{Limit: openai.Int(1)})
	for pages.Next() {
		count++
	}
	s.must(pages.Err())
	s.equal("batches", count, 2)
}
