package node

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"drayman/internal/core/launch"
	"drayman/internal/core/reason"
	"drayman/internal/engine/worker"
	"drayman/internal/serve/estimate"
	"drayman/internal/serve/sched"
	"drayman/internal/sys/host"
	"drayman/internal/text/size"
	"drayman/internal/text/suggest"
)

// Plan is a model's configuration, resolved against its files.
type Plan struct {
	Launch      *launch.Launch
	WeightBytes int64
	WeightsID   string // the path, size and modification time of each weights file
	// Checkpoints says that the worker saves its slots in drayman's checkpoint folder.
	Checkpoints bool
	// SlotsID is the same for launches that can restore each other's saved slots.
	SlotsID string
	// Disposable says that the worker has nothing to flush, and can be killed instead of being asked to stop.
	Disposable bool
	// Budget has the pools that the launch may be placed in, even if it takes nothing of some.
	Budget size.Pools
	// Fingerprint is the key under which estimates are stored. Until the weights have been hashed it equals Provisional,
	// which identifies them only by path, size and modification time.
	Fingerprint, Provisional string
	// SpeedsID is the same for launches that differ only in their context, and so are equally fast.
	SpeedsID string
}

// Source tells the node how to launch one model.
type Source struct {
	// Plan is nil if it is not known yet.
	Plan *Plan
	// Problem is what keeps it from being loaded as things stand, such as a missing engine.
	Problem error
	// Prepare is called before each load. It checks the files, and may have to download them.
	Prepare func(context.Context) (*Plan, error)
	// Preparing, if set, says what Prepare waits for other than the model's own files, or returns "".
	Preparing func() string
	// Loaded is called after each load, for work that must not delay one.
	Loaded func(context.Context)
	// Fitter is nil if the launch is always the same.
	Fitter Fitter
}

// model is one version of a configured model.
type model struct {
	name, version string
	source        Source
	plan          *Plan
	next          *launch.Launch // what a load would start now: the plan's, unless the configuration was reloaded since
	record        *estimate.Record
	hot           bool
	device        estimate.Device
	onDisk        bool // at the last check, its weights were not in the page cache
	recent        estimate.Conversations
	log           *worker.Log   // kept across versions
	lastStop      *reason.Error // why its last worker ended
	history       history
	smaller       size.Pools // the memory limit for its next launch, if its last worker ran out of memory
	// ctx ends with this version, and with it any download.
	ctx    context.Context
	cancel context.CancelFunc
}

// Configure replaces the settings. There is a source for each of its models, whose Load and Peak it fills in.
func (n *Node) Configure(ctx context.Context, settings sched.Configure, sources map[string]Source) error {
	stored := map[string]*estimate.Record{}
	for name, source := range sources {
		stored[name] = n.storedRecord(ctx, source.Plan)
	}
	return n.call(func() {
		previous := n.models
		n.models = map[string]*model{}
		settings.Models = slices.Clone(settings.Models)
		for i, spec := range settings.Models {
			m := previous[spec.Name]
			if m == nil || m.version != spec.Version {
				m = n.newModel(spec, m)
			}
			if m.plan == nil {
				n.adopt(m, sources[spec.Name].Plan, stored[spec.Name])
			}
			if fresh := sources[spec.Name]; fresh.Fitter != nil && fresh.Plan != nil && fresh.Plan != m.source.Plan {
				m.next = fresh.Plan.Launch
			}
			m.source, m.hot, n.models[spec.Name] = sources[spec.Name], spec.Hot, m
			settings.Models[i].Load, settings.Models[i].Peak = m.loadTime(), m.record.Peak
			settings.Models[i].LoadGuess = !m.record.KnowsLoad()
			m.device = spec.Device()
			if m.plan != nil && m.plan.Launch.Slots > 0 {
				settings.Models[i].Slots, settings.Models[i].Shared = m.plan.Launch.Slots, m.sharedCache()
			}
		}
		for name, m := range previous {
			if n.models[name] != m {
				m.cancel()
			}
		}
		n.settings = settings
		n.step(settings)
	})
}

func (n *Node) newModel(spec sched.Spec, earlier *model) *model {
	m := &model{name: spec.Name, version: spec.Version, record: &estimate.Record{}}
	if earlier != nil {
		m.log = earlier.log
	} else {
		m.log = worker.NewLog()
	}
	m.ctx, m.cancel = context.WithCancel(n.background)
	return m
}

// adopt takes a new plan. Speeds and sizes are kept only if it is of the same launch.
func (n *Node) adopt(m *model, plan *Plan, stored *estimate.Record) {
	if plan != nil && (m.plan == nil || m.plan.Provisional != plan.Provisional) {
		if stored != nil && m.plan != nil && plan.WeightsID != "" && m.plan.WeightsID == plan.WeightsID && len(stored.Replies.Keys) == 0 {
			stored.Replies = m.record.Clone().Replies // the length of replies depends on the weights, and not on the engine's build
		}
		m.record = m.withSpeeds(stored, plan)
		if unsaved := n.saver.changed[plan.Fingerprint]; unsaved != nil { // as for a model that a tool has just launched and measured
			m.record = new(unsaved.Clone())
		}
	}
	m.plan = plan
	if plan != nil {
		m.next = plan.Launch
	}
}

