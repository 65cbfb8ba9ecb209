package audio

import (
	"math"
	"sync"
)

const (
	lobes    = 16   // of the filter, on each side
	steps    = 256  // entries of the table for each lobe
	passband = 0.92 // of the lower Nyquist frequency; the rest is room for the filter to fall
)

// kernel is the right half of a sinc under a Blackman window, with a spare zero to interpolate towards.
var kernel = sync.OnceValue(func() []float64 {
	table := make([]float64, lobes*steps+2)
	table[0] = 1
	for i := 1; i < lobes*steps; i++ {
		x := math.Pi * float64(i) / steps
		table[i] = math.Sin(x) / x * (0.42 + 0.5*math.Cos(x/lobes) + 0.08*math.Cos(2*x/lobes))
	}
	return table
})

// Resample gives the same sound at another rate, without the tones that the lower of the two rates cannot hold.
func (c Clip) Resample(rate int) Clip {
	if rate == c.Rate {
		return c
	}
	table, step := kernel(), float64(c.Rate)/float64(rate)
	scale := passband * min(1, 1/step)
	reach := lobes / scale
	out := Clip{rate, make([]int16, int(math.Round(float64(len(c.Samples))/step)))}
	for i := range out.Samples {
		centre, sum := float64(i)*step, 0.0
		last := min(int(centre+reach), len(c.Samples)-1)
		for j := max(int(math.Ceil(centre-reach)), 0); j <= last; j++ {
			at := math.Abs(float64(j)-centre) * scale * steps
			k := int(at)
			sum += float64(c.Samples[j]) * (table[k] + (at-float64(k))*(table[k+1]-table[k]))
		}
		out.Samples[i] = quantize(sum * scale)
	}
	return out
}
