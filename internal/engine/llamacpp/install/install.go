package install

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"drayman/internal/engine/kit"
	"drayman/internal/progress"
	"drayman/internal/suggest"
)

// The routes that Options.From may name.
const (
	FromConda   = "conda"
	FromRelease = "release"
)

const latest = "latest"

// Options say what to install. Setting any of From, Version and Variant makes the request explicit:
// its build is then preferred to the one on PATH.
type Options struct {
	DataDir  string
	From     string // empty chooses; with a Version or a Variant it means FromRelease
	Version  string // such as "b9222"; "latest" looks for a newer one; empty keeps what is installed
	Variant  string // "cpu", "cuda", "cuda-13", "vulkan", "rocm", ...
	Progress progress.Reporter
	Log      io.Writer // a line for each step
}

func (o Options) checked() (Options, error) {
	o.From, o.Version, o.Variant = strings.ToLower(o.From), strings.ToLower(o.Version), strings.ToLower(o.Variant)
	if o.From == OriginConda {
		o.From = FromConda
	}
	if o.From != "" && o.From != FromConda && o.From != FromRelease {
		return o, fmt.Errorf("cannot install from %q: choose conda or release%s", o.From, suggest.Hint(o.From, []string{FromConda, FromRelease}))
	}
	if plain := regexp.MustCompile(`^([a-z0-9][a-z0-9._-]{0,40})?$`); !plain.MatchString(o.Version) || !plain.MatchString(o.Variant) {
		return o, errors.New("a version is written like b9222 or latest, and a variant like cpu, cuda or vulkan")
	}
	o.Version = tag(o.Version)
	if o.Version != "" || o.Variant != "" {
		o.From = cmp.Or(o.From, FromRelease)
	}
	if o.Progress == nil {
		o.Progress = progress.Discard
	}
	if o.Log == nil {
		o.Log = io.Discard
	}
	return o, nil
}

// tag spells a build number, or a stable version such as 0.4.1, as llama.cpp's releases do.
func tag(version string) string {
	switch {
	case version == "" || strings.Trim(version, "0123456789.") != "":
		return version
	case strings.Contains(version, "."):
		return "v" + version
	}
	return "b" + version
}

type installer struct {
	Options
	home kit.Home
}

// Install makes sure that a build is there, and returns the one that Find now gives. What is
// already there is not fetched again. It waits for another install into the same data folder.
func Install(ctx context.Context, o Options) (Build, error) {
	o, err := o.checked()
	if err != nil {
		return Build{}, err
	}
	if b, err := Find(o.DataDir, ""); err == nil && o.From == "" {
		return b, nil // before the lock, so that a read-only data folder will do
	}
	in := installer{o, homeIn(o.DataDir)}
	unlock, err := in.home.Lock(ctx, o.Progress)
	if err != nil {
		return Build{}, err
	}
	defer unlock()
	if o.From == "" {
		return in.automatic(ctx)
	}
	r, err := in.explicit(ctx)
	if err != nil {
		return Build{}, err
	}
	return buildOf(in.home, r), kit.WriteJSON(in.home.Join(chosenFile), choice{format, r.Folder})
}

func (in installer) automatic(ctx context.Context) (Build, error) {
	if b, err := Find(in.DataDir, ""); err == nil {
		return b, nil // the install that held the lock did it
	}
	r, condaErr := in.conda(ctx)
	if condaErr == nil {
		return buildOf(in.home, r), nil
	}
	if ctx.Err() != nil {
		return Build{}, ctx.Err()
	}
	fmt.Fprintf(in.Log, "%v\nTrying llama.cpp's own release instead.\n", condaErr)
	r, err := in.release(ctx)
	if err != nil {
		return Build{}, fmt.Errorf("cannot install llama.cpp; put a llama-server on PATH, or mend one of these:\n"+
			"conda-forge: %w\nrelease: %w", condaErr, err)
	}
	return buildOf(in.home, r), nil
}

func (in installer) explicit(ctx context.Context) (kit.Record, error) {
	origin, route := OriginRelease, in.release
	if in.From == FromConda {
		origin, route = OriginConda, in.conda
	}
	if r, ok := in.installed(origin, in.Version); ok {
		return r, nil
	}
	return route(ctx)
}

// installed finds a build of the wanted variant. An empty version is any.
func (in installer) installed(origin, version string) (kit.Record, bool) {
	variant := in.Variant
	if origin == OriginRelease {
		variant = cmp.Or(variant, plainVariant)
	}
	for _, r := range in.home.Records() {
		if r.Origin == origin && (version == "" || r.Version == version) && (variant == "" || isVariant(r.Variant, variant)) {
			return r, true
		}
	}
	return kit.Record{}, false
}

// isVariant reports whether full, such as cuda-12.8, is what wanted asks for: cuda, cuda-12 or cuda-12.8.
func isVariant(full, wanted string) bool {
	return full == wanted || strings.HasPrefix(full, wanted+"-") || strings.HasPrefix(full, wanted+".")
}

// add has fill make a build, and records it only if it runs.
func (in installer) add(ctx context.Context, origin string, fill func(dir string) (kit.Record, error)) (kit.Record, error) {
	return in.home.Add(origin, fill, func(program string) error {
		_, err := run(ctx, program, "--version")
		return err
	})
}
