package resolve

import (
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"drayman/internal/config"
	"drayman/internal/core/launch"
	"drayman/internal/engine/llamacpp/placement"
	"drayman/internal/model/convert"
	"drayman/internal/model/gguf/gguftest"
	"drayman/internal/model/library"
	"drayman/internal/serve/hardware"
	"drayman/internal/serve/node"
	"drayman/internal/store"
	"drayman/internal/text/size"
)

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

func writeFile(t *testing.T, path, text string) string {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o700); err != nil {
		t.Fatal(err)
	}
	return path
}

// newResolver resolves a model on a machine with two cards, whose engine lists the given devices.
func newResolver(t *testing.T, m config.Model, devices string) *Resolver {
	dir := t.TempDir()
	writeFile(t, filepath.Join(dir, "llama-server"), "#!/bin/sh\necho 'version: 9000 (abc1234)'\necho '"+devices+"'\n")
	writeFile(t, filepath.Join(dir, "nvidia-smi"), "#!/bin/sh\necho '0, GPU-a, 8192, 8192, Small'\necho '1, GPU-b, 24576, 24576, Large'\n")
	t.Setenv("PATH", dir)
	t.Setenv("CUDA_VISIBLE_DEVICES", "0,1")
	if runtime.GOOS == "darwin" {
		t.Skip("this machine's GPU cannot be replaced by stand-ins")
	}
	machine := must(hardware.Read(t.Context()))(t)
	m.Name, m.Slots = "m", 1
	return &Resolver{model: m, dataDir: dir, budget: machine.Budget(&config.Config{}), machine: machine, library: library.New(dir, nil), needs: placement.NewNeeds(dir)}
}

func resolved(t *testing.T, r *Resolver) *node.Plan { return must(r.Plan(t.Context()))(t) }

func TestPlacement(t *testing.T) {
	const cuda = "  CUDA0: Small (8192 MiB, 8192 MiB free)"
	model := gguftest.File(t, gguftest.Spec{Layers: 16, Width: 128, Context: 32768}) // its context takes 256 MiB
	whole := resolved(t, newResolver(t, config.Model{Source: model, GPUs: []int{0}}, cuda)).Launch.Memory["gpu0"]
	for name, c := range map[string]struct {
		gpus    []int
		devices string
		each    int64 // budget of a card
		want    string
	}{
		"the largest card":          {devices: cuda, want: "1"},
		"all cards if one is small": {devices: cuda, each: whole - 32*size.MiB, want: "0,1"},
		"the card that is named":    {gpus: []int{0}, devices: cuda, want: "0"},
		"the CPU on request":        {gpus: []int{}, devices: cuda},
		"the CPU for a CPU build":   {},
	} {
		t.Run(name, func(t *testing.T) {
			r := newResolver(t, config.Model{Source: model, GPUs: c.gpus}, c.devices)
			if c.each > 0 {
				r.budget["gpu0"], r.budget["gpu1"] = c.each, c.each
			}
			l := resolved(t, r).Launch
			if got := l.Env["CUDA_VISIBLE_DEVICES"]; got != c.want {
				t.Errorf("cards %q, want %q", got, c.want)
			}
			for _, card := range []string{"0", "1"} {
				if n := l.Memory["gpu"+card]; (n > 0) != strings.Contains(c.want, card) || n > r.budget["gpu"+card] {
					t.Errorf("reserves %v of %v", l.Memory, r.budget)
				}
			}
		})
	}
}

func TestALaunchMovesToACardThatIsFoundLater(t *testing.T) {
	listed := writeFile(t, filepath.Join(t.TempDir(), "listed"), "")
	r := newResolver(t, config.Model{Source: gguftest.Chat(t)}, "'; /bin/cat "+listed+" #")
	before := resolved(t, r).Launch
	writeFile(t, listed, "  CUDA0: Small (8192 MiB, 8192 MiB free)")
	t.Setenv("HIP_VISIBLE_DEVICES", "0") // so that the engine is asked again at once
	if after := resolved(t, r).Launch; before.Memory["gpu1"] != 0 || after.Memory["gpu1"] == 0 {
		t.Errorf("first it has %s, and then %s", before.Placement, after.Placement)
	}
}

