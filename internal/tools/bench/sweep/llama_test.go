package sweep

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"drayman/internal/core/launch"
	"drayman/internal/model/gguf/gguftest"
	"drayman/internal/sys/sleep"
	"drayman/internal/test/testkit"
)

// llamaServer starts the real engine on a tiny model.
func llamaServer(t *testing.T, flags string) launch.Endpoint {
	to := launch.Endpoint{Socket: filepath.Join(t.TempDir(), "l.sock")}
	args := append([]string{"-m", gguftest.Chat(t), "--host", to.Socket, "-t", "1"}, strings.Fields(flags)...)
	cmd := exec.CommandContext(t.Context(), testkit.LlamaServer(t), args...)
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = cmd.Wait() })
	for began := time.Now(); time.Since(began) < time.Minute && sleep.For(t.Context(), 20*time.Millisecond); {
		if _, err := (&Server{Endpoint: to}).ask(t.Context(), "/health", nil); err == nil {
			return to
		}
	}
	t.Fatal("llama-server did not start")
	return to
}

func TestMeasureOnLlama(t *testing.T) {
	t.Parallel()
	server, err := Discover(t.Context(), llamaServer(t, "-c 1024 -np 2"), "", "tiny")
	if err == nil {
		err = server.WarmUp(t.Context(), 32, 1)
	}
	if err != nil {
		t.Fatal(err)
	}
	w := Workload{Input: 100, Output: 12, Concurrency: 2, Rounds: 2, Seed: 5}
	for range 2 { // the second time the prompts are known to the server
		f, err := server.Measure(t.Context(), w)
		if err != nil || f.Requests != 4 || f.Good != 4 || f.OutputRate <= 0 || f.TTFT.Max > f.EndToEnd.Max {
			t.Fatalf("%+v, %v", f, err)
		}
		for _, s := range f.Samples {
			if s.Prompt != 100 || s.Output != 12 || *s.Cached != 0 || s.OwnPrefill <= 0 || s.OwnPrefill > s.First {
				t.Errorf("%+v", s)
			}
		}
	}
	w.Input = 510
	if _, err := server.Measure(t.Context(), w); err == nil || !strings.Contains(err.Error(), "context of 512") {
		t.Errorf("too long a prompt: %v", err)
	}
}
