package worker

import (
	"bufio"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"drayman/internal/core/launch"
)

// escapingLaunch starts children that each shed all signs of belonging but one, and write their pids to a file.
func escapingLaunch(t *testing.T) (*launch.Launch, func() []identity) {
	ways := []string{
		`"$SELF" setsid /usr/bin/env -i /bin/sh child >/dev/null 2>&1 &`, // the parent
		`(env -i /bin/sh child >/dev/null 2>&1 &)`,                       // the group
		`("$SELF" setsid /bin/sh child >/dev/null 2>&1 &)`,               // the mark
	}
	if runtime.GOOS == "linux" {
		ways = append(ways, `("$SELF" setsid /usr/bin/env -i /bin/sh child &)`) // the pipe
	}
	l := shellLaunch(t, "trap '' HUP TERM\n"+strings.Join(ways, "\n")+
		"\nuntil [ $(cat pids | wc -l) -ge "+strconv.Itoa(len(ways))+" ]; do sleep 0.01; done; echo $$ >>pids; serve --ignore-sigterm; true")
	if err := os.WriteFile(l.Dir+"/child", []byte("trap '' HUP TERM; echo $$ >>pids; exec sleep 120"), 0o600); err != nil {
		t.Fatal(err)
	}
	return l, func() (all []identity) {
		for word := range strings.FieldsSeq(contents(l.Dir + "/pids")) {
			pid, _ := strconv.Atoi(word)
			all = append(all, identify(pid).Leader)
		}
		if len(all) != len(ways)+1 || !allAlive(all) {
			t.Fatalf("the worker has only %v", all)
		}
		return all
	}
}

func allAlive(ids []identity) bool {
	return !slices.ContainsFunc(ids, func(id identity) bool { return !id.alive() })
}

func TestEscapedChildrenEndWithTheWorker(t *testing.T) {
	t.Parallel()
	l, children := escapingLaunch(t)
	p := startReady(t, supervisor(t), l)
	all := children()
	p.Stop(20 * time.Millisecond)
	if slices.ContainsFunc(all, identity.alive) {
		t.Errorf("some of %v outlive Done", all)
	}
}

func TestCrashEndsTheRestOfTheTree(t *testing.T) {
	t.Parallel()
	l := shellLaunch(t, `env -i sleep 120 >/dev/null 2>&1 & echo $! >pid; sleep 0.05; exit 1`)
	awaitDone(t, start(t, supervisor(t), l))
	if pid, err := strconv.Atoi(contents(l.Dir + "/pid")); err != nil || identify(pid).Leader.alive() {
		t.Errorf("pid %d outlives Done (%v)", pid, err)
	}
}

// startDrayman runs a Supervisor in a process and a group of its own, and returns when its worker is ready.
func startDrayman(t *testing.T, stateDir string, l *launch.Launch, state string) *exec.Cmd {
	t.Helper()
	text, _ := json.Marshal(l)
	cmd := exec.Command(self, "drayman", stateDir, string(text), state)
	cmd.Stderr, cmd.SysProcAttr = os.Stderr, &syscall.SysProcAttr{Setpgid: true}
	out, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	if _, err := bufio.NewReader(out).ReadString('\n'); err != nil {
		t.Fatal(err)
	}
	return cmd
}

func guardianOf(t *testing.T, drayman int) (guardian identity) {
	eventually(t, "a guardian runs", func() bool {
		for _, p := range processTable() {
			if p.parent == drayman && !p.dead && hasVariable(p.PID, programVar+"="+guardProgram(t)) {
				guardian = p.identity
			}
		}
		return guardian.PID != 0
	})
	return guardian
}

func guardProgram(t *testing.T) string {
	path, file, err := ownProgram()
	if err != nil {
		t.Fatal(err)
	}
	file.Close()
	return path
}

