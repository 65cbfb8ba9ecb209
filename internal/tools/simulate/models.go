package simulate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"slices"
	"time"

	"drayman/internal/model/library"
	"drayman/internal/serve/estimate"
	"drayman/internal/serve/hardware"
	"drayman/internal/serve/node"
	"drayman/internal/serve/resolve"
	"drayman/internal/serve/sched"
	"drayman/internal/serve/statedir"
	"drayman/internal/text/size"
	"drayman/internal/text/suggest"
	"drayman/internal/tools/sim"
)

// ModelChange alters a model for a simulation, or adds one. What is zero or nil stays as it is.
type ModelChange struct {
	Name            string
	Memory          size.Pools
	Load            time.Duration
	Prefill, Decode float64 // tokens a second
	Crowding        *float64
	Slots           int
	TokenBytes      int64 // of cache, for each token
	Hot, Pinned     *bool
	Resumable       *bool
	// Any of the next three lets the model sleep with its requests, unless Sleeps is false.
	Asleep      size.Pools
	Sleep, Wake time.Duration
	Sleeps      *bool
}

// Model is what a simulation assumed about a model. Its JSON form is public.
type Model struct {
	Name     string     `json:"name"`
	Memory   size.Pools `json:"memory_bytes"`
	Slots    int        `json:"slots"`
	LoadMs   int64      `json:"load_ms"`
	Prefill  float64    `json:"prefill_tokens_per_s"` // for a prompt of 1,000 tokens
	Decode   float64    `json:"decode_tokens_per_s"`
	Crowding float64    `json:"crowding"`
	// Each of these is "given", "learned" or "guessed".
	LoadFrom    string `json:"load_from"`
	PrefillFrom string `json:"prefill_from"`
	DecodeFrom  string `json:"decode_from"`
	// Sleep is nil for a model that cannot sleep.
	Sleep *Sleep `json:"sleep,omitempty"`
}

// Sleep is what a simulation assumed about a model's sleep.
type Sleep struct {
	Memory   size.Pools `json:"memory_bytes"`
	SleepMs  int64      `json:"sleep_ms"`
	WakeMs   int64      `json:"wake_ms"`
	WakeFrom string     `json:"wake_from"`
}

// Where a figure came from.
const (
	given   = "given"
	learned = "learned"
	guessed = "guessed"
)

// device is an assumed speed for a kind of hardware. Decoding a token reads all
// the weights once.
type device struct {
	bytesPerSecond float64
	prefillGain    float64 // how many times faster a prompt's token is
	crowding       float64
}

var (
	someCPU = device{bytesPerSecond: 30e9, prefillGain: 5, crowding: 0.5}
	someGPU = device{bytesPerSecond: 400e9, prefillGain: 30, crowding: 0.1}
)

// guessTokenBytes estimates the KV cache for each token. It grows with the
// model's size, up to that of a dense model with 8 billion parameters.
func guessTokenBytes(weights int64) int64 {
	const most = 128 << 10
	return min(cmp.Or(weights, size.GiB)>>16, most)
}

// buildMachine sets the scenario's budget and models.
func (s *simulation) buildMachine(ctx context.Context) error {
	machine, err := hardware.Read(ctx)
	if err != nil {
		return err
	}
	cfg := *s.cfg
	cfg.StateDir, cfg.Memory = s.StateDir, machine.Budget(s.cfg)
	db, err := statedir.OpenExistingDB(ctx, s.StateDir)
	if err != nil && !errors.Is(err, fs.ErrPermission) { // a service's folder may be closed to this user
		return err
	}
	var sums *resolve.Digests
	if db != nil {
		defer db.Close()
		sums, err = resolve.LoadDigests(ctx, db)
		if err != nil {
			return fmt.Errorf("read the state database: %w", err)
		}
	}
	// Resolve the launches under the real budget, since only those launches have
	// stored timings.
	setup := resolve.Env{Machine: machine, Library: library.New(cfg.DataDir, nil), Digests: sums}.Resolve(ctx, &cfg)
	s.scenario.Settings, s.scenario.Models = setup.Settings, map[string]sim.Model{}
	if err := s.changeBudget(); err != nil {
		return err
	}
	changes, err := s.changeModels()
	if err != nil {
		return err
	}
	for i := range s.scenario.Settings.Models {
		spec := &s.scenario.Settings.Models[i]
		plan, record := setup.Sources[spec.Name].Plan, &estimate.Record{}
		if db != nil {
			record, err = node.StoredRecord(ctx, db, plan)
			if err != nil {
				return fmt.Errorf("read the timings of model %q: %w", spec.Name, err)
			}
		}
		if err := s.buildModel(spec, changes[spec.Name], plan, *record); err != nil {
			return err
		}
	}
	return nil
}

