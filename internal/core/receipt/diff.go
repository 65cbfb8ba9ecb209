package receipt

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"drayman/internal/text/phrase"
	"drayman/internal/text/size"
)

// The kinds of change. All but NotCompared are drift.
const (
	Changed = "changed"
	Added   = "added"
	Removed = "removed"
	// Unverified could not be read, on one side at least, and so is not shown to be the same.
	Unverified = "unverified"
	// NotCompared is in the nature of the receipts: an older format lacks it, or it is loaded on demand.
	NotCompared = "not_compared"
)

// Change is one difference between two receipts.
type Change struct {
	Kind string `json:"kind"`
	// Area is an artifact's role, or "flag", "environment", "reported", "engine", "launch", "memory", "markers", "hardware" or "capture".
	Area string `json:"area"`
	Name string `json:"name"`
	Was  string `json:"was,omitempty"`
	Now  string `json:"now,omitempty"`
	Why  string `json:"why,omitempty"` // of NotCompared
}

// Drifts reports whether the change fails a comparison.
func (c Change) Drifts() bool { return c.Kind != NotCompared }

func (c Change) String() string {
	name := c.Name
	switch {
	case c.Name == TemplateName:
		name = "chat template"
	case c.Name == c.Area, c.Name == "flags", c.Name == "configured command", c.Name == "reported settings":
	case c.Area == "flag", c.Area == "environment", c.Area == "reported", c.Area == Library, c.Area == Source:
		name = c.Area + " " + strings.TrimPrefix(name, "lib/")
	}
	switch c.Kind {
	case Added:
		return strings.TrimSuffix(name+" was added: "+c.Now, ": ")
	case Removed:
		return strings.TrimSuffix(name+" is gone; it was "+c.Was, "; it was ")
	case Unverified:
		return fmt.Sprintf("%s cannot be verified: before, %s; now, %s", name, c.Was, c.Now)
	case NotCompared:
		return "not compared: " + name + " (" + c.Why + ")"
	}
	return fmt.Sprintf("%s changed from %s to %s", name, cmp.Or(c.Was, "no value"), cmp.Or(c.Now, "no value"))
}

// Drift returns the changes that fail a comparison.
func Drift(changes []Change) []Change {
	return slices.DeleteFunc(slices.Clone(changes), func(c Change) bool { return !c.Drifts() })
}

// Diff says what differs, drift first. It ignores what always varies: pids, times, ports, paths and usage.
func Diff(was, now *Receipt) []Change {
	d := &differ{was: was, now: now}
	if was.Unstable != "" || now.Unstable != "" {
		d.add(Change{Kind: Unverified, Area: "capture", Name: "the capture", Was: cmp.Or(was.Unstable, "steady"), Now: cmp.Or(now.Unstable, "steady")})
	}
	d.artifacts()
	d.launch()
	d.identity()
	d.memory()
	slices.SortStableFunc(d.changes, func(a, b Change) int { return cmp.Compare(a.rank(), b.rank()) })
	return d.changes
}

func (c Change) rank() int {
	return slices.Index([]string{Unverified, NotCompared}, c.Kind)
}

type differ struct {
	was, now *Receipt
	changes  []Change
}

func (d *differ) add(c Change) { d.changes = append(d.changes, c) }

func (d *differ) skip(area, name, why string) {
	d.add(Change{Kind: NotCompared, Area: area, Name: name, Why: why})
}

// bothRan reports whether what only a running process has can be compared.
func (d *differ) bothRan() bool { return !d.was.Planned() && !d.now.Planned() }

// unstartedContainer reports whether one receipt is of a container, and the other of a command that has not made one yet.
func (d *differ) unstartedContainer() bool {
	return !d.bothRan() && d.was.Subject.ContainerID+d.now.Subject.ContainerID != ""
}

// narrower reports whether a receipt is of a format that holds less than the other's.
func narrower(r, other *Receipt) bool {
	return r.Subject.Imported != "" && other.Subject.Imported == ""
}

// compare notes a difference between two facts, by the text that format gives them.
func compare[T any](d *differ, area, name string, was, now Fact[T], format func(T) string) {
	c := Change{Area: area, Name: name, Was: was.Text(format), Now: now.Text(format)}
	switch {
	case was.status == unknown && now.status == unknown:
		d.skip(area, name, now.reason)
	case was.status == unknown && narrower(d.was, d.now):
		d.skip(area, name, was.reason)
	case was.status == unknown || now.status == unknown:
		c.Kind = Unverified
		d.add(c)
	case c.Was != c.Now:
		c.Kind = Changed
		d.add(c)
	}
}

