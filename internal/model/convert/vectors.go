package convert

import (
	"math"
	"slices"
)

func dot[T float32 | float64](a, b []T) float64 {
	var sum float64
	for i, v := range a {
		sum += float64(v) * float64(b[i])
	}
	return sum
}

func addScaled[T float32 | float64](to, v []T, factor float64) {
	for i := range to {
		to[i] += T(factor * float64(v[i]))
	}
}

func scaled(v []float32, factor float64) []float32 {
	out := make([]float32, len(v))
	addScaled(out, v, factor)
	return out
}

// sample returns about n rows, evenly spread.
func sample(rows [][]float32, n int) [][]float32 {
	var picked [][]float32
	for i := 0; i < len(rows); i += max(1, len(rows)/n) {
		picked = append(picked, rows[i])
	}
	return picked
}

// spareDirections returns n perpendicular unit vectors, each summing to zero, along which the rows
// are smallest. Every group counts the same. It uses inverse iteration on the second moments.
func spareDirections(n int, groups ...[][]float32) [][]float32 {
	factor := cholesky(moments(groups))
	width := len(factor)
	found := [][]float64{slices.Repeat([]float64{1 / math.Sqrt(float64(width))}, width)}
	directions := make([][]float32, n)
	for d := range directions {
		v := make([]float64, width)
		v[d] = 1
		for range 50 {
			solve(factor, v)
			for _, other := range found {
				addScaled(v, other, -dot(v, other))
			}
			addScaled(v, v, 1/math.Sqrt(dot(v, v))-1)
		}
		found = append(found, v)
		for _, x := range v {
			directions[d] = append(directions[d], float32(x))
		}
	}
	return directions
}

// moments returns the lower triangle of the rows' matrix of second moments. The rows are centred, so the
// direction of all ones would look unused; adding 1 to every entry prevents that. A small addition to the
// diagonal ensures that the matrix can be factored.
func moments(groups [][][]float32) [][]float64 {
	lower := make([][]float64, len(groups[0][0]))
	for i := range lower {
		lower[i] = slices.Repeat([]float64{1}, i+1)
		lower[i][i] += 1e-8
	}
	for _, rows := range groups {
		for _, row := range rows {
			for i, sums := range lower {
				weight := float64(row[i]) / float64(len(rows))
				for j, x := range row[:len(sums)] {
					sums[j] += weight * float64(x)
				}
			}
		}
	}
	return lower
}

// cholesky factors a lower triangle in place.
func cholesky(l [][]float64) [][]float64 {
	for i, row := range l {
		for j := range i {
			row[j] = (row[j] - dot(row[:j], l[j])) / l[j][j]
		}
		row[i] = math.Sqrt(row[i] - dot(row[:i], row))
	}
	return l
}

// solve replaces v with the solution x of Ax = v, where l is the Cholesky factor of A.
func solve(l [][]float64, v []float64) {
	for i, row := range l {
		v[i] = (v[i] - dot(row[:i], v)) / row[i]
	}
	for i, row := range slices.Backward(l) {
		v[i] /= row[i]
		addScaled(v[:i], row, -v[i])
	}
}
