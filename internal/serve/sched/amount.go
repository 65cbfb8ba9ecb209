package sched

import (
	"slices"

	"drayman/internal/text/size"
)

// amount is memory by pool. There are few pools and much arithmetic, for which a map would be slow.
type amount []share

type share struct {
	pool  string
	bytes int64
}

// amountOf is never nil.
func amountOf(pools size.Pools) amount {
	a := make(amount, 0, len(pools))
	for _, name := range pools.Names() {
		a = append(a, share{name, pools[name]})
	}
	return a
}

func (a amount) pools() size.Pools {
	if a == nil {
		return nil
	}
	pools := make(size.Pools, len(a))
	for _, s := range a {
		pools[s.pool] = s.bytes
	}
	return pools
}

func (a amount) String() string { return a.pools().String() }

func (a amount) clone() amount { return slices.Clone(a) }

func (a amount) in(pool string) int64 {
	for _, s := range a {
		if s.pool == pool {
			return s.bytes
		}
	}
	return 0
}

func (a *amount) change(pool string, by int64) {
	for i := range *a {
		if s := &(*a)[i]; s.pool == pool {
			s.bytes += by
			return
		}
	}
	*a = append(*a, share{pool, by})
}

func (a *amount) add(b amount) {
	for _, s := range b {
		a.change(s.pool, s.bytes)
	}
}

func (a *amount) subtract(b amount) {
	for _, s := range b {
		a.change(s.pool, -s.bytes)
	}
}

// fits reports whether the room covers all of a.
func (a amount) fits(room amount) bool {
	for _, s := range a {
		if s.bytes > 0 && s.bytes > room.in(s.pool) {
			return false
		}
	}
	return true
}

// beyond returns how much of a the room does not cover; nil if it covers all.
func (a amount) beyond(room amount) (short amount) {
	for _, s := range a {
		if have := room.in(s.pool); s.bytes > 0 && s.bytes > have {
			short = append(short, share{s.pool, s.bytes - have})
		}
	}
	return short
}

// overlaps reports whether both amounts draw on some pool.
func (a amount) overlaps(b amount) bool {
	for _, s := range a {
		if s.bytes > 0 && b.in(s.pool) > 0 {
			return true
		}
	}
	return false
}

// max returns the larger of the two in each pool.
func (a amount) max(b amount) amount {
	larger := a.clone()
	larger.add(b.beyond(a))
	return larger
}
