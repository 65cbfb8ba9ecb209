package bench

import (
	"math"
	"slices"
)

// Percentile returns the smallest value that at least p percent of the values do not exceed (the nearest
// rank), so it is always one that was measured. It is NaN if there are none.
func Percentile(values []float64, p float64) float64 {
	if len(values) == 0 {
		return math.NaN()
	}
	rank := int(math.Ceil(p * float64(len(values)) / 100))
	return slices.Sorted(slices.Values(values))[min(max(rank, 1), len(values))-1]
}

// Median returns the middle value, or the mean of the two middle ones. It is NaN if there are none.
func Median(values []float64) float64 {
	if len(values) == 0 {
		return math.NaN()
	}
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// Within counts the values that do not exceed limit.
func Within(values []float64, limit float64) (n int) {
	for _, v := range values {
		if v <= limit {
			n++
		}
	}
	return n
}

// Each returns one figure of every item.
func Each[T any](items []T, figure func(T) float64) []float64 {
	values := make([]float64, len(items))
	for i, item := range items {
		values[i] = figure(item)
	}
	return values
}
