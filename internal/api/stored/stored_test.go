package stored

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"drayman/internal/api"
	"drayman/internal/api/responses"
	"drayman/internal/config"
	"drayman/internal/core/chat"
	"drayman/internal/core/client"
	"drayman/internal/engine"
	"drayman/internal/serve/job"
	"drayman/internal/serve/relay"
	"drayman/internal/text/rawjson"
)

const follows = `"previous_response_id":%s,`

func idOf(response gjson.Result) string { return response.Get("id").Raw }

func pathOf(response gjson.Result) string { return root + "/" + response.Get("id").Str }

func TestAConversationGoesOn(t *testing.T) {
	onEachStore(t, func(r *rig) {
		first := r.create(`"instructions":"once","input":"1"`)
		second := r.create(follows+`"input":"2","stream":true`, idOf(first))
		third := r.create(follows+`"input":[{"role":"user","content":"3"}]`, idOf(second))
		r.want(third, said, "[1 [once 1] 2 [1 [once 1] 2] 3]")
		r.want(second, "[store,previous_response_id]", "[true,"+idOf(first)+"]")
		r.want(r.fetch(second), "@this", second.Raw)
		r.want(r.create(follows+`"input":"branch"`, idOf(first)), said, "[1 [once 1] branch]")
		r.want(r.create(`"input":[{"id":%s},{"role":"user","content":"?"}]`, first.Get("output.0.id").Raw), said, "[[once 1] ?]")
		r.want(r.call("a POST "+root+"/input_tokens", fmt.Sprintf("{"+follows+`"input":"2"}`, idOf(first))), "input_tokens", "10")
		r.want(r.call("a GET /drayman/v1/jobs", ""), "jobs.#", "0")

		page := r.call("a GET "+pathOf(third)+"/input_items?limit=2", "")
		r.want(page, "[has_more,data.#.content.0.text]", `[true,["3","[1 [once 1] 2]"]]`)
		page = r.call("a GET "+pathOf(third)+"/input_items?after="+page.Get("last_id").Str, "")
		r.want(page, "[has_more,data.#.role]", `[false,["user","assistant","user"]]`)
		r.want(r.create(`"input":[{"type":"item_reference","id":%s}]`, page.Get("last_id").Raw), said, "[1]")

		r.want(r.call("a DELETE "+pathOf(first), ""), "deleted", "true")
		r.refused(r.fetch(first), "not_found", first.Get("id").Str)
		r.refused(r.create(follows+`"input":"4"`, idOf(third)), "bad_request", idOf(first)+" was deleted")
	})
}

func TestAKeySeesOnlyItsOwn(t *testing.T) {
	r := newRig(t, nil)
	secret := r.create(`"input":"secret"`)
	for _, request := range []string{"GET %s", "DELETE %s", "GET %s/input_items", "POST %s/cancel"} {
		r.refused(r.call("b "+fmt.Sprintf(request, pathOf(secret)), ""), "not_found", "this key has no response")
	}
	r.refused(r.call("b POST "+root, fmt.Sprintf("{"+follows+`"input":"?"}`, idOf(secret))), "bad_request", "`previous_response_id`")
	r.refused(r.call("b POST "+root, `{"input":[{"id":`+secret.Get("output.0.id").Raw+`}]}`), "bad_request", "`input[0]`")
	r.want(r.fetch(secret), said, "[secret]")
}

func TestNothingIsWrittenUnlessWanted(t *testing.T) {
	r := newRig(t, nil)
	r.want(r.create(`"input":"1","store":false`), "store", "false")
	r.want(r.create(`"input":"1","store":false,"stream":true`), "store", "false")
	line, err := r.Do(t.Context(), job.Job{Group: "batch_1"}, api.Call{Path: root, Body: []byte(`{"input":"1"}`), Key: "a"}, r.Queue.Scheduler)
	r.must(err)
	r.want(gjson.ParseBytes(line.Body), "store", "false")
	r.configure(func(c *config.Responses) { c.Store = false })
	r.want(r.create(`"input":"1","store":true`), "[store,"+said+"]", `[false,"[1]"]`)
	r.refused(r.create(`"input":"1","background":true`), "bad_request", "`responses.store` is off")
	if n := r.number("SELECT count(*) FROM responses"); n != 0 {
		t.Errorf("%d responses were stored", n)
	}
}