func (s *simulation) changeBudget() error {
	budget := s.scenario.Settings.Budget
	for _, change := range s.Budget {
		if !change.Relative {
			budget[change.Pool] = 0
		}
		budget[change.Pool] += change.Bytes
		if budget[change.Pool] < 0 {
			return fmt.Errorf("--memory takes away more %s than the budget has", change.Pool)
		}
	}
	return nil
}

// changeModels adds the models that only flags name, and returns the changes by model.
func (s *simulation) changeModels() (map[string]ModelChange, error) {
	changes := map[string]ModelChange{}
	for _, c := range s.Models {
		if _, twice := changes[c.Name]; twice {
			return nil, fmt.Errorf("--model names %q twice; put its settings in one, with commas between them", c.Name)
		}
		changes[c.Name] = c
		if _, ok := s.cfg.Models[c.Name]; ok {
			continue
		}
		if c.Memory == nil {
			return nil, fmt.Errorf("model %q is not configured%s; to add it, give its size: --model %[1]s,memory=8GiB",
				c.Name, suggest.Hint(c.Name, slices.Sorted(maps.Keys(s.cfg.Models))))
		}
		s.scenario.Settings.Models = append(s.scenario.Settings.Models,
			sched.Spec{Name: c.Name, Version: given, Slots: 1, Replicas: 1, Freezable: true, Resumable: true})
	}
	return changes, nil
}

// buildModel works out one model's behaviour from its flags, then from its
// learned timings, and otherwise by guessing.
func (s *simulation) buildModel(spec *sched.Spec, c ModelChange, plan *node.Plan, record estimate.Record) error {
	if spec.Size == nil && plan == nil {
		spec.Size = s.cfg.Models[spec.Name].Memory
	}
	switch {
	case c.Memory != nil:
		spec.Size = c.Memory
	case spec.Size == nil && plan == nil:
		return fmt.Errorf("the size of model %q is not known without its files; pull it (see `drayman check`), or give it: --model %[1]s,memory=8GiB", spec.Name)
	default:
		// As in the scheduler, a measured peak can make a model run alone, but
		// never makes it too large to load.
		spec.Size = spec.Size.Max(nil)
		for pool, peak := range record.Peak {
			spec.Size[pool] = max(spec.Size[pool], min(peak, s.scenario.Settings.Budget[pool]))
		}
	}
	if plan != nil {
		spec.Shared.Tokens = plan.Launch.SharedCache
	}
	if c.Slots > 0 {
		spec.Slots, spec.Shared.Tokens = c.Slots, 0
	}
	spec.Hot, spec.Pinned, spec.Resumable = *cmp.Or(c.Hot, &spec.Hot), *cmp.Or(c.Pinned, &spec.Pinned), *cmp.Or(c.Resumable, &spec.Resumable)

	hardware, weights := someCPU, int64(0)
	for pool, n := range spec.Size {
		weights += n
		if pool != size.RAM && n > 0 {
			hardware = someGPU
		}
	}
	if plan != nil && plan.WeightBytes > 0 {
		weights = plan.WeightBytes
	}
	m, shown := timings(c, record, weights, hardware)
	if spec.Shared.Tokens > 0 && c.Crowding == nil {
		m.CrowdingByPrompt = new(record.Widths(spec.Device(), spec.Slots))
		shown.Crowding = math.Round(m.CrowdingByPrompt.For(0).Crowding*100) / 100
	}
	m.SavesPrompts, m.TokenBytes = spec.Resumable, guessTokenBytes(weights)
	if plan != nil {
		m.SavesPrompts, m.TokenBytes = plan.Checkpoints && spec.Resumable, cmp.Or(plan.Launch.About.TokenBytes, m.TokenBytes)
	}
	m.TokenBytes = cmp.Or(c.TokenBytes, m.TokenBytes)
	shown.Name, shown.Memory, shown.Slots = spec.Name, spec.Size, spec.Slots
	m.Sleep, shown.Sleep = sleepOf(c, plan, &record, m.Load)
	s.scenario.Models[spec.Name], s.report.Models = m, append(s.report.Models, shown)
	return nil
}

