package e2e

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/tidwall/gjson"

	"drayman/internal/engine/audio"
	"drayman/internal/model/gguf/gguftest"
	"drayman/internal/test/testkit/scripted"
)

func (s *server) post(path string, body object, h header) reply {
	text, _ := json.Marshal(body) // plain values always encode
	return s.request(http.MethodPost, s.url+path, text, h).wait()
}

func (s *server) read200(path string) gjson.Result {
	s.Helper()
	r := s.get(path, nil)
	if r.status != http.StatusOK {
		s.Fatalf("%s: %v", path, r)
	}
	return gjson.Parse(r.body)
}

var statusPairs = []string{
	"queued not_started", "queued scheduler_queue", "running worker_infer", "done done", "error done", "canceled done", "expired done",
}

// follow polls as the contract's strict callers do, and fails where they would.
func (s *server) follow(r reply, task string) gjson.Result {
	s.Helper()
	first := gjson.Parse(r.body)
	if want := fmt.Sprintf(`["kb_task.v1","async","queued",%q]`, task); r.status != http.StatusAccepted ||
		first.Get("[schema_version,scheduled_as,status,task]").Raw != want || !regexp.MustCompile(`^job_[0-9a-f]{31}$`).MatchString(first.Get("job_id").Str) {
		s.Fatalf("%s: want a job, got %v", task, r)
	}
	const same = "[job_id,task,model,scheduled_as]"
	for range 4000 {
		j := s.read200("/jobs/" + first.Get("job_id").Str + "?wait=0.25")
		if j.Get(same).Raw != first.Get(same).Raw || j.Get("schema_version").Str != "job_status.v2" ||
			!slices.Contains(statusPairs, j.Get("status").Str+" "+j.Get("phase").Str) {
			s.Fatalf("a strict caller refuses %s", j.Raw)
		}
		if j.Get("phase").Str == "done" {
			return j
		}
	}
	s.Fatalf("%s does not end", task)
	return first
}

// task runs a task as a job, and requires its success.
func (s *server) task(name string, body object) gjson.Result {
	s.Helper()
	j := s.follow(s.post("/kb/tasks/"+name+":async", body, nil), name)
	if j.Get("status").Str != "done" || j.Get("error").Exists() {
		s.Fatalf("%s failed: %s", name, j.Raw)
	}
	return j
}

func (s *server) edgeError(r reply, status int, code string, words ...string) {
	s.Helper()
	if r.status != status || gjson.Get(r.body, "error").Str != code {
		s.Errorf("want %d %s, got %v", status, code, r)
	}
	s.contains(r.body[:min(len(r.body), 256)], words...)
}

func (s *server) listed(model string) string {
	s.Helper()
	return s.read200("/models/" + model).Get("[lifecycle,dispatchable,hot_state]").Raw
}

const (
	listedFree = `["READY","FREE","resident"]`
	listedCold = `["COLD","DISPLACED","cold"]`
)

// passesGate is the public client's test before it calls a model.
func (s *server) passesGate(model string) bool {
	m := s.read200("/models/" + model)
	return m.Get("lifecycle").Str == "READY" && slices.Contains([]string{"FREE", "BUSY", "QUEUED"}, m.Get("dispatchable").Str)
}

func jsonType(v gjson.Result) string {
	switch {
	case v.IsObject():
		return "object"
	case v.IsArray():
		return "list"
	case v.IsBool():
		return "bool"
	case v.Type == gjson.Number && strings.ContainsAny(v.Raw, ".eE"):
		return "float"
	}
	return map[gjson.Type]string{gjson.Number: "int", gjson.String: "string"}[v.Type]
}

// recordedOnly are entries of the free-form profiles that describe the recorded board, its files and its benchmarks.
var recordedOnly = regexp.MustCompile(`\.(quality_profile\.\w+|devices\.ACCEL|backend_profile\.(bench_evidence|recommended_stop|legacy_\w+|not_ready_code|` +
	`quality_scope|\w*model_dir|media_backend|smt_config_dir))$`)

