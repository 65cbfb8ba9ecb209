package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"drayman/internal/model/digest"
	"drayman/internal/text/size"
	"drayman/internal/tools/bench"
)

const (
	hashMiB       = 512 // in each file, which --samples replaces
	hashFiles     = 8   // at most; one for each core
	hashRounds    = 5
	inspectRounds = 20
)

// hashed is the samples of the case. The files are in the page cache, so no disk is measured.
type hashed struct {
	Files int                  `json:"files"`
	One   map[string][]float64 `json:"one_core_mib_per_s"` // by hasher
	All   map[string][]float64 `json:"all_cores_mib_per_s"`
	// Peaks is the memory of `drayman inspect --pid --rehash`, on a small model and a large one.
	Peaks   []hashPeak           `json:"peaks"`
	Repeats map[string][]float64 `json:"repeat_ms"` // by subject, on the large model
}

type hashPeak struct {
	Weights  int64 `json:"weights_bytes"`
	Resident int64 `json:"resident_bytes"`
}

// hashPeers print a file's digest first. Some builds of sha256sum lack the processor's SHA instructions, which OpenSSL has.
var hashPeers = [][]string{{"sha256sum"}, {"openssl", "dgst", "-sha256", "-r"}}

func (h *harness) hashing(ctx context.Context) error {
	if !slices.Contains(h.servers, drayman) {
		return nil
	}
	r := hashed{Files: min(runtime.NumCPU(), hashFiles), One: map[string][]float64{}, All: map[string][]float64{}, Repeats: map[string][]float64{}}
	if err := h.raceHashers(ctx, &r); err != nil {
		return err
	}
	set, err := h.plan(setup{models: []model{chatModel, summaryModel}})
	if err != nil {
		return err
	}
	s, err := h.start(ctx, drayman, set)
	if err != nil {
		return err
	}
	defer s.stop()
	for i, m := range set.models {
		if err := h.timeInspect(ctx, s, m, &r, i == len(set.models)-1); err != nil {
			return err
		}
	}
	s.Own, err = json.Marshal(r)
	if err != nil {
		return err
	}
	return h.keep(s.result)
}

func (h *harness) raceHashers(ctx context.Context, r *hashed) error {
	dir, err := os.MkdirTemp(h.path(), "hashing")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	each, paths := int64(cmp.Or(h.samples, hashMiB)), make([]string, r.Files)
	for i := range paths {
		paths[i] = filepath.Join(dir, fmt.Sprint(i))
		if err := writeNoise(paths[i], byte(i), each*size.MiB); err != nil {
			return err
		}
	}
	want, err := ownDigests(ctx, paths)
	if err != nil {
		return err
	}
	hashers := map[string]func(context.Context, []string) ([]string, error){drayman: ownDigests}
	for _, peer := range hashPeers {
		if _, err := exec.LookPath(peer[0]); err == nil {
			hashers[peer[0]] = func(ctx context.Context, paths []string) ([]string, error) { return peerDigests(ctx, peer, paths) }
		}
	}
	for round := range hashRounds {
		h.say("round %d of %d", round+1, hashRounds)
		for name, hash := range hashers {
			for i, n := range []int{1, r.Files} {
				began := time.Now()
				got, err := hash(ctx, paths[:n])
				if err != nil || !slices.Equal(got, want[:n]) {
					return fmt.Errorf("%s: %w", name, cmp.Or(err, fmt.Errorf("got %v, want %v", got, want[:n])))
				}
				rates := []map[string][]float64{r.One, r.All}[i]
				rates[name] = append(rates[name], float64(each*int64(n))/time.Since(began).Seconds())
			}
		}
	}
	return nil
}

func writeNoise(path string, seed byte, bytes int64) error {
	out, err := os.Create(path)
	if err != nil {
		return err
	}
	defer out.Close()
	if _, err := io.CopyN(out, rand.NewChaCha8([32]byte{seed}), bytes); err != nil {
		return err
	}
	return out.Sync() // or it would be written back during the race
}

func ownDigests(ctx context.Context, paths []string) (digests []string, err error) {
	sums, err := new(digest.Hasher).Files(ctx, paths, digest.Options{})
	for _, sum := range sums {
		digests, err = append(digests, sum.SHA256), cmp.Or(err, sum.Err)
	}
	return digests, err
}

