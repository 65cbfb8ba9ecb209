package gguftest

import (
	"math"

	"drayman/internal/model/gguf"
)

// encodedNoise returns n random weights of about the given deviation, in the model's type.
func (m *model) encodedNoise(n int, deviation float64) []byte {
	if m.Type.Block() == 1 || m.Type == gguf.Q8 {
		return m.Type.Append(nil, m.random(n, deviation))
	}
	// In the smaller types any bytes are valid weights, so only each block's scales have to be chosen.
	noise := make([]byte, m.Type.Size(int64(n)))
	for i := range noise {
		noise[i] = byte(m.rand.Uint32())
	}
	halves := func(values ...float32) []byte { return gguf.F16.Append(nil, values) }
	d, blockSize := float32(deviation), int(m.Type.Size(m.Type.Block()))
	for block := noise; len(block) > 0; block = block[blockSize:] {
		switch m.Type {
		case gguf.Q4:
			copy(block, halves(d/4))
		case gguf.Q4K:
			copy(block, halves(d/256, d/32))
		case gguf.Q6K:
			copy(block[blockSize-2:], halves(d/1024))
		case gguf.MXFP4:
			block[0] = byte(127 + math.Log2(deviation/2))
		}
	}
	return noise
}
