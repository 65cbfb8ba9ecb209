package job

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"
)

// claim begins this node's share of the jobs that wait.
func (m *fleetDispatcher) claim(ctx, work context.Context, db claimStore) error {
	orders, busy := m.plan(m.status())
	if len(orders) == 0 {
		return nil
	}
	jobs, err := db.claim(ctx, orders, busy)
	if err != nil {
		return err
	}
	classes, now, got := m.Config().Classes, time.Now(), map[backlogKey]int64{}
	slices.SortFunc(jobs, func(a, b Job) int {
		return cmp.Or(cmp.Compare(classes[b.Class].Priority, classes[a.Class].Priority), cmp.Compare(a.seq, b.seq))
	})
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, j := range jobs {
		l := m.backlogOf(j.backlogKey())
		l.waiting, l.passed, l.servedAt = max(l.waiting, 1), j.position, now
		got[j.backlogKey()]++
		delete(m.unserved, j.Model)
		m.begin(work, j)
	}
	for _, o := range orders {
		if l := m.backlogs[o.backlogKey]; got[o.backlogKey] < o.most && l.activeBytes < lookAheadBytes { // others were quicker
			l.waiting, l.remote = 0, l.remote+l.waiting
			m.markStale(staleSoon)
		}
	}
	m.wakeDispatcher() // to tell the others, or to try another backlog
	return nil
}

// plan drops the claims that are beyond this node's share, and returns what to claim, and which jobs not
// to: those that it is still busy with, though it may have lost them.
func (m *fleetDispatcher) plan(s nodeStatus) (orders []claimRequest, busy []int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	works, backlogs, unstarted := m.workloads(s)
	for i, a := range share(peer{name: m.Fleet.Node, nodeStatus: s}, m.peers, works) {
		w := works[i]
		if a.avoid {
			m.avoided[w.model] = time.Now().Add(s.Models[w.model].claimTimeout())
		}
		if a.claims > w.active {
			orders = append(orders, m.distribute(backlogs[i], a.claims-w.active, s.Models[w.model].Width)...)
		}
		slices.SortFunc(unstarted[i], func(a, b *attempt) int { return cmp.Compare(b.job.seq, a.job.seq) })
		for _, last := range unstarted[i][:max(min(w.active-a.claims, len(unstarted[i])), 0)] {
			last.drop()
		}
	}
	busy = slices.AppendSeq([]int64{}, maps.Keys(m.db.held))
	for _, a := range m.active {
		busy = append(busy, a.job.seq)
	}
	return orders, busy
}

// workloads sums the backlogs of each model and class. It needs the lock.
func (m *fleetDispatcher) workloads(s nodeStatus) (works []workload, backlogs [][]backlogKey, unstarted [][]*attempt) {
	cfg, now := m.Config(), time.Now()
	index, remote, waits := map[backlogKey]int{}, map[string]int{}, map[string]bool{}
	for key, l := range m.backlogs {
		i, known := index[backlogKey{model: key.model, class: key.class}]
		if !known {
			i = len(works)
			index[backlogKey{model: key.model, class: key.class}] = i
			works = append(works, workload{model: key.model, class: key.class, priority: cfg.Classes[key.class].Priority, lookAhead: lookAheadFor(cfg, key.class)})
			backlogs, unstarted = append(backlogs, nil), append(unstarted, nil)
		}
		works[i].waiting, backlogs[i] = works[i].waiting+l.waiting, append(backlogs[i], key)
		remote[key.model], waits[key.model] = remote[key.model]+l.remote, waits[key.model] || l.waiting > 0
	}
	maps.DeleteFunc(m.unserved, func(model string, _ time.Time) bool { return !waits[model] })
	for i, w := range works {
		if s.Models[w.model].Loading {
			m.lastLoads[w.model] = now
		}
		if _, known := m.unserved[w.model]; !known {
			m.unserved[w.model] = now
		}
		works[i].remote, works[i].unserved = remote[w.model], now.Sub(m.unserved[w.model])
	}
	for _, a := range m.active {
		i := index[backlogKey{model: a.job.Model, class: a.job.Class}]
		switch w := &works[i]; {
		case a.dropped, a.job.Status.Final():
		case a.job.Status == Running:
			w.active, w.running = w.active+1, w.running+1
		default:
			w.active, w.waited = w.active+1, max(w.waited, min(now.Sub(a.claimed), now.Sub(m.lastLoads[w.model])))
			unstarted[i] = append(unstarted[i], a)
		}
	}
	return works, backlogs, unstarted
}

// distribute spreads so many claims over the backlogs of one model and class, whose owners take turns. It needs the lock.
func (m *fleetDispatcher) distribute(keys []backlogKey, claims, width int) (orders []claimRequest) {
	limits, dealt := m.Config().Keys, map[backlogKey]int{}
	has := func(key backlogKey) int { return m.backlogs[key].active + dealt[key] }
	for range claims {
		keys = slices.DeleteFunc(keys, func(key backlogKey) bool {
			l, most := m.backlogs[key], limits[key.owner].MaxRunning
			return dealt[key] >= l.waiting || most > 0 && has(key) >= most || l.activeBytes >= lookAheadBytes && has(key) > width
		})
		if len(keys) == 0 {
			break
		}
		dealt[slices.MinFunc(keys, func(a, b backlogKey) int {
			return cmp.Or(cmp.Compare(has(a), has(b)), m.backlogs[a].servedAt.Compare(m.backlogs[b].servedAt), cmp.Compare(m.backlogs[a].first, m.backlogs[b].first))
		})]++
	}
	for key, n := range dealt {
		l := m.backlogs[key]
		orders = append(orders, claimRequest{key, l.first, int64(width + 1 - l.active), int64(n), lookAheadBytes - l.activeBytes})
	}
	return orders
}
