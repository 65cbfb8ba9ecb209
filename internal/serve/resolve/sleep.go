package resolve

import (
	"cmp"
	"runtime"

	"drayman/internal/core/launch"
	"drayman/internal/engine/worker"
	"drayman/internal/text/size"
)

// sleepOf chooses how a launch sleeps: as its configuration says, else as its engine does, else by freezing.
func (r *Resolver) sleepOf(l *launch.Launch) *launch.Sleep {
	m := r.model
	switch {
	case m.NeverSleeps:
		return nil
	case len(m.Sleep.Steps) > 0:
		return &m.Sleep
	case l.Sleep != nil && !l.Sleep.Freezes():
		engines := *l.Sleep
		engines.Timeout = cmp.Or(m.Sleep.Timeout, engines.Timeout)
		return &engines
	case !r.freezingFrees(l):
		return nil
	case l.Sleep != nil && m.Memory == nil: // a declared size replaces the whole of the engine's estimate
		return l.Sleep
	}
	return launch.Freezing(nil)
}

// freezingFrees reports whether freezing may free the worker's weights, in a way that can be measured.
// It frees nothing that a GPU holds, and only Linux tells which part of a process is mapped files.
func (r *Resolver) freezingFrees(l *launch.Launch) bool {
	for pool, bytes := range l.Memory {
		if pool != size.RAM && bytes > 0 {
			return false
		}
	}
	return runtime.GOOS == "linux" && worker.CanFreeze(l.Command, l.Stop) && (l.Sleep != nil || !r.machine.Unified())
}
