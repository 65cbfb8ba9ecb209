package sched

import (
	"cmp"
	"slices"
	"time"
)

// KeepAlive sets how long one key wants a model's present workers to stay once they are idle. It takes the
// place of the model's UnloadAfter for that key, and has no say in evictions.
type KeepAlive struct {
	Model string
	Key   string
	For   time.Duration // zero goes back to UnloadAfter
}

// user is a key that has used a worker.
type user struct {
	key       *key
	keepAlive time.Duration // zero if it has asked for none
}

func (e KeepAlive) apply(s *Scheduler) {
	if m := s.models[e.Model]; m != nil {
		for _, w := range m.workers {
			w.addUser(s.key(e.Key)).keepAlive = min(e.For, never)
		}
	}
}

// addUser returns the key's entry among the worker's users, which it adds if there is none.
func (w *worker) addUser(k *key) *user {
	at := slices.IndexFunc(w.users, func(u user) bool { return u.key == k })
	if at < 0 {
		at = len(w.users)
		w.users = append(w.users, user{key: k})
	}
	return &w.users[at]
}

// idleLimit is how long the worker may be idle before it is stopped, or zero if there is no limit. It is the
// longest time that any of its users expects, so that no key can take a model away from another.
func (w *worker) idleLimit() time.Duration {
	usual := cmp.Or(w.model.UnloadAfter, never)
	var longest time.Duration
	for _, u := range w.users {
		longest = max(longest, cmp.Or(u.keepAlive, usual))
	}
	limit := cmp.Or(longest, usual)
	if limit >= never || w.model.Pinned {
		return 0
	}
	return limit
}

// idleSetting names the setting that the worker's idleLimit comes from.
func (w *worker) idleSetting() string {
	if w.idleLimit() == w.model.UnloadAfter {
		return "unload_after"
	}
	return "keep_alive"
}
