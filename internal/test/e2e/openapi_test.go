package e2e

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"drayman/internal/core/reason"
	"drayman/internal/test/testkit/schemas"
)

// operation is one method of one path in the OpenAPI document.
type operation struct {
	method, path string
	about        gjson.Result
}

func (o operation) String() string { return o.method + " " + o.path }

// tour calls a server's routes, and holds each reply to the document that the server gave.
type tour struct {
	*server
	client     *http.Client
	document   string
	schemas    *schemas.Set
	operations map[string]operation
	values     map[string]string // of the paths' parameters
	visited    map[string]bool
}

var (
	pathParameter = regexp.MustCompile(`\{\w+\}`)
	pointerToken  = strings.NewReplacer("/", "~1", "{", "%7B", "}", "%7D").Replace
)

func newTour(s *server) *tour {
	t := &tour{
		server: s, client: &http.Client{Transport: &http.Transport{}}, document: s.get("/drayman/v1/openapi.json", nil).body,
		operations: map[string]operation{}, visited: map[string]bool{},
		values: map[string]string{"{model}": "a", "{task}": "kb.chat.complete", "{turn}": "1", "{path}": "health"},
	}
	s.Cleanup(t.client.CloseIdleConnections)
	var document any
	s.must(json.Unmarshal([]byte(t.document), &document))
	t.schemas = schemas.New(closed(document))
	for path, item := range gjson.Get(t.document, "paths").Map() {
		for method, about := range item.Map() {
			if o := (operation{strings.ToUpper(method), path, about}); method != "parameters" {
				t.operations[o.String()] = o
			}
		}
	}
	return t
}

// closed forbids the fields that a schema does not list. The document itself must not, or a client made
// from it would break at the next new field.
func closed(v any) any {
	switch v := v.(type) {
	case []any:
		for _, item := range v {
			closed(item)
		}
	case object:
		for _, below := range v {
			closed(below)
		}
		if v["properties"] != nil && v["additionalProperties"] == nil {
			v["additionalProperties"] = false
		}
	}
	return v
}

func (t *tour) fill(path string) string {
	return pathParameter.ReplaceAllStringFunc(path, func(name string) string { return cmp.Or(t.values[name], "none") })
}

// call returns once the headers have come. A stream stays open until the test ends.
func (t *tour) call(method, path, key, body string, h header) *http.Response {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 3*patience)
	t.Cleanup(cancel)
	req, err := http.NewRequestWithContext(ctx, method, t.url+path, strings.NewReader(body))
	t.must(err)
	req.Header.Set("Content-Type", "application/json")
	req.Header.Set("X-Api-Key", key)
	for name, value := range h {
		req.Header.Set(name, value)
	}
	resp, err := t.client.Do(req)
	t.must(err)
	return resp
}

// judge holds a reply to its operation, and returns its body, or a stream's first item.
func (t *tour) judge(o operation, resp *http.Response) gjson.Result {
	t.Helper()
	status := fmt.Sprint(resp.StatusCode)
	if !o.about.Get("responses." + status).Exists() {
		status = "default"
	}
	described, at := o.about.Get("responses."+status), "/paths/"+pointerToken(o.path)+"/"+strings.ToLower(o.method)+"/responses/"+status
	if ref := described.Get("$ref").Str; ref != "" {
		described, at = gjson.Get(t.document, strings.ReplaceAll(ref[2:], "/", ".")), ref[1:]
	}
	for name := range resp.Header {
		if strings.HasPrefix(name, "X-Drayman-") && !gjson.Get(t.document, "components.headers."+name).Exists() {
			t.Errorf("%v: the header %s is not documented", o, name)
		}
	}
	kind, _, _ := strings.Cut(resp.Header.Get("Content-Type"), ";")
	content := described.Get("content").Map()
	if !content[kind].Exists() && !content["*/*"].Exists() {
		t.Errorf("%v: %d with %q is not documented", o, resp.StatusCode, kind)
	}
	body := t.firstItem(resp, kind)
	for _, key := range []string{"schema", "x-itemSchema"} {
		if content[kind].Get(key).Exists() {
			if err := t.schemas.Validate(t, at+"/content/"+pointerToken(kind)+"/"+key, body); err != nil {
				t.Errorf("%v: %v\nin %.1000s", o, err, body)
			}
		}
	}
	return gjson.ParseBytes(body)
}

