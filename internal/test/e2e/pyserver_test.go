package e2e

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"drayman/internal/core/reason"
	"drayman/internal/model/hub/hubtest"
	"drayman/internal/test/testkit/scripted"
)

// The program is a scripted worker, which has vLLM's routes for sleep. The card has room for one of the models.
func TestVLLMModelsArePulledAndSleepForEachOther(t *testing.T) {
	s := newServer(t)
	h := hubtest.Start(t)
	h.Commit("acme/tiny", hubtest.Files{
		"model.safetensors": "weights", "config.json": `{"model_type":"llama","hidden_size":64,"num_hidden_layers":1,"num_attention_heads":1}`,
	})
	s.write("bin/nvidia-smi", "#!/bin/sh\ncase \"$1\" in --query-gpu=*) echo '0, GPU-a, 6144, 6144, Card';; esac\n")
	s.env = append(s.env, "CUDA_VISIBLE_DEVICES=0", "HF_HUB_OFFLINE=0", "HF_ENDPOINT="+h.URL, "VLLM_API_KEY=for-another-server")
	worker := strings.Replace(strings.Join(s.workerCommand(script{LoadDelay: 300 * time.Millisecond}), " "), "--port=${PORT}", `--socket="$5" --name="${3#*=}"`, 1)
	s.write("bin/vllm", fmt.Sprintf("#!/bin/sh\n[ -z \"$VLLM_API_KEY\" ] || exit 1\ncat \"$2/model.safetensors\" > %s\nexec %s\n", s.path("weights"), worker))
	model := object{"engine": "vllm", "source": "hf:acme/tiny"}
	s.serve(object{"a": model, "b": model}, nil)

	s.chat("a", "b", "a")
	s.equal("weights", s.read("weights"), "weights")
	s.equal("story", s.story(scripted.Start, scripted.Asleep, scripted.Awake), "start a, asleep a, start b, asleep b, awake a")
	s.equal("slots", s.about("a", "slots").Int(), int64(8))
	s.refused(s.do(ask{path: "/upstream/a/collective_rpc"}), http.StatusForbidden, reason.Forbidden)
}

// DRAYMAN_TEST_VLLM names a venv with vLLM, or its program. A start takes minutes on a CPU.
func TestRealVLLM(t *testing.T) {
	program := os.Getenv("DRAYMAN_TEST_VLLM")
	if program == "" {
		t.Skip("DRAYMAN_TEST_VLLM is not set")
	}
	s := newServer(t)
	s.env = append(os.Environ(), "XDG_DATA_HOME="+s.path("data"), "XDG_STATE_HOME="+s.path("state"))
	s.serve(object{"m": object{
		"engine": "vllm", "engine_path": program, "source": "hf:HuggingFaceTB/SmolLM2-135M-Instruct", "slots": 1, "context": 1024, "hot": true,
		"args": "--enforce-eager", "env": object{"OMP_NUM_THREADS": "1", "VLLM_CPU_OMP_THREADS_BIND": "nobind"},
	}}, nil)
	for began := time.Now(); s.about("m", "state").Str != "ready"; time.Sleep(time.Second) {
		if time.Since(began) > 20*time.Minute || s.about("m", "loads").Int() > 1 {
			t.Fatal(s.about("m", "@this"))
		}
	}
	story := ask{model: "m@batch", stream: true, fields: object{
		"messages": []object{{"role": "user", "content": "Write a story about a cat."}}, "temperature": 0, "max_tokens": 30,
	}}
	whole := s.do(story)
	cut := s.send(story)
	<-cut.speaking
	s.equal("the chat", s.do(ask{model: "m", fields: object{"max_tokens": 1}}).status, http.StatusOK)
	s.equal("the story", cut.wait().text, whole.text)
	s.contains(whole.text, "cat")
	s.contains(s.succeeds("logs", "m"), "POST /detokenize") // which only a cut does

	for path, fields := range map[string]object{
		"/v1/messages":  {"messages": story.fields["messages"], "max_tokens": 32000, "stop_sequences": []string{" "}},
		"/v1/responses": {"input": "Hello", "max_output_tokens": 16},
		"/api/chat":     {"messages": story.fields["messages"], "stream": false, "options": object{"num_predict": 2}},
	} {
		fields["model"] = "m"
		s.equal(path, s.post(path, fields, nil).status, http.StatusOK)
	}
	long := ask{model: "m", fields: object{"messages": []object{{"role": "user", "content": strings.Repeat("word ", 3000)}}}}
	s.refused(s.do(long), http.StatusBadRequest, reason.ContextExceeded, "3031 tokens")
}
