package install

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strings"

	"drayman/internal/engine/kit"
)

// Install makes sure that a good build is there, and returns the one that Find now gives. The current build is kept
// if the user named it, if it wastes neither the CPU nor the GPU, or if no better one can be had. What is already
// there is not fetched again. It waits for another install into the same data folder.
func (p *Project) Install(ctx context.Context, o Options) (Build, error) {
	if o.names() {
		return p.locked(ctx, o, (*installer).installNamed)
	}
	// A search that ended on a build from elsewhere installed nothing, as when the network was down. It is worth another try.
	return p.improve(ctx, o, func(c choice, b Build) bool { return c.Folder == b.folder })
}

// improve replaces a current build that wastes the machine. stays says whether one that an earlier search could not
// improve on is left alone.
func (p *Project) improve(ctx context.Context, o Options, stays func(choice, Build) bool) (Build, error) {
	keep := func() (Build, bool) {
		h, m := p.home(o.DataDir), thisMachine()
		b, w := p.assess(ctx, h, m)
		c := readChoice(h)
		return b, w == 0 || w != wastesAll && (c.named(b) || c.Settled == m.settled(b) && stays(c, b))
	}
	if b, ok := keep(); ok {
		return b, nil // before the lock, so that a read-only data folder will do
	}
	return p.locked(ctx, o, func(in *installer, ctx context.Context) (Build, error) {
		if b, ok := keep(); ok {
			return b, nil // the install that held the lock did it
		}
		return in.installFastest(ctx)
	})
}

// Upgrade moves to the newest build of the fastest kind that works, and returns the current one. It never moves to
// one that is slower, or as fast and older. Of the options it reads no From, Version or Variant.
func (p *Project) Upgrade(ctx context.Context, o Options) (Build, error) {
	return p.locked(ctx, Options{DataDir: o.DataDir, Version: latest, Progress: o.Progress, Log: o.Log}, (*installer).upgrade)
}

// Back makes the previous build the current one, and the other way round. It counts as named by the user.
func (p *Project) Back(ctx context.Context, o Options) (Build, error) {
	return p.locked(ctx, o, func(in *installer, ctx context.Context) (Build, error) {
		b, ok := p.previous(in.home)
		if !ok {
			return b, fmt.Errorf("%s has no previous build to go back to; `drayman engine install %[1]s --version BUILD` gets an older one", p.Name)
		}
		if _, err := Probe(ctx, b); err != nil {
			return b, fmt.Errorf("cannot go back: %w", err)
		}
		return in.choose(b, choice{Variant: readChoice(in.home).Variant})
	})
}

// assess probes the current build.
func (p *Project) assess(ctx context.Context, h kit.Home, m machine) (Build, waste) {
	builds := p.list(h)
	if len(builds) == 0 {
		return Build{}, wastesAll
	}
	b, err := Probe(ctx, builds[0])
	if err != nil {
		return b, wastesAll
	}
	return b, m.waste(b)
}

// locked runs one change of the engine's folder.
func (p *Project) locked(ctx context.Context, o Options, change func(*installer, context.Context) (Build, error)) (Build, error) {
	o, err := o.checked()
	if err != nil {
		return Build{}, err
	}
	in := newInstaller(ctx, p, o)
	unlock, err := in.home.Lock(ctx, o.Progress)
	if err != nil {
		return Build{}, err
	}
	defer unlock()
	in.current, in.waste = p.assess(ctx, in.home, in.machine)
	b, err := change(in, ctx)
	if ctx.Err() != nil {
		return Build{}, ctx.Err()
	}
	if err == nil {
		in.removeDownloads() // after a failure they stay, for the next try
	}
	return b, err
}

func (in *installer) installFastest(ctx context.Context) (Build, error) {
	if in.current.Path != "" {
		in.say("%s %s, so drayman looks for a better build.", in.current.Path, in.waste)
	}
	b, err := in.search(ctx, in.worthTrying(in.machine.candidates()), func(b Build) bool { return in.machine.waste(b) < in.waste })
	switch {
	case err == nil:
		return in.choose(b, choice{Automatic: true})
	case ctx.Err() != nil || in.waste == wastesAll:
		return b, err
	}
	in.say("No better build can be had, so that one stays.")
	c := readChoice(in.home)
	c.Settled = in.machine.settled(in.current)
	return in.current, c.write(in.home)
}

func (in *installer) installNamed(ctx context.Context) (Build, error) {
	// A search would fetch again the builds for the GPU that it has refused before.
	same := in.Variant == "" && in.current.Origin == in.From && (in.Version == "" || in.Version == in.current.Version)
	b := in.current
	if !same || in.waste == wastesAll {
		var err error
		b, err = in.search(ctx, in.narrowed(), nil)
		if err != nil {
			return b, err
		}
	}
	return in.choose(b, choice{Variant: in.Variant})
}

func (in *installer) upgrade(ctx context.Context) (Build, error) {
	c := readChoice(in.home)
	if c.named(in.current) {
		in.Variant = c.Variant
	}
	b, err := in.search(ctx, in.worthTrying(in.narrowed()), func(b Build) bool {
		w := in.machine.waste(b)
		newer := b.Path != in.current.Path && !older(b.Version, in.current.Version) &&
			(b.Version != in.current.Version || b.Origin == OriginDebian && in.current.Origin == OriginDebian) // then it has newer libraries
		// A download that failed once must not keep an NVIDIA card on Vulkan until the next release.
		faster := onCUDA(b) && !onCUDA(in.current) && !older(b.Version, in.current.Version)
		return w < in.waste || w == in.waste && (newer || faster)
	})
	if errors.Is(err, errNoBetter) {
		in.say("No newer or faster build of %s was found.", in.project.Name)
		return in.current, nil
	} else if err != nil {
		return b, err
	}
	return in.choose(b, choice{Automatic: in.Variant == "", Variant: in.Variant})
}

// choose makes a build the current one.
func (in *installer) choose(b Build, c choice) (Build, error) {
	c.Folder, c.Previous = b.folder, in.current.folder
	if b.folder == in.current.folder {
		c.Previous = readChoice(in.home).Previous
	} else if in.current.Path != "" {
		in.say("Workers that run now keep their build until they are unloaded. To return to %s, run `drayman engine upgrade %s --back`.",
			strings.Join(strings.Fields(in.current.Origin+" "+cmp.Or(in.current.Version, in.current.Path)+" "+in.current.Variant), " "), in.project.Name)
	}
	if path, err := exec.LookPath(in.project.program); err == nil {
		c.Passed = stamp(path)
	}
	c.Settled, b.Role = in.machine.settled(b), RoleCurrent
	return b, c.write(in.home)
}