func TestAFailedWriteLeavesTheReplyWhole(t *testing.T) {
	r := newRig(t, nil)
	_, err := r.DB.ExecContext(t.Context(), "DROP TABLE responses")
	r.must(err)
	for _, stream := range []bool{false, true} {
		r.want(r.create(`"input":"1","stream":%t`, stream), "[status,store,"+said+"]", `["completed",false,"[1]"]`)
	}
}

func TestASlowWriteHoldsUpOnlyTheFollowUp(t *testing.T) {
	r := newRig(t, nil)
	busy, err := r.DB.BeginTx(t.Context(), nil)
	r.must(err)
	first := r.create(`"input":"1"`)
	r.want(first, "store", "true")
	time.AfterFunc(50*time.Millisecond, func() { _ = busy.Rollback() })
	r.want(r.create(follows+`"input":"2"`, idOf(first)), said, "[1 [1] 2]")
}

func TestAJobContinuesAndIsStored(t *testing.T) {
	r := newRig(t, nil)
	first := r.create(`"input":"1"`)
	accepted := r.call("a POST "+root, fmt.Sprintf("{"+follows+`"input":"2"}`, idOf(first)), "Prefer", "respond-async")
	second := r.call("a GET /drayman/v1/jobs/"+accepted.Get("job_id").Str+"?wait=30s", "").Get("outputs")
	r.want(r.fetch(second), said, "[1 [1] 2]")
}

func TestAJobThatContinuesCountsAgainstTheLimitOnBodies(t *testing.T) {
	r := newRig(t, nil)
	first := r.create(`"input":"1"`)
	for _, body := range []string{`{"input":"hang"}`, fmt.Sprintf("{"+follows+`"input":"hang"}`, idOf(first))} {
		r.call("a POST "+root, body, "Prefer", "respond-async")
	}
	if n := r.number(fmt.Sprint("SELECT count(*) FROM jobs WHERE size > ", r.Config().MaxBody)); n != 1 {
		t.Errorf("%d jobs count as `max_body`, want only the one that continues", n)
	}
}

func TestBackground(t *testing.T) {
	onEachStore(t, func(r *rig) {
		first := r.create(`"input":"1"`)
		body := fmt.Sprintf("{"+follows+`"input":"2","background":true}`, idOf(first))
		second := r.call("a POST "+root, body, "Idempotency-Key", "k")
		r.want(second, "[status,background,output]", `["queued",true,[]]`)
		done := r.await(second, completed)
		r.want(done, "[id,background,previous_response_id,"+said+"]", "["+idOf(second)+",true,"+idOf(first)+`,"[1 [1] 2]"]`)
		r.want(r.call("a POST "+root, body, "Idempotency-Key", "k"), "@this", done.Raw)
		r.want(r.call("a POST "+pathOf(second)+"/cancel", ""), "status", completed)
		r.want(r.create(`"input":[{"id":%s}]`, done.Get("output.0.id").Raw), said, "[[1 [1] 2]]")
		r.want(r.create(follows+`"input":"3"`, idOf(second)), said, "[1 [1] 2 [1 [1] 2] 3]")

		tooLong := r.create(`"input":%q,"background":true`, strings.Repeat(".", contextBytes+1))
		r.want(r.await(tooLong, failed), "error.code", "context_length_exceeded")

		hanging := r.create(`"input":"hang","background":true`)
		r.await(hanging, inProgress)
		r.refused(r.create(follows+`"input":"?"`, idOf(hanging)), "bad_request", "whose status is in_progress")
		r.want(r.call("a POST "+pathOf(hanging)+"/cancel", ""), "status", cancelled)
		r.want(r.fetch(hanging), "status", cancelled)

		for _, response := range []gjson.Result{second, tooLong, hanging} {
			r.want(r.call("a DELETE "+pathOf(response), ""), "deleted", "true")
		}
		r.want(r.call("a GET /drayman/v1/jobs", ""), "jobs.#", "0")

		r.refused(r.call("a POST "+pathOf(first)+"/cancel", ""), "bad_request", "`background: true`")
		for fields, named := range map[string]string{`"stream":true`: "`stream`", `"store":false`: "`store: false`", `"conversation":"c"`: "`conversation`"} {
			r.refused(r.create(`"input":"1","background":true,%s`, fields), "bad_request", named)
		}
	})
}

