package e2e

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"regexp"
	"runtime"
	"runtime/debug"
	"runtime/pprof"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"drayman/internal/engine/checkpoint"
	"drayman/internal/test/testkit/scripted"
	"drayman/internal/text/size"
)

// probeVar names the file in which a test's server describes itself at each SIGUSR1. SIGUSR2 makes it leak.
const probeVar = "SOAK_PROBE"

type probe struct {
	Heap     int64 // what a collection leaves
	Resident int64 // without mapped files. It has SQLite's memory too
	Stacks   string
}

func init() {
	if len(os.Args) < 2 || os.Args[1] != asDrayman || os.Getenv(probeVar) == "" {
		return
	}
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, syscall.SIGUSR1, syscall.SIGUSR2)
	go func() {
		for s := range signals {
			if s == syscall.SIGUSR2 {
				leakEverything()
			}
			describeSelf(os.Getenv(probeVar))
		}
	}()
}

func describeSelf(path string) {
	runtime.GC()
	runtime.GC() // pools are emptied in two steps
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	var stacks strings.Builder
	_ = pprof.Lookup("goroutine").WriteTo(&stacks, 2)
	status, _ := os.ReadFile("/proc/self/status")
	var kib int64
	_, after, _ := strings.Cut(string(status), "RssAnon:")
	_, _ = fmt.Sscan(after, &kib)
	if build, ok := debug.ReadBuildInfo(); ok && slices.Contains(build.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		kib = 0 // it is mostly the detector's, which only grows
	}
	data, _ := json.Marshal(probe{int64(stats.HeapAlloc), kib << 10, stacks.String()})
	// The test gives up waiting if these fail.
	_ = os.WriteFile(path+".new", data, 0o600)
	_ = os.Rename(path+".new", path)
}

var leaked []any

func leakEverything() {
	go func() { select {} }()
	file, _ := os.Open(os.DevNull)
	socket, _ := net.Listen("tcp", "127.0.0.1:0")
	zombie := exec.Command("true")
	_ = zombie.Start()
	leaked = append(leaked, file, socket, zombie, strings.Repeat("x", 4<<20))
}

func (k *soak) probe() probe { return k.signalProbe(syscall.SIGUSR1) }

func (k *soak) signalProbe(s syscall.Signal) (p probe) {
	k.must(k.cmd.Process.Signal(s))
	k.until("the server has described itself", func() bool { return k.read("probe") != "" })
	k.must(json.Unmarshal([]byte(k.read("probe")), &p))
	k.must(os.Remove(k.path("probe")))
	return p
}

// growth compares the first and the last third of a run. The allowances are for what is bounded but fills
// slowly: the workers' logs, the timeline and SQLite's cache.
func growth(samples []probe) (summary string, grown bool) {
	third := max(len(samples)/3, min(len(samples), 1))
	for _, m := range []struct {
		name      string
		of        func(probe) int64
		allowance int64
	}{{"live heap", func(p probe) int64 { return p.Heap }, 3 << 20}, {"resident", func(p probe) int64 { return p.Resident }, 12 << 20}} {
		// Requests under way only add, so the least is what stays.
		least := func(samples []probe) (bytes int64) {
			for i, p := range samples {
				if i == 0 || m.of(p) < bytes {
					bytes = m.of(p)
				}
			}
			return bytes
		}
		early, late := least(samples[third/2:third]), least(samples[len(samples)-third+third/2:])
		summary += fmt.Sprintf("%s: %s early, %s late. ", m.name, size.Format(early), size.Format(late))
		grown = grown || late > early+m.allowance
	}
	return summary, grown
}

// inventory counts what a server holds, by sort.
type inventory map[string]int

var (
	digits  = regexp.MustCompile(`\d+`)
	creator = regexp.MustCompile(`created by (\S+)`)
)

func (k *soak) inventory() inventory {
	held := inventory{
		"request": int(k.status("requests.#").Int()), "reserved bytes": int(k.status("pools.0.reserved_bytes").Int()),
		"open job": len(k.read200(jobsPath+"?status=queued").Get("jobs").Array()) + len(k.status("jobs").Map()),
	}
	for stack := range strings.SplitSeq(k.probe().Stacks, "\n\n") {
		// Files are hashed ten seconds after a load, which only a long run waits for.
		if m := creator.FindStringSubmatch(stack); m != nil && (k.length >= time.Minute || !strings.Contains(stack, "app/digests.go")) {
			held["goroutine of "+m[1]]++
		}
	}
	k.countDescriptors(held)
	k.countProcesses(held)
	k.countFiles(held)
	return held
}

