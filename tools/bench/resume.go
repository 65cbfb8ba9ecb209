package main

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"os/exec"
	"slices"
)

// identify sets the fingerprint of what is being measured: the program's bytes, the engine's build, the machine and
// the options. A version would not do, since programs with different uncommitted changes share one.
func (h *harness) identify(ctx context.Context) error {
	program, err := exec.LookPath(h.drayman)
	if err != nil {
		return fmt.Errorf("%w; run `make build`, or name the program with --drayman", err)
	}
	sums, err := ownDigests(ctx, []string{program})
	if err != nil {
		return err
	}
	engine := version(exec.CommandContext(ctx, h.llamaServer, "--version"))
	sum := sha256.Sum256(fmt.Appendln(nil, sums, engine, thisMachine(), h.sizeFlags, h.servers, h.llamaSwap))
	h.fingerprint = fmt.Sprintf("%x", sum[:8])
	return nil
}

// once runs the current case, or its current part, and marks its results as finished. When a whole run is being
// resumed, it skips what was finished with the same fingerprint. Results are saved after every seed, so those of an
// interrupted case are in the file too, but without the mark.
func (h *harness) once(ctx context.Context, run func() error) error {
	isCurrent := func(r result) bool { return r.Case == h.current && r.Part == h.part }
	measured := slices.ContainsFunc(h.file.measured(h.current), isCurrent)
	unfinished := slices.ContainsFunc(h.file.Results, func(r result) bool { return isCurrent(r) && r.Finished != h.fingerprint })
	if h.resume && measured && !unfinished {
		h.say("skipped, because this build has finished it on this machine; --again repeats it")
		return nil
	}
	if err := run(); err != nil || ctx.Err() != nil {
		return cmp.Or(err, ctx.Err())
	}
	// A case can succeed without measuring anything, if a tool is missing. Its older figures then stay unmarked.
	if !slices.ContainsFunc(h.file.Results, func(r result) bool { return isCurrent(r) && r.Skipped == "" && r.Started == h.started }) {
		return nil
	}
	for i, r := range h.file.Results {
		if isCurrent(r) {
			h.file.Results[i].Finished = h.fingerprint
		}
	}
	return h.file.write(h.resultsPath)
}
