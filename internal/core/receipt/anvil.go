package receipt

import (
	"cmp"
	"encoding/json"
	"maps"
	"math"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"
)

// AnvilSchema names the format of anvil-serving's runtime inspection.
const AnvilSchema = "anvil-serving.reasoning-runtime-inspection/v1"

// Anvil is that format. Its null is either unlimited or unknown.
type Anvil struct {
	Schema   string `json:"schema"`
	Identity struct {
		Revision         *string     `json:"revision"`
		Image            *string     `json:"image_id"`
		State            string      `json:"state"`
		Running          bool        `json:"running"`
		Health           *string     `json:"health"`
		Memory           anvilMemory `json:"host_memory"`
		ContainmentError *string     `json:"containment_error"`
	} `json:"identity"`
	Launch struct {
		Image             *string `json:"image_id"`
		StartedAt         *string `json:"started_at"`
		Running           bool    `json:"running"`
		Command           *string `json:"command_sha256"`
		Entrypoint        *string `json:"entrypoint_sha256"`
		Mounts            *string `json:"mounts_sha256"`
		ReasoningParser   *string `json:"reasoning_parser"`
		SpeculativeTokens *int    `json:"speculative_tokens"`
	} `json:"launch"`
	Capture struct {
		Artifacts       []anvilFile          `json:"artifacts"`
		Files           map[string]anvilFile `json:"files,omitempty"` // as the tool itself writes them
		Markers         *anvilMarkers        `json:"markers"`
		TokenizerMethod string               `json:"tokenizer_method"`
		PackageVersion  *string              `json:"package_version"`
	} `json:"capture"`
	Resources struct {
		ObservedAt float64          `json:"observed_at_unix"`
		Memory     map[string]int64 `json:"host_memory"`
		Pressure   *string          `json:"memory_pressure"`
		SwapIO     map[string]int64 `json:"swap_io"`
		Engine     struct {
			Running *gauge `json:"running"`
			Waiting *gauge `json:"waiting"`
		} `json:"engine"`
	} `json:"resources"`
	Patch             *anvilPatch `json:"runtime_patch"`
	SourceParity      string      `json:"source_parity"`
	InferenceRequests int         `json:"inference_requests"`
}

type anvilMemory struct {
	Limit              *int64           `json:"limit_bytes"`
	Total              *int64           `json:"ram_plus_swap_limit_bytes"`
	OOMKilled          *bool            `json:"oom_killed"`
	ExitCode           *int             `json:"exit_code"`
	Current            *int64           `json:"current_bytes"`
	Peak               *int64           `json:"peak_bytes"`
	Events             map[string]int64 `json:"events"`
	EffectiveLimit     *int64           `json:"effective_limit_bytes"`
	EffectiveSwapLimit *int64           `json:"effective_swap_limit_bytes"`
}

type anvilFile struct {
	File   string  `json:"file"`
	Bytes  int64   `json:"bytes"`
	SHA256 *string `json:"sha256"`
}

type anvilMarkers struct {
	Start     []int `json:"start"`
	End       []int `json:"end"`
	ForcedEnd []int `json:"forced_end"`
}

type anvilPatch struct {
	BaseImage  string `json:"base_image_digest"`
	BaseSHA256 string `json:"base_source_sha256"`
	Upstream   string `json:"upstream_commit"`
	SHA256     string `json:"source_sha256"`
}

// gauge is a count that Python wrote as a float.
type gauge float64

func (g gauge) MarshalJSON() ([]byte, error) {
	return json.Marshal(json.Number(strconv.FormatFloat(float64(g), 'f', 1, 64)))
}

// NotPinned is why parity is unknown until it is computed.
const NotPinned = "nothing was pinned to compare with; name a manifest or a source tree with --source"

func orUnknown[T any](value *T, reason string) Fact[T] {
	if value == nil {
		return Unknown[T](reason)
	}
	return Known(*value)
}

func orAbsent[T any](value *T) Fact[T] {
	if value == nil {
		return Fact[T]{}
	}
	return Known(*value)
}

func orNull[T any](f Fact[T]) *T {
	if f.status != known {
		return nil
	}
	return &f.value
}

const isNull = "the receipt has null"

func counters(values map[string]int64, suffix string) Fact[map[string]int64] {
	if len(values) == 0 {
		return Unknown[map[string]int64](isNull)
	}
	out := map[string]int64{}
	for name, n := range values {
		out[strings.TrimSuffix(name, suffix)] = n
	}
	return Known(out)
}

