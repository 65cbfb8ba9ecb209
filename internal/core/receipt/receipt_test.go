package receipt

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"drayman/internal/text/size"
)

func sum(digit string) string { return strings.Repeat(digit, 64) }

// served is a healthy, contained model.
func served() *Receipt {
	start := time.Date(2026, 1, 2, 3, 0, 0, 0, time.UTC)
	return &Receipt{
		Schema: Schema, CapturedAt: start.Add(time.Minute), Subject: Subject{Kind: OfModel, Name: "chat", PID: 7},
		Identity: Identity{Engine: "llama.cpp", State: Running, Health: Known("healthy"), StartedAt: Known(start), Vector: Known([]string{"AVX", "AVX2"})},
		Containment: Containment{
			Requested: Known(size.GiB), RequestedTotal: Known(size.GiB), Limit: Known(size.GiB), SwapLimit: Known(int64(0)),
			Current: Known(size.GiB / 4), Peak: Known(size.GiB / 2), Events: Known(map[string]int64{"oom_kill": 0}),
		},
		Launch: Launch{Command: Known(sum("c")), Flags: Known([]Setting{{"--model", "<weights>"}, {"--ctx-size", "512"}})},
		Artifacts: []Artifact{
			{Name: "program", Role: Program, Bytes: 1, SHA256: sum("1")},
			{Name: "lib/libggml.so", Role: Library, Bytes: 2, SHA256: sum("2")},
			{Name: "weights/a.gguf", Role: Weights, Bytes: 3, SHA256: sum("3")},
			{Name: TemplateName, Role: Template, Bytes: 4, SHA256: sum("4")},
			{Name: "pkg/a.py", Role: Source, Bytes: 5, SHA256: sum("5")},
		},
		Markers:   Known(Markers{Start: []int{5}, End: []int{6}}),
		Resources: Resources{Vector: Known([]string{"AVX", "AVX2"}), Running: Known(0), Waiting: Known(0)},
	}
}

func encode(t *testing.T, v any) []byte {
	t.Helper()
	text, err := json.Marshal(v)
	if err != nil {
		t.Fatal(err)
	}
	return text
}

func TestUnlimitedUnknownAndZeroSurviveAFile(t *testing.T) {
	r := served()
	r.Containment.Limit, r.Containment.Peak = Unlimited(), Unknown[int64]("no such file")
	back, err := Parse("r.json", encode(t, r))
	if err != nil {
		t.Fatal(err)
	}
	c := back.Containment
	if swap, ok := c.SwapLimit.Get(); !c.Limit.IsUnlimited() || c.Peak.Reason() != "no such file" || !ok || swap != 0 || !c.Swapped.IsZero() {
		t.Errorf("got %+v", c)
	}
	if diff := cmp.Diff(string(encode(t, r)), string(encode(t, back))); diff != "" {
		t.Error(diff)
	}
}

