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

// Install makes sure that a good build is installed, and returns the one that Find now gives. The current build is
// kept if the user named it, if it makes full use of the CPU and the GPU, or if no better one is available. Nothing is
// downloaded twice. It waits for any other install into the same data folder.
func (p *Project) Install(ctx context.Context, o Options) (Build, error) {
	if o.names() {
		return p.locked(ctx, o, (*installer).installNamed)
	}
	// Repeat an earlier search if it ended without choosing this build, since the network may have been down.
	return p.improve(ctx, o, func(c choice, b Build) bool { return c.Folder == b.folder })
}

// improve replaces the current build if it does not use all of the machine's hardware. If an earlier search found
// nothing better, stays decides whether to keep the build without searching again.
func (p *Project) improve(ctx context.Context, o Options, stays func(choice, Build) bool) (Build, error) {
	keep := func() (Build, bool) {
		h, m := p.home(o.DataDir), thisMachine()
		b, w := p.assess(ctx, h, m)
		c := readChoice(h)
		return b, w == 0 || w != wastesAll && (c.named(b) || c.Settled == m.settled(b) && stays(c, b))
	}
	if b, ok := keep(); ok {
		return b, nil // checked before locking, so that a read-only data folder works
	}
	return p.locked(ctx, o, func(in *installer, ctx context.Context) (Build, error) {
		if b, ok := keep(); ok {
			return b, nil // the install that held the lock did it
		}
		return in.installFastest(ctx)
	})
}

// Upgrade switches to the newest build of the fastest kind that works, and returns the current build. It never
// switches to one that is slower, or equally fast but older. It ignores From, Version and Variant.
func (p *Project) Upgrade(ctx context.Context, o Options) (Build, error) {
	return p.locked(ctx, Options{DataDir: o.DataDir, Version: latest, Progress: o.Progress, Log: o.Log}, (*installer).upgrade)
}

// Back swaps the current and the previous build. The result counts as the user's own choice.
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

// locked calls change while holding the lock of the engine's folder.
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
	// Skip the search if the current build matches, since a search would download the rejected GPU builds again.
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