func (m *model) loadTime() time.Duration {
	var weights int64
	if m.plan != nil {
		weights = m.plan.WeightBytes
	}
	return m.record.Load(weights, !m.onDisk)
}

// check looks at a model's files and then at the memory, in that order since the first may take long.
// If the launch does not suit the memory that there is, it is prepared once more.
func (n *Node) check(a sched.Check, again bool) {
	m := n.models[a.Model]
	if a.ForWake {
		n.checkMemory(a, m)
		return
	}
	prepare, known, running := m.source.Prepare, m.plan, n.started()
	n.tasks.Go(func() {
		checked := sched.Checked{Check: a}
		plan, err := prepare(m.ctx)
		if err != nil {
			checked.Err = cannotLoad(m.name, err)
			n.post(func() {
				if n.models[a.Model] == m {
					n.step(checked)
				}
			})
			return
		}
		var stored *estimate.Record
		if known == nil || known.Provisional != plan.Provisional {
			stored = n.storedRecord(m.ctx, plan)
		}
		onDisk := !host.Cached(plan.Launch.Weights)
		checked.Free = n.reallyFree(m.ctx, plan.Launch.Memory.Max(plan.Budget), running)
		n.post(func() {
			if n.models[a.Model] != m {
				return
			}
			n.addPools(plan.Budget)
			if fitter := m.source.Fitter; fitter != nil && !again && fitter.Offer(n.available(m.name, checked.Free), plan.Launch.Memory) {
				n.check(a, true)
				return
			}
			n.adopt(m, plan, stored)
			m.onDisk, m.source.Problem = onDisk, nil
			checked.Size, checked.Peak, checked.Load = plan.Launch.Memory, m.record.Peak, m.loadTime()
			checked.LoadGuess, checked.Sleep = !m.record.KnowsLoad(), SleepOf(plan.Launch, m.record, checked.Load)
			checked.Slots, checked.Shared = plan.Launch.Slots, m.sharedCache()
			n.step(checked)
		})
	})
}

func (m *model) sharedCache() sched.SharedCache {
	l := m.plan.Launch
	if l.SharedCache == 0 {
		return sched.SharedCache{}
	}
	return sched.SharedCache{Tokens: l.SharedCache, Widths: m.record.Widths(m.device, l.Slots)}
}

// reallyFree returns what could be taken without harming the serving workers, counting what loading and
// waking ones hold as free. It measures the serving ones on the way, so that the decision rests on their
// true sizes too.
func (n *Node) reallyFree(ctx context.Context, need size.Pools, workers []started) size.Pools {
	free := size.Pools{}
	if ram, err := n.Host.RAM(); err == nil {
		free[size.RAM] = ram.Free
	}
	// Querying a GPU is far slower, so it is done only for models that use one.
	if slices.ContainsFunc(need.Names(), func(pool string) bool { return pool != size.RAM }) {
		pools, err := n.Host.Memory(ctx)
		if err != nil {
			n.Log.Warn("cannot read free GPU memory, so only the budget counts", "error", err)
		}
		for name, pool := range pools {
			free[name] = pool.Free
		}
	}
	for _, w := range workers {
		var usage host.Usage
		switch w.stage {
		case serving:
			usage = n.measure(ctx, w.id, w.process)
		case starting:
			usage = n.Host.Usage(ctx, w.process.PIDs())
		case sleeping: // it does not change, and there may be many
			usage.FileBacked = w.mappedAsleep
		}
		for pool := range free {
			switch {
			case pool == size.RAM && w.stage != starting:
				free[pool] -= usage.FileBacked
			case pool == size.RAM:
				free[pool] += usage.Resident - usage.FileBacked
			case w.stage == starting:
				free[pool] += usage.Peak[pool]
			}
		}
	}
	return free
}

func cannotLoad(model string, err error) *reason.Error {
	return reason.New(reason.ModelUnavailable, "model %q cannot be loaded: %v", model, err)
}

// unavailable is nil unless the model is known to lack something.
func (m *model) unavailable() *reason.Error {
	if m.source.Problem == nil {
		return nil
	}
	return cannotLoad(m.name, m.source.Problem)
}

// find returns a configured model, or an error that suggests one.
func (n *Node) find(name string) (*model, error) {
	if m := n.models[name]; m != nil {
		return m, nil
	}
	names := slices.Sorted(maps.Keys(n.models))
	return nil, reason.New(reason.UnknownModel, "no model is named %q%s; the models are: %s", name, suggest.Hint(name, names), strings.Join(names, ", "))
}

// wrongKind refuses work that the model is known not to do.
func (m *model) wrongKind(want launch.Kind) *reason.Error {
	if m.plan == nil || m.plan.Launch.Kind.Serves(want) {
		return nil
	}
	return reason.New(reason.WrongKind, "model %q is of kind %s, and this route needs one of kind %s; name another model, or set its `kind` if that is wrong",
		m.name, m.plan.Launch.Kind, want)
}
