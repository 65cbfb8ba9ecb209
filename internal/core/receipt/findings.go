package receipt

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"drayman/internal/text/phrase"
	"drayman/internal/text/size"
)

// Level is how much a finding matters.
type Level string

// The levels, worst first.
const (
	Critical Level = "critical"
	Warning  Level = "warning"
	Unsure   Level = "unknown"
	Fine     Level = "ok"
	Note     Level = "note"
)

// Finding is one thing that a receipt shows. Its code is stable, and its text is for people.
type Finding struct {
	Level Level  `json:"level"`
	Code  string `json:"code"`
	Text  string `json:"text"`
}

// Thresholds of warnings.
const (
	nearLimit    = 95 // percent of the limit in use
	scarceMemory = 10 // percent of the host's RAM available
	heavySwap    = 25 // percent of the host's swap used
	stalling     = 1  // percent of the last ten seconds spent waiting for memory
)

// Findings reads a receipt, worst first.
func Findings(r *Receipt) []Finding {
	f := &finder{Receipt: r}
	for _, look := range []func(){f.stability, f.oom, f.containment, f.patch, f.parity, f.state, f.files, f.vector, f.host, f.reasoning} {
		look()
	}
	f.add(Note, "scope", "A receipt says nothing about the quality of answers. Trends need two captures.")
	order := []Level{Critical, Warning, Unsure, Fine, Note}
	slices.SortStableFunc(f.found, func(a, b Finding) int { return slices.Index(order, a.Level) - slices.Index(order, b.Level) })
	return f.found
}

type finder struct {
	*Receipt
	found []Finding
}

func (f *finder) add(level Level, code, format string, args ...any) {
	f.found = append(f.found, Finding{level, code, fmt.Sprintf(format, args...)})
}

func (f *finder) stability() {
	if f.Unstable != "" {
		f.add(Critical, "restarted", "This receipt may mix two runs: %s. Inspect it again.", f.Unstable)
	}
}

func (f *finder) oom() {
	c := f.Containment
	events := c.Events.value
	switch kills := events["oom_kill"]; {
	case c.OOMKilled.value:
		f.add(Critical, "oom_killed", "OOM-killed: the kernel ended it for lack of memory. Raise its limit, or lower its context or slots.")
	case kills > 0 && c.Shared:
		f.add(Warning, "oom_killed", "The cgroup that it shares with other processes has had %s.", phrase.Count(kills, "OOM kill"))
	case kills > 0:
		f.add(Critical, "oom_killed", "OOM-killed: its cgroup has had %s. Raise its limit, or lower its context or slots.", phrase.Count(kills, "OOM kill"))
	case !c.Shared && events["oom"]+events["max"]+events["high"] > 0:
		f.add(Warning, "at_limit", "It has run into its memory limit %s, which makes it drop cached files or wait.",
			phrase.Count(max(events["oom"], events["max"], events["high"]), "time"))
	}
	if swapped := c.Swapped.value; swapped >= size.MiB {
		f.add(Warning, "swapping", "Swapping: %s of its memory is in swap, and is slow to reach.", size.Format(swapped))
	}
}

func (f *finder) containment() {
	c := f.Containment
	limit, limited := c.Limit.Get()
	problem := c.Problem()
	unread := c.Limit.status == unknown || holds(c.Limit, c.Requested.value) && c.SwapLimit.status == unknown
	if problem != "" && c.Unenforced != "" {
		problem += ", because " + c.Unenforced
	}
	switch {
	case f.Planned() && c.Unenforced != "":
		f.add(Warning, "not_contained", "It would be uncontained, in spite of its `memory_limit`: %s.", c.Unenforced)
	case f.Planned():
		f.add(Note, "planned_limit", "Its memory limit would be %s.", c.Requested.Text(size.Format))
	case problem != "" && unread && !alive(f.Identity.State):
		f.add(Unsure, "containment_unknown", "Containment is not shown: %s.", problem)
	case problem != "" && unread:
		f.add(Critical, "not_contained", "Not shown to be contained: %s.", problem)
	case problem != "":
		f.add(Critical, "not_contained", "Not contained: %s.", problem)
	case c.Limit.IsUnlimited():
		f.add(Warning, "not_contained", "Not contained: it has no memory limit, and can take all of the host's.%s", f.howToContain())
	case !limited:
		f.add(Unsure, "containment_unknown", "Containment is unknown: %s.", cmp.Or(c.Limit.reason, "no limit was read"))
	case c.Shared:
		f.add(Warning, "not_contained", "Not contained on its own: it shares a limit of %s with other processes.%s", size.Format(limit), f.howToContain())
	case percent(c.Current.value, limit) >= nearLimit:
		f.add(Warning, "near_limit", "Contained, and nearly full: %s.", c.summary())
	default:
		f.add(Fine, "contained", "Contained: %s.", c.summary())
	}
}

