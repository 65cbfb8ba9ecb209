package node

import (
	"context"
	"slices"
	"strings"

	"drayman/internal/core/reason"
	"drayman/internal/sys/host"
	"drayman/internal/text/size"
)

// This file keeps weights in the page cache, so that a swap waits as little as it can for the disk.

// spareRAM is left alone when a model is not needed yet, so that the kernel never has to free memory in a hurry for it.
const spareRAM = 256 * size.MiB

// readAhead is a set of files that is being brought into the page cache. A node has one at a time.
type readAhead struct {
	cancel context.CancelFunc
	done   <-chan struct{}
}

// pages is what the measurements of a serving worker have shown of its mapped files.
type pages struct {
	mapped  int64 // what it needs of the page cache
	weights bool  // it computes from the mapped weights, rather than from a copy or on a card
	lost    bool  // the kernel has taken some of those
}

func (p *pages) note(plan *Plan, usage host.Usage) {
	const noise = 16 * size.MiB
	onCPU := len(usage.Peak) == 1
	p.weights = p.weights || onCPU && len(plan.Launch.Weights) > 0 && 2*usage.FileBacked > plan.WeightBytes
	if !p.weights || usage.FileBacked > p.mapped {
		p.mapped = usage.FileBacked
	}
	p.lost = usage.FileBacked < p.mapped-noise
}

func (r *replica) wakesFromFiles() bool { return r.pages.weights && r.plan.Launch.Sleep.Freezes() }

// prefetch reads the weights of a model that is about to load, or to wake from being frozen.
func (n *Node) prefetch(ctx context.Context, m *model) {
	for _, r := range n.replicas {
		if r.model == m && r.sleptFor != nil && !r.wakesFromFiles() {
			return
		}
	}
	n.readNeeded(ctx, m)
}

// readNeeded reads as much of a model's weights as fits beside the mapped files of the others that are awake.
func (n *Node) readNeeded(ctx context.Context, m *model) {
	var taken int64
	for _, r := range n.replicas {
		if r.model != m && r.stage != sleeping {
			taken += r.pages.mapped
		}
	}
	n.read(ctx, cacheable(m.plan), true, func(total int64) bool {
		ram, err := n.Host.RAM()
		return err == nil && taken+total <= ram.Free
	})
}

// measureMappers has the workers with mapped weights measured soon, since one that has just loaded or woken may
// have cost them pages.
func (n *Node) measureMappers() {
	for _, r := range n.replicas {
		if r.pages.weights && r.stage == serving {
			r.used()
		}
	}
}

// keepWarm runs when a serving worker has been measured, which is soon after its work and now and then otherwise.
//
// The kernel drops the pages that are oldest, so a newcomer may have cost an idle worker its weights while a sleeper
// kept its own. Those are read back. Otherwise a displaced hot model's weights are, but only into RAM that holds nothing.
func (n *Node) keepWarm(r *replica) {
	if n.reading != nil {
		return
	}
	inUse := map[*model]bool{}
	for _, other := range n.replicas {
		if other.stage == starting {
			return // the disk is its own
		}
		inUse[other.model] = inUse[other.model] || other.stage == serving || !other.wakesFromFiles()
	}
	if r.stage == serving && r.pages.lost {
		n.readNeeded(r.asked, r.model)
		return
	}
	var files []string
	for _, m := range n.models {
		_, sleeps := inUse[m]
		if m.hot && !inUse[m] && (sleeps || m.lastStop != nil && m.lastStop.Code == reason.Evicted) {
			files = append(files, cacheable(m.plan)...)
		}
	}
	n.read(n.background, files, false, func(int64) bool { return n.Host.UnusedRAM() > spareRAM })
}

// read replaces the reading that is under way, whose model is no longer the next to be needed.
func (n *Node) read(ctx context.Context, files []string, needed bool, hasRoom func(total int64) bool) {
	if len(files) == 0 {
		return
	}
	if n.reading != nil {
		n.reading.cancel()
	}
	ctx, cancel := context.WithCancel(ctx)
	reading := &readAhead{cancel, ctx.Done()}
	n.reading = reading
	n.tasks.Go(func() {
		defer cancel()
		if bytes := host.ReadAhead(ctx, files, needed, hasRoom); bytes > 0 {
			n.Log.Debug("read ahead", "file", files[0], "size", size.Format(bytes))
		}
		n.post(func() {
			if n.reading == reading {
				n.reading = nil
			}
		})
	})
}

// cacheable returns the weights that are worth having in the page cache. A worker that reads past the cache gains
// nothing, and pages that drayman has read would not count against a worker's memory limit.
func cacheable(p *Plan) []string {
	direct := func(arg string) bool { return arg == "--direct-io" || strings.TrimPrefix(arg, "-") == "dio" }
	if p == nil || p.Launch.MemoryLimit > 0 || slices.ContainsFunc(p.Launch.Command, direct) {
		return nil
	}
	return p.Launch.Weights
}
