package e2e

import (
	"fmt"
	"maps"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/tidwall/gjson"

	"drayman/internal/core/reason"
	"drayman/internal/engine/llamacpp/plan/plantest"
	"drayman/internal/model/gguf/gguftest"
	"drayman/internal/test/testkit"
	"drayman/internal/text/size"
)

// cardEngine is llama-server with a card that only it can see, whose free MiB are in the file `free`. It computes
// on the CPU, and runs out of memory with more layers than the file `holds` says. Each start is a line of `starts`.
const cardEngine = `#!/bin/sh
cd '%s'
case "$*" in
*--list-devices*) echo "Available devices:"; echo "  Vulkan0: Intel(R) Arc(TM) A750 Graphics (8192 MiB, $(cat free) MiB free)"; exit;;
*--n-gpu-layers*) ;;
*) echo 'version: 9222 (3c585b3)'; exit;;
esac
for word; do
	shift
	case $last in --n-gpu-layers) layers=$word;; --ctx-size) context=$word;; --device) word=none;; esac
	set -- "$@" "$word"
	last=$word
done
echo "$context:$layers" >>starts
if [ "$layers" -gt "$(cat holds)" ]; then
	echo 'ggml_vulkan: vk::Device::allocateMemory: ErrorOutOfDeviceMemory' >&2
	exit 1
fi
exec '%s' "$@"
`

// onCard configures weights on cardEngine.
func (s *server) onCard(source string, more object) object {
	s.write("engine/llama-server", fmt.Sprintf(cardEngine, s.dir, testkit.LlamaServer(s)))
	s.write("free", "7475") // a desktop has 0.7 GiB
	s.write("holds", "99")
	m := object{"source": source, "engine_path": s.path("engine/llama-server"), "args": "--threads 1"}
	maps.Copy(m, more)
	return m
}

func (s *server) starts() string { return strings.Join(strings.Fields(s.read("starts")), " ") }

func (s *server) checked(query string) gjson.Result {
	s.Helper()
	status, output := s.run("check", "--json")
	if status != 0 {
		s.Fatal(output)
	}
	return gjson.Get(output, query)
}

// wideModel caches 8 KiB a token, so that the default context takes 256 MiB.
func wideModel(t *testing.T) string {
	return gguftest.File(t, gguftest.Spec{Layers: 8, HeadSize: 128, Context: 65536})
}

func TestLlamaIsPlacedInWhatTheCardHasFree(t *testing.T) {
	s := newServer(t)
	s.serve(object{"m": s.onCard(wideModel(t), object{"slots": 3})}, nil)
	s.equal("budget", s.status(`pools.#(name=="gpu0").budget_bytes`).Int(), 7782*size.MiB)
	s.equal("placement", s.checked("models.0.placement").Str, "all 9 layers on gpu0")

	s.write("free", "1200") // another program has started
	s.generate("m")
	if held := s.about("m", "memory_bytes.gpu0").Int(); held == 0 || held > 1200*size.MiB {
		t.Errorf("it holds %s of the card", size.Format(held))
	}
	_, output := s.run("ps")
	s.contains(output, "m has all 9 layers on gpu0, a context of ", " instead of 32768: in full it needs ", " of gpu0, and can have 768 MiB")
}

func TestLlamaKeepsTheSlotsAndDraftsOfItsReceipt(t *testing.T) {
	s := newServer(t)
	weights := gguftest.Chat(t)
	s.configure(object{"m": s.llama(weights, object{"slots": 1, "speculation": false})}, nil)
	before := s.checked("models.0.command").Raw
	_, printed := s.run("inspect", "m", "--json")
	s.write("m.json", printed[strings.Index(printed, "{"):]) // after the progress of hashing

	s.configure(object{"m": s.llama(weights, object{"expect": "m.json"})}, nil)
	s.equal("command", s.checked("models.0.command").Raw, before)
	s.contains(before, "--parallel")
}

func TestLlamaKeepsThePlacementOfItsReceipt(t *testing.T) {
	s := newServer(t)
	m := s.onCard(wideModel(t), object{"slots": 3, "expect": "m.json"})
	s.configure(object{"m": m}, nil)
	s.write("free", "1200")
	_, output := s.run("inspect", "m", "--json")
	s.write("m.json", output[strings.Index(output, "{"):])
	before := s.checked("models.0.placement").Str
	s.contains(before, "instead of 32768")

	s.write("free", "7475")
	s.equal("placement", s.checked("models.0.placement").Str, before)
}

func TestLlamaIsTriedSmallerAfterRunningOutOfMemory(t *testing.T) {
	s := newServer(t)
	s.serve(object{"m": s.onCard(wideModel(t), object{"context": 32768})}, nil)
	s.write("holds", "6")
	for _, c := range s.sendMany(3, ask{model: "m", fields: object{"max_tokens": 4}}) {
		if r := c.wait(); r.status != http.StatusOK || len(r.text) != 4 {
			t.Fatalf("%v, after starts with %s", r, s.starts())
		}
	}
	tried := strings.Fields(s.starts())
	if len(tried) < 2 || tried[0] != "32768:9" || tried[len(tried)-1] == "32768:0" {
		t.Fatalf("want all layers and then some, got %v", tried)
	}
	s.stop(syscall.SIGTERM)

	s.write("starts", "")
	s.contains(s.checked("models.0.placement").Str, "of 9 layers on gpu0", "ran out of memory")
	s.start()
	s.generate("m")
	s.equal("starts after a restart", s.starts(), tried[len(tried)-1])
}

