package size

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
)

// Parse reads an amount such as "8GiB", "1.5 gib" or "512Mi". As in the GNU tools, G, Gi and GiB are
// powers of 1024, and GB is a power of 1000. A bare number is refused: no unit is the obvious one.
func Parse(text string) (int64, error) {
	text = strings.TrimSpace(text)
	unit := strings.TrimLeft(text, "0123456789.")
	number := text[:len(text)-len(unit)]
	unit = strings.ToLower(strings.TrimSpace(unit))
	value, err := strconv.ParseFloat(number, 64)
	if err == nil && unit == "" {
		return 0, fmt.Errorf("%s needs a unit, such as %[1]sMiB or %[1]sGiB", number)
	}
	scale := unitBytes(unit)
	if err != nil || scale == 0 {
		return 0, fmt.Errorf("%.40q is not a size: write it like 600MiB or 1.5GiB", text)
	}
	if value*scale > 1<<60 {
		return 0, errors.New("the size is too large")
	}
	return int64(math.Round(value * scale)), nil
}

// unitBytes returns zero for an unknown unit.
func unitBytes(unit string) float64 {
	if unit == "b" {
		return 1
	}
	for i, prefix := range []string{"k", "m", "g", "t"} {
		switch unit {
		case prefix, prefix + "i", prefix + "ib":
			return math.Pow(1024, float64(i+1))
		case prefix + "b":
			return math.Pow(1000, float64(i+1))
		}
	}
	return 0
}