func TestAServerThatHasResponsesIsAskedFirst(t *testing.T) {
	r := newRig(t, nil)
	bodies := make(chan string, 10)
	const answer = `{"id":"resp_%d", "status":"completed","output":[{"role":"assistant","content":"yo"}]}`
	r.native = func(w http.ResponseWriter, req *http.Request) {
		body, _ := io.ReadAll(req.Body)
		bodies <- string(body)
		w.Header().Set("Content-Type", "application/json")
		if strings.Contains(string(body), `"forgotten"`) && strings.Contains(string(body), previousField) {
			w.WriteHeader(http.StatusBadRequest)
			fmt.Fprint(w, `{"error":{"message":"no such response"}}`)
			return
		}
		fmt.Fprintf(w, answer, len(bodies))
	}
	sent := []string{
		`{"model":"m", "input":"1"}`,
		`{"model":"m", "previous_response_id":"resp_1","input":"2"}`,
		`{"model":"m", "previous_response_id":"resp_unknown","input":"2"}`,
		`{"model":"m", "previous_response_id":"resp_2","input":"forgotten"}`,
	}
	for i, body := range sent[:3] {
		r.want(r.call("a POST "+root, body), "@this", fmt.Sprintf(answer, i+1))
	}
	r.want(r.call("a POST "+root, sent[3]), "[id,previous_response_id]", `["resp_5","resp_2"]`)
	for _, want := range sent {
		if got := <-bodies; got != want {
			t.Errorf("the server got %s, want %s", got, want)
		}
	}
	r.want(gjson.Parse(<-bodies), "input.#.content", `["1","yo","2","yo","forgotten"]`)
}

func TestTruncation(t *testing.T) {
	r := newRig(t, nil)
	pad := strings.Repeat(".", contextBytes/3)
	var items []string
	for i := range 4 {
		items = append(items, fmt.Sprintf(`{"role":"user","content":"%d%s"},{"role":"assistant","content":"a"}`, i, pad))
	}
	input := `"instructions":"s","input":[` + strings.Join(items, ",") + `,{"role":"user","content":"?"}]`
	r.refused(r.create(`%s`, input), "context_length_exceeded", "")
	for _, stream := range []bool{false, true} {
		r.want(r.create(`%s,"truncation":"auto","stream":%t`, input, stream), said, "[s 2 a 3 a ?]")
	}
	r.refused(r.create(`"truncation":"auto","input":%q`, strings.Repeat(pad, 4)), "context_length_exceeded", "")
}

func TestTruncationKeepsCallsWithTheirResults(t *testing.T) {
	const call, result = `{"type":"function_call"}`, `{"type":"function_call_output"}`
	items := elements([]byte(`[{"role":"developer"},{"role":"user"},{"type":"reasoning"},` + strings.Join([]string{call, call, result, result, call, result}, ",") + `]`))
	got := string(rawjson.Array(dropOldest(items, 1)...))
	if want := `[{"role":"developer"},{"role":"user"},` + call + "," + result + "]"; got != want {
		t.Errorf("got %s", got)
	}
}

type recorder struct {
	relay.Writer
	begun  int
	events []gjson.Result
}

func (w *recorder) Begin(*engine.Head, relay.Timing) { w.begun++ }

func (w *recorder) Event(e client.Event) error {
	w.events = append(w.events, gjson.Parse(string(e.Data)))
	return nil
}

func TestASecondAttemptContinuesTheStreamOfTheFirst(t *testing.T) {
	body, _ := rawjson.Parse([]byte(`{"input":"hi"}`))
	out := &recorder{}
	w := &writer{Writer: out, request: &request{}}
	for _, reply := range [][]chat.Event{nil, {{Kind: chat.Text, Text: "a"}, {Kind: chat.Finish}, {Kind: chat.End}}} {
		_, encoder, _ := responses.Decode(body, "m")
		events := encoder.KeepAlive()
		for _, event := range reply {
			events = append(events, encoder.Encode(event)...)
		}
		w.continues = w.sent > 0
		w.Begin(nil, relay.Timing{})
		for _, event := range events {
			_ = w.Event(event)
		}
	}
	for n, event := range out.events {
		if int(event.Get("sequence_number").Int()) != n || (n == 0) != (event.Get("type").Str == "response.created") {
			t.Errorf("event %d is %s", n, event.Raw)
		}
	}
	id, last := out.events[0].Get("response.id").Str, out.events[len(out.events)-1]
	if ofItem, _ := responses.ResponseOf(last.Get("response.output.0.id").Str); out.begun != 1 || last.Get("response.id").Str != id || ofItem != id {
		t.Errorf("the stream of %s began %d times, and ends with %s", id, out.begun, last.Raw)
	}
}

