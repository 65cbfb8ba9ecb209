package estimate

// Mean is an exponentially weighted moving average.
type Mean struct {
	Sum    float64 `json:"sum"`
	Weight float64 `json:"weight"`
}

// Add records a total that was measured over a number of units, such as seconds over tokens.
func (m *Mean) Add(total, units float64) {
	m.Sum, m.Weight = m.Sum*decay+total, m.Weight*decay+units
}

// Value is the amount per unit, or zero without samples.
func (m Mean) Value() float64 {
	if m.Weight == 0 {
		return 0
	}
	return m.Sum / m.Weight
}

// Line is a least-squares line in which older points count exponentially less. Its fields are the weighted sums.
type Line struct {
	Weight float64 `json:"weight"`
	X      float64 `json:"x"`
	Y      float64 `json:"y"`
	XX     float64 `json:"xx"`
	XY     float64 `json:"xy"`
}

// Add records a point.
func (l *Line) Add(x, y float64) {
	*l = Line{l.Weight*decay + 1, l.X*decay + x, l.Y*decay + y, l.XX*decay + x*x, l.XY*decay + x*y}
}

// At returns the line's value at x. The line never falls, and is never negative.
func (l Line) At(x float64) float64 {
	if l.Weight == 0 {
		return 0
	}
	meanX, meanY := l.X/l.Weight, l.Y/l.Weight
	variance := l.XX/l.Weight - meanX*meanX
	// Points that differ by less than this many tokens say little of the slope, which then stays near
	// zero. Record.prefill allows for a steeper one beyond the sizes seen.
	const noise = 8
	slope := (l.XY/l.Weight - meanX*meanY) / (variance + noise*noise)
	if meanX > 0 {
		slope = min(slope, meanY/meanX)
	}
	return meanY + max(slope, 0)*(x-meanX)
}

// Percentile returns the p-th percentile by the nearest-rank method. sorted must not be empty.
func Percentile[T any](sorted []T, p int) T { return sorted[(len(sorted)*p+99)/100-1] }
