package install

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"

	"drayman/internal/text/progress"
	"drayman/internal/text/suggest"
)

// Routes are what Options.From may name, in the order in which they are tried.
var Routes = []string{OriginRelease, OriginDebian, "conda"}

const latest = "latest"

// Options say what to install. Setting any of From, Version and Variant asks for a specific build, which is then used
// even if it is slow, and takes precedence over the one on PATH.
type Options struct {
	DataDir  string
	From     string // one of Routes; empty tries all, or for a Version means the release
	Version  string // such as "b9222"; "latest" looks for a newer one; empty keeps what is installed
	Variant  string // "cpu", "cuda", "cuda-13", "vulkan", "rocm", ...; empty takes the fastest that works
	Progress progress.Reporter
	Log      io.Writer // a line for each step
}

func (o Options) names() bool { return o.From != "" || o.Version != "" || o.Variant != "" }

// checked returns the options in their usual spelling, with From as an origin.
func (o Options) checked() (Options, error) {
	o.From, o.Version, o.Variant = strings.ToLower(o.From), strings.ToLower(o.Version), strings.ToLower(o.Variant)
	switch o.From {
	case "conda":
		o.From = OriginConda
	case "", OriginRelease, OriginDebian, OriginConda:
	default:
		return o, fmt.Errorf("cannot install from %q: choose release, debian or conda%s", o.From, suggest.Hint(o.From, Routes))
	}
	if plain := regexp.MustCompile(`^([a-z0-9][a-z0-9._-]{0,40})?$`); !plain.MatchString(o.Version) || !plain.MatchString(o.Variant) {
		return o, errors.New("a version is written like b9222 or latest, and a variant like cpu, cuda or vulkan")
	}
	o.Version = tag(o.Version)
	if o.Version != "" && o.Version != latest {
		o.From = cmp.Or(o.From, OriginRelease)
	}
	if o.Progress == nil {
		o.Progress = progress.Discard
	}
	if o.Log == nil {
		o.Log = io.Discard
	}
	return o, nil
}

// tag spells a build number, or a stable version such as 0.4.1, as the projects' releases do.
func tag(version string) string {
	switch {
	case version == "" || strings.Trim(version, "0123456789.") != "":
		return version
	case strings.Contains(version, "."):
		return "v" + version
	}
	return "b" + version
}

// older reports whether version a is known to come before b. A build number and a stable version cannot be compared.
func older(a, b string) bool {
	if a == "" || b == "" || a[0] != b[0] {
		return false
	}
	as, bs := strings.Split(a[1:], "."), strings.Split(b[1:], ".")
	for i := range min(len(as), len(bs)) {
		x, errA := strconv.Atoi(as[i])
		y, errB := strconv.Atoi(bs[i])
		if errA != nil || errB != nil {
			return false // a commit
		}
		if x != y {
			return x < y
		}
	}
	return len(as) < len(bs)
}

// isVariant reports whether full, such as cuda-12.8, is what wanted asks for: cuda, cuda-12 or cuda-12.8.
func isVariant(full, wanted string) bool {
	return full == wanted || strings.HasPrefix(full, wanted+"-") || strings.HasPrefix(full, wanted+".")
}