func TestNoOrphans(t *testing.T) {
	t.Parallel()
	for _, how := range []string{"pid", "group", "frozen", "guardian first", "both", "folder deleted"} {
		t.Run(how, func(t *testing.T) {
			t.Parallel()
			stateDir := t.TempDir()
			l, children := escapingLaunch(t)
			l.Stop, l.Env["MY_TOKEN"] = []string{"sh", "-c", `echo stopped${MY_TOKEN:+ with the secret} >>"$DIR/stopped"`}, "very-secret"
			drayman := startDrayman(t, stateDir, l, how).Process.Pid
			all, guardian := children(), guardianOf(t, drayman)
			records, _ := filepath.Glob(stateDir + "/workers/*/*.jsonl")
			if len(records) != 1 || strings.Contains(contents(records[0]), "very-secret") {
				t.Fatalf("want one record without the secret: %v", records)
			}

			target := drayman
			switch how {
			case "group":
				target = -drayman
			case "folder deleted":
				if err := os.RemoveAll(stateDir); err != nil {
					t.Fatal(err)
				}
			case "guardian first":
				_ = guardian.signal(syscall.SIGKILL)
				eventually(t, "the guardian dies", func() bool { return !guardian.alive() })
				guardian = guardianOf(t, drayman)
			case "both":
				_ = syscall.Kill(drayman, syscall.SIGSTOP)
				_ = guardian.signal(syscall.SIGKILL)
				eventually(t, "the guardian dies", func() bool { return !guardian.alive() })
			}
			if err := syscall.Kill(target, syscall.SIGKILL); err != nil {
				t.Fatal(err)
			}
			eventually(t, "the guardian ends", func() bool { return !guardian.alive() })
			if how == "both" {
				if !allAlive(all) {
					t.Fatal("nothing is left to reclaim")
				}
				s, err := NewSupervisor(stateDir)
				if err != nil {
					t.Fatal(err)
				}
				s.Close()
			}
			want := "stopped with the secret"
			if how == "both" || runtime.GOOS != "linux" {
				want = "stopped"
			}
			left, _ := os.ReadDir(stateDir + "/workers")
			if slices.ContainsFunc(all, identity.alive) || contents(l.Dir+"/stopped") != want || len(left) > 0 {
				t.Errorf("processes %v, stop command %q, records %v", all, contents(l.Dir+"/stopped"), left)
			}
		})
	}
}

func TestReclaimSparesOthers(t *testing.T) {
	t.Parallel()
	bystander := exec.Command("sleep", "120")
	bystander.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := bystander.Start(); err != nil {
		t.Fatal(err)
	}
	defer func() { _, _ = bystander.Process.Kill(), bystander.Wait() }()
	id := identify(bystander.Process.Pid).Leader
	neighbour := startReady(t, supervisor(t), shellLaunch(t, "serve"))

	runDir := t.TempDir()
	for name, r := range map[string]record{
		"pid used again": {Version: recordVersion, Boot: bootID(), Tree: &tree{Mark: "old.1", Leader: identity{id.PID, id.Start - 1}}},
		"earlier boot":   {Version: recordVersion, Boot: "earlier", Tree: &tree{Mark: "old.2", Leader: id}},
		"never started":  {Version: recordVersion, Boot: bootID(), Tree: &tree{Mark: "old.3"}},
		"other version":  {Version: recordVersion + 1, Boot: bootID(), Tree: &tree{Leader: id}},
	} {
		if err := (&recordFile{path: filepath.Join(runDir, name)}).add(r, nil); err != nil {
			t.Fatal(err)
		}
	}
	if err := os.WriteFile(filepath.Join(runDir, "torn"), []byte(`{"version":1,"tr`), 0o600); err != nil {
		t.Fatal(err)
	}
	reclaim(runDir, nil)
	if _, err := os.Stat(runDir); !id.alive() || health(neighbour, testTimeout) != 200 || err == nil {
		t.Errorf("bystander alive: %v; records gone: %v", id.alive(), err != nil)
	}
}
