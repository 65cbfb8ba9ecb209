package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"drayman/internal/core/reason"
	"drayman/internal/sys/atomicfile"
	"drayman/internal/test/testkit/scripted"
)

const (
	// diskSize leaves room for checkpoints above the 256 MiB that they keep free.
	diskSize        = 320 << 20
	checkpointLimit = 2 << 20
)

// soakFaults overlap, since each kind has a goroutine. Each succeeds when it has seen its effect.
var soakFaults = []struct {
	name   string
	rarity int
	strike func(*soak, dice) (outcome string)
}{
	{"fault: worker killed", 1, (*soak).killWorker},
	{"fault: worker stopped", 2, (*soak).stopWorker},
	{"fault: worker hangs", 2, func(k *soak, d dice) string { return k.provoke(d, "stuck", reason.WorkerStalled) }},
	{"fault: worker crashes", 2, func(k *soak, d dice) string { return k.provoke(d, "frail", reason.WorkerExited) }},
	{"fault: worker lies", 3, (*soak).lie},
	{"fault: sleep goes wrong", 3, (*soak).sleepBadly},
	{"fault: client resets", 1, (*soak).reset},
	{"fault: client is slow", 2, (*soak).readSlowly},
	{"fault: valid edit", 1, (*soak).editWell},
	{"fault: invalid edit", 2, (*soak).editBadly},
	{"fault: disk full", 3, (*soak).fillDisk},
}

// edition is what varies in the configuration. Each number restarts its models when it changes.
type edition struct {
	b, y, liar, restless                        int
	sleepFault, wakeFault                       string // of "restless"
	noExtra, tight, noReserve, hugeReserve, hot bool
}

// edit saves a valid configuration, in which two of the four large models fit at a time.
func (k *soak) edit(change func(*edition)) {
	k.editing.Lock()
	defer k.editing.Unlock()
	change(&k.edition)
	e := k.edition
	worker := func(sc script, memory string, slots int) object {
		command := append([]string{self, asWorker, "--port=${PORT}"}, sc.Args()...)
		if sc.Name == "b" {
			command[2] = "--socket=${SOCKET}"
		}
		return object{"cmd": command, "memory": memory, "slots": slots, "stall_timeout": "6s"}
	}
	llama := func(name, memory string, slots int) object {
		return k.llama(k.weights[name], object{"memory": memory, "slots": slots, "stall_timeout": "6s"})
	}
	models := map[string]object{
		"a":       worker(script{Name: "a", LoadDelay: 20 * time.Millisecond, Interval: time.Millisecond}, "3GiB", 4),
		"b":       worker(script{Name: "b", LoadDelay: 20 * time.Millisecond, Interval: time.Millisecond, Comments: true, Delay: time.Duration(e.b)}, "3GiB", 2),
		"tools":   worker(script{Name: "tools"}, "256MiB", 3),
		"extra":   worker(script{Name: "extra", LoadDelay: 50 * time.Millisecond}, "256MiB", 1),
		"stuck":   worker(script{Name: "stuck", Hang: true, IgnoreSIGTERM: true}, "128MiB", 1),
		"frail":   worker(script{Name: "frail", DieAfter: 3}, "128MiB", 1),
		"victim":  worker(script{Name: "victim", Journal: k.journal}, "128MiB", 1),
		"liar":    worker(script{Name: "liar", Journal: k.journal, AllocMB: 32, OOMIfUp: "victim", Delay: time.Duration(e.liar)}, "1MiB", 1),
		"x":       llama("x", "3GiB", 1),
		"y":       llama("y", "3GiB", 2+e.y%2),
		"vectors": llama("vectors", "256MiB", 1),
	}
	// "a" sleeps with its requests, "b" only without, and "mapped" by freezing. "restless" sleeps or wakes badly.
	restless := script{Name: "restless", LoadDelay: 50 * time.Millisecond, SleepFault: e.sleepFault, WakeFault: e.wakeFault, Delay: time.Duration(e.restless)}
	models["restless"] = merged(worker(restless, "128MiB", 1), keepingSleep, object{"sleep_timeout": "300ms", "leases": "bed"})
	models["rival"] = merged(worker(script{Name: "rival"}, "128MiB", 1), object{"leases": "bed"})
	models["mapped"] = worker(script{Name: "mapped", Interval: time.Millisecond, MapFile: k.weights["mapped"]}, "1536MiB", 2)
	models["a"], models["b"] = merged(models["a"], keepingSleep), merged(models["b"], abortingSleep)
	models["a"]["aliases"], models["tools"]["aliases"] = []string{"llm-chat", "llm-summary"}, []string{"embedding-int8"}
	models["stuck"]["stall_timeout"], models["extra"]["unload_after"], models["b"]["hot"] = "200ms", "300ms", e.hot
	top := object{
		"models": models, "leases": object{"bed": "exclusive"}, "state_dir": "state", "heartbeat": "200ms", "checkpoint_limit": fmt.Sprint(checkpointLimit, "B"),
		"classes": object{"interactive": object{"max_wait": "500ms"}, "batch": object{"max_wait": "1s"}, "background": object{"max_wait": "2s"}},
	}
	if e.noExtra {
		delete(models, "extra")
	}
	top["memory"] = "11GiB"
	if e.tight {
		top["memory"], top["max_queue"] = "8GiB", 6
	}
	if e.hugeReserve {
		top["jobs"] = object{"min_free": "1000TiB"}
	} else if e.noReserve {
		top["jobs"] = object{"min_free": "0B"}
	}
	k.configure(nil, top)
	if k.cmd != nil {
		k.reread(true)
	}
}

