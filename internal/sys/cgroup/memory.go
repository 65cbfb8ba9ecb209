package cgroup

import (
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"drayman/internal/text/size"
)

// Amount is a number of bytes, or no limit, or not known.
type Amount struct {
	Bytes     int64
	Unlimited bool
	Unknown   string // why it could not be read
}

// Finite reports whether Bytes holds the amount.
func (a Amount) Finite() bool { return !a.Unlimited && a.Unknown == "" }

func (a Amount) String() string {
	switch {
	case a.Unknown != "":
		return "unknown (" + a.Unknown + ")"
	case a.Unlimited:
		return "unlimited"
	}
	return size.Format(a.Bytes)
}

var unlimited = Amount{Unlimited: true}

// Memory is a group's limits and use. Swap limits are on swap alone, in both versions.
type Memory struct {
	Limit, SwapLimit Amount // the group's own
	// The effective limits are the tightest of the group's and those above it. In version 2, groups above
	// a cgroup namespace cannot be seen.
	EffectiveLimit, EffectiveSwapLimit Amount
	LimitedBy                          string // the group that sets EffectiveLimit; empty if none that can be seen does

	Current, Peak Amount // page cache included
	Swap          Amount // in use

	// Events has the counters of memory.events. Version 1 has only "max" and "oom_kill".
	Events        map[string]int64
	EventsUnknown string // why Events is nil
}

// Unknown is the Memory of a group that could not be found.
func Unknown(why string) Memory {
	a := Amount{Unknown: why}
	return Memory{Limit: a, SwapLimit: a, EffectiveLimit: a, EffectiveSwapLimit: a, Current: a, Peak: a, Swap: a, EventsUnknown: why}
}

// Memory reads the group's figures.
func (g Group) Memory() Memory {
	switch {
	case !g.has("."):
		return Unknown(fmt.Sprintf("the cgroup %s is gone, or is not mounted at %s", g.Path, g.Dir))
	case g.Version == 1:
		return g.memoryV1()
	}
	return g.memoryV2()
}

func (g Group) memoryV2() Memory {
	var m Memory
	if controllers, err := g.read("cgroup.controllers"); err == nil && !g.has("memory.max") {
		why := "the root cgroup keeps no such figure"
		if !slices.Contains(strings.Fields(controllers), "memory") {
			why = "the memory controller is not enabled for the cgroup " + g.Path
		}
		m = Unknown(why)
		m.Limit, m.SwapLimit = unlimited, unlimited
	} else {
		m = Memory{
			Limit: g.amount("memory.max"), SwapLimit: g.amount("memory.swap.max"),
			Current: g.amount("memory.current"), Peak: g.amount("memory.peak"), Swap: g.amount("memory.swap.current"),
		}
		m.Events, err = g.counts("memory.events")
		if err != nil {
			m.EventsUnknown = err.Error()
		}
	}
	m.EffectiveLimit, m.LimitedBy = g.tightest(m.Limit, "memory.max")
	m.EffectiveSwapLimit, _ = g.tightest(m.SwapLimit, "memory.swap.max")
	return m
}

// memoryV1 works swap out from the figures for memory and swap together.
func (g Group) memoryV1() Memory {
	m := Memory{Limit: g.amount("memory.limit_in_bytes"), Current: g.amount("memory.usage_in_bytes"), Peak: g.amount("memory.max_usage_in_bytes")}
	both := g.amount("memory.memsw.limit_in_bytes")
	m.SwapLimit = both.less(m.Limit)
	m.EffectiveLimit, m.LimitedBy = g.tightest(m.Limit, "memory.limit_in_bytes")
	both, _ = g.tightest(both, "memory.memsw.limit_in_bytes")

	stat, _ := g.counts("memory.stat") // it knows of the groups above a container's too
	if n, ok := stat["hierarchical_memory_limit"]; ok && bytes(n).below(m.EffectiveLimit) {
		m.EffectiveLimit, m.LimitedBy = bytes(n), ""
	}
	if n, ok := stat["hierarchical_memsw_limit"]; ok && bytes(n).below(both) {
		both = bytes(n)
	}
	m.EffectiveSwapLimit = both.less(m.EffectiveLimit)
	m.Swap = Amount{Unknown: "the kernel does not count swap by cgroup"}
	if n, ok := stat["total_swap"]; ok {
		m.Swap = bytes(n)
	}

	control, _ := g.counts("memory.oom_control")
	if kills, ok := control["oom_kill"]; ok {
		m.Events = map[string]int64{"oom_kill": kills, "max": g.amount("memory.failcnt").Bytes + g.amount("memory.memsw.failcnt").Bytes}
	} else {
		m.EventsUnknown = "there is no count of OOM kills in " + filepath.Join(g.Dir, "memory.oom_control")
	}
	return m
}

