package install

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"

	"drayman/internal/engine/debian"
	"drayman/internal/engine/kit"
)

// Downloads is the folder of the engine's home that holds archives until they are unpacked.
const Downloads = "downloads"

var (
	errNoBetter = errors.New("it is no better than the current build")
	errNoGPU    = errors.New("it finds no GPU")
)

// installer holds the state of one install, upgrade or rollback, during which the engine's folder is locked.
type installer struct {
	Options
	project *Project
	home    kit.Home
	machine machine
	current Build // zero if there is none
	waste   waste // of the current build

	github  *github
	archive func() (*debian.Archive, error)
}

func newInstaller(ctx context.Context, p *Project, o Options) *installer {
	in := &installer{Options: o, project: p, home: p.home(o.DataDir), machine: thisMachine()}
	in.github = &github{p.Name, map[string]func() ([]byte, error){}}
	in.archive = sync.OnceValues(func() (*debian.Archive, error) { return debian.Open(ctx, in.home.Join(Downloads, "apt"), o.Progress) })
	return in
}

func (in *installer) say(format string, args ...any) { fmt.Fprintf(in.Log, format+"\n", args...) }

func (in *installer) removeDownloads() { os.RemoveAll(in.home.Join(Downloads)) }

// narrowed returns the candidates that the options allow. A variant that they name need not find a GPU.
func (in *installer) narrowed() []candidate {
	all := in.machine.candidates()
	if in.Variant != "" {
		all = []candidate{{OriginRelease, in.Variant, false}, {OriginDebian, in.Variant, false}, {OriginConda, in.Variant, false}}
	}
	return slices.DeleteFunc(all, func(c candidate) bool { return in.From != "" && c.origin != in.From })
}

// worthTrying leaves out the candidates that cannot improve on the current build.
func (in *installer) worthTrying(candidates []candidate) []candidate {
	if in.waste == wastesAll || in.Variant != "" {
		return candidates
	}
	return slices.DeleteFunc(candidates, func(c candidate) bool {
		// A build for the GPU may find none for a while, as between an update of the driver and the next restart.
		if in.machine.usesGPU(in.current) || in.machine.any() && madeForGPU(in.current) {
			return !c.gpu || onCUDA(in.current) && c.variant != "cuda"
		}
		return !c.gpu && in.waste&wastesCPU == 0 && in.Version != latest
	})
}

// search returns the first candidate that can be installed and works. If better is set and rejects that build, the
// error is errNoBetter, because the later candidates would be slower or older still.
func (in *installer) search(ctx context.Context, candidates []candidate, better func(Build) bool) (Build, error) {
	if len(candidates) == 0 {
		return Build{}, errNoBetter
	}
	var failures []string
	seen := map[string]bool{}
	for i, c := range candidates {
		b, err := in.try(ctx, c, better)
		if err == nil || errors.Is(err, errNoBetter) || ctx.Err() != nil {
			return b, err
		}
		// An unreachable origin gives the same error for each of its builds, so report it once.
		if cause := c.origin + err.Error(); !seen[cause] {
			seen[cause] = true
			failure := fmt.Sprintf("%s: %v", strings.TrimSuffix(c.origin+", "+c.variant, ", "), err)
			failures = append(failures, failure)
			if i < len(candidates)-1 {
				in.say("Passing over %s", failure)
			}
		}
	}
	return Build{}, fmt.Errorf("cannot install %s; put a %s on PATH, or mend one of these:\n%s",
		in.project.Name, in.project.program, strings.Join(failures, "\n"))
}

// source is a build that an origin offers.
type source struct {
	have func(kit.Record) bool                // reports whether an installed build of the origin is this one
	fill func(dir string) (kit.Record, error) // makes it
}

// try installs a candidate, unless it is there already, and keeps it only if it passes the check.
func (in *installer) try(ctx context.Context, c candidate, better func(Build) bool) (Build, error) {
	check := func(r kit.Record, path string) (Build, error) {
		b := in.project.buildOf(in.home, r)
		b.Path = path
		os.Remove(probeFile(b)) // the user may have been given the use of a card since
		b.home = ""             // nothing is kept of a build that may be refused
		b, err := Probe(ctx, b)
		b.home = in.home
		switch {
		case err != nil:
			return b, err
		case c.gpu && !in.machine.usesGPU(b):
			return b, errNoGPU
		case better != nil && !better(b):
			return b, errNoBetter
		}
		return b, nil
	}
	// reuse passes over an installed build that no longer runs, so that it is installed afresh.
	reuse := func(matches func(kit.Record) bool) (b Build, found bool, err error) {
		for _, r := range in.home.Records() {
			if r.Origin == c.origin && matches(r) {
				b, err = check(r, in.home.Program(r))
				if err == nil || errors.Is(err, errNoGPU) || errors.Is(err, errNoBetter) {
					return b, true, err
				}
			}
		}
		return Build{}, false, nil
	}
	if b, found, err := reuse(func(r kit.Record) bool {
		return (in.Version == "" || in.Version == r.Version) && (c.variant == "" || isVariant(r.Variant, c.variant))
	}); found {
		return b, err
	}
	s, err := in.lookUp(ctx, c)
	if err != nil {
		return Build{}, err
	}
	if b, found, err := reuse(s.have); found {
		return b, err
	}
	var b Build
	var made kit.Record
	r, err := in.home.Add(c.origin, func(dir string) (_ kit.Record, err error) {
		made, err = s.fill(dir)
		made.Origin = c.origin
		return made, err
	}, func(program string) (err error) {
		b, err = check(made, program)
		return err
	})
	b.folder = r.Folder
	return b, err
}

func (in *installer) lookUp(ctx context.Context, c candidate) (source, error) {
	switch c.origin {
	case OriginRelease:
		return in.release(ctx, c.variant)
	case OriginDebian:
		return in.debian(ctx, c.variant)
	}
	return in.conda(ctx, c.variant), nil
}
