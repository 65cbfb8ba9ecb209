package cli

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"drayman/internal/model/gguf/gguftest"
	"drayman/internal/model/hub/hubtest"
	"drayman/internal/tools/campaign/modelhub/modelhubtest"
)

// The first agent is killed once the service has taken its first task, and before it has the reply. Two more
// then share the work, one of them watching.
func TestCampaignAgentsAsProcesses(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	weights, err := os.ReadFile(gguftest.Chat(t))
	check(err)
	hub, dir, service := hubtest.New(t), t.TempDir(), modelhubtest.New()
	for n := range 4 {
		hub.Commit(fmt.Sprint("org/m", n), hubtest.Files{"m-Q8_0.gguf": string(weights)})
	}
	service.Free("hygon_k100-ai", 9)
	var hung atomic.Bool
	taken := make(chan struct{})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost && !hung.Swap(true) {
			service.ServeHTTP(httptest.NewRecorder(), r)
			close(taken)
			<-r.Context().Done()
			return
		}
		service.Change(func(t *modelhubtest.Task) { t.Status, t.Result, t.Log = "success", -1, "Error: "+modelhubtest.Token })
		service.ServeHTTP(w, r)
	}))
	defer server.Close()
	check(os.WriteFile(filepath.Join(dir, "campaign.yaml"), fmt.Appendf(nil, "sources: [{search: modelscope}]\npolicy: {poll: 200ms}\n"+
		"targets: {x: {url: %q, card: hygon_k100-ai, framework: llamacpp, strategy: s, command: 'serve ${FILE}'}}", server.URL), 0o600))

	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	agent := func(args ...string) *exec.Cmd {
		cmd := exec.CommandContext(ctx, "drayman", append([]string{"campaign", "run", "--state-dir", "state"}, args...)...)
		cmd.Dir, cmd.Env = dir, append(os.Environ(), "HOME="+dir, "XDG_CONFIG_HOME=", "MODELHUB_TOKEN="+modelhubtest.Token, "GORACE=atexit_sleep_ms=0")
		return cmd
	}
	first := agent()
	check(first.Start())
	select {
	case <-taken:
	case <-ctx.Done():
		t.Fatal("nothing was submitted")
	}
	check(first.Process.Kill())
	_ = first.Wait()

	watcher := agent("--watch", "--health", "0")
	pipe, err := watcher.StderrPipe()
	check(err)
	check(watcher.Start())
	log := bufio.NewReader(pipe)
	line, _ := log.ReadString('\n')
	_, address, found := strings.Cut(strings.TrimSpace(line), "serving ")
	if !found {
		t.Fatal(line)
	}
	res, err := http.Get(address)
	check(err)
	health, _ := io.ReadAll(res.Body)
	if res.Body.Close(); res.StatusCode != http.StatusOK || gjson.GetBytes(health, "status").Str != "ok" {
		t.Errorf("/health: %s %s", res.Status, health)
	}

	waiter, said := agent("--wait", "--json"), new(bytes.Buffer)
	waiter.Stderr = said
	summary, err := waiter.Output()
	tasks, submissions := service.Tasks()
	if got := gjson.GetBytes(summary, "statuses|@ugly").Raw; err != nil || got != `{"failed":4}` || len(tasks) != 4 || submissions != 4 {
		t.Errorf("%v: %s, %d tasks from %d submissions\n%s", err, got, len(tasks), submissions, said)
	}
	check(watcher.Process.Signal(syscall.SIGTERM))
	_, _ = said.ReadFrom(log)
	check(watcher.Wait())
	if !strings.Contains(said.String(), "recovered_active") || strings.Contains(said.String(), modelhubtest.Token) {
		t.Errorf("the agents said:\n%s", said)
	}
	check(filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		if data, _ := os.ReadFile(path); bytes.Contains(data, []byte(modelhubtest.Token)) {
			t.Errorf("the token is in %s", path)
		}
		return err
	}))
}
