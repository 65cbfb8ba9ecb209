// Package size counts bytes, alone and per memory pool.
package size

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// Binary units.
const (
	KiB int64 = 1 << (10 * (iota + 1))
	MiB
	GiB
	TiB
)

// RAM is the pool of host memory, and of all memory where it is unified.
const RAM = "ram"

// GPU names the pool of one card.
func GPU(index int) string { return "gpu" + strconv.Itoa(index) }

// Format writes n for people: "612 MiB", "7.5 GiB".
func Format(n int64) string {
	for _, u := range []struct {
		bytes int64
		name  string
	}{{TiB, "TiB"}, {GiB, "GiB"}, {MiB, "MiB"}, {KiB, "KiB"}} {
		if n < u.bytes {
			continue
		}
		v, digits := float64(n)/float64(u.bytes), 1
		if v >= 100 {
			digits = 0
		}
		return strings.TrimSuffix(strconv.FormatFloat(v, 'f', digits, 64), ".0") + " " + u.name
	}
	return fmt.Sprintf("%d B", n)
}

// Pools is an amount of bytes in each memory pool. Its methods never change their operands.
type Pools map[string]int64

// Names returns the pools in a fixed order.
func (p Pools) Names() []string { return slices.Sorted(maps.Keys(p)) }

// Max returns the larger amount in each pool.
func (p Pools) Max(other Pools) Pools {
	out := make(Pools, len(p))
	maps.Copy(out, p)
	for name, n := range other {
		out[name] = max(out[name], n)
	}
	return out
}

func (p Pools) String() string {
	if len(p) == 0 {
		return "none"
	}
	parts := make([]string, 0, len(p))
	for _, name := range p.Names() {
		parts = append(parts, Format(p[name])+" "+name)
	}
	return strings.Join(parts, ", ")
}
