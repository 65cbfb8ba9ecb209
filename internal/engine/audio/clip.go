// Package audio reads and writes sound as mono 16-bit samples.
package audio

import (
	"encoding/binary"
	"math"
)

// HeaderSize is the number of bytes before the samples in what Clip.WAV writes.
const HeaderSize = 44

// Clip is mono sound.
type Clip struct {
	Rate    int // samples a second; positive
	Samples []int16
}

// FromPCM reads signed 16-bit little-endian samples that have no header.
func FromPCM(pcm []byte, rate int) Clip {
	samples := make([]int16, len(pcm)/2)
	for i := range samples {
		samples[i] = int16(binary.LittleEndian.Uint16(pcm[2*i:]))
	}
	return Clip{rate, samples}
}

// Millis is the duration in milliseconds, rounded half up.
func (c Clip) Millis() int64 {
	return (int64(len(c.Samples))*2000 + int64(c.Rate)) / (2 * int64(c.Rate))
}

// PCM is the samples as signed 16-bit little-endian numbers, without a header.
func (c Clip) PCM() []byte { return c.appendPCM(make([]byte, 0, 2*len(c.Samples))) }

// WAV is the canonical file: a plain 44-byte header with exact sizes, the samples, and no other chunk.
func (c Clip) WAV() []byte {
	le, n := binary.LittleEndian, 2*len(c.Samples)
	b := append(make([]byte, 0, HeaderSize+n), "RIFF"...)
	b = append(le.AppendUint32(b, uint32(HeaderSize-8+n)), "WAVEfmt "...)
	b = le.AppendUint32(b, 16)
	b = le.AppendUint16(b, formatPCM)
	b = le.AppendUint16(b, 1) // channels
	b = le.AppendUint32(b, uint32(c.Rate))
	b = le.AppendUint32(b, uint32(2*c.Rate)) // bytes a second
	b = le.AppendUint16(b, 2)                // bytes a frame
	b = le.AppendUint16(b, 16)               // bits a sample
	b = le.AppendUint32(append(b, "data"...), uint32(n))
	return c.appendPCM(b)
}

func (c Clip) appendPCM(b []byte) []byte {
	for _, s := range c.Samples {
		b = binary.LittleEndian.AppendUint16(b, uint16(s))
	}
	return b
}

// quantize rounds to the nearest sample, and clips what is too loud.
func quantize(v float64) int16 {
	if math.IsNaN(v) {
		return 0
	}
	return int16(math.Round(min(max(v, math.MinInt16), math.MaxInt16)))
}
