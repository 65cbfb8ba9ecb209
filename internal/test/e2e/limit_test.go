package e2e

import (
	"fmt"
	"net/http"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"drayman/internal/core/reason"
	"drayman/internal/sys/cgroup"
	"drayman/internal/sys/host"
	"drayman/internal/test/testkit/scripted"
	"drayman/internal/text/size"
)

// surelyDelegated reports whether the test may make memory cgroups of version 1, without asking the code under test.
// The rules of version 2 are tested on staged files, in the package cgroup.
func surelyDelegated() bool {
	const writable = 2
	own, _ := os.ReadFile("/proc/self/cgroup") // without it there are no cgroups
	for line := range strings.Lines(string(own)) {
		if _, path, found := strings.Cut(strings.TrimSpace(line), ":memory:"); found {
			return syscall.Access("/sys/fs/cgroup/memory"+path, writable) == nil
		}
	}
	return false
}

// containedServer sees the real cgroups. It returns the test's own, beneath which drayman makes the workers'.
func containedServer(t *testing.T) (*server, cgroup.Group) {
	s := newServer(t)
	own, err := cgroup.Delegated("/", 0)
	if err != nil && surelyDelegated() {
		t.Fatal(err)
	} else if err != nil {
		t.Skip(err)
	}
	if shared, _ := os.ReadFile(own.Dir + "/cgroup.subtree_control"); own.Version == 2 && !strings.Contains(string(shared), "memory") {
		t.Skipf("the cgroup %s would have to be changed, to hand the memory controller down", own.Path)
	}
	s.env = append(s.env, host.RootVar+"=/")
	return s, own
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func TestMemoryLimitHolds(t *testing.T) {
	s, own := containedServer(t)
	// It leaves a process behind that shows no sign of being the worker's, except its cgroup.
	hider := append([]string{"sh", "-c", `(env -i setsid sleep 60 >/dev/null 2>&1 & echo $! >hidden); exec "$@"`, "sh"},
		s.workerCommand(script{Name: "a", AllocMB: 32})...)
	s.serve(object{"a": object{"cmd": hider, "memory": "64MiB", "memory_limit": "512MiB"}}, nil)
	for i, end := range []func(){
		func() { s.run("unload", "a") },
		func() { s.stop(syscall.SIGKILL) },
	} {
		s.chat("a")
		g, err := cgroup.Of("/", s.await(scripted.Start, "a", i+1)[i].PID)
		s.must(err)
		m := g.Memory()
		if !strings.HasPrefix(g.Dir, own.Dir+"/") || m.Limit.Bytes != 512*size.MiB || m.SwapLimit.Unlimited || m.SwapLimit.Bytes != 0 || m.Current.Bytes < 32*size.MiB {
			t.Errorf("the worker is in %s, with %+v", g.Dir, m)
		}
		hidden, err := strconv.Atoi(strings.TrimSpace(s.read("hidden")))
		s.must(err)
		end()
		s.until("the cgroup is gone, with all that was in it", func() bool { return !exists(g.Dir) && !alive(hidden) })
	}
}

func TestKilledAtMemoryLimit(t *testing.T) {
	s, _ := containedServer(t)
	s.write("bin/junk", "no program")
	s.serve(object{
		"neighbour": s.model(script{Name: "neighbour"}, object{"memory": "64MiB"}),
		"greedy":    s.model(script{Name: "greedy", AllocMB: 256}, object{"memory": "64MiB", "memory_limit": "96MiB"}),
		"junk":      object{"cmd": "junk ${PORT}", "memory": "64MiB", "memory_limit": "96MiB"},
	}, nil)
	s.chat("neighbour")
	s.refused(s.do(ask{model: "greedy"}), http.StatusServiceUnavailable, reason.MemoryLimit, "out of memory", size.Format(96*size.MiB))
	s.equal("the neighbour's exits", len(s.events().Of(scripted.Exit, "neighbour")), 0)
	s.refused(s.do(ask{model: "junk"}), http.StatusBadGateway, reason.LoadFailed, "without a #! line")
}

func TestUncontained(t *testing.T) {
	s := newServer(t)
	s.write("host/proc/self/cgroup", "0::/session\n")
	s.write("host/sys/fs/cgroup/session/cgroup.procs", "1\n")
	s.write("host/sys/fs/cgroup/session/cgroup.controllers", "pids\n")
	s.write("bin/docker", "#!/bin/sh\n")
	s.serve(object{
		"a":     s.model(script{Name: "a"}, object{"memory_limit": "1GiB"}),
		"boxed": object{"cmd": "docker run -p ${PORT}:80 image", "memory": "1GiB", "memory_limit": "1GiB"},
	}, nil)
	s.chat("a")
	const why = "/session has not been given the memory controller"
	status, checked := s.run("check")
	s.equal("check's status", status, 0)
	for _, text := range []string{s.log(), checked} {
		s.contains(text, "is uncontained", why, "Delegate=yes", "give docker --memory", fmt.Sprintf("need %s of RAM", size.Format(6*size.GiB)))
	}
	_, logs := s.run("logs", "a")
	s.contains(logs, "uncontained", why)
	for model, want := range map[string]string{"a": why, "boxed": "give docker --memory"} {
		_, findings := s.run("inspect", model)
		s.contains(findings, want)
	}
}