func (f *finder) howToContain() string {
	switch {
	case f.Subject.ContainerID != "":
		return " Run it with --memory."
	case f.Containment.Requested.IsZero(): // drayman did not start it
		return ""
	}
	return map[string]string{OfModel: " Give the model a `memory_limit`.", OfContainer: " Run it with --memory."}[f.Subject.Kind]
}

func (c Containment) summary() string {
	limit := c.Limit.value
	parts := []string{size.Format(limit) + " limit", "swap " + c.SwapLimit.Text(size.Format)}
	if swap, ok := c.SwapLimit.Get(); ok {
		parts[1] = swapWords(swap)
	}
	share := func(used Fact[int64], words, name string) string {
		if used.status != known {
			return name + " unknown"
		}
		return fmt.Sprintf("%d%% %s", percent(used.value, limit), words)
	}
	parts = append(parts, share(c.Current, "in use", "use"), share(c.Peak, "at peak", "peak"))
	if events, ok := c.Events.Get(); !ok {
		parts = append(parts, "OOM events unknown")
	} else if events["oom"]+events["oom_kill"]+events["oom_group_kill"] == 0 && !c.OOMKilled.value {
		parts = append(parts, "no OOM events")
	}
	return strings.Join(parts, ", ")
}

func (f *finder) patch() {
	p := f.Patch
	if p == nil {
		return
	}
	with := func(sum string) int {
		return slices.IndexFunc(f.Artifacts, func(a Artifact) bool { return (p.covers(a) || a.Name == AllFiles) && a.SHA256 == sum })
	}
	switch patched := with(p.SHA256); {
	case p.BaseImage != "" && p.BaseImage == f.Identity.Image.value:
		f.add(Critical, "patch_not_applied", "Patch not applied: it runs the base image, %.19s, and not one that was built from it.", p.BaseImage)
	case p.SHA256 == "":
		f.add(Unsure, "patch_unknown", "A patch is declared without the hash of its file, so it cannot be checked.")
	case patched >= 0:
		f.add(Fine, "patch_applied", "The patched file is on disk as declared: %s.", f.Artifacts[patched].Name)
	case p.BaseSHA256 != "" && with(p.BaseSHA256) >= 0:
		f.add(Critical, "patch_not_applied", "Patch not applied: %s is still the unpatched file.", f.Artifacts[with(p.BaseSHA256)].Name)
	case with("") >= 0:
		f.add(Unsure, "patch_unknown", "Whether the patch is applied is unknown: %s could not be read.", f.Artifacts[with("")].Name)
	case p.File != "":
		f.add(Critical, "patch_not_applied", "Patch not applied: %s does not have the declared hash, %.12s.", p.File, p.SHA256)
	default:
		f.add(Critical, "patch_not_applied", "Patch not applied: none of the engine's files has the declared hash, %.12s.", p.SHA256)
	}
}

func (f *finder) parity() {
	p, compared := f.Parity.Get()
	of := "of the sources"
	if f.Patch != nil {
		of = "of the rest"
	}
	switch {
	case f.Parity.IsZero():
	case !compared:
		f.add(Unsure, "parity_unknown", "Parity %s is unknown: %s.", of, f.Parity.reason)
	case len(p.Differ)+len(p.Missing) > 0:
		var parts []string
		if len(p.Differ) > 0 {
			parts = append(parts, "different: "+some(p.Differ))
		}
		if len(p.Missing) > 0 {
			parts = append(parts, "missing: "+some(p.Missing))
		}
		f.add(Critical, "parity_broken", "The files are not those of %s; %s.", p.Against, strings.Join(parts, "; "))
	case len(p.Unread) > 0:
		f.add(Unsure, "parity_unknown", "Parity with %s is unknown: %s could not be read.", p.Against, some(p.Unread))
	case !p.Holds():
		f.add(Unsure, "parity_unknown", "Parity with %s is unknown: it pins none of these files.", p.Against)
	case len(p.Patched) > 0:
		f.add(Fine, "parity", "Parity with %s: %s as pinned, and %s patched as declared.", p.Against, phrase.Count(p.Matched, "file"), some(p.Patched))
	default:
		f.add(Fine, "parity", "Parity with %s: %s as pinned.", p.Against, phrase.Count(p.Matched, "file"))
	}
	if len(p.Unpinned) > 0 {
		f.add(Unsure, "unpinned", "%s does not pin %s.", p.Against, some(p.Unpinned))
	}
}