// sleepOf works out how a model sleeps.
func sleepOf(c ModelChange, plan *node.Plan, record *estimate.Record, load time.Duration) (sched.SleepSpec, *Sleep) {
	var spec sched.SleepSpec
	if plan != nil {
		spec = node.SleepOf(plan.Launch, record, load)
	}
	asked := c.Asleep != nil || c.Sleep > 0 || c.Wake > 0
	if !*cmp.Or(c.Sleeps, new(asked || spec.Possible)) {
		return sched.SleepSpec{}, nil
	}
	if !spec.Possible {
		spec = sched.SleepSpec{Possible: true, Holds: size.Pools{}, Guess: true, KeepsRequests: true, LendsLeases: true}
		spec.Takes, spec.Wake = new(estimate.Sleep).Times(load)
	}
	if c.Asleep != nil {
		spec.Holds = c.Asleep
	}
	spec.Takes, spec.Wake = cmp.Or(c.Sleep, spec.Takes), cmp.Or(c.Wake, spec.Wake)
	shown := &Sleep{Memory: spec.Holds, SleepMs: spec.Takes.Milliseconds(), WakeMs: spec.Wake.Milliseconds(), WakeFrom: learned}
	if c.Wake > 0 {
		shown.WakeFrom = given
	} else if spec.Guess {
		shown.WakeFrom = guessed
	}
	return spec, shown
}

func timings(c ModelChange, record estimate.Record, weights int64, hardware device) (sim.Model, Model) {
	const typicalPrompt = 1000
	perToken := float64(cmp.Or(weights, size.GiB)) / hardware.bytesPerSecond
	m := sim.Model{
		Load: record.Load(weights, true), PerOutput: perToken, PerPrompt: perToken / hardware.prefillGain,
		Crowding: *cmp.Or(c.Crowding, &hardware.crowding),
	}
	shown := Model{LoadFrom: guessed, PrefillFrom: guessed, DecodeFrom: guessed}
	if c.Load > 0 {
		m.Load, shown.LoadFrom = c.Load, given
	} else if record.Loads.Weight+record.ColdLoads.Weight > 0 {
		shown.LoadFrom = learned
	}
	if c.Prefill > 0 {
		m.PerPrompt, shown.PrefillFrom = 1/c.Prefill, given
	} else if line := record.Prompt; line.Weight > 0 {
		m.Overhead, m.PerPrompt, shown.PrefillFrom = max(line.At(0), 0), (line.At(typicalPrompt)-line.At(0))/typicalPrompt, learned
	}
	if c.Decode > 0 {
		m.PerOutput, shown.DecodeFrom = 1/c.Decode, given
	} else if record.Decode.Value() > 0 {
		m.PerOutput, shown.DecodeFrom = record.Decode.Value(), learned
	}
	// The estimator starts with one observed load, and keeps its learned speeds
	// unless a flag has changed them.
	if c.Prefill == 0 && c.Decode == 0 {
		m.Known = record
	}
	m.Known.Loads = estimate.Mean{}
	m.Known.LearnLoad(m.Load, true)

	rate := func(tokens, seconds float64) float64 { return math.Round(tokens/max(seconds, 1e-9)*10) / 10 }
	shown.LoadMs, shown.Crowding = m.Load.Milliseconds(), m.Crowding
	shown.Prefill, shown.Decode = rate(typicalPrompt, m.Overhead+m.PerPrompt*typicalPrompt), rate(1, m.PerOutput)
	return m, shown
}