// Requested reads the limits that a container engine was given. Zero is no limit of RAM, and the engine's own
// choice of swap; -1 is no limit of swap.
func Requested(ram, total int64) (Fact[int64], Fact[int64]) {
	switch {
	case ram <= 0:
		return Unlimited(), Fact[int64]{}
	case total < 0:
		return Known(ram), Unlimited()
	case total == 0:
		return Known(ram), Fact[int64]{}
	}
	return Known(ram), Known(total)
}

func (a *Anvil) receipt() *Receipt {
	id, l, res := a.Identity, a.Launch, a.Resources
	seconds, fraction := math.Modf(res.ObservedAt)
	r := &Receipt{
		Schema: Schema, CapturedAt: time.Unix(int64(seconds), int64(fraction*1e9)).UTC(), InferenceRequests: a.InferenceRequests,
		Subject: Subject{Kind: OfContainer, Imported: AnvilSchema},
		Identity: Identity{
			Version: orAbsent(a.Capture.PackageVersion), Image: orAbsent(cmp.Or(id.Image, l.Image)), Revision: orAbsent(id.Revision), State: id.State,
			Health: orUnknown(id.Health, "no health check was recorded"), StartedAt: startedAt(l.StartedAt), ExitCode: orAbsent(id.Memory.ExitCode),
		},
		Containment: id.Memory.containment(),
		Launch: Launch{
			Command: orUnknown(l.Command, isNull), Entrypoint: orUnknown(l.Entrypoint, isNull), Mounts: orAbsent(l.Mounts),
			ReasoningParser: orAbsent(l.ReasoningParser), SpeculativeTokens: orAbsent(l.SpeculativeTokens),
		},
		Artifacts: a.artifacts(),
		Resources: Resources{
			Memory: counters(res.Memory, "_bytes"), Pressure: orUnknown(res.Pressure, isNull), Counters: counters(res.SwapIO, ""),
			Running: res.Engine.Running.fact(), Waiting: res.Engine.Waiting.fact(),
		},
		Parity: Unknown[Parity](NotPinned),
	}
	if r.Identity.Image.IsZero() {
		r.Subject.Kind = OfProcess
	}
	if id.ContainmentError != nil {
		r.Containment.Reported = *id.ContainmentError
	}
	if m := a.Capture.Markers; m != nil {
		r.Markers = Known(Markers{Start: m.Start, End: m.End, Method: a.Capture.TokenizerMethod})
	}
	if p := a.Patch; p != nil {
		r.Patch = &Patch{SHA256: p.SHA256, BaseSHA256: p.BaseSHA256, BaseImage: p.BaseImage, Upstream: p.Upstream}
	}
	return r
}

// startedAt also takes a time as Python prints it, with a space for the T.
func startedAt(text *string) Fact[time.Time] {
	if text == nil {
		return Fact[time.Time]{}
	}
	written := strings.Replace(strings.TrimSpace(*text), " ", "T", 1)
	if started, err := time.Parse("2006-01-02T15:04:05Z0700", written); err == nil {
		return Known(started)
	}
	return From(time.Parse(time.RFC3339, written))
}

func (g *gauge) fact() Fact[int] {
	if g == nil || *g < 0 || *g > math.MaxInt32 {
		return Unknown[int]("the receipt has no count")
	}
	return Known(int(math.Ceil(float64(*g))))
}

func (m anvilMemory) containment() Containment {
	const either = isNull + ", which stands for both unlimited and unreadable"
	c := Containment{
		Limit: orUnknown(m.EffectiveLimit, either), SwapLimit: orUnknown(m.EffectiveSwapLimit, either),
		Current: orUnknown(m.Current, isNull), Peak: orUnknown(m.Peak, isNull), Events: counters(m.Events, ""), OOMKilled: orAbsent(m.OOMKilled),
	}
	if m.Limit != nil {
		c.Requested, c.RequestedTotal = Requested(*m.Limit, orAbsent(m.Total).value)
	}
	return c
}

func (a *Anvil) artifacts() []Artifact {
	files := a.Capture.Artifacts
	for _, name := range slices.Sorted(maps.Keys(a.Capture.Files)) {
		f := a.Capture.Files[name]
		f.File = name
		files = append(files, f)
	}
	artifacts := []Artifact{}
	for _, f := range files {
		artifact := Artifact{Name: f.File, Role: roleOf(f.File), Bytes: f.Bytes, SHA256: orAbsent(f.SHA256).value}
		// The format cannot say which libraries are loaded on demand.
		artifact.OnDemand = artifact.Role == Library
		artifacts = append(artifacts, artifact)
	}
	return artifacts
}

