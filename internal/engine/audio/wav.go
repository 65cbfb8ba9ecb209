package audio

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
)

// ErrEncoding is the error for a valid WAV file whose samples are compressed.
var ErrEncoding = errors.New("the WAV file holds neither PCM nor floating-point samples")

const (
	formatPCM        = 1
	formatFloat      = 3
	formatExtensible = 0xFFFE

	// These bounds keep a false sample rate from making Resample produce a huge output or use a huge filter.
	minRate, maxRate = 1000, 768000
)

// isWAV says whether data begins as a WAV file does.
func isWAV(data []byte) bool {
	return len(data) >= 12 && (string(data[:4]) == "RIFF" || string(data[:4]) == "RF64") && string(data[8:12]) == "WAVE"
}

// ReadWAV reads 8, 16, 24 or 32-bit PCM or floating-point samples, and averages the channels.
// Where the stated size is missing or too large, as in a file that was written to a pipe, the samples run to the end.
func ReadWAV(data []byte) (Clip, error) {
	if !isWAV(data) {
		return Clip{}, errors.New("it is not a WAV file: it does not begin with RIFF and WAVE")
	}
	var format, samples []byte
	for rest := data[12:]; len(rest) >= 8 && (format == nil || samples == nil); {
		id, size := string(rest[:4]), uint64(binary.LittleEndian.Uint32(rest[4:]))
		rest = rest[8:]
		if size > uint64(len(rest)) || id == "data" && size == 0 && !isChunk(rest) {
			size = uint64(len(rest))
		}
		switch id {
		case "fmt ":
			format = rest[:size]
		case "data":
			samples = rest[:size]
		}
		rest = rest[size:]
		if size%2 == 1 && len(rest) > 0 && !isChunk(rest) { // some writers leave out the padding
			rest = rest[1:]
		}
	}
	if len(format) < 16 {
		return Clip{}, errors.New("the WAV file has no whole fmt chunk")
	}
	if samples == nil {
		return Clip{}, errors.New("the WAV file has no data chunk")
	}
	return decode(format, samples)
}

// isChunk says whether b begins with a printable name and a size that fits.
func isChunk(b []byte) bool {
	if len(b) < 8 {
		return false
	}
	for _, c := range b[:4] {
		if c < ' ' || c > '~' {
			return false
		}
	}
	return string(b[:4]) == "data" || uint64(binary.LittleEndian.Uint32(b[4:])) <= uint64(len(b)-8)
}

func decode(format, data []byte) (Clip, error) {
	le := binary.LittleEndian
	tag, channels, rate := le.Uint16(format), int(le.Uint16(format[2:])), le.Uint32(format[4:])
	frame, bits := int(le.Uint16(format[12:])), int(le.Uint16(format[14:]))
	if tag == formatExtensible && len(format) >= 26 {
		tag = le.Uint16(format[24:])
	}
	if channels == 0 {
		return Clip{}, errors.New("the WAV file has no channels")
	}
	if rate < minRate || rate > maxRate {
		return Clip{}, fmt.Errorf("the WAV file's sample rate is %d Hz, which is not from %d to %d", rate, minRate, maxRate)
	}
	width := max((bits+7)/8, frame/channels) // 20 bits may lie in three bytes, and 24 in four
	read := sampleReader(tag, width)
	if read == nil {
		return Clip{}, fmt.Errorf("%w (format %#x, %d bits)", ErrEncoding, tag, bits)
	}
	clip := Clip{int(rate), make([]int16, len(data)/(width*channels))}
	for i := range clip.Samples {
		sum := 0.0
		for range channels {
			sum += read(data)
			data = data[width:]
		}
		clip.Samples[i] = quantize(sum / float64(channels))
	}
	return clip, nil
}

// sampleReader reads one sample on the scale of 16 bits. It is nil for an unknown encoding.
func sampleReader(tag uint16, width int) func([]byte) float64 {
	le := binary.LittleEndian
	switch [2]int{int(tag), width} {
	case [2]int{formatPCM, 1}:
		return func(b []byte) float64 { return (float64(b[0]) - 128) * 256 }
	case [2]int{formatPCM, 2}:
		return func(b []byte) float64 { return float64(int16(le.Uint16(b))) }
	case [2]int{formatPCM, 3}:
		return func(b []byte) float64 { return float64(int16(le.Uint16(b[1:]))) + float64(b[0])/256 }
	case [2]int{formatPCM, 4}:
		return func(b []byte) float64 { return float64(int32(le.Uint32(b))) / 65536 }
	case [2]int{formatFloat, 4}:
		return func(b []byte) float64 { return float64(math.Float32frombits(le.Uint32(b))) * 32768 }
	case [2]int{formatFloat, 8}:
		return func(b []byte) float64 { return math.Float64frombits(le.Uint64(b)) * 32768 }
	}
	return nil
}
