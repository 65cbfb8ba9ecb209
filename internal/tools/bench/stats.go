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

// Each maps the items to one number each.
func Each[T any](items []T, figure func(T) float64) []float64 {
	values := make([]float64, len(items))
	for i, item := range items {
		values[i] = figure(item)
	}
	return values
}

// Timed extracts one duration from each sample, skipping failures and samples
// that lack it.
func Timed(samples []Sample, time func(Sample) float64) []float64 {
	return slices.DeleteFunc(Each(samples, time), func(ms float64) bool { return ms == 0 || math.IsInf(ms, 0) })
}

// Mean is NaN if there are no values.
func Mean(values []float64) float64 {
	sum := 0.0
	for _, v := range values {
		sum += v
	}
	return sum / float64(len(values))
}

// Student is the two-sided 95% point of Student's t, for one or more degrees of freedom.
func Student(freedom int) float64 {
	exact := []float64{12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262, 2.228}
	if freedom <= len(exact) {
		return exact[freedom-1]
	}
	return 1.96 + 2.6/float64(freedom)
}

// Noise is how far two sets of repetitions may lie apart by chance: the 95% margin of Student's t test.
// A set of one is taken as exact. It is NaN if neither has two.
func Noise(a, b []float64) float64 {
	variance, freedom := 0.0, 0
	for _, set := range [][]float64{a, b} {
		if n := len(set); n > 1 {
			mean := Mean(set)
			variance += Mean(Each(set, func(v float64) float64 { return (v - mean) * (v - mean) })) / float64(n-1)
			freedom += n - 1
		}
	}
	if freedom == 0 {
		return math.NaN()
	}
	return Student(freedom) * math.Sqrt(variance)
}