// compareIfBoth is for a fact that only some kinds of subject have.
func compareIfBoth[T any](d *differ, area, name string, was, now Fact[T], format func(T) string) {
	if !was.IsZero() && !now.IsZero() {
		compare(d, area, name, was, now, format)
	}
}

func asIs[T any](v T) string { return fmt.Sprint(v) }

func list(words []string) string { return cmp.Or(strings.Join(words, " "), "none") }

// exactly keeps two sizes apart that would be written alike.
func exactly(n int64) string {
	if n%size.GiB == 0 || n < size.GiB && n%size.MiB == 0 {
		return size.Format(n)
	}
	return fmt.Sprintf("%d bytes", n)
}

func (d *differ) identity() {
	was, now := d.was.Identity, d.now.Identity
	if !d.unstartedContainer() {
		compare(d, PatchFile, "declared patch", patchFact(d.was), patchFact(d.now), asIs)
	}
	if !d.bothRan() {
		return
	}
	if was.Engine != "" && now.Engine != "" {
		compare(d, "engine", "engine", Known(was.Engine), Known(now.Engine), asIs)
	}
	if alive(was.State) != alive(now.State) {
		d.add(Change{Kind: Changed, Area: "engine", Name: "state", Was: was.State, Now: now.State})
	}
	compareIfBoth(d, "engine", "image", was.Image, now.Image, asIs)
	compareIfBoth(d, Weights, "model revision", was.Revision, now.Revision, asIs)
	// A frozen worker is not asked for its version. Its files tell more than that would.
	if was.Version.status == known && now.Version.status == known {
		compare(d, "engine", "engine version", was.Version, now.Version, asIs)
	}
	compareIfBoth(d, "engine", "engine's vector instructions", was.Vector, now.Vector, list)
	// Markers follow from files and flags, which are compared. Some are known only while the engine can be asked.
	if reason := cmp.Or(d.now.Markers.reason, d.was.Markers.reason); reason != "" {
		d.skip("markers", "reasoning markers", reason)
	} else {
		compare(d, "markers", "reasoning markers", d.was.Markers, d.now.Markers, func(m Markers) string { return fmt.Sprint(m.Start, " ", m.End) })
	}
	compareIfBoth(d, "hardware", "processor's vector instructions", d.was.Resources.Vector, d.now.Resources.Vector, list)
	compareIfBoth(d, "hardware", "GPUs", d.was.Resources.GPUs, d.now.Resources.GPUs, func(gpus []GPU) string {
		var names []string
		for _, gpu := range gpus {
			names = append(names, gpu.Name)
		}
		return cmp.Or(strings.Join(names, ", "), "none")
	})
}

func alive(state string) bool {
	return slices.Contains([]string{Running, Loading, Frozen, Remote, "paused"}, state)
}

// patchFact leaves out the base file's hash, which labels do not carry.
func patchFact(r *Receipt) Fact[string] {
	if r.Patch == nil {
		return Fact[string]{}
	}
	return Known(strings.Join(strings.Fields(r.Patch.SHA256+" "+r.Patch.Upstream+" "+r.Patch.BaseImage), " "))
}

func (d *differ) memory() {
	was, now := d.was.Containment, d.now.Containment
	if !d.unstartedContainer() {
		compareIfBoth(d, "memory", "requested memory limit", was.Requested, now.Requested, exactly)
	}
	if d.bothRan() {
		if was.Requested.status == known && now.Requested.status == known && d.was.Subject.Kind == OfContainer && d.now.Subject.Kind == OfContainer {
			compareIfBoth(d, "memory", "requested limit of RAM plus swap", was.RequestedTotal, now.RequestedTotal, exactly)
		}
		if now.Requested.status == known && was.Limit.status == unknown && now.Limit.status == unknown { // it was asked for, and is not shown to hold
			d.add(Change{Kind: Unverified, Area: "memory", Name: "effective memory limit", Was: was.Limit.String(), Now: now.Limit.String()})
		} else {
			compareIfBoth(d, "memory", "effective memory limit", was.Limit, now.Limit, exactly)
		}
		compareIfBoth(d, "memory", "effective swap limit", was.SwapLimit, now.SwapLimit, exactly)
	}
}