func TestStorageIsBounded(t *testing.T) {
	onEachStore(t, func(r *rig) {
		const limit = 64 << 10
		r.configure(func(c *config.Responses) { c.MaxSize = limit })
		small := r.create(`"input":"small"`)
		for range 20 {
			r.want(r.call("b POST "+root, `{"input":"`+strings.Repeat(".", 8000)+`"}`), "store", "true")
		}
		r.until("the store is within its limit", func() bool { return r.number("SELECT sum(size) FROM responses") <= limit })
		r.want(r.fetch(small), said, "[small]")
		r.want(r.create(`"input":%q`, strings.Repeat(".", limit/4)), "store", "false")

		r.configure(func(c *config.Responses) { c.Keep = 50 * time.Millisecond })
		r.create(`"input":"last"`)
		r.until("all have expired", func() bool { return r.number("SELECT count(*) FROM responses") == 0 })
	})
}

func TestEvictions(t *testing.T) {
	// Each entry is OWNER ID PARENT AGE SIZE. Responses are kept for 100 ms, and 30 of the 32 bytes may stay.
	for _, c := range []struct{ name, entries, want string }{
		{"by age", "a old - 100 1, a new - 99 1", "old"},
		{"a conversation that goes on stays whole, and loses its dead branch", "a root - 500 1, a dead root 400 1, a mid root 300 1, a tip mid 1 1", "dead"},
		{"the largest owner pays", "a old - 90 10, b first - 3 10, b second - 2 10, b third - 1 10", "first"},
		{"a conversation goes whole", "a root - 9 10, a tip root 8 10, a other - 1 20", "root tip"},
		{"the oldest use goes first", "a root - 9 10, a other - 5 20, a tip root 1 10", "other"},
		{"one that has yet to run goes last", "a queued - 9 20, a other - 1 20", "other"},
		{"ids in a loop", "a x y 200 1, a y x 300 1", "x y"},
	} {
		now := time.Now()
		var entries []entry
		for text := range strings.SplitSeq(c.entries, ", ") {
			var e entry
			var age int64
			if _, err := fmt.Sscan(text, &e.owner, &e.id, &e.parent, &age, &e.size); err != nil {
				t.Fatal(err)
			}
			e.stored = now.UnixMilli() - age
			e.queued = e.id == queued
			entries = append(entries, e)
		}
		doomed, _ := evictions(entries, config.Responses{Keep: 100 * time.Millisecond, MaxSize: 32}, now)
		var ids []string
		for _, k := range doomed {
			ids = append(ids, k.id)
		}
		slices.Sort(ids)
		if got := strings.Join(ids, " "); got != c.want {
			t.Errorf("%s: %q go, want %q", c.name, got, c.want)
		}
	}
}

func TestWhatIsReadFromTheStoreCountsAgainstTheLimitOnBodies(t *testing.T) {
	r := newRig(t, nil)
	cfg := *r.cfg.Load()
	cfg.MaxBody = 16 << 20
	cfg.Responses.MaxSize = 1 << 30
	r.cfg.Store(&cfg)
	large := r.create(`"model":"m","input":"hi"`)
	id := large.Get("id").Str
	output := `[{"type":"message","role":"assistant","content":"` + strings.Repeat("x", 15<<20) + `"}]`
	_, err := r.DB.ExecContext(t.Context(), "UPDATE responses SET output = $1", []byte(output))
	r.must(err)

	slowReader := func() (status int) {
		req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, r.url+root+"/"+id, nil)
		r.must(err)
		req.Header.Set("Authorization", "Bearer a")
		resp, err := http.DefaultClient.Do(req)
		r.must(err)
		t.Cleanup(func() { resp.Body.Close() })
		return resp.StatusCode
	}
	for readers := 0; slowReader() != http.StatusTooManyRequests; readers++ {
		if int64(readers*len(output)) > cfg.AllBodies() {
			t.Fatalf("%d slow readers were let in", readers)
		}
	}
	r.refused(r.call("a GET "+root+"/"+id+"/input_items", ""), "queue_full", "its share")
	r.refused(r.create(`"model":"m","input":"more","previous_response_id":%q`, id), "queue_full", "its share")
	r.want(r.create(`"model":"m","input":"small"`), said, "[small]")
}

func TestAResponseThatIsTooLargeDoesNotMarkTheStoreAsFailing(t *testing.T) {
	r := newRig(t, nil)
	if r.save(row{key: key{"a", "large"}, input: make([]byte, 1<<20)}) || r.failing.Load() {
		t.Errorf("it was stored, or the writes of other keys now get only %s", shortWriteWait)
	}
}
