package sched

import (
	"slices"

	"drayman/internal/core/reason"
	"drayman/internal/text/size"
)

// sleeper is a process's part in sleep.
type sleeper struct {
	traits    *traits
	awakeSize size.Pools
	// asleep lasts from the order to sleep until the worker is awake, and changing while it carries out an order.
	asleep, changing, waking bool
	lent                     bool // its exclusive leases
	hasSlept                 bool
}

func (w *world) sleep(a Sleep) {
	p := w.procs[a.Worker]
	how := p.traits.sleep
	w.require(how.Possible && p.ready && !p.stopping && !p.asleep, "%s cannot sleep", p.spec.Name)
	w.require(!w.spec(p.spec.Name).Pinned, "the pinned %s was put to sleep", p.spec.Name)
	for _, c := range p.slots {
		w.require(how.KeepsRequests && !c.Measurement && !c.interrupted && w.higherWaits(c), "r%d may not sleep", c.ID)
	}
	w.say("sleep %s#%d", p.spec.Name, a.Worker)
	if !p.frozen {
		w.pause(p)
	}
	p.asleep, p.changing, p.hasSlept = true, true, true
	p.awakeSize, p.size = p.size, p.size.Max(how.Holds)
	if p.traits.sleepFault == "frees_nothing" {
		p.size = p.awakeSize
	}
	w.checkBudget(p, p.awakeSize)

	w.after(how.Takes, func() {
		if p.stopping {
			return
		}
		p.changing = false
		switch p.traits.sleepFault {
		case "dies":
			w.die(a.Worker, reason.WorkerExited)
		case "fails":
			w.say("%s#%d fails to sleep", p.spec.Name, a.Worker)
			w.step(Slept{Worker: a.Worker, Err: reason.New(reason.SleepFailed, "it did not sleep")})
		case "frees_nothing":
			p.lent = how.LendsLeases
			w.step(Slept{Worker: a.Worker, Holds: p.size})
		default:
			p.size, p.lent = how.Holds, how.LendsLeases
			w.step(Slept{Worker: a.Worker, Holds: p.size})
		}
	})
}

func (w *world) wake(a Wake) {
	p := w.procs[a.Worker]
	w.require(p.asleep && !p.changing && !p.stopping, "%s was woken, but is not asleep", p.spec.Name)
	w.say("wake %s#%d", p.spec.Name, a.Worker)
	before := p.size
	p.size, p.changing, p.waking, p.lent = p.size.Max(p.awakeSize), true, true, false
	w.takeRoom(p, before)

	w.after(p.traits.sleep.Wake, func() {
		if p.stopping {
			return
		}
		p.changing, p.waking = false, false
		switch p.traits.wakeFault {
		case "dies":
			w.die(a.Worker, reason.WorkerExited)
		case "fails":
			w.say("%s#%d fails to wake", p.spec.Name, a.Worker)
			w.step(Woke{Worker: a.Worker, Err: reason.New(reason.SleepFailed, "it did not wake")})
		default:
			p.size, p.asleep = p.awakeSize, false
			w.goOn(p)
			w.step(Woke{Worker: a.Worker})
		}
	})
}

// cannotFinish reports whether a sleeper may be stopped with the requests that it has. They must be impossible to
// resume, and it must have failed to wake, or have lost its room to something outside the scheduler.
func (w *world) cannotFinish(p *proc, why *reason.Error) bool {
	for _, c := range p.slots {
		if !c.holds {
			return false
		}
	}
	return p.asleep && !w.punctual && slices.Contains([]reason.Code{reason.SleepFailed, reason.MemoryTaken}, why.Code)
}
