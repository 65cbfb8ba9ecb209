package e2e

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"drayman/internal/core/reason"
	"drayman/internal/model/gguf"
	"drayman/internal/model/gguf/gguftest"
	"drayman/internal/test/testkit"
	"drayman/internal/test/testkit/scripted"
)

func (s *server) postJSON(path string, body object) gjson.Result {
	s.Helper()
	text, _ := json.Marshal(body) // plain values always encode
	r := s.request(http.MethodPost, s.url+path, text, nil).wait()
	if r.status != http.StatusOK {
		s.Fatalf("%s: %v", path, r)
	}
	return gjson.Parse(r.body)
}

// The pass-through shows what llama-server itself answers.
func TestImportedLlamaServesItsOwnRoutes(t *testing.T) {
	s := newServer(t)
	weights := gguftest.File(t, gguftest.Spec{Meta: gguf.Metadata{
		"tokenizer.ggml.fim_pre_token_id": uint32(10), "tokenizer.ggml.fim_suf_token_id": uint32(11), "tokenizer.ggml.fim_mid_token_id": uint32(12),
	}})
	s.write("swap.yaml", fmt.Sprintf("models:\n  org/coder:\n    cmd: %s --port ${PORT} -m %s -c 1024 -np 2 --threads 1\n    env: [CUDA_VISIBLE_DEVICES=]\n",
		testkit.LlamaServer(t), weights))
	status, output := s.run("import", "llama-swap", "swap.yaml", "--listen", "127.0.0.1:0")
	s.equal(output, status, 0)
	s.start()

	for path, body := range map[string]object{
		"/completion":     {"prompt": "Hello", "n_predict": 5, "return_tokens": true, "n_probs": 2},
		"/completions":    {"prompt": []string{"Hello", "Hello"}, "n_predict": 3},
		"/infill":         {"input_prefix": "a", "input_suffix": "b", "n_predict": 4, "response_fields": []string{"content", "timings/predicted_n", "absent"}},
		"/tokenize":       {"content": "Hello"},
		"/detokenize":     {"tokens": []int{100, 101}},
		"/apply-template": {"messages": []object{{"role": "user", "content": "Hello"}}},
	} {
		body["temperature"], body["cache_prompt"] = 0, false
		own, ours := s.postJSON("/upstream/org/coder"+path, body), s.postJSON(path, body)
		const telling = `[@keys,content,tokens,prompt,stop_type,timings/predicted_n,completion_probabilities.#.id,#.index,#.tokens_predicted]`
		if path == "/infill" {
			s.equal("fields", len(ours.Map()), 2)
		}
		s.equal(path, ours.Get(telling).Raw, own.Get(telling).Raw)
	}
	s.equal("a caller's slot is not taken", s.postJSON("/completion", object{"prompt": "a", "n_predict": 1, "id_slot": 77}).Get("id_slot").Int() < 2, true)
	s.equal("a cache warmer", s.postJSON("/infill", object{"input_prefix": "a", "input_suffix": "", "n_predict": 0}).Get("stop").Bool(), true)
	s.equal("in the background", len(s.postJSON("/completion?model=org/coder@batch", object{"prompt": "a", "n_predict": 3}).Get("content").Str), 3)
	stream := s.do(ask{model: "org/coder", path: "/completion", stream: true, fields: object{"prompt": "a", "n_predict": 3}})
	s.equal(stream.body, [2]int{strings.Count(stream.body, `"stop":false`), strings.Count(stream.body, `"stop":true`)}, [2]int{3, 1})
}

func TestImportedCommandsSwapAsBefore(t *testing.T) {
	s := newServer(t)
	free, err := net.Listen("tcp", "127.0.0.1:0")
	s.must(err)
	port := fmt.Sprint(free.Addr().(*net.TCPAddr).Port)
	command := func(name string) string { return strings.Join(s.workerCommand(script{Name: name}), " ") }
	s.write("note", "#!/bin/sh\necho \"$1 $2 $SEEN\" > stopped\n")
	s.write("swap.yaml", "models:\n  a:\n    cmd: "+command("a")+"\n    cmdStop: ./note ${PID} ${env.MY_TOKEN}\n    env: ['SEEN=${env.MY_TOKEN}']\n"+
		"  b:\n    cmd: "+strings.Replace(command("b"), "${PORT}", port, 1)+"\n    proxy: http://127.0.0.1:"+port+"\n    checkEndpoint: none\n")
	s.env = append(s.env, "MY_TOKEN=hush-hush")
	status, output := s.run("import", "llama-swap", "swap.yaml", "--listen", "127.0.0.1:0")
	s.equal(output, status, 0)
	s.equal("the secret is in the file", strings.Contains(s.read("drayman.yaml"), "hush"), false)
	status, output = s.run("import", "llama-swap", "swap.yaml")
	s.equal(output, status == 1 && strings.Contains(output, "--force"), true)
	s.start()
	s.chat("a")
	pid := s.pid("a")

	s.write("drayman.yaml", strings.Replace(s.read("drayman.yaml"), "  a:\n", "  a:\n    variants: {short: {overrides: {max_tokens: 1}}}\n", 1))
	s.until("the variant is served", func() bool { return s.do(ask{model: "short"}).status == http.StatusOK })
	s.equal("the worker after an edit of its variants", s.pid("a"), pid)

	s.refused(s.do(ask{model: "b"}), http.StatusBadGateway, reason.LoadFailed, "already listens")
	s.equal("what the stop command saw", s.read("stopped"), fmt.Sprint(pid, " hush-hush hush-hush\n"))
	free.Close()
	s.until("b is served at its address", func() bool { return s.do(ask{model: "b"}).status == http.StatusOK })
}

