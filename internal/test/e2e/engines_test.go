package e2e

import (
	"archive/zip"
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/tidwall/gjson"

	"drayman/internal/core/receipt"
	"drayman/internal/model/gguf/gguftest"
	"drayman/internal/test/testkit"
)

func TestALauncherIsSeenThrough(t *testing.T) {
	s := newServer(t)
	weights, engine := gguftest.Chat(t), testkit.LlamaServer(t)
	s.must(os.Symlink(engine, s.path("llama-server")))
	s.write("plain.sh", "#!/bin/sh\nexec \"$(dirname \"$0\")/llama-server\" \"$@\"\n")
	s.write("tuned.sh", fmt.Sprintf("#!/bin/sh\nexec %q --temp 0.3 \"$@\"\n", engine))
	through := func(script string) object { return s.llama(weights, object{"engine_path": s.path(script)}) }
	s.serve(object{"direct": s.llama(weights, nil), "plain": through("plain.sh"), "tuned": through("tuned.sh")}, nil)

	direct, plain, tuned := s.receipt("direct.json", "direct"), s.receipt("plain.json", "plain"), s.receipt("tuned.json", "tuned")
	s.equal("the fingerprint behind a script that adds nothing", plain.Subject.Fingerprint, direct.Subject.Fingerprint)
	s.equal("a script's flag changes it", tuned.Subject.Fingerprint != direct.Subject.Fingerprint, true)
	program, _ := plain.Artifact(receipt.Program)
	s.equal("program", filepath.Base(program.Path), "llama-server")
	s.drifts("before it runs", []string{"tuned", "--against", "plain.json"}, "launcher changed", "flag --temp was added")
	s.generate("plain")
	s.drifts("once it runs", []string{"plain", "--against", "plain.json"})
}

// releases stands in for GitHub, and is the server's only way to an engine. It answers nothing until its first release.
type releases struct {
	published chan struct{}
	mu        sync.Mutex
	tag       string
	archive   []byte
}

func (s *server) releases() *releases {
	r := &releases{published: make(chan struct{})}
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		select {
		case <-r.published:
		case <-req.Context().Done():
			return
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		if req.URL.Path == "/archive" {
			_, _ = w.Write(r.archive)
			return
		}
		_ = json.NewEncoder(w).Encode(object{"tag_name": r.tag, "assets": []object{{
			"name":   fmt.Sprintf("llama-%s-bin-ubuntu-%s.zip", r.tag, strings.Replace(runtime.GOARCH, "amd64", "x64", 1)),
			"digest": fmt.Sprintf("sha256:%x", sha256.Sum256(r.archive)), "browser_download_url": "http://" + req.Host + "/archive",
		}}})
	}))
	s.Cleanup(api.Close)
	s.env = append(s.env, "DRAYMAN_GITHUB_API="+api.URL, "PATH="+s.path("bin"))
	return r
}

// publish releases a real build behind a script, which keeps it from telling its CPU features: a slow one would be refused.
func (s *server) publish(r *releases, tag, engine string) {
	var archive bytes.Buffer
	w := zip.NewWriter(&archive)
	script, err := w.Create("llama-server")
	s.must(err)
	fmt.Fprintf(script, "#!/bin/sh\n# %s\ncase $* in *none.gguf*) exit 1;; esac\nexec %q \"$@\"\n", tag, engine)
	s.must(w.Close())
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.tag == "" {
		close(r.published)
	}
	r.tag, r.archive = tag, archive.Bytes()
}

func TestTheEngineIsInstalledAndUpgradedUnderARunningServer(t *testing.T) {
	s := newServer(t)
	first, second, github := testkit.LlamaServer(t), testkit.OtherLlamaServer(t), s.releases()
	model := func(weights string) object {
		m := s.llama(weights, object{"memory": "6GiB", "args": "--threads 1 --no-mmap"})
		delete(m, "engine_path")
		return m
	}
	s.serve(object{"job": model(gguftest.File(t, gguftest.Spec{Context: 4096})), "chat": model(gguftest.Chat(t))}, nil)
	talk := ask{model: "job", fields: object{"max_tokens": 4, "messages": []object{{"role": "user", "content": strings.Repeat("x", 600)}}}}
	waiting := s.send(talk)
	s.until("ps says why it waits", func() bool {
		return strings.Contains(s.status("requests.0.reason.message").Str, "installing llama.cpp")
	})
	s.publish(github, "b1", first)
	s.equal("status", waiting.wait().status, http.StatusOK)

	pid := s.pid("job")
	s.publish(github, "b2", second)
	s.succeeds("engine", "upgrade")
	s.equal("builds", gjson.Get(s.succeeds("engine", "list", "--json"), "#.[role,version]|@ugly").Raw, `[["current","b2"],["previous","b1"]]`)

	// The worker goes on with the first build, until a chat evicts it in the middle of a reply.
	const tokens = 2500
	cut := s.send(ask{model: "job@batch", stream: true, fields: object{"max_tokens": tokens, "temperature": 0}})
	<-cut.speaking
	s.equal("the worker", s.pid("job"), pid)
	s.generate("chat")
	if got := cut.wait(); got.status != http.StatusOK || !got.done || len(got.text) != tokens {
		t.Errorf("the interrupted reply has %d letters: %v", len(got.text), got)
	}
	s.equal("interruptions", s.about("job", "interruptions").Int(), int64(1))

	// The conversation's saved cache is the first build's alone.
	cached := func() int64 { return gjson.Get(s.do(talk).body, "usage.prompt_tokens_details.cached_tokens").Int() }
	s.equal("the second build has the conversation", cached() > 500, false)
	s.succeeds("engine", "upgrade", "--back")
	s.generate("chat")
	s.equal("the first build has the conversation", cached() > 500, true)
}
