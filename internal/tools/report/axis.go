package report

import (
	"math"
	"slices"
	"strconv"
)

// Axis is linear from zero unless it says otherwise. Values that it cannot show, such as NaN, or zero on a
// log axis, are left out.
type Axis struct {
	Label string // with the unit
	Log2  bool   // a log axis with ticks at powers of two, for token counts and concurrency
	Tight bool   // a linear axis that need not reach zero
	Whole bool   // a linear axis of a count, with no tick between two numbers
}

func (a Axis) shows(v float64) bool {
	return math.Abs(v) < 1e100 && (!a.Log2 || v > 1e-100)
}

// scale is an axis fitted to values and to pixels.
type scale struct {
	Axis
	ticks    []float64 // the first and last are its ends
	from, to float64
}

// fit chooses about `room` round ticks that span the values.
func (a Axis) fit(values []float64, room int) scale {
	values = slices.DeleteFunc(slices.Clone(values), func(v float64) bool { return !a.shows(v) })
	if len(values) == 0 {
		values = []float64{1}
	}
	low, high := slices.Min(values), slices.Max(values)
	if a.Log2 {
		return scale{Axis: a, ticks: powersOfTwo(low, high, room)}
	} else if !a.Tight {
		low, high = min(low, 0), max(high, 0)
	}
	return scale{Axis: a, ticks: a.linearTicks(low, high, room)}
}

func (a Axis) linearTicks(low, high float64, room int) (ticks []float64) {
	if size := max(math.Abs(low), math.Abs(high)); size < 1e-100 {
		low, high = 0, 1
	} else if high-low < size*1e-6 {
		low, high = low-size/10, high+size/10
	}
	rough := (high - low) / float64(room)
	if a.Whole {
		rough = max(rough, 1)
	}
	step := math.Pow(10, math.Floor(math.Log10(rough)))
	for _, times := range []float64{1, 2, 5, 10} {
		if step*times >= rough {
			step *= times
			break
		}
	}
	first := math.Floor(low/step + 1e-9)
	for i := first; i <= max(first+1, math.Ceil(high/step-1e-9)); i++ {
		ticks = append(ticks, i*step)
	}
	return ticks
}

func powersOfTwo(low, high float64, room int) (ticks []float64) {
	first := math.Floor(math.Log2(low) + 1e-9)
	last := max(first+1, math.Ceil(math.Log2(high)-1e-9))
	step := math.Ceil((last - first) / float64(room+2))
	for power := first; power < last+step; power += step {
		ticks = append(ticks, math.Exp2(power))
	}
	return ticks
}

// at returns the pixel position of a value, clamped to the axis.
func (s scale) at(v float64) float64 {
	low, high := s.ticks[0], s.ticks[len(s.ticks)-1]
	v = min(max(v, low), high)
	if s.Log2 {
		v, low, high = math.Log(v), math.Log(low), math.Log(high)
	}
	return s.from + (s.to-s.from)*(v-low)/(high-low)
}

func (s scale) tick(v float64) string {
	unit, suffix := 1000.0, ""
	if s.Log2 {
		unit = 1024
	}
	if s.Log2 || s.ticks[len(s.ticks)-1] >= 10_000 {
		for _, larger := range []string{"k", "M", "G", "T"} {
			if math.Abs(v) >= unit {
				v, suffix = v/unit, larger
			}
		}
	}
	return strconv.FormatFloat(v+0, 'g', 8, 64) + suffix // adding zero drops the sign of -0
}

func (s scale) label() string {
	if s.Log2 && s.Label != "" {
		return s.Label + ", log scale"
	}
	return s.Label
}