func TestWhisperCountsOnTheCardThatItUses(t *testing.T) {
	weights := writeFile(t, filepath.Join(t.TempDir(), "whisper.bin"), convert.WhisperMagic+strings.Repeat("\x00", 44))
	const onGPU = "whisper_backend_init_gpu: using Vulkan0 backend"
	for name, c := range map[string]struct {
		says, args string
		first      int64 // budget of the first card
		pools      string
		keptOff    bool
	}{
		"a build for the CPU": {"", "", size.GiB, "ram", false},
		"one for the GPU":     {onGPU, "", size.GiB, "gpu0 ram", false},
		"another card":        {onGPU, "--device 1", size.GiB, "gpu1 ram", false},
		"the CPU on request":  {onGPU, "--no-gpu", size.GiB, "ram", true},
		"too small a card":    {onGPU, "", size.MiB, "ram", true},
	} {
		r := newResolver(t, config.Model{Engine: launch.Whisper, Source: weights, Args: strings.Fields(c.args)}, "")
		writeFile(t, filepath.Join(r.dataDir, "whisper-cli"), "#!/bin/sh\necho "+c.says)
		r.budget["gpu0"] = c.first
		l := resolved(t, r).Launch
		if strings.Join(l.Memory.Names(), " ") != c.pools || slices.Contains(l.Command, "--no-gpu") != c.keptOff {
			t.Errorf("%s: it takes %v, with %q", name, l.Memory, l.Command)
		}
	}
}

func TestFingerprintBeforeAndAfterHashing(t *testing.T) {
	db := must(store.Open(t.Context(), t.TempDir()))(t)
	defer db.Close()
	open := func(weights string) *Resolver {
		r := newResolver(t, config.Model{Source: weights}, "")
		r.digests = must(LoadDigests(t.Context(), db))(t)
		return r
	}
	hashed := func(r *Resolver) *node.Plan {
		resolved(t, r)
		must(0, r.HashNow(t.Context()))(t)
		return resolved(t, r)
	}
	path := gguftest.Chat(t)
	r := open(path)
	before, after := resolved(t, r), hashed(r)
	if before.Fingerprint != before.Provisional || after.Provisional != before.Provisional || after.Fingerprint == before.Fingerprint {
		t.Errorf("before hashing %+v, after %+v", before, after)
	}
	if hashed(open(gguftest.Chat(t))).Fingerprint != after.Fingerprint {
		t.Error("the same engine and weights in other folders have another fingerprint")
	}
	r.digests = must(LoadDigests(t.Context(), db))(t)
	if resolved(t, r).Fingerprint != after.Fingerprint {
		t.Error("the digests did not survive a restart")
	}

	must(0, errors.Join(gguftest.Write(path, gguftest.Spec{Seed: 2}), os.Chtimes(path, time.Time{}, time.Unix(1, 0))))(t)
	if resolved(t, r).Fingerprint == after.Fingerprint || hashed(r).Fingerprint == after.Fingerprint {
		t.Error("new weights of the same size kept the fingerprint")
	}
}

func TestResolveWithoutFetching(t *testing.T) {
	t.Setenv("HF_HOME", t.TempDir())
	t.Setenv("HF_HUB_OFFLINE", "1")
	if _, err := newResolver(t, config.Model{Source: "hf:org/repo"}, "").resolve(t.Context(), false); !errors.Is(err, errNotPulled) {
		t.Errorf("a model that is not pulled: %v", err)
	}
	if _, err := newResolver(t, config.Model{Cmd: []string{"nowhere"}}, "").resolve(t.Context(), false); err == nil || !strings.Contains(err.Error(), "nowhere") {
		t.Errorf("a missing program: %v", err)
	}
}

func TestVersionChangesOnlyForWhatNeedsARestart(t *testing.T) {
	live := strings.Fields("Aliases Class Memory Leases Replicas Hot Pinned UnloadAfter Expect Unlisted Pulled Spellings Params Variants Lacking")
	for field := range reflect.TypeFor[config.Model]().Fields() {
		var m config.Model
		switch v := reflect.ValueOf(&m).Elem().FieldByIndex(field.Index); v.Kind() {
		case reflect.String:
			v.SetString("x")
		case reflect.Bool:
			v.SetBool(true)
		case reflect.Pointer:
			v.Set(reflect.New(v.Type().Elem()))
		case reflect.Slice:
			v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		case reflect.Map:
			v.Set(reflect.MakeMap(v.Type()))
			v.SetMapIndex(reflect.ValueOf("x"), reflect.Zero(v.Type().Elem()))
		case reflect.Struct:
			v.Field(0).Set(reflect.MakeSlice(v.Field(0).Type(), 1, 1))
		default:
			v.SetInt(1)
		}
		if restarts := version(m) != version(config.Model{}); restarts == slices.Contains(live, field.Name) {
			t.Errorf("a change of %s restarts the worker: %v", field.Name, restarts)
		}
	}
	if version(config.Model{GPUs: []int{}}) == version(config.Model{}) {
		t.Error("a move to the CPU does not restart the worker")
	}
}

