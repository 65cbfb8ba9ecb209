package fleet

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math/bits"
	"regexp"
	"slices"
	"strings"

	"drayman/internal/store"
	"drayman/internal/text/size"
)

// Room is the memory and the cards that a model may use on a node. Campaigns screen models against it.
type Room struct {
	Budget  size.Pools `json:"budget_bytes"`
	GPUs    []int      `json:"gpus,omitempty"` // the cards that its engine can use
	Unified bool       `json:"unified,omitempty"`
	// Problem is why it checks no models for campaigns.
	Problem string `json:"problem,omitempty"`
}

// Kind is a group of nodes that are assumed to have the same hardware. Its nodes are sorted by name.
type Kind struct {
	Name  string
	Nodes []Node
}

// ReadKinds returns the kinds in the table of nodes, by name. The caller need not be a node.
func ReadKinds(ctx context.Context, db store.Reader) ([]Kind, error) {
	rows, err := readRows(ctx, db)
	if err != nil {
		return nil, fmt.Errorf("read the fleet's nodes: %w", err)
	}
	slices.SortFunc(rows, func(a, b row) int { return strings.Compare(a.name, b.name) })
	nodes := map[string][]Node{}
	for _, r := range rows {
		if n := r.node(r.silent); n.Kind != "" { // or else it is just starting
			nodes[n.Kind] = append(nodes[n.Kind], n)
		}
	}
	var kinds []Kind
	for _, name := range slices.Sorted(maps.Keys(nodes)) {
		kinds = append(kinds, Kind{name, nodes[name]})
	}
	return kinds, nil
}

// Smallest returns the node with the least room, so that what fits there fits whichever node takes it.
// Nodes that check models now come before those that do not.
func (k Kind) Smallest() Node {
	able := slices.DeleteFunc(slices.Clone(k.Nodes), func(n Node) bool { return n.hindrance() != "" })
	if len(able) == 0 {
		able = k.Nodes
	}
	return slices.MinFunc(able, func(a, b Node) int {
		return cmp.Or(cmp.Compare(a.Room.onCards(), b.Room.onCards()), cmp.Compare(a.Room.Budget[size.RAM], b.Room.Budget[size.RAM]))
	})
}

func (r Room) onCards() (bytes int64) {
	for pool, n := range r.Budget {
		if pool != size.RAM && len(r.GPUs) > 0 {
			bytes += n
		}
	}
	return bytes
}

// Uneven returns a node that has over a tenth more room than the smallest, and so may deserve a kind of its own.
func (k Kind) Uneven() (larger string, found bool) {
	room := func(n Node) int64 { return cmp.Or(n.Room.onCards(), n.Room.Budget[size.RAM]) }
	least := room(k.Smallest())
	for _, n := range k.Nodes {
		if room(n) > least+least/10 {
			return n.Name, true
		}
	}
	return "", false
}

// Stalled says why no node of the kind checks models now. It is empty if one does.
func (k Kind) Stalled() string {
	var why []string
	for _, n := range k.Nodes {
		if n.hindrance() == "" {
			return ""
		}
		why = append(why, n.Name+" "+n.hindrance())
	}
	return "no node of this kind takes work: " + cmp.Or(strings.Join(why, "; "), "the fleet has none")
}

func (n Node) hindrance() string {
	switch {
	case n.State != Serving:
		return "is " + string(n.State)
	case n.Room.Problem != "":
		return "cannot check models: " + n.Room.Problem
	}
	return ""
}

var (
	makersNoise = regexp.MustCompile(`\((r|tm)\)|@ *[\d.]+ *ghz|\b(cpu|processor|\d+-core|geforce)\b`)
	notAWord    = regexp.MustCompile(`[^a-z0-9.]+`)
	namesMemory = regexp.MustCompile(`\d ?gb\b`)
)

// KindName is the kind of a node whose file names none: its hardware, and the memory of one card or else its RAM.
func KindName(hardware string, memory int64) string {
	name := makersNoise.ReplaceAllString(strings.ToLower(hardware), " ")
	if !namesMemory.MatchString(name) {
		name += fmt.Sprintf(" %dgib", nominal(memory))
	}
	return strings.Trim(notAWord.ReplaceAllString(name, "-"), "-.")
}

// nominal rounds a memory size up to the GiB that the hardware is sold as. Firmware and the kernel reserve a little,
// and the amount differs between machines.
func nominal(bytes int64) int64 {
	gib := (bytes + size.GiB - 1) / size.GiB
	step := int64(1) << max(bits.Len64(uint64(gib))-4, 0)
	return (gib + step - 1) / step * step
}