// reread has the server read its file, and waits until it has taken it up or refused it.
func (k *soak) reread(valid bool) {
	verdict := map[bool]string{true: "configuration reloaded", false: "configuration was not reloaded"}[valid]
	before := strings.Count(k.log(), verdict)
	k.must(k.cmd.Process.Signal(syscall.SIGHUP))
	k.until("the log says: "+verdict, func() bool { return strings.Count(k.log(), verdict) > before })
}

func (k *soak) editWell(d dice) string {
	k.edit(func(e *edition) {
		e.b, e.y = e.b+d.IntN(2), e.y+d.IntN(2)
		e.noExtra, e.tight, e.noReserve, e.hot = d.oneIn(4), d.oneIn(3), d.oneIn(2), d.oneIn(3)
	})
	return succeeded
}

func (k *soak) editBadly(d dice) string {
	defer k.edit(func(*edition) {})
	k.editing.Lock()
	defer k.editing.Unlock()
	good := k.read("drayman.yaml")
	k.write("drayman.yaml", d.pick("", good[:d.IntN(len(good))], strings.Replace(good, `"slots"`, `"slost"`, 1), "\x00\xff"))
	if d.oneIn(5) {
		k.must(os.Remove(k.path("drayman.yaml")))
	}
	k.reread(false)
	time.Sleep(d.upTo(k.pace / 2))
	return succeeded
}

// someWorker returns a child of the server, or nil. The handle cannot come to mean another process.
func (k *soak) someWorker(d dice) *os.Process {
	pids := k.status("models.#.workers.#.pid|@flatten").Array()
	if len(pids) == 0 {
		return nil
	}
	pid := int(pids[d.IntN(len(pids))].Int())
	if p, err := os.FindProcess(pid); err == nil && pid > 0 && readProcess(pid).parent == k.cmd.Process.Pid {
		return p
	}
	return nil
}

func (k *soak) killWorker(d dice) string {
	if p := k.someWorker(d); p == nil || p.Kill() != nil {
		(&visitor{soak: k, dice: d}).recite("tools", 1, false) // for the next time
		return "missed"
	}
	return succeeded
}

// stopWorker stops a process behind drayman's back: in a long run, at times for longer than its stall_timeout.
func (k *soak) stopWorker(d dice) string {
	p := k.someWorker(d)
	if p == nil || p.Signal(syscall.SIGSTOP) != nil {
		(&visitor{soak: k, dice: d}).recite("tools", 1, false)
		return "missed"
	}
	time.Sleep(d.upTo(min(3*k.pace, k.length/4)))
	_ = p.Signal(syscall.SIGCONT) // drayman may have killed it
	return succeeded
}