func TestDiff(t *testing.T) {
	lazy := Artifact{Name: "lib/libmkl_core.so", Role: Library, SHA256: sum("6"), OnDemand: true}
	for name, c := range map[string]struct {
		edit func(*Receipt)
		want string // the start of the only drift; empty for none
	}{
		"what always varies": {func(r *Receipt) {
			r.Subject.PID, r.CapturedAt, r.Identity.State = 8, time.Now(), Frozen
			r.Containment.Current, r.Resources.Running, r.Launch.Command = Known(int64(1)), Known(3), Known(sum("d"))
			slices.Reverse(r.Launch.Flags.value)
		}, ""},
		"renamed weights":         {func(r *Receipt) { r.Artifacts[2].Name = "weights/b.gguf" }, ""},
		"a library on demand":     {func(r *Receipt) { r.Artifacts = append(r.Artifacts, lazy) }, ""},
		"weights":                 {func(r *Receipt) { r.Artifacts[2].SHA256 = sum("f") }, "weights/a.gguf changed from sha256:333333333333 (3 B) to sha256:ffff"},
		"other weights":           {func(r *Receipt) { r.Artifacts[2].Name, r.Artifacts[2].SHA256 = "weights/b.gguf", sum("f") }, "weights/b.gguf changed from weights/a.gguf"},
		"template":                {func(r *Receipt) { r.Artifacts[3].SHA256 = sum("f") }, "chat template changed"},
		"lost library":            {func(r *Receipt) { r.Artifacts = slices.Delete(r.Artifacts, 1, 2) }, "library libggml.so is gone"},
		"unreadable weights":      {func(r *Receipt) { r.Artifacts[2].SHA256, r.Artifacts[2].Unknown = "", "denied" }, "weights/a.gguf cannot be verified"},
		"no files":                {func(r *Receipt) { r.Artifacts = []Artifact{{Name: AllFiles, Unknown: "denied"}} }, "files cannot be verified"},
		"flag":                    {func(r *Receipt) { r.Launch.Flags.value[1].Value = "1024" }, "flag --ctx-size changed from 512 to 1024"},
		"new switch":              {func(r *Receipt) { r.Launch.Flags.value = append(r.Launch.Flags.value, Setting{Name: "--mlock"}) }, "flag --mlock was added"},
		"lifted limit":            {func(r *Receipt) { r.Containment.Limit = Unlimited() }, "effective memory limit changed from 1 GiB to unlimited"},
		"slightly more":           {func(r *Receipt) { r.Containment.Limit = Known(size.GiB + 4096) }, "effective memory limit changed from 1 GiB to 1073745920 bytes"},
		"unreadable limit":        {func(r *Receipt) { r.Containment.Limit = Unknown[int64]("denied") }, "effective memory limit cannot be verified"},
		"markers":                 {func(r *Receipt) { r.Markers = Fact[Markers]{} }, "reasoning markers changed from [5] [6] to none"},
		"markers not asked for":   {func(r *Receipt) { r.Markers = Unknown[Markers]("it is frozen") }, ""},
		"saved again, in one run": {func(r *Receipt) { r.Artifacts[3].SinceStart = Modified }, ""},
		"put back after a start": {func(r *Receipt) {
			r.Artifacts[3].SinceStart, r.Identity.StartedAt = Modified, Known(r.CapturedAt)
		}, "chat template cannot be verified"},
		"restart": {func(r *Receipt) { r.Unstable = "it restarted" }, "the capture cannot be verified"},
		"exit":    {func(r *Receipt) { r.Identity.State = "exited" }, "state changed from running to exited"},
		"a plan": {func(r *Receipt) {
			r.Identity, r.Containment = Identity{State: NotLoaded}, Containment{Requested: Known(2 * size.GiB)}
		}, "requested memory limit changed from 1 GiB to 2 GiB"},
	} {
		now := served()
		c.edit(now)
		drift := Drift(Diff(served(), now))
		if c.want == "" && len(drift) > 0 || c.want != "" && (len(drift) != 1 || !strings.HasPrefix(drift[0].String(), c.want)) {
			t.Errorf("%s: got %q, want %q", name, drift, c.want)
		}
	}
}

func TestAFileThatNeitherCouldReadIsNoPass(t *testing.T) {
	r := served()
	r.Artifacts[2].SHA256 = ""
	if drift := Drift(Diff(r, r)); len(drift) != 1 || drift[0].Kind != Unverified {
		t.Errorf("got %q", drift)
	}
}

func TestALimitThatNeitherCouldReadIsNoPass(t *testing.T) {
	r := served()
	r.Containment.Limit = Unknown[int64]("denied")
	if drift := Drift(Diff(r, r)); len(drift) != 1 || drift[0].Kind != Unverified {
		t.Errorf("got %q", drift)
	}
}

func TestWorstFinding(t *testing.T) {
	for name, c := range map[string]struct {
		edit func(*Receipt)
		want string
	}{
		"nothing wrong":    {func(*Receipt) {}, "ok contained"},
		"no limit":         {func(r *Receipt) { r.Containment = Containment{Requested: Unlimited(), Limit: Unlimited()} }, "warning not_contained"},
		"limit not held":   {func(r *Receipt) { r.Containment.Limit = Unlimited() }, "critical not_contained"},
		"limit unreadable": {func(r *Receipt) { r.Containment.Limit = Unknown[int64]("denied") }, "critical not_contained"},
		"swap not held":    {func(r *Receipt) { r.Containment.SwapLimit = Unlimited() }, "critical not_contained"},
		"a page rounded":   {func(r *Receipt) { r.Containment.Limit = Known(size.GiB - 4096) }, "ok contained"},
		"killed":           {func(r *Receipt) { r.Containment.Events.value["oom_kill"] = 1 }, "critical oom_killed"},
		"swapping":         {func(r *Receipt) { r.Containment.Swapped = Known(size.GiB) }, "warning swapping"},
		"unpatched":        {func(r *Receipt) { r.Patch = &Patch{SHA256: sum("f"), BaseSHA256: sum("5")} }, "critical patch_not_applied"},
		"only a spare copy": {func(r *Receipt) {
			r.Patch, r.Artifacts = &Patch{SHA256: sum("f")}, append(r.Artifacts, Artifact{Name: "patch/a.py", Role: PatchFile, SHA256: sum("f")})
		}, "critical patch_not_applied"},
		"slow build": {func(r *Receipt) { r.Identity.Vector = Known([]string{}) }, "warning slow_build"},
		"deleted":    {func(r *Receipt) { r.Artifacts[0].SinceStart = Deleted }, "warning file_deleted"},
		"unread":     {func(r *Receipt) { r.Artifacts[0].SHA256 = "" }, "unknown file_unknown"},
		"restarted":  {func(r *Receipt) { r.Unstable = "it restarted" }, "critical restarted"},
		"other code": {func(r *Receipt) { r.Parity = Known(r.Compare("v1", map[string]string{"pkg/a.py": sum("f")})) }, "critical parity_broken"},
		"no overlap": {func(r *Receipt) { r.Parity = Known(r.Compare("v1", nil)) }, "unknown parity_unknown"},
	} {
		r := served()
		c.edit(r)
		if worst := Findings(r)[0]; string(worst.Level)+" "+worst.Code != c.want {
			t.Errorf("%s: got %v, want %s", name, worst, c.want)
		}
	}
}