// peerDigests runs one process for each file, all at once.
func peerDigests(ctx context.Context, command, paths []string) ([]string, error) {
	var group errgroup.Group
	digests := make([]string, len(paths))
	for i, path := range paths {
		group.Go(func() error {
			out, err := exec.CommandContext(ctx, command[0], slices.Concat(command[1:], []string{path})...).Output()
			digests[i], _, _ = strings.Cut(string(out), " ")
			return err
		})
	}
	return digests, group.Wait()
}

// timeInspect loads a model, and inspects its worker.
func (h *harness) timeInspect(ctx context.Context, s *server, m model, r *hashed, repeat bool) error {
	h.say("inspecting the %s model", m.name)
	command := func(args ...string) *exec.Cmd {
		return s.command(slices.Concat([]string{h.drayman}, args, []string{"-f", filepath.Join(s.dir, "config.yaml")}))
	}
	if out, err := command("load", m.name).CombinedOutput(); err != nil {
		return fmt.Errorf("drayman load: %w: %s", err, out)
	}
	out, err := command("inspect", m.name, "--json").Output()
	var receipt struct{ Subject struct{ PID int } }
	if err = cmp.Or(err, json.Unmarshal(out, &receipt)); err != nil {
		return fmt.Errorf("drayman inspect: %w", err)
	}
	byPID := fmt.Sprint("--pid=", receipt.Subject.PID)
	weights, err := digest.Stat(m.path)
	if err != nil {
		return err
	}
	rehash, _, err := measureProcess(ctx, command("inspect", byPID, "--rehash"), 2*time.Millisecond)
	r.Peaks = append(r.Peaks, hashPeak{weights.Size, rehash.Peak})
	for i := 0; repeat && i < inspectRounds && err == nil; i++ {
		for subject, arg := range map[string]string{"MODEL": m.name, "--pid": byPID} {
			began := time.Now()
			err = cmp.Or(err, command("inspect", arg).Run(), ctx.Err())
			r.Repeats[subject] = append(r.Repeats[subject], bench.Ms(time.Since(began)))
		}
	}
	return err
}

func mibPerSecond(rate float64) string { return number("%.0f MiB/s", rate) }

func judgeHashing(results []result) (verdicts []verdict) {
	r := ownSamples[hashed](results)
	for i, rates := range []map[string][]float64{r.One, r.All} {
		figure, target := []string{"Hashing on one core", fmt.Sprintf("Hashing %d files on all cores", r.Files)}[i], "at least `sha256sum`'s speed"
		if ours, theirs := bench.Median(rates[drayman]), bench.Median(rates["sha256sum"]); len(rates["sha256sum"]) > 0 {
			verdicts = append(verdicts, judged(figure, fmt.Sprintf("%s; %s its %s", mibPerSecond(ours), times(ours/theirs), mibPerSecond(theirs)), target, ours >= theirs))
		} else {
			verdicts = append(verdicts, unmeasured(figure, "there was no sha256sum", target))
		}
	}
	if len(r.Peaks) == 2 {
		small, large := r.Peaks[0], r.Peaks[1]
		verdicts = append(verdicts, judged("Peak memory of `inspect --rehash`",
			fmt.Sprintf("%s for %s of weights, %s for %s", mebibytes(small.Resident), size.Format(small.Weights), mebibytes(large.Resident), size.Format(large.Weights)),
			"the same, within 8 MiB", small.Resident > 0 && large.Resident-small.Resident < 8*size.MiB))
	}
	for _, subject := range []string{"MODEL", "--pid"} {
		slow := p95(r.Repeats[subject])
		verdicts = append(verdicts, judged("A repeat of `inspect "+subject+"`, p95", duration(slow), "under 200 ms", slow < 200))
	}
	return verdicts
}

func hashingTable(results []result) table {
	r := ownSamples[hashed](results)
	t := table{{"Hasher", "One file", fmt.Sprintf("%d files at once", r.Files)}}
	for _, name := range []string{drayman, hashPeers[0][0], hashPeers[1][0]} {
		if len(r.One[name]) > 0 {
			t = append(t, []string{name, mibPerSecond(bench.Median(r.One[name])), mibPerSecond(bench.Median(r.All[name]))})
		}
	}
	return t
}
