package report

import (
	"math"
	"strconv"
	"strings"
)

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

// Milliseconds formats a measured time with its unit, which is seconds from one second on.
func Milliseconds(ms float64) string {
	if ms < 999.5 {
		return Number(ms) + " ms"
	}
	return Number(ms/1000) + " s"
}
