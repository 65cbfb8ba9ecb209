package audio

import (
	"encoding/binary"
	"math"
	"slices"
	"testing"
)

func tone(hertz float64, rate int) Clip {
	c := Clip{rate, make([]int16, rate/2)}
	for i := range c.Samples {
		c.Samples[i] = quantize(16384 * math.Sin(2*math.Pi*hertz*float64(i)/float64(rate)))
	}
	return c
}

func TestOneSoundInManySpellings(t *testing.T) {
	want := Clip{8000, []int16{0, 256, -512, 32512}}
	plain := want.WAV()
	as := func(tag, channels, bits int, data ...byte) []byte {
		file := slices.Concat(plain[:HeaderSize], data)
		for at, value := range map[int]int{20: tag, 22: channels, 32: channels * bits / 8, 34: bits, 40: len(data)} {
			binary.LittleEndian.PutUint16(file[at:], uint16(value))
		}
		return file
	}
	var floats []byte
	for _, s := range want.Samples {
		floats = binary.LittleEndian.AppendUint32(floats, math.Float32bits(float32(s)/32768))
	}
	for name, file := range map[string][]byte{
		"plain":             plain,
		"written to a pipe": slices.Concat(plain[:40], []byte{0xff, 0xff, 0xff, 0x7f}, plain[44:]),
		"with tags":         slices.Concat(plain[:36], []byte("LIST\x03\x00\x00\x00abc\x00"), plain[36:], []byte("id3 \x02\x00\x00\x00ab")),
		"8 bits":            as(1, 1, 8, 128, 129, 126, 255),
		"stereo":            as(1, 2, 8, 127, 129, 129, 129, 125, 127, 255, 255),
		"24 bits":           as(1, 1, 24, 0, 0, 0, 0, 0, 1, 0, 0, 0xfe, 0, 0, 0x7f),
		"floats":            as(3, 1, 32, floats...),
	} {
		if got, err := ReadWAV(file); err != nil || got.Rate != want.Rate || !slices.Equal(got.Samples, want.Samples) {
			t.Errorf("%s: got %v and %v", name, got, err)
		}
	}
	for _, file := range [][]byte{nil, plain[:30], as(1, 0, 16), as(7, 1, 8, 1)} {
		if _, err := ReadWAV(file); err == nil {
			t.Errorf("%q was read", file)
		}
	}
}

func TestResamplingKeepsWhatFitsAndDropsTheRest(t *testing.T) {
	got, want := tone(1000, 44100).Resample(16000), tone(1000, 16000)
	for i := 100; i < len(want.Samples)-100; i++ {
		if d := got.Samples[i] - want.Samples[i]; d < -50 || d > 50 {
			t.Fatalf("sample %d is %d, want %d", i, got.Samples[i], want.Samples[i])
		}
	}
	high := tone(12000, 44100).Resample(16000)
	middle := high.Samples[100:7900]
	if low, top := slices.Min(middle), slices.Max(middle); low < -32 || top > 32 {
		t.Errorf("a tone too high for the rate is left at %d to %d", low, top)
	}
}