func (d *differ) launch() {
	was, now := d.was.Launch, d.now.Launch
	before := len(d.changes)
	d.settings("flag", "flags", was.Flags, now.Flags)
	if was.Flags.IsZero() || now.Flags.IsZero() || len(d.changes) == before {
		d.settings("flag", "configured command", was.Configured, now.Configured)
	}
	if now.Flags.IsZero() && !now.Configured.IsZero() && was.Configured.IsZero() && !d.now.blind() {
		d.add(Change{Kind: Unverified, Area: "flag", Name: "flags", Was: "read from the engine itself", Now: "up to a script that has not run"})
	}
	named := len(d.changes) > before
	d.settings("environment", "environment", was.Environment, now.Environment)
	d.settings("reported", "reported settings", was.Reported, now.Reported)

	// Where both have flags, those have already said this.
	if d.bothRan() && (was.Flags.IsZero() || now.Flags.IsZero()) {
		compare(d, "launch", "reasoning parser", was.ReasoningParser, now.ReasoningParser, asIs)
		compare(d, "launch", "speculative tokens", was.SpeculativeTokens, now.SpeculativeTokens, asIs)
	}
	if !was.MountSet.IsZero() && !now.MountSet.IsZero() {
		was.Mounts, now.Mounts = was.MountSet, now.MountSet
	}
	compareIfBoth(d, "launch", "mounts' hash", was.Mounts, now.Mounts, asIs)
	// A bare process's command holds its port and its paths.
	if d.was.Subject.Kind != OfContainer || d.now.Subject.Kind != OfContainer {
		if (d.was.Subject.Imported != "" || d.now.Subject.Imported != "") && was.Command != now.Command {
			d.add(Change{Kind: Unverified, Area: "launch", Name: "the command, of which one receipt has only a hash that covers ports and paths too,",
				Was: was.Command.String(), Now: now.Command.String()})
		}
		return
	}
	if !named {
		compare(d, "launch", "command's hash", was.Command, now.Command, asIs)
	}
	compare(d, "launch", "entrypoint's hash", was.Entrypoint, now.Entrypoint, asIs)
}

// settings compares by name. The order of one name's values counts, since the last may win.
func (d *differ) settings(area, name string, was, now Fact[[]Setting]) {
	if was.status != known || now.status != known {
		compareIfBoth(d, area, name, was, now, func([]Setting) string { return "known" })
		return
	}
	before, after := byName(was.value), byName(now.value)
	all := maps.Clone(before)
	maps.Copy(all, after)
	for _, name := range slices.Sorted(maps.Keys(all)) {
		c := Change{Kind: Changed, Area: area, Name: name, Was: strings.Join(before[name], ", then "), Now: strings.Join(after[name], ", then ")}
		switch {
		case before[name] == nil:
			c.Kind = Added
		case after[name] == nil:
			c.Kind = Removed
		case slices.Equal(before[name], after[name]):
			continue
		case d.now.blind() && strings.HasPrefix(c.Was, "<"), d.was.blind() && strings.HasPrefix(c.Now, "<"): // it could not tell that this is a file
			continue
		}
		d.add(c)
	}
}

func byName(settings []Setting) map[string][]string {
	values := map[string][]string{}
	for _, s := range settings {
		// A flag that is given twice alike means what it does once.
		values[s.Name] = slices.Compact(append(values[s.Name], s.Value))
	}
	return values
}

func (d *differ) artifacts() {
	gone, come := d.pair(d.was.Artifacts, d.now.Artifacts, func(a Artifact) string { return a.Name })
	// What is left of a model's files may have been renamed, or replaced by another. Code is known by its name.
	byRole := func(a Artifact) string {
		if a.Role == Library || a.Role == Source || a.Role == PatchFile || a.Role == Program {
			return a.Name
		}
		return a.Role
	}
	gone, come = d.pair(gone, come, func(a Artifact) string { return byRole(a) + " " + a.SHA256 })
	gone, come = d.pair(gone, come, byRole)
	d.unpaired(gone, d.was, d.now, func(a Artifact) Change { return Change{Kind: Removed, Was: a.content(), Now: "not listed"} })
	d.unpaired(come, d.now, d.was, func(a Artifact) Change { return Change{Kind: Added, Was: "not listed", Now: a.content()} })
}

