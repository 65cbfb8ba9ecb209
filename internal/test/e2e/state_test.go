package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"drayman/internal/core/reason"
	"drayman/internal/engine/worker"
	"drayman/internal/model/gguf/gguftest"
)

// serveWithState serves a scripted model, and two on llama-server, from the folder "state".
func (s *server) serveWithState() {
	s.Helper()
	weights := gguftest.Chat(s)
	s.serve(object{"a": s.model(script{Name: "a"}, nil), "warm": s.llama(weights, nil), "cold": s.llama(weights, nil)},
		object{"state_dir": "state", "jobs": object{"min_free": "2MiB"}})
}

// servesLive requires an answer from each model, on each API that a chat may come by.
func (s *server) servesLive() {
	s.Helper()
	s.chat("a")
	for _, model := range []string{"warm", "cold"} {
		r := s.do(ask{model: model, fields: object{"max_tokens": 2}})
		s.equal(r.String(), r.status, http.StatusOK)
	}
	r := s.do(ask{model: "warm", path: "/v1/responses", fields: object{"input": "Hello", "max_output_tokens": 16}})
	s.equal(r.String(), r.status, http.StatusOK)
}

// tellsOf requires that jobs, /readyz, the log and `check` all give the cause.
func (s *server) tellsOf(status int, code reason.Code, cause ...string) {
	s.Helper()
	s.refused(s.do(async(ask{model: "a"})), status, code, cause...)
	ready := s.get("/readyz", nil)
	s.equal("readiness", ready.status, http.StatusServiceUnavailable)
	s.contains(ready.body, cause...)
	s.until("the log has the cause", func() bool { return strings.Contains(s.log(), cause[0]) })
	s.until("check gives the cause", func() bool {
		status, out := s.run("check")
		return status == 3 && strings.Contains(out, cause[0])
	})
}

func (s *server) awaitReady() {
	s.Helper()
	s.until("it is ready", func() bool { return s.get("/readyz", nil).status == http.StatusOK })
}

func TestADeletedStateFolderStopsOnlyJobs(t *testing.T) {
	s := newServer(t)
	// Only a state folder with a short path holds its own sockets.
	short, err := os.MkdirTemp("/tmp", "drayman-test-")
	s.must(err)
	s.Cleanup(func() { os.RemoveAll(short) })
	s.dir = short
	s.serveWithState()
	s.equal("a chat", s.do(ask{model: "warm", stream: true, fields: object{"max_tokens": 2}}).done, true)
	warm, id := s.pid("warm"), s.submit(ask{model: "a"})
	s.ended(id, "done")

	s.must(os.Rename(s.path("state"), s.path("elsewhere")))
	s.tellsOf(http.StatusServiceUnavailable, reason.StoreDown, "deleted or replaced", "move it back")
	s.refused(s.get(jobsPath+"/"+id, nil), http.StatusServiceUnavailable, reason.StoreDown)
	s.must(os.Rename(s.path("elsewhere"), s.path("state")))
	s.awaitReady()
	s.ended(s.submit(ask{model: "a"}), "done")

	s.must(os.RemoveAll(s.path("state")))
	s.tellsOf(http.StatusServiceUnavailable, reason.StoreDown, "deleted or replaced", "restart drayman")
	s.servesLive()
	s.equal("the worker whose socket was deleted", s.pid("warm"), warm)
	status, out := s.run("ps")
	s.equal(out, status, 0)

	pids := []int{s.pid("a"), warm, s.pid("cold")}
	control, err := worker.FindSocket(s.path("state"), "control")
	s.must(err)
	defer os.RemoveAll(filepath.Dir(control))
	s.stop(syscall.SIGKILL)
	for _, pid := range pids {
		s.until(fmt.Sprint("the worker ", pid, " has ended"), func() bool { return !alive(pid) })
	}
}

func TestADeletedLockIsTakenAgain(t *testing.T) {
	s := newServer(t)
	s.serve(s.models(script{}, nil, "a"), object{"state_dir": "state"})
	s.must(os.Remove(s.path("state/lock")))
	s.until("a second command is locked out", func() bool {
		_, out := s.run("store", "salvage")
		return strings.Contains(out, "a drayman is serving")
	})
}