func (k *soak) countDescriptors(held inventory) {
	links, err := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", k.cmd.Process.Pid))
	k.must(err)
	for _, link := range links {
		if target, err := os.Readlink(link); err == nil {
			held["descriptor of "+digits.ReplaceAllString(strings.TrimPrefix(target, k.dir), "N")]++
		}
	}
}

type process struct {
	name, state string
	parent      int
}

func readProcess(pid int) (p process) {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if from, to := strings.IndexByte(string(stat), '('), strings.LastIndexByte(string(stat), ')'); from >= 0 {
		p.name = string(stat[from+1 : to])
		_, _ = fmt.Sscan(string(stat[to+1:]), &p.state, &p.parent)
	}
	return p
}

// countProcesses knows an orphan by its working folder.
func (k *soak) countProcesses(held inventory) {
	entries, err := os.ReadDir("/proc")
	k.must(err)
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		folder, _ := os.Readlink(fmt.Sprintf("/proc/%d/cwd", pid))
		if p := readProcess(pid); p.parent == k.cmd.Process.Pid || folder == k.dir {
			held[map[bool]string{true: "zombie ", false: "process "}[p.state == "Z"]+p.name]++
		}
	}
}

var cacheFile = regexp.MustCompile(`^checkpoints/(prompt|prefix)-`)

// countFiles leaves out what is meant to stay: uploads and results, and prompt caches within their limit.
func (k *soak) countFiles(held inventory) {
	var cached int64
	_ = fs.WalkDir(os.DirFS(k.state()), ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return nil //nolint:nilerr // it has just gone
		}
		info, err := entry.Info()
		switch {
		case err != nil, strings.HasPrefix(path, "files/file-") && filepath.Ext(path) == "":
		case cacheFile.MatchString(path) && filepath.Ext(path) == ".json":
		case cacheFile.MatchString(path) && info.Size() > 0 && cached+info.Size() <= checkpointLimit:
			cached += info.Size()
		default:
			held["file "+digits.ReplaceAllString(path, "N")]++
		}
		return nil
	})
}

// pooled is how many of a sort may be kept once they have been needed. The database has a writer, four readers
// and the connection that anchors its files. Verifying it takes one more descriptor, which SQLite keeps for the next
// time, since closing it would drop the locks of the others.
var pooled = inventory{
	"descriptor of /state/drayman.db": 7, "descriptor of /state/drayman.db-wal": 6,
	"descriptor of /state/arrivals.jsonl": 1, "file arrivals.jsonl": 1, "file arrivals.N.jsonl": 1,
}

// beyond lists what there is more of than before.
func (held inventory) beyond(before inventory) (leaks []string) {
	for _, sort := range slices.Sorted(maps.Keys(held)) {
		if held[sort] > max(before[sort], pooled[sort]) {
			leaks = append(leaks, fmt.Sprintf("%s: %d, and %d before", sort, held[sort], before[sort]))
		}
	}
	return leaks
}

func TestSoakChecksBite(t *testing.T) {
	k := newSoak(t)
	k.serve(k.models(script{}, nil, "a"), ownState)
	before, memory := k.inventory(), []probe{k.probe(), k.probe()}
	_, grown := growth(memory)
	k.equal("memory has grown at rest", grown, false)

	_, grown = growth(append(memory, k.signalProbe(syscall.SIGUSR2)))
	k.equal("memory has grown", grown, true)
	k.must(os.WriteFile(filepath.Join(checkpoint.Dir(k.state()), "request-1.bin"), nil, 0o600))
	k.submit(ask{model: "a", user: scripted.Held})
	k.await(scripted.Begin, "a", 1)
	k.until("the zombie shows", func() bool { return k.inventory()["zombie true"] > 0 })
	k.contains(strings.Join(k.inventory().beyond(before), "\n"), "goroutine of drayman/internal/test/e2e.leakEverything", "descriptor of /dev/null",
		"descriptor of socket", "zombie true", "process ", "file checkpoints/request-N.bin", "file workers/", "open job", "request: 1", "reserved bytes")
	k.release()
}