// provoke calls a model that always fails in one way.
func (k *soak) provoke(d dice, model string, want reason.Code) string {
	if d.oneIn(2) {
		k.forgive()
	}
	v := &visitor{soak: k, dice: d}
	switch outcome := v.recite(v.classed(model), 9, d.oneIn(2)); outcome {
	case string(want):
		return succeeded
	case succeeded:
		return k.broken("%s cannot have answered", model)
	default:
		return outcome
	}
}

// lie starts a launch that is new to drayman, takes far more than it declares, and dies beside its neighbour.
func (k *soak) lie(d dice) string {
	k.edit(func(e *edition) { e.liar++ })
	v, deaths := &visitor{soak: k, dice: d}, strings.Count(k.read("journal"), scripted.OOMMessage)
	v.recite("victim", 1, false)
	outcome := v.recite("liar", 5, d.oneIn(2))
	if outcome == succeeded && strings.Count(k.read("journal"), scripted.OOMMessage) == deaths {
		return "got away with it"
	}
	return outcome
}

// sleepBadly has a new launch displaced through its lease, and called back. It must answer all the same.
func (k *soak) sleepBadly(d dice) string {
	k.edit(func(e *edition) {
		e.restless++
		e.sleepFault, e.wakeFault = d.pick("", "", "", scripted.Fail, scripted.Hang, scripted.Die), d.pick(scripted.Fail, scripted.Hang, scripted.Die)
	})
	v, failures := &visitor{soak: k, dice: d}, strings.Count(k.log(), string(reason.SleepFailed))
	v.recite("restless", 1, false)
	v.recite("rival", 1, false)
	outcome := v.recite("restless", 5, d.oneIn(2))
	if outcome == succeeded && strings.Count(k.log(), string(reason.SleepFailed)) == failures {
		return "it was stopped instead"
	}
	return outcome
}

// readSlowly leaves a reply unread that is larger than the sockets' buffers.
func (k *soak) readSlowly(d dice) string {
	v := &visitor{soak: k, dice: d, dawdle: d.upTo(k.pace)}
	if d.oneIn(3) {
		v.stays = v.dawdle + 1
	}
	if k.length >= time.Minute && d.oneIn(2) {
		return v.recite(v.classed("tools"), 30_000, true)
	}
	return v.speak(strings.Repeat("x", 6<<20))
}

// prepareDisk gives the server a small tmpfs for its state, where the system allows that. The mount is in a
// namespace of the server's own, and so goes with it however the test ends.
func (k *soak) prepareDisk() {
	k.must(os.Mkdir(k.path("state"), 0o700))
	mount := fmt.Sprintf(`mount -t tmpfs -o size=%d,mode=700 soak "$0" && exec "$@"`, diskSize)
	args := []string{"--map-root-user", "--mount", "sh", "-c", mount, k.path("state")}
	k.ownDisk = exec.Command("unshare", append(args, "true")...).Run() == nil
	if k.ownDisk {
		k.launcher = append([]string{"unshare"}, args...)
	}
}

// fillDisk takes the last byte of the tmpfs for a while. Without one, it only makes drayman find too little free.
func (k *soak) fillDisk(d dice) string {
	if k.ownDisk {
		defer k.ballast()()
	} else {
		k.edit(func(e *edition) { e.hugeReserve = true })
		defer k.edit(func(e *edition) { e.hugeReserve = false })
	}
	defer time.Sleep(d.upTo(k.pace))
	outcome, _ := (&visitor{soak: k, dice: d}).form("/v1/files", "purpose", "batch", strings.Repeat(batchLine(1, ""), 1000), "")
	switch outcome {
	case string(reason.DiskFull):
		return succeeded
	case succeeded:
		return "room was found"
	}
	return outcome
}

func (k *soak) ballast() (remove func()) {
	if free, known := atomicfile.Free(k.state()); !known || free > diskSize {
		k.Fatal("the state folder is not on the test's own disk")
	}
	file, err := os.Create(filepath.Join(k.state(), "ballast"))
	k.must(err)
	chunk := make([]byte, 1<<20)
	for written := 0; err == nil && written <= diskSize; written += len(chunk) {
		_, err = file.Write(chunk)
	}
	k.equal("the disk is full", atomicfile.NoSpace(err), true)
	k.must(file.Close())
	return func() { k.must(os.Remove(file.Name())) }
}