func TestADamagedDatabaseStopsOnlyJobsAndIsSalvaged(t *testing.T) {
	s := newServer(t)
	s.serveWithState()
	var ids []string
	for range 40 {
		ids = append(ids, s.submit(ask{model: "a", fields: object{"max_tokens": 3000}}))
	}
	s.ended(ids[len(ids)-1], "done")
	s.stop(syscall.SIGTERM)
	file := []byte(s.read("state/drayman.db"))
	copy(file[len(file)/2&^4095:], bytes.Repeat([]byte("damage"), 16<<10/6+1)[:16<<10])
	s.must(os.WriteFile(s.path("state/drayman.db"), file, 0o600))

	s.start()
	s.tellsOf(http.StatusServiceUnavailable, reason.StoreDown, "is damaged", "drayman store salvage")
	s.servesLive()
	s.stop(syscall.SIGTERM)

	status, out := s.run("store", "salvage")
	s.equal(out, status, 0)
	kept, _ := filepath.Glob(s.path("state/damaged-*/drayman.db"))
	if len(kept) != 1 {
		t.Fatalf("the damaged file is at %v", kept)
	}
	after, err := os.ReadFile(kept[0])
	s.must(err)
	s.equal("the damaged file is as it was", bytes.Equal(after, file), true)
	status, out = s.run("check")
	s.equal(out, status, 0)
	s.start()
	s.awaitReady()
	done := 0
	for _, id := range ids {
		if s.job(id).Get("status").Str == "done" {
			done++
		}
	}
	if done < len(ids)/4 {
		t.Errorf("only %d of %d results are left", done, len(ids))
	}
	s.ended(s.submit(ask{model: "a"}), "done")
}

func TestDamageUnderARunningServerIsNoticed(t *testing.T) {
	s := newServer(t)
	s.serve(s.models(script{}, nil, "a"), object{"state_dir": "state"})
	s.stop(syscall.SIGTERM) // which moves the log into the file
	s.start()
	file, err := os.OpenFile(s.path("state/drayman.db"), os.O_WRONLY, 0)
	s.must(err)
	_, err = file.WriteAt(make([]byte, 16<<10), 16<<10)
	s.must(errors.Join(err, file.Close()))
	s.until("it is not ready", func() bool { return s.get("/readyz", nil).status != http.StatusOK })
	s.tellsOf(http.StatusServiceUnavailable, reason.StoreDown, "is damaged")
	s.chat("a")
}

// smallDisk mounts a tmpfs at "state" for every later run of drayman, in a namespace that ends with the test.
// It returns the path by which the test reaches it.
func (s *server) smallDisk() string {
	s.must(os.Mkdir(s.path("state"), 0o700))
	const script = `mount -t tmpfs -o size=8m,mode=700 small "$0" && echo && read -r line`
	holder := exec.Command("unshare", "--map-root-user", "--mount", "sh", "-c", script, s.path("state"))
	in, err := holder.StdinPipe()
	s.must(err)
	out, err := holder.StdoutPipe()
	s.must(err)
	if err = holder.Start(); err == nil {
		s.Cleanup(func() { in.Close(); _ = holder.Wait() })
		_, err = out.Read(make([]byte, 1))
	}
	if err != nil {
		s.Skip("this system does not let the test mount a disk of its own: ", err)
	}
	s.launcher = []string{"nsenter", fmt.Sprint("--target=", holder.Process.Pid), "--user", "--mount", "--preserve-credentials", "env", "--chdir=" + s.dir}
	return fmt.Sprint("/proc/", holder.Process.Pid, "/root", s.path("state"))
}

func TestARestartOnAFullDiskStopsOnlyJobs(t *testing.T) {
	s := newServer(t)
	state := s.smallDisk()
	s.serveWithState()
	id := s.submit(ask{model: "a"})
	s.ended(id, "done")
	fill := func(name string) {
		if err := os.WriteFile(filepath.Join(state, name), make([]byte, 9<<20), 0o600); !errors.Is(err, syscall.ENOSPC) {
			t.Fatalf("filling the disk gave %v", err)
		}
	}
	fill("ballast")
	s.stop(syscall.SIGTERM)
	s.equal("the exit status", s.cmd.ProcessState.ExitCode(), 0)
	fill("more") // takes the room that the stop gave back
	s.start()
	s.tellsOf(http.StatusInsufficientStorage, reason.DiskFull, "full")
	s.servesLive()
	s.ended(id, "done")

	// Without the files that it keeps beside the database, it cannot even be read until there is room.
	s.must(os.Remove(state + "/ballast"))
	s.stop(syscall.SIGTERM)
	s.must(errors.Join(os.Remove(state+"/drayman.db-shm"), os.Remove(state+"/drayman.db-wal")))
	fill("ballast")
	s.start()
	s.tellsOf(http.StatusInsufficientStorage, reason.DiskFull, "full")
	s.servesLive()
	s.must(os.Remove(state + "/ballast"))
	s.awaitReady()
	s.ended(id, "done")
	s.ended(s.submit(ask{model: "a"}), "done")

	pid := s.pid("warm")
	s.stop(syscall.SIGKILL)
	s.until("the worker has ended", func() bool { return !alive(pid) })
}
