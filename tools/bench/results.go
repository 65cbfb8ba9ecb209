package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"drayman/internal/sys/atomicfile"
	"drayman/internal/sys/host"
	"drayman/internal/tools/bench"
)

const fileVersion = 1

// file holds raw samples only. Every figure is worked out from them when it is shown.
type file struct {
	Version int      `json:"version"`
	Results []result `json:"results"`
}

// result is one case, or one part of it, on one server.
type result struct {
	Case    string `json:"case"`
	Part    string `json:"part,omitempty"`
	Server  string `json:"server"`
	Build   string `json:"build,omitempty"`
	Machine string `json:"machine"`
	Date    string `json:"date"`
	Skipped string `json:"skipped,omitempty"`
	// Started is when the command began, and so tells which results come from one run.
	Started string `json:"started,omitempty"`
	// Flags are those that changed the size of the case, and Note is any other way in which the run was unusual.
	Flags string `json:"flags,omitempty"`
	Note  string `json:"note,omitempty"`
	// Finished is the fingerprint of the command that ran the case or part to its end.
	Finished string `json:"finished,omitempty"`

	Runs      []run          `json:"runs,omitempty"`
	Overhead  *overhead      `json:"overhead,omitempty"`
	Jobs      *durability    `json:"jobs,omitempty"`
	Trials    []trialSet     `json:"trials,omitempty"`
	Known     []bench.Sample `json:"known_length,omitempty"`
	Saturated []bench.Sample `json:"known_length_saturated,omitempty"`
	Unknown   []bench.Sample `json:"unknown_length,omitempty"`
	// Series holds the samples of a case that times single requests, by what they show.
	Series map[string][]bench.Sample `json:"series,omitempty"`
	// Own holds the samples of a case that has a shape of its own.
	Own json.RawMessage `json:"own,omitempty"`
}

// run is one seed of a case in which chats meet background work.
type run struct {
	Seed     uint64         `json:"seed"`
	Arrival  string         `json:"arrival,omitempty"` // of the summaries
	Baseline []bench.Sample `json:"baseline"`
	Chats    []bench.Sample `json:"chats"`
	Work     []bench.Sample `json:"work"`
	// Reusable has, for each turn of an agent in Work, the tokens that its previous turn had as prompt.
	Reusable []int      `json:"reusable_tokens,omitempty"`
	Loads    int        `json:"loads"`
	Coding   *codingRun `json:"coding,omitempty"`
}

// thisMachine has the processor's family and model too, since virtual machines give several generations one name.
func thisMachine() string {
	cpu := map[string]string{}
	info, _ := os.ReadFile("/proc/cpuinfo") // Linux only
	for line := range strings.Lines(string(info)) {
		key, value, _ := strings.Cut(line, ":")
		cpu[strings.TrimSpace(key)] = strings.TrimSpace(value)
	}
	name := cmp.Or(cpu["model name"], "an unnamed processor")
	if cpu["cpu family"] != "" {
		name += fmt.Sprintf(" (family %s, model %s)", cpu["cpu family"], cpu["model"])
	}
	ram, _ := host.New().RAM() // shown as 0 if it is unknown
	return fmt.Sprintf("%d cores of %s, %d GiB, %s/%s", runtime.NumCPU(), name, (ram.Total+1<<30-1)>>30, runtime.GOOS, runtime.GOARCH)
}

func readFile(path string) (*file, error) {
	f := &file{}
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		f.Version = fileVersion
		return f, nil
	} else if err != nil {
		return nil, err
	}
	if err := json.Unmarshal(data, f); err != nil {
		return nil, fmt.Errorf("%s is not a results file (%w); name another with --results", path, err)
	}
	if f.Version != fileVersion {
		return nil, fmt.Errorf("%s has version %d, not %d; name another file with --results", path, f.Version, fileVersion)
	}
	return f, nil
}

func (f *file) write(path string) error {
	data, err := json.Marshal(f)
	if err != nil {
		return err
	}
	// A line for each result and each run keeps the diff of a partial update small.
	for _, start := range []string{`{"case":`, `{"seed":`} {
		data = bytes.ReplaceAll(data, []byte(start), []byte("\n"+start))
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return atomicfile.Write(path, append(data, '\n'), 0o644)
}

// put replaces the result of one case on one server. A skip never replaces figures.
// Figures from another machine replace the whole case, so that no comparison spans two.
func (f *file) put(r result) {
	if r.Skipped == "" {
		f.Results = slices.DeleteFunc(f.Results, func(old result) bool { return old.Case == r.Case && old.Machine != r.Machine })
	}
	i := slices.IndexFunc(f.Results, func(old result) bool { return old.Case == r.Case && old.Part == r.Part && old.Server == r.Server })
	if i < 0 {
		f.Results = append(f.Results, r)
	} else if r.Skipped == "" || f.Results[i].Skipped != "" {
		f.Results[i] = r
	}
}

// measured returns a case's results that have figures, part by part, and drayman's first in each.
func (f *file) measured(name string) []result {
	found := slices.DeleteFunc(slices.Clone(f.Results), func(r result) bool { return r.Case != name || r.Skipped != "" })
	slices.SortFunc(found, func(a, b result) int {
		return cmp.Or(cmp.Compare(a.Part, b.Part), cmp.Compare(slices.Index(serverNames, a.Server), slices.Index(serverNames, b.Server)))
	})
	return found
}

// keep stores a result of the running case, so that an interrupted case loses at most one seed.
func (h *harness) keep(r result) error {
	r.Case, r.Part, r.Machine, r.Date = h.current, h.part, thisMachine(), time.Now().UTC().Format(time.DateOnly)
	r.Started, r.Flags = h.started, h.sizeFlags
	h.file.put(r)
	return h.file.write(h.resultsPath)
}

// keepSkip notes why a server cannot take part in the running case.
func (h *harness) keepSkip(server string, why skip) error {
	h.say("%s is skipped: %s", server, why)
	return h.keep(result{Server: server, Skipped: string(why)})
}

// keepOwn stores samples that have a shape of their own.
func (h *harness) keepOwn(samples any) error {
	own, err := json.Marshal(samples)
	if err != nil {
		return err
	}
	return h.keep(result{Server: drayman, Build: version(exec.Command(h.drayman, "version")), Own: own})
}

func ownSamples[T any](results []result) (samples T) {
	_ = json.Unmarshal(results[0].Own, &samples) // a case without samples misses its targets
	return samples
}