func (t *tour) firstItem(resp *http.Response, kind string) []byte {
	if kind != "text/event-stream" && kind != "application/x-ndjson" {
		defer resp.Body.Close()
		body, err := io.ReadAll(resp.Body)
		t.must(err)
		return body
	}
	for lines := bufio.NewScanner(resp.Body); lines.Scan(); {
		if item := strings.TrimPrefix(lines.Text(), "data: "); strings.HasPrefix(item, "{") {
			return []byte(item)
		}
	}
	return nil
}

// visit requires an operation to succeed. Its name may have a query.
func (t *tour) visit(name, body string, h ...header) gjson.Result {
	t.Helper()
	o, resp := t.begin(name, body, h...) //nolint:bodyclose // judge closes it, or the end of the test
	reply := t.judge(o, resp)
	if resp.StatusCode >= http.StatusMultipleChoices {
		t.Errorf("%s: %d %s", name, resp.StatusCode, reply)
	}
	return reply
}

func (t *tour) begin(name, body string, h ...header) (operation, *http.Response) {
	t.Helper()
	name, query, _ := strings.Cut(name, "?")
	o, known := t.operations[name]
	if !known {
		t.Fatalf("%s is not documented", name)
	}
	t.visited[name] = true
	if gjson.Valid(body) && o.about.Get("requestBody.content.application/json").Exists() {
		if err := t.schemas.Validate(t, "/paths/"+pointerToken(o.path)+"/post/requestBody/content/application~1json/schema", []byte(body)); err != nil {
			t.Errorf("the request of %s: %v", name, err)
		}
	}
	return o, t.call(o.method, t.fill(o.path)+"?"+query, t.key, body, append(h, nil)[0])
}

func unknownRoute(reply gjson.Result) bool {
	return slices.Contains([]string{reply.Get("error.code").Str, reply.Get("code").Str, reply.Get("error").Str}, string(reason.UnknownRoute))
}

func TestOpenAPI(t *testing.T) {
	onEachStore(t, func(s *server, store object) {
		s.env, s.key = append(s.env, "BOSS=boss", "AGENT=agent"), "boss"
		top := object{"keys": object{"boss": object{"env": "BOSS", "scope": "admin"}, "agent": object{"env": "AGENT"}}}
		maps.Copy(top, store)
		s.configure(s.models(script{}, object{"aliases": "llm-chat", "slots": 2}, "a"), top)
		s.startWith("serve") // without a line of log for each refusal
		t, inFleet := newTour(s), store != nil
		if !inFleet {
			maps.DeleteFunc(t.operations, func(_ string, o operation) bool { return o.about.Get("tags.0").Str == "Fleet" })
		}
		t.inference()
		t.jobs()
		t.edge()
		t.storedModels()
		t.rigs()
		t.visit("POST /drayman/v1/rigs/{rig}/close", "{}")
		if inFleet {
			t.fleet()
		}
		t.theRest()
		t.scopes()
	})
}

const hi = `{"model":"a","messages":[{"role":"user","content":"Hi"}]}`