func (f *finder) state() {
	id := f.Identity
	switch {
	case f.Planned():
		f.add(Note, "not_loaded", "The model is not loaded, and was left so. This is what would run.")
		return
	case !alive(id.State) && id.ExitCode.status == known && id.State != "created":
		f.add(Critical, "not_running", "It is not running: its state is %s, with exit code %d.", id.State, id.ExitCode.value)
		return
	case !alive(id.State):
		f.add(Critical, "not_running", "It is not running: its state is %s.", cmp.Or(id.State, "unknown"))
		return
	case id.State != Running && id.State != Remote:
		f.add(Note, "not_serving", "It is %s, and was asked nothing.", id.State)
	}
	f.activity()
	switch health, ok := id.Health.Get(); {
	case !ok:
		f.add(Unsure, "health_unknown", "Health is unknown: %s.", cmp.Or(id.Health.reason, "it was not read"))
	case health == "healthy":
		f.add(Fine, "healthy", "It is healthy.")
	case health == "unhealthy":
		f.add(Critical, "unhealthy", "Unhealthy: its health check fails.")
	default:
		f.add(Warning, "unhealthy", "Its health is %q.", health)
	}
}

func (f *finder) activity() {
	when := "at that instant"
	if started, ok := f.Identity.StartedAt.Get(); ok && f.CapturedAt.After(started) {
		when += ", " + age(f.CapturedAt.Sub(started)) + " after start"
	}
	running, waiting := f.Resources.Running, f.Resources.Waiting
	switch {
	case running.status != known:
		f.add(Unsure, "activity_unknown", "Its requests are unknown: %s.", cmp.Or(running.reason, "they were not read"))
	case running.value == 0 && waiting.value == 0:
		f.add(Note, "idle", "Idle %s.", when)
	default:
		f.add(Note, "busy", "Busy %s: %d running, %s waiting.", when, running.value, waiting)
	}
}

func age(d time.Duration) string {
	halves := func(n float64, unit string) string { return fmt.Sprintf("about %g %s", math.Round(2*n)/2, unit) }
	switch {
	case d < 2*time.Minute:
		return phrase.Count(int(d.Seconds()), "second")
	case d < 2*time.Hour:
		return halves(d.Minutes(), "minutes")
	case d < 48*time.Hour:
		return halves(d.Hours(), "hours")
	}
	return halves(d.Hours()/24, "days")
}

func (f *finder) files() {
	since, unread := map[string][]string{}, map[string][]string{}
	var reasons []string
	for _, a := range f.Artifacts {
		since[a.SinceStart] = append(since[a.SinceStart], a.Name)
		if a.SHA256 == "" {
			unread[a.Unknown] = append(unread[a.Unknown], a.Name)
			if len(unread[a.Unknown]) == 1 {
				reasons = append(reasons, a.Unknown)
			}
		}
	}
	if names := since[Modified]; names != nil {
		f.add(Warning, "file_changed", "Changed after it started, so it may be running something other than what was hashed: %s.", some(names))
	}
	if names := since[Deleted]; names != nil {
		f.add(Warning, "file_deleted", "Deleted or replaced after it started, so a restart will not run the same: %s.", some(names))
	}
	if names := since[Touched]; names != nil {
		f.add(Warning, "file_touched", "Changed after it started, in content or only in owner, mode or links, under an old modification time: %s.", some(names))
	}
	for _, reason := range reasons {
		if names := some(unread[reason]); names == AllFiles {
			f.add(Unsure, "file_unknown", "Its files are unknown: %s.", reason)
		} else {
			f.add(Unsure, "file_unknown", "Not hashed: %s (%s).", names, reason)
		}
	}
	if !f.blind() && !slices.ContainsFunc(f.Artifacts, func(a Artifact) bool { return a.Role == Weights }) {
		f.add(Unsure, "weights_unknown", "The weights are unknown: this receipt has no hash of them.")
	}
}