// conforms requires every field of want in got, with the same type.
func (s *server) conforms(path string, got, want gjson.Result) {
	s.Helper()
	if jsonType(got) != jsonType(want) {
		if !recordedOnly.MatchString(path) {
			s.Errorf("%s is %.40q, want the type %s", path, got.Raw, jsonType(want))
		}
		return
	}
	if want.IsArray() && strings.HasSuffix(path, ".models") {
		for _, m := range want.Array() {
			s.conforms(path+"."+m.Get("name").Str, got.Get(fmt.Sprintf("#(name==%q)", m.Get("name").Str)), m)
		}
	} else if want.IsArray() && want.Get("0").Exists() {
		s.conforms(path+".0", got.Get("0"), want.Get("0"))
	}
	for key, value := range want.Map() {
		s.conforms(path+"."+key, got.Get(gjson.Escape(key)), value)
	}
}

const runFields = `{"latency_ms":0.0,"prefill_ms":0.0,"decode_ms":0.0,"startup_wait_ms":0.0,"cold_start_wait_ms":0.0,"prompt_tokens":0,"output_tokens":0,
"cached_tokens":0,"max_output_tokens":0,"cache_revision":0,"worker_pid":0,"cache_hit":false,"truncated":false,"backend":"","trace_id":"","worker_id":"",
"cache_key":"","prompt_cache_key":"","cache_hit_source":"","startup_state":"","model_residency":"","finish_reason":""}`

// The appliance's own run: a chat; a summary that displaces the chat model; chat comes back unasked, while embeddings stay up.
func TestEdgeSequenceOnLlama(t *testing.T) {
	s := newServer(t)
	alone := func(seed uint64, hot bool) object {
		return s.llama(gguftest.File(t, gguftest.Spec{Seed: seed}), object{"leases": "accel", "hot": hot})
	}
	models := s.models(script{}, object{"memory": "1MiB"}, "ocr-rec", "ocr-det", "asr-whisper", "tts-default")
	maps.Copy(models, object{
		"llm-chat": alone(1, true), "llm-summary": alone(2, false), "vlm": alone(3, false), "reranker-int8": s.llama(gguftest.Reranker(t), nil),
		"embed": s.llama(gguftest.Embedder(t), object{"hot": true, "replicas": 2, "aliases": "embedding-int8"}),
	})
	s.serve(models, object{"leases": object{"accel": "exclusive"}})
	s.until("the hot set serves", func() bool { return s.get("/ready?hot=1", nil).status == http.StatusOK })
	s.until("both replicas serve", func() bool { return s.about("embed", "workers.#.state").Raw == `["ready","ready"]` })
	embedders := s.about("embed", "workers.#.pid").Raw
	s.equal("vectors", s.task("kb.query.embed", object{"input": []string{"一", "two"}}).Get("outputs.data.#.embedding.#").Raw, "[64,64]")

	question := object{"messages": []object{{"role": "user", "content": "你好"}}, "max_output_tokens": 6, "trace_id": "first"}
	r := s.post("/kb/tasks/kb.chat.complete", question, nil)
	chat := gjson.Parse(r.body)
	s.equal("chat", chat.Get("[scheduled_as,output_tokens,trace_id,startup_state,finish_reason,job_id]").Raw, `["sync",6,"first","hot_resident","length"]`)
	s.equal("its worker", int(chat.Get("worker_pid").Int()), s.pid("llm-chat"))

	accepted := s.post("/kb/tasks/kb.document.summary:async", object{"text": "会议定于周五举行。", "max_output_tokens": 8}, nil)
	summary := s.follow(accepted, "kb.document.summary")
	s.equal("summary", summary.Get("[status,service_class,output_tokens,startup_state,ttl_ms]").Raw, `["done","user_async",8,"cold_start",900000]`)
	s.equal("a load was measured", summary.Get("cold_start_wait_ms").Float() > 0, true)
	s.until("chat is back", func() bool { return s.listed("llm-chat") == listedFree })
	s.equal("the summary model", s.listed("llm-summary"), listedCold)
	s.equal("chat has a new worker", int(chat.Get("worker_pid").Int()) != s.pid("llm-chat"), true)
	s.equal("the embedders", s.about("embed", "workers.#.pid").Raw, embedders)
	inventory := s.read200("/models")
	s.equal("dimensions", inventory.Get(`models.#(name=="embedding-int8").embedding_dim`).Int(), int64(64))
	s.equal("tasks", s.read200("/benchmark/contract").Get("runtime_tasks.#").Int(), int64(20))
	s.equal("memory", s.read200("/capacity").Get("dram_total_gb").Raw, "64.0")

	for _, got := range []gjson.Result{chat, chat.Get("telemetry"), summary, summary.Get("telemetry")} {
		s.conforms("run", got, gjson.Parse(runFields))
	}
	if sample, err := os.ReadFile("../../../../shared/samples/edge-e2e.json"); err == nil {
		for part, got := range map[string]gjson.Result{
			"chat.body": chat, "summary_submit.body": gjson.Parse(accepted.body), "summary_final": summary, "post_summary_recovered_models": inventory,
		} {
			s.conforms(part, got, gjson.GetBytes(sample, part))
		}
	}
}

