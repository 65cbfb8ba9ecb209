package convert

import "math"

// Whisper takes 16 kHz audio, and applies a Fourier transform to windows of 400 samples.
const (
	highestHertz = 8000
	frequencies  = 400/2 + 1
)

// Slaney's mel scale is linear up to 1 kHz, and logarithmic above.
const (
	kneeHertz = 1000
	kneeMel   = 15
)

// melFilters returns Whisper's filter bank, a row of weights for each bin: triangles of equal
// area, evenly spaced in mels. The weights do not come with every model, so they are computed.
func melFilters(bins int) []float32 {
	step := math.Log(6.4) / 27
	top := kneeMel + math.Log(highestHertz/kneeHertz)/step
	corner := func(i int) float64 {
		mel := top * float64(i) / float64(bins+1)
		if mel < kneeMel {
			return mel * kneeHertz / kneeMel
		}
		return kneeHertz * math.Exp(step*(mel-kneeMel))
	}
	filters := make([]float32, 0, bins*frequencies)
	for bin := range bins {
		low, peak, high := corner(bin), corner(bin+1), corner(bin+2)
		for i := range frequencies {
			hertz := highestHertz * float64(i) / (frequencies - 1)
			height := max(0, min((hertz-low)/(peak-low), (high-hertz)/(high-peak)))
			filters = append(filters, float32(height*2/(high-low)))
		}
	}
	return filters
}
