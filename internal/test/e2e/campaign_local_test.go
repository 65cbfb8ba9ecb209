package e2e

import (
	"bytes"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"drayman/internal/core/launch"
	"drayman/internal/model/gguf"
	"drayman/internal/model/gguf/gguftest"
	"drayman/internal/model/hub/hubtest"
)

func (s *server) weights(spec gguftest.Spec) string {
	data, err := os.ReadFile(gguftest.File(s, spec))
	s.must(err)
	return string(data)
}

// localCampaign publishes a GGUF in each repository, and writes a campaign over them and some files.
func (s *server) localCampaign(repos map[string]string, files ...string) *hubtest.Hub {
	h := hubtest.Start(s)
	s.env = append(s.env, "HF_HUB_OFFLINE=0", "HF_ENDPOINT="+h.URL)
	for repo, weights := range repos {
		h.Commit(repo, hubtest.Files{"model-F32.gguf": weights})
		files = append(files, "hf:"+repo)
	}
	s.write("campaign.yaml", "sources: ["+strings.Join(files, ", ")+"]\ntargets: {here: {args: --threads 1}}\n")
	return h
}

// cell is what the campaign's report says of the model whose name ends so.
func (s *server) cell(model string) gjson.Result {
	s.Helper()
	_, out := s.run("campaign", "report", "--json")
	found := gjson.Get(out, `matrix.#(model%"*`+model+`").cells.0`)
	if !found.Exists() {
		s.Fatalf("%s is not in the report: %s", model, out)
	}
	return found
}

func TestALocalCampaignBesideChat(t *testing.T) {
	s := newServer(t)
	chat := s.weights(gguftest.Spec{Seed: 1, Context: 128})
	s.write("truncated.gguf", chat[:len(chat)/2])
	h := s.localCampaign(map[string]string{
		"org/chat": chat, "org/embed": s.weights(gguftest.Spec{Kind: launch.Embedding}), "org/rerank": s.weights(gguftest.Spec{Kind: launch.Rerank}),
	}, "./truncated.gguf")
	s.serve(object{"chat": s.llama(gguftest.Chat(t), object{"hot": true})}, object{"data_dir": s.path("data")})
	s.generate("chat")
	pid := s.pid("chat")

	var out bytes.Buffer
	cmd := s.command("campaign", "run")
	cmd.Stdout, cmd.Stderr = &out, &out
	s.must(cmd.Start())
	defer func() { _ = cmd.Process.Kill() }()
	// Each guest meets a chat while it has a worker.
	guests := map[string]bool{}
	s.until("the campaign has ended", func() bool {
		if name := s.status(`models.#(name!="chat").name`).Str; name != "" && !guests[name] && s.pid(name) != 0 {
			guests[name] = true
			s.equal("a chat beside the campaign", s.do(ask{model: "chat", fields: object{"max_tokens": 4}}).status, http.StatusOK)
		}
		return !alive(cmd.Process.Pid)
	})
	if err := cmd.Wait(); err != nil || len(guests) == 0 {
		t.Fatalf("%v, with guests %v: %s", err, guests, &out)
	}
	s.equal("the chat's worker", s.pid("chat"), pid)
	s.equal("models left", s.status("models.#").Int(), int64(1))

	_, recipes := s.run("recipe", "list", "--json")
	for _, model := range []string{"org/chat", "org/embed", "org/rerank"} {
		v := s.cell(model).Get("verdict")
		if v.Get("status").Str != "passed" || v.Get("figures.#").Int() < 2 || v.Get("fingerprint").Str == "" || v.Get("recipe").Str == "" || strings.Contains(v.Get("cause").Str, "receipt") {
			t.Errorf("%s: %s", model, v)
		}
		s.contains(recipes, v.Get("recipe").Str)
		_, sweep := s.run("bench", "show", v.Get("fingerprint").Str, "--json")
		s.equal("the sweep under its fingerprint", gjson.Get(sweep, "drayman.id").Raw, v.Get("result").Raw)
		s.contains(sweep, "prefill")
	}
	s.contains(s.cell("org/chat").Get("verdict.cause").Str, "untrained") // as its weights are
	status, _ := s.run("bench", "show", s.cell("org/chat").Get("verdict.result").Str)
	s.equal("showing its sweep", status, 0)
	s.contains(s.cell("truncated.gguf").Raw, "screened_out", "is truncated")
	left, _ := filepath.Glob(s.path("data/campaigns/*"))
	s.equal("left in the data folder", strings.Join(left, " "), "")

	h.Traffic()
	s.run("campaign", "run")
	if _, downloads := h.Traffic(); len(downloads) > 0 {
		t.Errorf("a second run fetched %v", downloads)
	}
}

// These files are whole, so only running them can tell. No server runs: the campaign schedules by itself.
func TestALocalCampaignFindsWhatScreeningCannot(t *testing.T) {
	s := newServer(t)
	m, err := gguf.Open(gguftest.Chat(t))
	s.must(err)
	var data int64
	for _, tensor := range m.Tensors {
		data += tensor.Size
	}
	s.localCampaign(map[string]string{
		"org/blank":   s.weights(gguftest.Spec{})[:m.Size-data] + strings.Repeat("\x00", int(data)),
		"org/lacking": s.weights(gguftest.Spec{Meta: gguf.Metadata{"llama.block_count": uint32(3)}}),
	})
	s.configure(object{"chat": s.llama(m.Files[0], nil)}, nil)
	_, out := s.run("campaign", "run")
	s.contains(s.cell("org/blank").Raw+out, `"failed"`, "the check")
	lacking := s.cell("org/lacking").Get("verdict")
	s.equal("status", lacking.Get("status").Str, "failed")
	// On a loaded machine the engine can lose its last lines every time.
	if cause := lacking.Get("cause").Str; !strings.Contains(cause, "printed no error") {
		s.contains(cause, "tensor 'blk.2.")
	}
	_, recipes := s.run("recipe", "list", "--json")
	s.equal("a failure left a recipe", strings.Contains(recipes, "validated"), false)
}