// vector leaves out AVX-512 and the like, whose gain is too small or uncertain for a warning.
func (f *finder) vector() {
	built, ok := f.Identity.Vector.Get()
	var unused []string
	for _, name := range []string{"AVX", "AVX2", "DOTPROD"} {
		if ok && slices.Contains(f.Resources.Vector.value, name) && !slices.Contains(built, name) {
			unused = append(unused, name)
		}
	}
	if len(unused) > 0 {
		f.add(Warning, "slow_build", "The engine was built without this CPU's vector instructions (%s), so work on the CPU may run at half speed or less.",
			strings.Join(unused, ", "))
	} else if reason := f.Identity.Vector.reason; reason != "" {
		f.add(Unsure, "build_unknown", "Whether the engine uses this CPU's vector instructions is unknown: %s.", reason)
	}
}

func (f *finder) host() {
	if reason := f.Resources.GPUs.reason; reason != "" {
		f.add(Unsure, "gpus_unknown", "The GPUs are unknown: %s.", reason)
	}
	memory, ok := f.Resources.Memory.Get()
	if f.Resources.Memory.IsZero() {
		return
	} else if !ok || memory["MemTotal"] <= 0 {
		f.add(Unsure, "host_unknown", "The host's memory is unknown: %s.", cmp.Or(f.Resources.Memory.reason, "it has no total"))
		return
	}
	level, code, available := Fine, "host", percent(memory["MemAvailable"], memory["MemTotal"])
	text := fmt.Sprintf("Host: %d%% of RAM available and ", available)
	switch stalled, ok := stalls(f.Resources.Pressure.value); {
	case !ok:
		text += "pressure unknown"
	case stalled == 0:
		text += "no current pressure"
	default:
		text += fmt.Sprintf("tasks waiting for memory %g%% of the time", stalled)
		if stalled >= stalling {
			level, code = Warning, "host_pressure"
		}
	}
	if available < scarceMemory {
		level, code = Warning, "host_pressure"
	}
	if used := percent(memory["SwapTotal"]-memory["SwapFree"], memory["SwapTotal"]); used >= heavySwap {
		level, code, text = Warning, "host_swap", text+fmt.Sprintf(", but swap %d%% used", used)
	}
	f.add(level, code, "%s.%s", text, f.hostKills())
}

// hostKills speaks of the host's count, which runs from its boot.
func (f *finder) hostKills() string {
	kills := f.Resources.Counters.value["oom_kill"]
	own, counted := f.Containment.Events.value["oom_kill"]
	verb := map[bool]string{true: "is", false: "are"}[kills == 1]
	switch {
	case kills == 0:
		return ""
	case counted && own == 0 && !f.Containment.OOMKilled.value:
		return fmt.Sprintf(" Its %s since boot %s not this %s's.", phrase.Count(kills, "OOM kill"), verb, f.Subject.Kind)
	}
	return fmt.Sprintf(" It has had %s since boot.", phrase.Count(kills, "OOM kill"))
}

// stalls reads "some avg10=0.00 ...".
func stalls(pressure string) (float64, bool) {
	_, rest, _ := strings.Cut(pressure, "some avg10=")
	number, _, _ := strings.Cut(rest, " ")
	stalled, err := strconv.ParseFloat(number, 64)
	return stalled, err == nil
}

func (f *finder) reasoning() {
	var parts []string
	if parser, ok := f.Launch.ReasoningParser.Get(); ok {
		parts = append(parts, "reasoning parser "+parser)
	}
	if m, ok := f.Markers.Get(); ok {
		parts = append(parts, fmt.Sprintf("thinking between tokens %v and %v", m.Start, m.End))
	} else if reason := f.Markers.reason; reason != "" {
		f.add(Unsure, "markers_unknown", "The reasoning markers are unknown: %s.", reason)
	}
	if budget, ok := f.Launch.ReasoningBudget.Get(); ok && budget >= 0 {
		parts = append(parts, "a thinking budget of "+phrase.Count(budget, "token"))
	}
	if method, ok := f.Launch.SpeculativeMethod.Get(); ok {
		parts = append(parts, "speculation by "+method)
	}
	if tokens, ok := f.Launch.SpeculativeTokens.Get(); ok {
		parts = append(parts, phrase.Count(tokens, "speculative token"))
	}
	if len(parts) > 0 {
		f.add(Note, "settings", "%s with %s.", map[bool]string{false: "Launched", true: "It would be launched"}[f.Planned()], strings.Join(parts, ", "))
	}
}

func percent(part, whole int64) int {
	if whole <= 0 {
		return 0
	}
	return int(math.Round(100 * float64(part) / float64(whole)))
}
