package node

import (
	"cmp"
	"slices"
	"time"

	"drayman/internal/core/launch"
)

// Running is a model's live workers, and the scheduler's counts of its requests.
type Running struct {
	Workers          []Live // those that are ready first, and then the oldest
	Running, Waiting int
}

// Live is one worker. One that is frozen, as a sleeper also counts, may answer nothing until the scheduler lets it go on.
type Live struct {
	PID           int   // zero for a server that runs elsewhere
	PIDs          []int // all of its processes
	Launch        *launch.Launch
	Endpoint      launch.Endpoint
	Fingerprint   string
	Ready, Frozen bool
}

// Running neither loads the model nor keeps it loaded. It leaves out workers that are stopping.
func (n *Node) Running(name string) (Running, error) {
	var now Running
	var processes []Process
	err := n.withModel(name, func(*model) {
		for _, m := range n.sched.Machine(time.Now()).Models {
			if m.Name == name {
				now.Running, now.Waiting = m.Running, m.Waiting
			}
		}
		for _, r := range n.liveReplicas(name) {
			frozen, _ := r.suspender.read()
			processes = append(processes, r.process)
			now.Workers = append(now.Workers, Live{
				PID: r.process.PID(), Launch: r.plan.Launch, Endpoint: r.process.Endpoint(), Fingerprint: r.plan.Fingerprint, Ready: r.stage == serving, Frozen: frozen,
			})
		}
	})
	if err != nil {
		return Running{}, err
	}
	for i, p := range processes {
		now.Workers[i].PIDs = p.PIDs() // this reads the process table, which Run must not wait for
	}
	return now, nil
}

func (n *Node) liveReplicas(name string) []*replica {
	var live []*replica
	for _, r := range n.replicas {
		if r.model.name == name && r.process != nil && r.why == nil {
			live = append(live, r)
		}
	}
	loading := func(r *replica) int { return map[bool]int{false: 1}[r.stage == serving] }
	slices.SortFunc(live, func(a, b *replica) int { return cmp.Or(loading(a)-loading(b), cmp.Compare(a.id, b.id)) })
	return live
}