func (t *tour) inference() {
	t.visit("POST /v1/chat/completions", hi)
	t.visit("POST /v1/chat/completions", `{"messages":[],"stream":true}`)
	t.visit("POST /v1/completions", `{"prompt":"Hi"}`)
	t.visit("POST /v1/responses/input_tokens", `{"input":"Hi"}`)
	t.values["{response}"] = t.visit("POST /v1/responses", `{"input":"Hi"}`).Get("id").Str
	t.visit("DELETE /v1/responses/{response}", "")
	t.values["{response}"] = t.visit("POST /v1/responses", `{"input":"Hi","background":true}`).Get("id").Str
	t.visit("POST /v1/responses/{response}/cancel", "")
	t.visit("POST /v1/embeddings", `{"input":"Hi"}`)
	t.visit("POST /v1/rerank", `{"query":"Hi","documents":["a"]}`)
	t.visit("POST /v1/audio/speech", `{"input":"Hi"}`)
	t.visit("GET /upstream/{model}/{path}", "")
	t.visit("POST /api/chat", hi)
	t.visit("POST /api/generate", `{"model":"a","prompt":"Hi","stream":false}`)
	t.visit("POST /api/embed", `{"model":"a","input":"Hi"}`)
	t.visit("POST /api/embeddings", `{"model":"a","prompt":"Hi"}`)
	t.visit("POST /api/show", `{"model":"a"}`)
	t.visit("POST /api/pull", `{"model":"a"}`)
}

func (t *tour) jobs() {
	watch, events := t.begin("GET /drayman/v1/events", "") //nolint:bodyclose // judge closes it, or the end of the test
	t.values["{job}"] = t.visit("POST /v1/chat/completions", hi, header{"Prefer": "respond-async"}).Get("job_id").Str
	t.judge(watch, events)
	t.visit("GET /drayman/v1/jobs/{job}?wait=40s", "")
	t.visit("GET /drayman/v1/jobs/{job}/result", "")
	t.visit("DELETE /drayman/v1/jobs/{job}", "")
	t.values["{job}"] = t.visit("POST /v1/chat/completions", `{"messages":[],"user":"held"}`, header{"Prefer": "respond-async"}).Get("job_id").Str
	t.visit("GET /drayman/v1/status", "")
	t.visit("POST /drayman/v1/jobs/{job}/cancel", "")
	t.values["{job}"] = t.visit("POST /v1/embeddings", `{"input":"hi","user":7}`, header{"Prefer": "respond-async"}).Get("job_id").Str
	t.visit("GET /drayman/v1/jobs/{job}?wait=40s", "")
	t.visit("POST /drayman/v1/jobs/{job}/retry", "")
	t.visit("POST /drayman/v1/jobs/retry?model=a", "")

	upload := func(lines string) string {
		const part = "--b\r\nContent-Disposition: form-data; name=%s\r\n\r\n%s\r\n"
		form := fmt.Sprintf(part+part+"--b--\r\n", "purpose", "batch", "file; filename=in.jsonl", lines)
		return t.visit("POST /v1/files", form, header{"Content-Type": "multipart/form-data; boundary=b"}).Get("id").Str
	}
	for _, c := range [][2]string{{"not JSON", "failed"}, {batchLine(1, ""), "completed"}} {
		t.values["{batch}"] = t.visit("POST /v1/batches", fmt.Sprintf(`{"input_file_id":%q,"endpoint":"/v1/chat/completions"}`, upload(c[0]))).Get("id").Str
		t.until("the batch has "+c[1], func() bool { return t.visit("GET /v1/batches/{batch}", "").Get("status").Str == c[1] })
	}
	t.values["{file}"] = upload(batchLine(1, ""))
	t.visit("DELETE /v1/files/{file}", "")
	t.values["{file}"] = upload(batchLine(1, `,"user":"held"`))
	t.values["{batch}"] = t.visit("POST /v1/batches", t.fill(`{"input_file_id":"{file}","endpoint":"/v1/chat/completions"}`)).Get("id").Str
	t.visit("POST /v1/batches/{batch}/cancel", "")
}