// shortOfContext configures models whose context shrinks to 8192 to fit the card, and can grow to 12288.
func (s *server) shortOfContext(names ...string) {
	weights := gguftest.File(s, gguftest.Spec{Layers: 1, Width: 32, Heads: 1, Context: 12288})
	s.configure(object{"m": s.onCard(weights, object{"context": 8192})}, nil)
	budget := object{"gpu0": fmt.Sprintf("%dMiB", s.checked("models.0.memory_bytes.gpu0").Int()/size.MiB)}
	models := object{"set": s.onCard(weights, object{"context": 8192})}
	for _, name := range names {
		models[name] = s.onCard(weights, nil)
	}
	s.serve(models, object{"memory": budget})
}

func saying(tokens int) object {
	return object{"max_tokens": 4, "messages": []object{{"role": "user", "content": strings.Repeat("a", tokens)}}}
}

func TestLlamaContextGrowsForALongPrompt(t *testing.T) {
	s := newServer(t)
	s.shortOfContext("m")
	s.equal("the listed context", gjson.Get(s.get("/v1/models/m", nil).body, "context_length").Int(), int64(12288))
	s.generate("m")
	s.refused(s.do(ask{model: "m", fields: saying(13000)}), http.StatusBadRequest, reason.ContextExceeded, "12288", "use a model that")
	s.equal("starts", s.starts(), "8192:2")

	// The prompt itself would fit, but not the reply.
	fields := saying(8100)
	fields["max_tokens"] = 200
	if r := s.do(ask{model: "m", stream: true, fields: fields}); len(r.text) != 200 || !r.done {
		t.Fatal(r)
	}
	s.generate("m")
	s.equal("starts", len(strings.Fields(s.starts())), 2)
	s.equal("context", s.about("m", "context").Int(), int64(12288))
	s.refused(s.do(ask{model: "set", fields: saying(8300)}), http.StatusBadRequest, reason.ContextExceeded, "8192", "raise the model's `context`")
}

// budgetFor returns the budget in which the weights just run with a context.
func (s *server) budgetFor(weights string, context int) object {
	s.configure(object{"m": s.llama(weights, object{"slots": 1, "context": context})}, nil)
	return object{"memory": fmt.Sprintf("%dMiB", s.checked("models.0.memory_bytes.ram").Int()/size.MiB+1)}
}

func (s *server) listedContext() int64 {
	return gjson.Get(s.get("/v1/models/m", nil).body, "context_length").Int()
}

func TestLlamaContextFollowsTheBudget(t *testing.T) {
	s := newServer(t)
	weights := gguftest.File(t, gguftest.Spec{Layers: 2, HeadSize: 128, Context: 4096})
	small, large := s.budgetFor(weights, 2048), s.budgetFor(weights, 4096)
	models := object{"m": s.llama(weights, object{"slots": 1})}
	s.serve(models, small)
	s.generate("m")
	s.refused(s.do(ask{model: "m", fields: saying(2200)}), http.StatusBadRequest, reason.ContextExceeded, "2048", "raise the `memory` budget")
	s.contains(s.do(ask{model: "m", path: "/v1/messages", fields: saying(2200)}).message, "prompt is too long", "raise the `memory` budget")

	s.configure(models, large)
	s.until("the larger context is listed", func() bool { return s.listedContext() == 4096 })
	s.equal("the row", s.about("m", "memory_bytes.ram").Int(), s.status(`pools.#(name=="ram").reserved_bytes`).Int())
	s.contains(s.about("m", "placement").Str, "there is room for a context of 4096")
	s.equal("error", s.do(ask{model: "m", fields: saying(2200)}).code, "")
	s.equal("context", s.about("m", "context").Int(), int64(4096))

	s.configure(models, small)
	s.until("the worker has gone", func() bool { return s.about("m", "reason.code").Str == string(reason.OverBudget) })
	s.equal("the listed context", s.listedContext(), int64(2048))
	s.generate("m")
	s.equal("context", s.about("m", "context").Int(), int64(2048))
	s.equal("loads", s.about("m", "loads").Int(), int64(3))
}

func TestCheckNamesAMissingGPU(t *testing.T) {
	s := newServer(t)
	s.configure(object{"m": s.model(script{}, object{"memory": object{"gpu99": "1GiB"}})}, nil)
	_, output := s.run("check")
	s.contains(output, "there is no GPU 99")
}

func onlyInSoak(t *testing.T) {
	if os.Getenv("DRAYMAN_SOAK_ROUNDS") == "" {
		t.Skip("set DRAYMAN_SOAK_ROUNDS")
	}
}