func TestUpstream(t *testing.T) {
	s := newServer(t)
	remote := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Set-Cookie", "a=b")
		w.Header().Set("Location", r.URL.Query().Get("to"))
		fmt.Fprint(w, "<script>", r.RequestURI, " ", r.Header)
	}))
	defer remote.Close()
	s.env = append(s.env, "ADMIN=admin-secret", "USER_KEY=user-secret", "THEIRS=their-secret")
	models := s.models(script{}, nil, "a", "b")
	models["org/far"] = object{"url": remote.URL + "/base", "api_key_env": "THEIRS"}
	models["dies"] = s.model(script{Name: "dies", DieAfter: 2}, nil)
	s.key = "admin-secret"
	s.serve(models, object{"keys": object{"admin": object{"env": "ADMIN", "scope": "admin", "class": "batch"}, "user": object{"env": "USER_KEY"}}})

	const far = "/drayman/v1/models/org%2Ffar/upstream"
	r := s.get(far+"/a%20b/?to=/base/next", header{"Cookie": "admin-secret", "X-Api-Key": "admin-secret"})
	s.contains(r.body, "/base/a%20b/?to=/base/next ", "Bearer their-secret")
	s.equal("credentials cross", strings.Contains(r.body, "admin-secret") || r.header.Get("Set-Cookie") != "", false)
	s.contains(r.header.Get("Content-Security-Policy"), "sandbox;")
	s.equal("a redirect inside", r.header.Get("Location"), far+"/next")
	s.equal("a redirect outside", s.get("/upstream/org/far/?to=/other", nil).header.Get("Location"), "")
	s.refused(s.get(far+"/%2e%2e/x", nil), http.StatusBadRequest, reason.BadRequest)
	s.refused(s.get(far+"/", header{"Sec-Fetch-Site": "cross-site"}), http.StatusForbidden, reason.Forbidden)
	s.refused(s.get("/upstream/nobody/x", nil), http.StatusNotFound, reason.UnknownModel)
	for _, path := range []string{far + "/", "/upstream/a/health"} {
		s.refused(s.get(path, bearer("user-secret")), http.StatusForbidden, reason.Forbidden)
	}

	// A stream loads its model, and keeps it against a chat that needs the memory.
	held := s.send(ask{model: "a", user: scripted.Held, stream: true, path: "/upstream/a/v1/chat/completions"})
	<-held.speaking
	waiting := s.send(ask{model: "b", header: bearer("user-secret")})
	s.awaitRequests(2)
	s.release()
	s.answered(held.wait(), "a")
	s.answered(waiting.wait(), "b")
	s.send(ask{model: "dies", stream: true, path: "/upstream/dies/v1/chat/completions"}).wait()
	s.counts(`requests_total{class="interactive",model="a",outcome="answered"} 1`, `requests_total{class="interactive",model="dies",outcome="failed"} 1`)
	s.equal("ETAs that were judged", s.samples()[`eta_ratio_count{class="interactive",model="a"}`], 0.0)
}

func TestLlamaCompletionOfAVariantStartsAgain(t *testing.T) {
	const tokens = 500
	s := newServer(t)
	s.serve(object{"a": s.llama(gguftest.Chat(t), object{"variants": object{"long": object{"defaults": object{"max_tokens": tokens, "temperature": 0}}}})}, nil)
	s.generate("a")
	job := s.do(ask{path: "/completion?model=long", header: header{"Prefer": "respond-async"}, fields: object{"prompt": "Hello"}})
	s.equal(job.body, job.status, http.StatusAccepted)
	var state gjson.Result
	look := func() string {
		state = gjson.Parse(s.get(job.header.Get("Location"), nil).body)
		return state.Get("status").Str
	}
	s.until("the job runs", func() bool { return look() != "queued" })
	s.generate("a")
	s.until("the job ends", func() bool { return look() != "queued" && state.Get("status").Str != "running" })
	s.equal("letters", len(state.Get("outputs.content").Str), tokens)
	t.Log("interruptions:", s.about("a", "interruptions").Int()) // none if the job outran the chat
}
