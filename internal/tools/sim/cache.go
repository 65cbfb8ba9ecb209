package sim

import (
	"container/list"
	"slices"
	"time"

	"drayman/internal/serve/trace"
)

// This file models the prompt caches, for traces that say which prompts share a
// prefix. A worker holds the last prompt of each slot. A model with
// SavesPrompts also has files, which outlive its workers: one for each
// conversation, and one for each prefix that several conversations share. No
// key uses another key's prompts.

const (
	// worthSaving is the fewest tokens for which a file is saved or restored.
	worthSaving = 256
	// restoreSpeed is in bytes a second, from the page cache.
	restoreSpeed = 1e9
	// unnoticed is the time, in seconds, below which a restore is always
	// worthwhile.
	unnoticed = 0.05
)

// Caches are the limits of the saved prompts. With either at zero, none is saved.
type Caches struct {
	Bytes    int64
	Lifetime time.Duration // after a file's last use
}

// promptID identifies a prompt or a prefix, as sent by one key to one model.
type promptID struct {
	model  *model
	key    string
	prefix *trace.Prefix
}

func (c *call) promptID(prefix *trace.Prefix) promptID { return promptID{c.model, c.Key, prefix} }

type cacheFile struct {
	promptID
	shared bool // it is a prefix that conversations share, not a conversation
	used   time.Duration
	place  *list.Element // nil once it has been removed
}

func (f *cacheFile) bytes() int64 { return int64(f.prefix.Tokens) * f.model.TokenBytes }

// holders are the files that begin with one prefix.
type holders struct {
	count  int
	exact  *cacheFile // the one that ends there, if any
	newest *cacheFile // which may have been removed since
}

// promptFiles is the folder of saved prompts, which all models share.
type promptFiles struct {
	Caches
	byUse list.List // of *cacheFile, from the one that was used longest ago
	with  map[promptID]*holders
	bytes int64
}

// longest returns the longest prefix of a prompt that any file has, and the
// files that have it.
func (p *promptFiles) longest(id promptID) (*trace.Prefix, *holders) {
	for ; id.prefix != nil; id.prefix = id.prefix.Parent {
		if h := p.with[id]; h != nil {
			return id.prefix, h
		}
	}
	return nil, nil
}

// earlierTurn returns the file of the conversation that a prompt continues, or
// nil. The prompt must contain all of that file except perhaps its last block,
// since a partly filled block gets another id as it grows.
func (p *promptFiles) earlierTurn(id promptID) *cacheFile {
	common, h := p.longest(id)
	if h == nil {
		return nil
	}
	if f := h.newest; f.place != nil && !f.shared && (f.prefix == common || f.prefix.Parent == common) {
		return f
	}
	return nil
}

// keep saves a prompt that has been processed, replacing the conversation's
// earlier turn. For a new conversation it also saves the prefix shared with
// others.
func (p *promptFiles) keep(id promptID, now time.Duration) {
	common, _ := p.longest(id)
	if earlier := p.earlierTurn(id); earlier != nil {
		p.remove(earlier)
	} else {
		p.save(promptID{id.model, id.key, common}, true, now)
	}
	p.save(id, false, now)
	p.trim(now)
}

// save adds a file, or marks the one that is there as used.
func (p *promptFiles) save(id promptID, shared bool, now time.Duration) {
	if h := p.with[id]; h != nil && h.exact != nil {
		h.exact.used, h.exact.shared = now, h.exact.shared || shared
		p.byUse.MoveToBack(h.exact.place)
		return
	}
	f := &cacheFile{promptID: id, shared: shared, used: now}
	if id.prefix.Len() < worthSaving || f.bytes() > p.Bytes {
		return
	}
	f.place = p.byUse.PushBack(f)
	p.bytes += f.bytes()
	for ; id.prefix != nil; id.prefix = id.prefix.Parent {
		if p.with[id] == nil {
			p.with[id] = &holders{}
		}
		p.with[id].count++
		p.with[id].newest = f
	}
	p.with[f.promptID].exact = f
}

func (p *promptFiles) remove(f *cacheFile) {
	p.byUse.Remove(f.place)
	p.bytes -= f.bytes()
	f.place, p.with[f.promptID].exact = nil, nil
	for id := f.promptID; id.prefix != nil; id.prefix = id.prefix.Parent {
		p.with[id].count--
		if p.with[id].count == 0 {
			delete(p.with, id)
		}
	}
}