// tightest returns the least of the group's own limit and those above it, and the group that sets it.
// One that cannot be read may be the least.
func (g Group) tightest(own Amount, name string) (least Amount, by string) {
	least = unlimited
	for at := range g.lineage() {
		limit := own
		if at != g {
			if !at.has(name) {
				continue
			}
			limit = at.amount(name)
		}
		if limit.Unknown != "" {
			return limit, ""
		}
		if limit.below(least) {
			least, by = limit, at.Path
		}
	}
	return least, by
}

// Room narrows a machine's total and free memory to what the group and those above it allow. Page cache is free.
func (g Group) Room(machine, machineFree int64) (total, free int64) {
	return g.room(machine, machineFree, true)
}

// Unused narrows a machine's unused memory to what the group can take before the kernel has to drop any page cache.
func (g Group) Unused(machine, machineUnused int64) int64 {
	_, unused := g.room(machine, machineUnused, false)
	return unused
}

func (g Group) room(machine, machineFree int64, cacheIsFree bool) (total, free int64) {
	// Past memory.high a model is throttled to a crawl, so that is a limit too.
	limits, usage, prefix := []string{"memory.max", "memory.high"}, "memory.current", ""
	if g.Version == 1 {
		limits, usage, prefix = []string{"memory.limit_in_bytes"}, "memory.usage_in_bytes", "total_"
	}
	total, free = machine, machineFree
	for at := range g.lineage() {
		limit := machine
		for _, name := range limits {
			if a := at.amount(name); a.Finite() {
				limit = min(limit, a.Bytes)
			}
		}
		// A container cannot see the groups above its own, but version 1 tells of their limit. Only the
		// true root, whose memory.stat is slow to add up, has a release_agent.
		if g.Version == 1 && at.Dir == at.top && !at.has("release_agent") {
			if stat, _ := at.counts("memory.stat"); stat["hierarchical_memory_limit"] > 0 {
				limit = min(limit, stat["hierarchical_memory_limit"])
			}
		}
		if limit < machine {
			left := limit - at.amount(usage).Bytes
			if cacheIsFree {
				stat, _ := at.counts("memory.stat")
				left += stat[prefix+"inactive_file"] + stat[prefix+"active_file"]
			}
			total, free = min(total, limit), min(free, max(left, 0), limit)
		}
	}
	return total, free
}

func (g Group) amount(name string) Amount {
	text, err := g.read(name)
	if err != nil {
		return Amount{Unknown: err.Error()}
	}
	if text == "max" {
		return unlimited
	}
	n, err := strconv.ParseUint(text, 10, 64)
	if err != nil {
		return Amount{Unknown: fmt.Sprintf("%s holds %.40q, which is no amount", filepath.Join(g.Dir, name), text)}
	}
	return bytes(int64(min(n, noLimit)))
}

// noLimit is below version 1's way of saying so: the largest number, rounded down to a page.
const noLimit = 1 << 62

func bytes(n int64) Amount {
	if n >= noLimit {
		return unlimited
	}
	return Amount{Bytes: n}
}

func (a Amount) below(b Amount) bool {
	return a.Finite() && (b.Unlimited || b.Finite() && a.Bytes < b.Bytes)
}

func (a Amount) less(b Amount) Amount {
	switch {
	case !a.Finite():
		return a
	case b.Unknown != "":
		return b
	}
	return Amount{Bytes: max(a.Bytes-b.Bytes, 0)}
}