// roleOf tells an artifact's role from its name.
func roleOf(name string) string {
	first, _, _ := strings.Cut(name, "/")
	switch {
	case slices.Contains([]string{Program, Launcher, PatchFile, Template, Weights, Projector, Draft, Adapter, Config}, first):
		return first
	case first == "lib":
		return Library
	case first == "marker":
		return PatchFile
	case name == TemplateName:
		return Template
	case name == path.Base(name):
		return Tokenizer
	}
	return Source
}

// Anvil returns the receipt in that format, which has no place for flags, reasons or the difference between
// unlimited and unknown.
func (r *Receipt) Anvil() *Anvil {
	a := &Anvil{Schema: AnvilSchema, InferenceRequests: r.InferenceRequests, SourceParity: "requires_comparison_with_pinned_source"}
	id, l, res := &a.Identity, &a.Launch, &a.Resources
	id.Revision, id.Image, id.Health = orNull(r.Identity.Revision), orNull(r.Identity.Image), orNull(r.Identity.Health)
	id.State, id.Running, id.Memory = r.Identity.State, alive(r.Identity.State), r.anvilMemory()
	if problem := cmp.Or(r.Containment.Reported, r.Containment.Problem()); problem != "" && !r.Planned() {
		id.ContainmentError = &problem
	}
	l.Image, l.Running = id.Image, id.Running
	if started, ok := r.Identity.StartedAt.Get(); ok {
		l.StartedAt = new(started.Format(time.RFC3339Nano))
	}
	l.Command, l.Entrypoint, l.Mounts = orNull(r.Launch.Command), orNull(r.Launch.Entrypoint), orNull(r.Launch.Mounts)
	l.ReasoningParser, l.SpeculativeTokens = orNull(r.Launch.ReasoningParser), orNull(r.Launch.SpeculativeTokens)

	a.Capture.Artifacts, a.Capture.PackageVersion = []anvilFile{}, orNull(r.Identity.Version)
	for _, artifact := range r.Artifacts {
		f := anvilFile{File: artifact.Name, Bytes: artifact.Bytes}
		if artifact.SHA256 != "" {
			f.SHA256 = &artifact.SHA256
		}
		a.Capture.Artifacts = append(a.Capture.Artifacts, f)
	}
	if m, ok := r.Markers.Get(); ok {
		a.Capture.Markers, a.Capture.TokenizerMethod = &anvilMarkers{m.Start, m.End, m.End}, m.Method
	}

	res.ObservedAt = float64(r.CapturedAt.Unix()) + float64(r.CapturedAt.Nanosecond())/1e9
	res.Memory, res.Pressure, res.SwapIO = map[string]int64{}, orNull(r.Resources.Pressure), r.Resources.Counters.value
	for name, n := range r.Resources.Memory.value {
		res.Memory[name+"_bytes"] = n
	}
	if n, ok := r.Resources.Running.Get(); ok {
		res.Engine.Running = new(gauge(n))
	}
	if n, ok := r.Resources.Waiting.Get(); ok {
		res.Engine.Waiting = new(gauge(n))
	}
	if p := r.Patch; p != nil {
		a.Patch = &anvilPatch{p.BaseImage, p.BaseSHA256, p.Upstream, p.SHA256}
	}
	if p, ok := r.Parity.Get(); ok && p.Holds() {
		a.SourceParity = "matches_pinned_source"
	} else if len(p.Differ)+len(p.Missing) > 0 {
		a.SourceParity = "differs_from_pinned_source"
	}
	return a
}

func (r *Receipt) anvilMemory() anvilMemory {
	c := r.Containment
	m := anvilMemory{
		OOMKilled: orNull(c.OOMKilled), ExitCode: orNull(r.Identity.ExitCode), Current: orNull(c.Current), Peak: orNull(c.Peak),
		Events: c.Events.value, EffectiveLimit: orNull(c.Limit), EffectiveSwapLimit: orNull(c.SwapLimit),
	}
	if !c.Requested.IsZero() {
		m.Limit, m.Total = &c.Requested.value, &c.RequestedTotal.value
	}
	if c.RequestedTotal.IsUnlimited() {
		m.Total = new(int64(-1))
	}
	return m
}