// trim removes expired files, and then the least recently used until the rest
// fit in the limit.
func (p *promptFiles) trim(now time.Duration) {
	for p.byUse.Len() > 0 {
		oldest, _ := p.byUse.Front().Value.(*cacheFile)
		if p.bytes <= p.Bytes && now-oldest.used < p.Lifetime {
			return
		}
		p.remove(oldest)
	}
}

// usable returns how many tokens of the call's prompt a cached prefix saves.
// The last token is always processed.
func (c *call) usable(common *trace.Prefix) int { return max(min(common.Len(), c.Prompt-1), 0) }

// inSlot returns the slot of the call's worker that has most of its prompt, and how many tokens that is.
func (c *call) inSlot() (slot, tokens int) {
	for i, held := range c.worker.prompts {
		if n := c.usable(trace.Common(held.prefix, c.Prefix)); held.key == c.Key && n > tokens {
			slot, tokens = i, n
		}
	}
	return slot, tokens
}

// expectCached returns the cached tokens that the scheduler is told to expect.
// It knows of earlier turns, but not of shared prefixes.
func (m *machine) expectCached(c *call) int {
	if c.Prefix == nil || !c.model.record.Caches {
		return 0
	}
	if f := m.files.earlierTurn(c.promptID(c.Prefix)); f != nil {
		return c.usable(trace.Common(f.prefix, c.Prefix))
	}
	return 0
}

// beginPrompt works out how much of a call's prompt is cached, when the call
// gets a slot.
func (m *machine) beginPrompt(c *call) {
	if c.Prefix == nil || c.done > 0 {
		return
	}
	m.files.trim(m.now)
	_, cached := c.inSlot()
	var restore float64
	if common, h := m.files.longest(c.promptID(c.Prefix)); h != nil {
		gain := c.usable(common) - cached
		takes := float64(int64(common.Tokens)*c.model.TokenBytes) / restoreSpeed
		if gain >= worthSaving && (takes < unnoticed || 2*takes < float64(gain)*c.model.PerPrompt) {
			cached, restore = c.usable(common), takes
		}
	}
	c.cached, c.promptKept = cached, false
	spared := c.model.PerPrompt*float64(cached) - restore
	c.prefill, c.total = c.model.prefill(c.Request)-spared, c.model.alone(c.Request)-spared
	c.behind = m.readingAhead(c)
}

// readingAhead returns a running call whose prefill is mostly a prefix that c
// shares, so that c can wait for it instead of repeating the work. A call that
// is not preemptible never waits for one that is.
func (m *machine) readingAhead(c *call) *call {
	if !c.model.SavesPrompts || m.Caches.Bytes == 0 || m.Caches.Lifetime == 0 {
		return nil
	}
	classes := m.Settings.Classes
	for _, other := range c.worker.calls {
		if other == c || other.Key != c.Key || other.promptKept || other.paused() || (classes[other.Class].Preemptible && !classes[c.Class].Preemptible) {
			continue
		}
		if gain := c.usable(trace.Common(other.Prefix, c.Prefix)) - c.cached; gain >= worthSaving && 2*gain > other.Prompt-other.cached {
			return other
		}
	}
	return nil
}

// keepPrompt puts a prompt that has been read into its slot and the files, once.
func (m *machine) keepPrompt(c *call) {
	if c.Prefix == nil || c.promptKept || c.done < c.prefill {
		return
	}
	c.promptKept = true
	w := c.worker
	if slot, tokens := c.inSlot(); tokens > 0 && 2*tokens > w.prompts[slot].prefix.Tokens {
		w.prompts = slices.Delete(w.prompts, slot, slot+1)
	} else if len(w.prompts) >= max(c.model.spec.Slots, 1) {
		w.prompts = slices.Delete(w.prompts, 0, 1)
	}
	w.prompts = append(w.prompts, c.promptID(c.Prefix))
	if c.model.SavesPrompts {
		m.files.keep(c.promptID(c.Prefix), m.now)
	}
}

// settlePrompts caches the prompts that have been processed, and starts the
// calls that were waiting for them.
func (m *machine) settlePrompts() {
	for _, w := range m.workers {
		for _, c := range w.calls {
			m.keepPrompt(c)
		}
		for _, c := range w.calls {
			if ahead := c.behind; ahead != nil && !c.leaving && (ahead.promptKept || ahead.worker != w || ahead.paused()) {
				m.beginPrompt(c)
			}
		}
	}
}
