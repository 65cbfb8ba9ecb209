// Package plantest runs a planned launch on the real llama-server, without the rest of drayman.
// Only tests import it.
package plantest

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"drayman/internal/core/launch"
	"drayman/internal/engine/llamacpp/install"
	"drayman/internal/engine/llamacpp/plan"
	"drayman/internal/test/testkit"
)

// Server is a worker that is ready, and stops when the test ends.
type Server struct {
	launch.Launch
	PID    int
	Socket string
	client *http.Client
}

// versions has the version of each program that has been asked.
var versions sync.Map

// Version returns the version of the llama-server under test.
func Version(t testing.TB) string {
	t.Helper()
	path := testkit.LlamaServer(t)
	if version, known := versions.Load(path); known {
		return version.(string)
	}
	build, err := install.Probe(t.Context(), install.Build{Path: path})
	if err != nil {
		t.Fatal(err)
	}
	versions.Store(path, build.Version)
	return build.Version
}

// Start plans in, with the Binary and its Version filled in, and runs it on one thread.
func Start(t testing.TB, in plan.Input) *Server {
	t.Helper()
	in.Binary, in.Args = testkit.LlamaServer(t), slices.Concat(in.Args, []string{"--threads", "1"})
	in.Version = Version(t)
	l, err := plan.Plan(in)
	if err != nil {
		t.Fatal(err)
	}
	dir, err := os.MkdirTemp("", "plan") // t.TempDir can be too long for a socket
	if err != nil {
		t.Fatal(err)
	}
	socket, args := filepath.Join(dir, "w.sock"), slices.Concat(l.Command[1:], []string{"--slot-save-path", dir})
	args[slices.Index(args, launch.SocketVar)] = socket
	var log bytes.Buffer
	cmd := exec.CommandContext(t.Context(), in.Binary, args...)
	cmd.Stderr, cmd.Env = &log, os.Environ()
	for name, value := range l.Env { // it hides the machine's cards
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	exited := make(chan error)
	go func() {
		_ = cmd.Wait() // the log says more than the status
		close(exited)
	}()
	t.Cleanup(func() {
		<-exited
		os.RemoveAll(dir)
	})
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", socket)
	}
	s := &Server{l, cmd.Process.Pid, socket, &http.Client{Transport: &http.Transport{DialContext: dial, DisableKeepAlives: true}, Timeout: 3 * time.Minute}}
	for deadline := time.After(2 * time.Minute); !s.ready(); {
		select {
		case <-exited:
			t.Fatalf("llama-server exited:\n%s", &log)
		case <-deadline:
			t.Fatal("llama-server did not become ready")
		case <-time.After(10 * time.Millisecond):
		}
	}
	return s
}

func (s *Server) ready() bool {
	reply, err := s.client.Get("http://worker" + s.Ready)
	if err != nil {
		return false
	}
	reply.Body.Close()
	return reply.StatusCode == http.StatusOK
}

// Post sends a request that must succeed, and returns the reply.
func (s *Server) Post(t testing.TB, path string, request map[string]any) gjson.Result {
	t.Helper()
	body, err := json.Marshal(request)
	if err != nil {
		t.Fatal(err)
	}
	reply, err := s.client.Post("http://worker"+path, "application/json", bytes.NewReader(body))
	if err != nil {
		t.Fatal(err)
	}
	defer reply.Body.Close()
	body, err = io.ReadAll(reply.Body)
	if err != nil || reply.StatusCode != http.StatusOK {
		t.Fatalf("%s: %s %s %v", path, reply.Status, body, err)
	}
	return gjson.ParseBytes(body)
}