// pair compares the artifacts that have the same key, and returns the rest.
func (d *differ) pair(was, now []Artifact, key func(Artifact) string) (gone, come []Artifact) {
	waiting := map[string][]int{}
	for i, a := range now {
		waiting[key(a)] = append(waiting[key(a)], i)
	}
	paired := make([]bool, len(now))
	for _, a := range was {
		candidates := waiting[key(a)]
		if len(candidates) == 0 {
			gone = append(gone, a)
			continue
		}
		b := now[candidates[0]]
		paired[candidates[0]], waiting[key(a)] = true, candidates[1:]
		c := Change{Kind: Changed, Area: b.Role, Name: b.Name, Was: a.content(), Now: b.content()}
		if a.Name != b.Name {
			c.Was = a.Name + ", " + c.Was
		}
		switch {
		case a.SHA256 == "" || b.SHA256 == "":
			c.Kind = Unverified
		case a.SHA256 != b.SHA256:
		case d.putBack(a, b):
			c.Kind, c.Now = Unverified, "the same, but written after the process started, which may have read something else"
		default:
			continue
		}
		d.add(c)
	}
	for i, a := range now {
		if !paired[i] {
			come = append(come, a)
		}
	}
	return gone, come
}

// putBack reports whether a file is as expected only since after the start, as when an edit is undone without a
// restart. That is no news of one that every start writes, nor if the earlier receipt is of this very run.
func (d *differ) putBack(was, now Artifact) bool {
	before, known := d.was.Identity.StartedAt.Get()
	sameRun := known && before.Sub(d.now.Identity.StartedAt.value).Abs() < startJitter
	return now.SinceStart == Modified && was.SinceStart != Modified && !now.OnDemand && !sameRun && d.was.Subject.Imported == ""
}

// startJitter is how far two readings of one process's start may be apart.
const startJitter = 50 * time.Millisecond

// unpaired notes the artifacts that are in one receipt and not in the other.
func (d *differ) unpaired(artifacts []Artifact, in, other *Receipt, change func(Artifact) Change) {
	var onDemand, unlisted []string
	blind := other.blind()
	for _, a := range artifacts {
		c := change(a)
		c.Area, c.Name = a.Role, a.Name
		switch {
		case a.SHA256 == "":
			c.Kind = Unverified
			if a.Name == AllFiles {
				c.Was, c.Now = strings.Replace(c.Was, "not listed", "known", 1), strings.Replace(c.Now, "not listed", "known", 1)
			}
			d.add(c)
		case blind: // one line has said so
		case other == d.was && other.Planned() && other.Launch.Flags.IsZero(): // it is of a script that had not run
			unlisted = append(unlisted, a.Name)
		case a.OnDemand, other.Planned() && !in.Planned() && a.Role == Library:
			onDemand = append(onDemand, a.Name)
		case narrower(other, in):
			unlisted = append(unlisted, a.Name)
		case c.Kind == Added:
			c.Was = ""
			d.add(c)
		default:
			c.Now = ""
			d.add(c)
		}
	}
	if len(onDemand) > 0 {
		d.skip("capture", some(onDemand), "loaded on demand, and in only one of the receipts")
	}
	if len(unlisted) > 0 && in == d.now {
		d.skip("capture", some(unlisted), "the expected receipt lists only some files")
	} else if len(unlisted) > 0 {
		d.add(Change{Kind: Unverified, Area: "capture", Name: some(unlisted), Was: "hashed", Now: "not listed"})
	}
}

// AllFiles is the name of the one artifact of a subject whose files cannot be listed.
const AllFiles = "files"

func (r *Receipt) blind() bool {
	_, found := r.Artifact(AllFiles)
	return found
}

func (a Artifact) content() string {
	if a.SHA256 == "" {
		return "unknown (" + a.Unknown + ")"
	}
	return fmt.Sprintf("sha256:%.12s (%s)", a.SHA256, size.Format(a.Bytes))
}

// Trend says how the host's counters moved between two captures of one boot, or returns "".
func Trend(was, now *Receipt) string {
	before, after := was.Resources.Counters.value, now.Resources.Counters.value
	span := now.CapturedAt.Sub(was.CapturedAt).Round(time.Second)
	if before == nil || after == nil || span <= 0 {
		return ""
	}
	in, out, kills := after["pswpin"]-before["pswpin"], after["pswpout"]-before["pswpout"], after["oom_kill"]-before["oom_kill"]
	if min(in, out, kills) < 0 || in+out+kills == 0 {
		return ""
	}
	return fmt.Sprintf("In the %s between the captures, if they are of one host and boot, it swapped %d pages in and %d out, and had %s.",
		span, in, out, phrase.Count(kills, "OOM kill"))
}