func TestPinnedAndOtherModelsLeaveEachOtherRoom(t *testing.T) {
	weights := gguftest.File(t, gguftest.Llama8B)
	r := newResolver(t, config.Model{}, "")
	cfg := &config.Config{DataDir: r.dataDir, StateDir: t.TempDir(), Memory: size.Pools{size.RAM: 20 * size.GiB}, Models: map[string]config.Model{
		"other":  {Name: "other", Source: weights, Slots: 1, Replicas: 1, Context: 8192},
		"pinned": {Name: "pinned", Source: weights, Slots: 1, Replicas: 1, Pinned: true},
		"wide":   {Name: "wide", Source: weights, Slots: 2, Replicas: 1},
	}}
	s := Env{Machine: r.machine, Library: r.library}.Resolve(t.Context(), cfg)
	if wide := s.Sources["wide"].Plan.Launch; len(s.Errors) > 0 || wide.Context == 32768 {
		t.Errorf("beside the pinned model, another has %s: %v", wide.Placement, s.Errors)
	}
	delete(cfg.Models, "wide")
	s = Env{Machine: r.machine, Library: r.library}.Resolve(t.Context(), cfg)
	s.Resolvers["pinned"].needs.Need(131072)
	grown, other := resolved(t, s.Resolvers["pinned"]).Launch, s.Sources["other"].Plan.Launch
	if grown.Context <= 32768 || grown.Memory[size.RAM]+other.Memory[size.RAM] > cfg.Memory[size.RAM] {
		t.Errorf("the pinned model grows to %d in %v, beside %v", grown.Context, grown.Memory, other.Memory)
	}
}

func TestAModelIsScheduledAsOnACPUIfItsEngineFindsNoCard(t *testing.T) {
	for devices, want := range map[string]bool{"": true, "  CUDA0: Small (8192 MiB, 8192 MiB free)": false} {
		r := newResolver(t, config.Model{}, devices)
		cfg := &config.Config{DataDir: r.dataDir, StateDir: t.TempDir(), Models: map[string]config.Model{
			"m": {Name: "m", Source: gguftest.Chat(t), Slots: 1, Replicas: 1},
		}}
		s := Env{Machine: r.machine, Library: r.library}.Resolve(t.Context(), cfg)
		if got := s.Settings.Models[0].SlowBatches; got != want || len(s.Errors) > 0 {
			t.Errorf("with the devices %q, SlowBatches is %v: %v", devices, got, s.Errors)
		}
	}
}

func TestExpectKeepsTheContext(t *testing.T) {
	weights := gguftest.File(t, gguftest.Spec{Context: 65536})
	for expect, want := range map[string]int{"": 65536, "receipt.json": 32768} {
		if got := resolved(t, newResolver(t, config.Model{Source: weights, Expect: expect}, "")).Launch.Window(); got != want {
			t.Errorf("with an `expect` of %q, a request may have %d tokens", expect, got)
		}
	}
}

func TestOnlyTheContextIsLeftOutOfTheSpeedsID(t *testing.T) {
	r := newResolver(t, config.Model{Source: gguftest.File(t, gguftest.Spec{Context: 65536})}, "")
	usual := resolved(t, r)
	r.needs.Need(40000)
	if grown := resolved(t, r); grown.Provisional == usual.Provisional || grown.SpeedsID != usual.SpeedsID {
		t.Errorf("before the context grew %+v, and after %+v", usual, grown)
	}
	writeFile(t, filepath.Join(r.dataDir, "llama-server"), "#!/bin/sh\n")
	if resolved(t, r).SpeedsID == usual.SpeedsID {
		t.Error("another build is taken to be as fast")
	}
}

func TestAProjectorBesideTheWeightsCanBeLeftOut(t *testing.T) {
	weights := gguftest.Chat(t)
	if err := os.Rename(gguftest.Projector(t), filepath.Join(filepath.Dir(weights), "mmproj.gguf")); err != nil {
		t.Fatal(err)
	}
	for _, none := range []bool{false, true} {
		plan := must(newResolver(t, config.Model{Source: weights, NoProjector: none}, "").resolve(t.Context(), false))(t)
		if slices.Contains(plan.Launch.Command, "--mmproj") == none {
			t.Errorf("with NoProjector %v, the command is %q", none, plan.Launch.Command)
		}
	}
}