func TestEdgeFitsPromptsToTheContext(t *testing.T) {
	s := newServer(t)
	s.serve(object{"llm-chat": s.llama(gguftest.Chat(t), object{"context": 640}), "reranker-int8": s.llama(gguftest.Reranker(t), nil),
		"embedding-int8": s.llama(gguftest.Embedder(t), nil)}, nil)
	for _, sentence := range []string{"The horse pulls the cart. ", "马拉着车在路上走。"} {
		long := strings.Repeat(sentence, 60)
		j := s.task("kb.query.ask", object{
			"query": sentence, "contexts": []object{{"text": long, "title": nil, "chunk_offset_start": nil}}, "answer_budget": object{"max_output_tokens": 40},
			"history": []object{{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Yes"}},
		})
		if in := j.Get("prompt_tokens").Int(); in < 400 || in+40 > 640 || j.Get("output_tokens").Int() != 40 {
			s.Errorf("the context is not well used: %s", j.Get("telemetry").Raw)
		}
		j = s.task("kb.document.long_summary", object{"text": long, "max_output_tokens": 10})
		if j.Get("prompt_tokens").Int() < int64(len(long)) || len(j.Get("outputs.choices.0.message.content").Str) != 10 {
			s.Errorf("not all of %d bytes were summarized: %s", len(long), j.Raw)
		}
	}
	huge := strings.Repeat("a ", 1000)
	s.edgeError(s.post("/kb/tasks/kb.chat.complete", object{"prompt": huge}, nil), http.StatusUnprocessableEntity, "input_too_large")
	s.contains(s.follow(s.post("/kb/tasks/kb.query.embed", object{"input": huge}, nil), "kb.query.embed").Get("error").Str, "input too large")
	ranked := s.task("kb.query.rerank", object{"query": "a", "documents": []string{huge, "b"}})
	s.equal("reranked by their starts", ranked.Get("[outputs.results.#,truncated]").Raw, "[2,true]")
	refusal := s.follow(s.post("/kb/tasks/kb.query.ask", object{"query": "Why?", "contexts": []object{}}, nil), "kb.query.ask")
	s.equal("without passages", refusal.Get("[status,error_code]").Raw, `["error","no_evidence"]`)
}

func TestGatedClientWakesAColdModelOnlyWithTheSetting(t *testing.T) {
	s := newServer(t)
	models := s.models(script{}, nil, "llm-chat")
	models["ocr-rec"] = object{"engine": "rapidocr"}
	s.serve(models, nil)
	s.equal("by default", s.listed("llm-chat"), listedCold)
	s.equal("the gate is open", s.passesGate("llm-chat"), false)

	s.configure(models, object{"edge": object{"loadable_is_ready": true}})
	s.until("the gate opens", func() bool { return s.passesGate("llm-chat") })
	s.equal("with the setting", s.listed("llm-chat"), `["READY","QUEUED","cold"]`)
	question, once := object{"query": "Why?", "contexts": []object{{"text": "Because."}}, "max_output_tokens": 2}, header{"Idempotency-Key": "k"}
	j := s.follow(s.post("/kb/tasks/kb.query.ask", question, once), "kb.query.ask")
	s.equal("asked again, now that it is loaded", gjson.Get(s.post("/kb/tasks/kb.query.ask", question, once).body, "job_id").Str, j.Get("job_id").Str)
	s.equal("the answer", j.Get("[reason,outputs.choices.0.message.content]").Raw, `["cold_start_avoided","llm-chat-0 llm-chat-1 "]`)

	s.equal("a model without its engine", s.passesGate("ocr-rec"), false)
	s.edgeError(s.post("/kb/tasks/kb.document.ocr_recognize", object{"file_base64": "AAAA"}, nil),
		http.StatusServiceUnavailable, "model_unavailable", "drayman engine install rapidocr")
}

func TestEdgeJobsErrorsAndOldRoutes(t *testing.T) {
	s := newServer(t)
	models := s.models(script{Hang: true}, object{"memory": "1MiB"}, "llm-summary")
	maps.Copy(models, s.models(script{}, object{"memory": "1MiB"}, "llm-chat", "tts-default"))
	maps.Copy(models, s.models(script{ExitMessage: "no such weights"}, object{"memory": "1MiB"}, "embedding-int8"))
	s.serve(models, object{"max_queue": 2})
	submit := func() reply { return s.post("/kb/tasks/doc.summarize", object{"text": "A text."}, nil) }
	first := submit()
	s.await(scripted.Begin, "llm-summary", 1)
	second, third, fourth := submit(), submit(), submit()
	s.edgeError(submit(), http.StatusTooManyRequests, "queue_full")
	s.equal("listed", s.read200("/jobs").Get("jobs.#.phase").Raw, `["not_started","not_started","scheduler_queue","worker_infer"]`)
	for _, r := range []reply{fourth, third, second, first, first} {
		cancelled := s.post("/jobs/"+gjson.Get(r.body, "job_id").Str+":cancel", nil, nil)
		s.equal("after a cancel", gjson.Get(cancelled.body, "[status,phase]").Raw, `["canceled","done"]`)
	}
	s.await(scripted.Cancelled, "llm-summary", 1)

	failed := s.follow(s.post("/kb/tasks/kb.query.embed", object{"input": "a"}, nil), "kb.query.embed")
	s.equal("a failed start", failed.Get("[status,error_code,error_reason,recoverable]").Raw, `["error","model_unavailable","worker_start_failed",true]`)
	s.contains(failed.Get("error").Str, "no such weights")
	s.equal("lifecycle", s.read200("/models/embedding-int8").Get("lifecycle").Str, "FAILED")
	s.equal("unquarantine", s.post("/admin/unquarantine/accelerator", nil, nil).status, http.StatusOK)

	legacy := s.post("/infer/llm-chat", object{"inputs": object{"messages": []object{{"role": "user", "content": "Hi"}}}, "max_output_tokens": 1}, nil)
	s.equal("infer on a cold model", gjson.Get(legacy.body, "outputs.choices.0.message.content").Str, "llm-chat-0 ")
	s.equal("admit", s.read200("/admit/llm-chat").Get("[schema_version,scheduled_as]").Raw, `["kb_task_admit.v2","sync"]`)
	s.edgeError(s.post("/infer/tts-default", object{"inputs": object{"text": "Hi"}}, nil), http.StatusConflict, "async_required")
	s.edgeError(s.post("/kb/tasks/doc.summarize", object{"text": "A"}, header{"X-Drayman-Deadline": "1ms"}), http.StatusUnprocessableEntity, "deadline_exceeded")
	s.edgeError(s.post("/kb/tasks/kb.query.aks", nil, nil), http.StatusNotFound, "unknown_task", "kb.query.ask")
	s.edgeError(s.post("/kb/tasks/kb.query.rerank", nil, nil), http.StatusServiceUnavailable, "model_unavailable", "reranker-int8")
	s.edgeError(s.post("/kb/tasks/kb.query.ask", object{"query": 7}, nil), http.StatusBadRequest, "invalid_payload", "query")
	s.edgeError(s.get("/jobs/job_0", nil), http.StatusNotFound, "not_found")
}

// outside is a server of another make. It keeps the last request of each route.
func (s *server) outside() (model object, last func(path string) string) {
	bodies := map[string]chan string{}
	mux := http.NewServeMux()
	for path, reply := range map[string][]byte{
		"/health":                  []byte("{}"),
		"/v1/chat/completions":     []byte(`{"choices":[{"finish_reason":"stop","message":{"content":"ok"}}]}`),
		"/v1/audio/transcriptions": []byte(`{"text":" heard "}`),
		"/v1/audio/speech":         slices.Concat(audio.Clip{Rate: 48000, Samples: make([]int16, 48000*8)}.WAV(), []byte("LIST\x02\x00\x00\x00ab")),
	} {
		seen := make(chan string, 1000)
		bodies[path] = seen
		mux.HandleFunc(path, func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			seen <- string(body)
			if reply[0] == '{' {
				w.Header().Set("Content-Type", "application/json")
			}
			_, _ = w.Write(reply)
		})
	}
	other := httptest.NewServer(mux)
	s.Cleanup(other.Close)
	return object{"url": other.URL, "aliases": []string{"llm-chat", "asr-whisper", "tts-default", "vlm"}}, func(path string) string { return <-bodies[path] }
}

// exactWAV requires what the contract's client does of speech, and returns the file.
func (s *server) exactWAV(j gjson.Result) []byte {
	s.Helper()
	out, sound := j.Get("outputs"), j.Get("outputs.audio")
	s.equal("fields", fmt.Sprint(slices.Sorted(maps.Keys(out.Map())), len(sound.Map())), "[audio degraded engine language schema_version status task voice] 10")
	s.equal("names", j.Get("[model,outputs.engine,outputs.audio.sample_format]").Raw, `["tts-default","tts-default","pcm_s16le"]`)
	wav, err := base64.StdEncoding.DecodeString(sound.Get("data").Str)
	s.must(err)
	rate, samples := sound.Get("sample_rate_hz").Int(), int64(len(wav)-44)/2
	var head bytes.Buffer
	for _, field := range []any{[]byte("RIFF"), uint32(len(wav) - 8), []byte("WAVEfmt "), uint32(16), uint16(1), uint16(1), uint32(rate), uint32(2 * rate),
		uint16(2), uint16(16), []byte("data"), uint32(2 * samples)} {
		s.must(binary.Write(&head, binary.LittleEndian, field))
	}
	s.equal("header", string(wav[:44]), head.String())
	s.equal("small enough", len(wav) <= 720044, true)
	s.equal("figures", sound.Get("[byte_length,duration_ms,sha256]").Raw, fmt.Sprintf(`[%d,%d,"%x"]`, len(wav), (samples*1000+rate/2)/rate, sha256.Sum256(wav)))
	return wav
}

func TestEdgeOnAnotherServer(t *testing.T) {
	s := newServer(t)
	model, last := s.outside()
	s.write("inbox/a.wav", "sound")
	s.write("secret.wav", "secret")
	s.must(os.Symlink(s.path("secret.wav"), s.path("inbox/out.wav")))
	s.must(os.Symlink(s.path("inbox/a.wav"), s.path("inbox/in.wav")))
	s.must(os.Symlink(s.dir, s.path("inbox/up")))
	s.must(syscall.Mkfifo(s.path("inbox/pipe"), 0o600))
	s.serve(object{"other": model}, object{"edge": object{"file_roots": "inbox"}, "tasks": object{
		"translate": object{"prompt": "Into {{language}}: {{text}}", "system": "Translate."}, "kb.query.ask": object{"prompt": "{{query}}|{{contexts}}"},
	}})

	j := s.task("kb.speech.synthesize", object{"text": "你好", "voice": "v1", "language": "auto"})
	s.exactWAV(j)
	s.equal("speech", j.Get("outputs.[language,voice,audio.duration_ms]").Raw, `["zh-CN","v1",8000]`)
	s.edgeError(s.post("/kb/tasks/kb.speech.synthesize", object{"text": strings.Repeat("好", 129)}, nil), http.StatusUnprocessableEntity, "input_too_large")

	s.equal("transcript", s.task("kb.meeting.asr_frontend", object{"file_path": s.path("inbox/in.wav"), "model": "small"}).Get("outputs.text").Str, "heard")
	s.contains(last("/v1/audio/transcriptions"), "sound")
	for _, path := range []string{"secret.wav", "inbox/out.wav", "inbox/up/secret.wav", "inbox/../secret.wav", "inbox/pipe", "inbox", "inbox/none"} {
		s.edgeError(s.post("/kb/tasks/kb.meeting.asr_frontend", object{"file_path": s.dir + "/" + path}, nil), http.StatusForbidden, "forbidden", "file_roots")
	}

	s.task("kb.query.vlm_extract", object{"prompt": "Read it.", "image_base64": s.fixture("page.png")})
	s.contains(last("/v1/chat/completions"), "data:image/png;base64,iVBOR", "Read it.")
	s.edgeError(s.post("/kb/tasks/kb.query.vlm_extract", object{"image_url": s.url + "/health"}, nil), http.StatusBadRequest, "invalid_payload", "never fetched")

	s.task("translate", object{"language": "French", "text": "{{language}}"})
	s.equal("a task of one's own", gjson.Get(last("/v1/chat/completions"), "messages.#.content").Raw, `["Translate.","Into French: {{language}}"]`)
	s.task("kb.query.ask", object{"query": "Q", "contexts": []object{{"text": "A", "title": "T"}, {"text": " "}, {"text": "B"}}})
	s.equal("a changed prompt", gjson.Get(last("/v1/chat/completions"), "messages.1.content").Str, "Q|[1] T\nA\n\n[2] B")
	s.edgeError(s.post("/kb/tasks/translate", object{"text": "a"}, nil), http.StatusBadRequest, "invalid_payload", "language")
}

func TestTasksAreChecked(t *testing.T) {
	s := newServer(t)
	s.configure(s.models(script{}, nil, "llm-chat"), object{"tasks": object{
		"kb.query.aks": object{"class": "user_asnyc"}, "kb.query.ask": object{"prompt": "{{query}}"}, "b": object{"like": "doc.summarize"},
	}})
	status, out := s.run("check")
	s.equal("status", status, 3)
	s.contains(out, `"kb.query.ask"?`, `"user_async"?`, "{{contexts}} and {{query}}", `"llm-summary"`, "drayman.yaml:")

	example, err := os.ReadFile("../../../examples/edge.yaml")
	s.must(err)
	s.write("drayman.yaml", strings.Replace(string(example), "listen: 127.0.0.1:8090", "listen: 127.0.0.1:0", 1))
	_, out = s.run("check", "--json")
	s.equal("models of the example", gjson.Get(out, "models.#").Int(), int64(9))
}