func TestSoakContextGrowsOnEveryRoute(t *testing.T) {
	onlyInSoak(t)
	long := strings.Repeat("a", 8300)
	asks := map[string]ask{
		"chat":      {fields: saying(8300)},
		"batch":     {fields: saying(8300), header: header{"X-Drayman-Class": "batch"}},
		"text":      {path: "/v1/completions", fields: object{"prompt": long, "max_tokens": 4}},
		"messages":  {path: "/v1/messages", fields: saying(8300), stream: true},
		"responses": {path: "/v1/responses", fields: object{"input": long, "max_output_tokens": 16}},
		"ollama":    {path: "/api/chat", fields: object{"messages": saying(8300)["messages"], "options": object{"num_predict": 4}}},
		"job":       {fields: saying(8300)},
	}
	for name, a := range asks {
		t.Run(name, func(t *testing.T) {
			s := newServer(t)
			s.shortOfContext("m")
			s.generate("m")
			a.model = "m"
			if name == "job" {
				id := s.submit(a)
				s.until("the job is done", func() bool { return gjson.Get(s.get("/drayman/v1/jobs/"+id, nil).body, "status").Str == "done" })
			} else if r := s.do(a); r.status != http.StatusOK || r.code != "" {
				t.Fatal(r)
			}
			s.equal("context", s.about("m", "context").Int(), int64(12288))
			s.equal("loads", s.about("m", "loads").Int(), int64(2))
		})
	}
}

func TestSoakContextGrowsForALongReply(t *testing.T) {
	onlyInSoak(t)
	for name, a := range map[string]ask{"whole": {model: "m"}, "batch": {model: "m@batch"}, "batch stream": {model: "m@batch", stream: true}} {
		t.Run(name, func(t *testing.T) { outgrowWithReply(t, a) })
	}
}

func TestLlamaStreamGoesOnInALargerContext(t *testing.T) {
	outgrowWithReply(t, ask{model: "m", stream: true})
}

// outgrowWithReply asks for a reply that is longer than the room which is kept for it.
func outgrowWithReply(t *testing.T, a ask) {
	s := newServer(t)
	s.shortOfContext("m")
	a.fields = saying(5400)
	a.fields["max_tokens"] = 2900
	r := s.do(a)
	s.equal("error", r.code, "")
	s.equal("letters", len(r.text), 2900)
	s.equal("starts", len(strings.Fields(s.starts())), 2)
}

func TestSoakBatchWorkGoesOnAfterAChatsReload(t *testing.T) {
	onlyInSoak(t)
	s := newServer(t)
	s.shortOfContext("m")
	batch := s.send(ask{model: "m@batch", stream: true, fields: object{"max_tokens": 6000}})
	<-batch.speaking
	if r := s.do(ask{model: "m", fields: saying(8300)}); r.status != http.StatusOK {
		t.Fatal(r)
	}
	if r := batch.wait(); len(r.text) != 6000 || !r.done {
		t.Errorf("the batch reply has %d letters: %v", len(r.text), r)
	}
	s.equal("loads", s.about("m", "loads").Int(), int64(2))
	if s.about("m", "interruptions").Int() == 0 {
		t.Error("the chat waited for the batch reply")
	}
}

// The device says that it has all of the machine's memory, and the allocation really fails.
func TestSoakRunningOutOfMemoryOnARealDevice(t *testing.T) {
	build := plantest.WithDevices(t)
	s := newServer(t)
	s.write("engine/llama-server", fmt.Sprintf("#!/bin/sh\nexport LLAMA_ARG_RPC=%s VK_DRIVER_FILES=/dev/null\nexec '%s' \"$@\"\n",
		build.RPC(t, 200*size.MiB), build.Program("llama-server")))
	s.serve(object{"m": object{"source": wideModel(t), "engine_path": s.path("engine/llama-server"), "args": "--threads 1"}}, nil)
	s.equal("at first", s.about("m", "placement").Str, "all 9 layers on gpu0")
	s.generate("m")
	s.contains(s.log(), "failed to allocate RPC0", "It is tried again with less")
	s.contains(s.about("m", "placement").Str, "layers on gpu0", "instead of 32768", "ran out of memory")
	t.Log(s.about("m", "loads"), "loads;", s.about("m", "placement"))
}

func TestSoakSoftwareDriverIsUsedOnlyOnRequest(t *testing.T) {
	build := plantest.WithDevices(t)
	s := newServer(t)
	for name, value := range build.Vulkan(t) {
		s.env = append(s.env, name+"="+value)
	}
	usual := object{"source": gguftest.Chat(t), "engine_path": build.Program("llama-server"), "args": "--threads 1"}
	named := maps.Clone(usual)
	named["gpus"] = []int{1}
	s.serve(object{"usual": usual, "named": named}, nil)
	s.generate("usual")
	s.generate("named")
	s.equal("usual", s.about("usual", "placement").Str, "all layers on the CPU")
	s.equal("named", s.about("named", "placement").Str, "all 3 layers on the GPU")
	s.equal("pools", s.status("pools.#").Int(), int64(1))
}
