package report

import (
	"math"
	"slices"
	"strconv"
	"strings"
)

// Axis is linear from zero unless it says otherwise. Values that it cannot show, such as NaN, or zero on a
// log axis, are left out.
type Axis struct {
	Label string // with the unit
	Log   bool
	Log2  bool // a log axis with ticks at powers of two, for token counts and concurrency
	Tight bool // a linear axis that need not reach zero
}

func (a Axis) log() bool { return a.Log || a.Log2 }

func (a Axis) shows(v float64) bool {
	return math.Abs(v) < 1e100 && (!a.log() || v > 1e-100)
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
	switch {
	case a.Log2:
		return scale{Axis: a, ticks: powers(low, high, 2, room)}
	case a.Log:
		return scale{Axis: a, ticks: logTicks(low, high, room)}
	case !a.Tight:
		low, high = min(low, 0), max(high, 0)
	}
	return scale{Axis: a, ticks: linearTicks(low, high, room)}
}

func linearTicks(low, high float64, room int) (ticks []float64) {
	if size := max(math.Abs(low), math.Abs(high)); size < 1e-100 {
		low, high = 0, 1
	} else if high-low < size*1e-6 {
		low, high = low-size/10, high+size/10
	}
	rough := (high - low) / float64(room)
	step := math.Pow(10, math.Floor(math.Log10(rough)))
	for _, times := range []float64{1, 2, 5, 10} {
		if step*times >= rough {
			step *= times
			break
		}
	}
	for i := math.Floor(low/step + 1e-9); i <= math.Ceil(high/step-1e-9); i++ {
		ticks = append(ticks, i*step)
	}
	return ticks
}

// logTicks has 1, 2 and 5 in each decade if there is room.
func logTicks(low, high float64, room int) []float64 {
	var ticks []float64
	for decade := math.Floor(math.Log10(low)) - 1; decade <= math.Ceil(math.Log10(high))+1; decade++ {
		for _, times := range []float64{1, 2, 5} {
			ticks = append(ticks, times*math.Pow(10, decade))
		}
	}
	first := slices.IndexFunc(ticks, func(t float64) bool { return t > low*(1+1e-9) }) - 1
	last := max(first+1, slices.IndexFunc(ticks, func(t float64) bool { return t >= high*(1-1e-9) }))
	if last-first <= room+2 {
		return ticks[first : last+1]
	}
	return powers(low, high, 10, room)
}

func powers(low, high, base float64, room int) (ticks []float64) {
	first := math.Floor(math.Log(low)/math.Log(base) + 1e-9)
	last := max(first+1, math.Ceil(math.Log(high)/math.Log(base)-1e-9))
	step := math.Ceil((last - first) / float64(room+2))
	for power := first; power < last+step; power += step {
		ticks = append(ticks, math.Pow(base, power))
	}
	return ticks
}

// at returns the pixel of a value, which is held within the axis.
func (s scale) at(v float64) float64 {
	low, high := s.ticks[0], s.ticks[len(s.ticks)-1]
	if v = min(max(v, low), high); s.log() {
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
	if s.log() && s.Label != "" {
		return s.Label + ", log scale"
	}
	return s.Label
}

// Number formats a measurement: three significant digits, or all of the whole ones with commas.
func Number(v float64) string {
	size := math.Abs(v)
	switch {
	case math.IsNaN(v) || size > 1e100:
		return "-"
	case size >= 1e15 || size < 99.95:
		rounded, _ := strconv.ParseFloat(strconv.FormatFloat(v, 'g', 3, 64), 64)
		return strconv.FormatFloat(rounded, 'g', -1, 64)
	}
	text := strconv.FormatFloat(v, 'f', 0, 64)
	for i := len(text) - 3; i > strings.Count(text, "-"); i -= 3 {
		text = text[:i] + "," + text[i:]
	}
	return text
}