func (t *tour) edge() {
	const task, inputs = `{"prompt":"Hi"}`, `{"inputs":{"prompt":"Hi"}}`
	watch, events := t.begin("GET /events", "") //nolint:bodyclose // judge closes it, or the end of the test
	t.visit("POST /kb/tasks/{task}", task)
	t.visit("POST /infer/{model}", inputs)
	t.visit("POST /infer/{model}:async", inputs)
	t.values["{job}"] = t.visit("POST /kb/tasks/{task}:async", task).Get("job_id").Str
	t.judge(watch, events)
	t.visit("GET /jobs/{job}", "")
	t.visit("GET /jobs/{job}?wait=40s", "")
}

func (t *tour) storedModels() {
	t.visit("POST /drayman/v1/models/pull", `{"model":"a"}`)
	t.visit("POST /drayman/v1/models/{model}/copy", `{"name":"b"}`)
	t.values["{model}"] = "b"
	t.visit("DELETE /drayman/v1/models/{model}", "")
	t.values["{model}"] = "a"
}

// rigs leaves one open.
func (t *tour) rigs() {
	const rig = "POST /drayman/v1/rigs/{rig}/"
	t.values["{rig}"] = t.visit("POST /drayman/v1/rigs", `{"model":"a"}`).Get("id").Str
	t.visit(rig+"hold", `{"expect_ms":10}`)
	t.visit("GET /drayman/v1/rigs/{rig}/turns/{turn}/{path}", "")
	t.visit(rig+"turns/{turn}/{path}", "")
	t.visit(rig+"receipt", "{}")
	t.visit(rig+"release", `{"turn":1,"ok":true}`)
	t.visit(rig+"learn", `[{"Prompt":1,"Output":1,"Took":1000000}]`)
	t.visit(rig+"log", "5")
}

func (t *tour) fleet() {
	t.values["{node}"] = t.visit("GET /drayman/v1/fleet", "").Get("node").Str
	t.visit("POST /drayman/v1/fleet/nodes/{node}/drain", "")
	t.visit("POST /drayman/v1/fleet/nodes/{node}/resume", "")
}

// theRest calls the other operations without a body. Those that then lack something must exist, and refuse in their form.
func (t *tour) theRest() {
	lacking := regexp.MustCompile(`/peer$|/forget$|/pages/(result|recipe)$`)
	for _, name := range slices.Sorted(maps.Keys(t.operations)) { // GET comes before the POST that unloads
		switch o := t.operations[name]; {
		case t.visited[name]:
		case name == "GET /ui/{path}":
			t.judge(o, t.call(o.method, "/ui/", "", "", nil)) //nolint:bodyclose // judge closes it
		case o.about.Get("requestBody.required").Bool() || lacking.MatchString(name):
			if reply := t.judge(t.begin(name, "")); unknownRoute(reply) { //nolint:bodyclose // judge closes it
				t.Errorf("%s is documented, but: %s", name, reply)
			}
		default:
			t.visit(name, "")
		}
	}
}

func (t *tour) scopes() {
	for name, o := range t.operations {
		security := o.about.Get("security")
		open, admin := security.Raw == "[]", security.Get("0.bearer.0").Str == "admin"
		if o.path == "/drayman/v1/peer" { // it refuses all but nodes
			admin = true
		}
		// No route takes this method, so nothing is done for a caller who passes.
		stranger := t.call(http.MethodTrace, t.fill(o.path), "", "", nil)
		agent := t.call(http.MethodTrace, t.fill(o.path), "agent", "", nil)
		if (stranger.StatusCode != http.StatusUnauthorized) != open || (agent.StatusCode == http.StatusForbidden) != admin {
			t.Errorf("%s has the security %q, but gives %d without a key and %d to an inference key", name, security.Raw, stranger.StatusCode, agent.StatusCode)
		}
		if !open && !strings.HasSuffix(o.path, "{path}") {
			t.judge(o, stranger)
		}
		t.must(cmp.Or(stranger.Body.Close(), agent.Body.Close()))
	}
}