func TestParityKnowsThePatch(t *testing.T) {
	r := served()
	r.Patch = &Patch{SHA256: sum("5"), BaseSHA256: sum("b")}
	got := r.Compare("v1", map[string]string{"pkg/a.py": sum("b"), "program": sum("1"), "pkg/b.py": sum("2")})
	if diff := cmp.Diff(Parity{Against: "v1", Matched: 1, Patched: []string{"pkg/a.py"}, Missing: []string{"pkg/b.py"}}, got); diff != "" || got.Holds() {
		t.Error(diff, got.Holds())
	}
}

func TestParseRefuses(t *testing.T) {
	good := string(encode(t, served()))
	for text, want := range map[string]string{
		`{}`:                                            "not a receipt",
		`{"schema":"drayman.receipt/v2"}`:               "newer",
		`{"schema":"` + AnvilSchema + `"}`:              "identity.state",
		`{"ok": false, "error": "ValueError"}`:          "failed (ValueError)",
		good[:200]:                                      "truncated",
		strings.Replace(good, sum("3"), "33", 1):        "artifacts[2].sha256",
		strings.Replace(good, "pkg/a.py", "program", 1): "twice",
	} {
		if _, err := Parse("r.json", []byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40s: got %v, want %q", text, err, want)
		}
	}
}

func TestTheOtherSchemaLosesNoFile(t *testing.T) {
	back, err := Parse("r.json", encode(t, served().Anvil()))
	if err != nil {
		t.Fatal(err)
	}
	if drift := Drift(Diff(back, served())); len(drift) > 0 {
		t.Errorf("got %q", drift)
	}
	unsure := served()
	unsure.Markers = Unknown[Markers]("none was found")
	if drift := Drift(Diff(unsure.Anvil().receipt(), unsure)); len(drift) > 0 {
		t.Errorf("markers that are unknown: got %q", drift)
	}
	other := served()
	other.Launch.Command = Known(sum("d"))
	if drift := Drift(Diff(back, other)); len(drift) != 1 || drift[0].Kind != Unverified {
		t.Errorf("another command, without flags to tell how it differs: got %q", drift)
	}
	raw := `{"schema":"` + AnvilSchema + `","identity":{"state":"running","host_memory":{"limit_bytes":1024,"effective_limit_bytes":null}},
		"capture":{"files":{"vllm/a.py":{"bytes":1,"sha256":"` + sum("A") + `"}}}}`
	r, err := Parse("raw.json", []byte(raw))
	if err != nil {
		t.Fatal(err)
	}
	if a, _ := r.Artifact("vllm/a.py"); a.SHA256 != sum("a") || a.Role != Source || r.Containment.Limit.Reason() == "" || Findings(r)[0].Code != "not_contained" {
		t.Errorf("got %+v and %v", r, Findings(r))
	}
}

func TestSample(t *testing.T) {
	text, err := os.ReadFile("../../../../shared/samples/inspection.json")
	if errors.Is(err, fs.ErrNotExist) {
		t.Skip("the sample is not here")
	}
	r, err := Parse("inspection.json", text)
	if err != nil {
		t.Fatal(err)
	}
	var reading []string
	for _, f := range Findings(r) {
		reading = append(reading, f.Text)
	}
	for _, want := range []string{
		"Contained: 52 GiB limit, no swap, 43% in use, 63% at peak, no OOM events.",
		"on disk as declared: vllm/v1/sample/ops/topk_topp_triton.py", "Parity of the rest is unknown",
		"Idle at that instant, about 9.5 minutes after start.", "Health is unknown",
		"Host: 52% of RAM available and no current pressure, but swap 62% used. Its 3 OOM kills since boot are not this container's.",
		"nothing about the quality of answers. Trends need two captures.",
	} {
		if all := strings.Join(reading, "\n"); !strings.Contains(all, want) {
			t.Errorf("no %q in\n%s", want, all)
		}
	}
	// By way of drayman's own schema, every value comes back.
	r, err = Parse("ours.json", encode(t, r))
	if err != nil {
		t.Fatal(err)
	}
	var before, after any
	if err := errors.Join(json.Unmarshal(text, &before), json.Unmarshal(encode(t, r.Anvil()), &after)); err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(before, after); diff != "" {
		t.Error(diff)
	}
}
