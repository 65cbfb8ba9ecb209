package audio

import (
	"encoding/binary"
	"slices"
	"testing"
)

func FuzzReadWAV(f *testing.F) {
	f.Add(Clip{8000, []int16{0, 1, -32768, 32767}}.WAV())
	f.Add([]byte(flacOf(1)))
	f.Add([]byte(vorbisOf(1)))
	f.Fuzz(func(t *testing.T, file []byte) {
		StatedSeconds(file)
		clip, err := ReadWAV(file)
		if err != nil {
			return
		}
		if len(clip.Samples) > len(file) {
			t.Fatalf("%d samples came of %d bytes", len(clip.Samples), len(file))
		}
		if again, err := ReadWAV(clip.WAV()); err != nil || again.Rate != clip.Rate || !slices.Equal(again.Samples, clip.Samples) {
			t.Fatalf("written and read again, it is %v, %v", again, err)
		}
		if gap := clip.Resample(16000).Millis() - clip.Millis(); gap < -1 || gap > 1 {
			t.Fatalf("resampling changed the length by %d ms", gap)
		}
	})
}

func flacOf(seconds uint64) string {
	return "fLaC\x80\x00\x00\x22" + string(binary.BigEndian.AppendUint64(make([]byte, 10), 44100<<44|15<<36|seconds*44100))
}

func vorbisOf(seconds uint64) string {
	page := func(samples uint64) string {
		return string(append(binary.LittleEndian.AppendUint64([]byte("OggS\x00\x00"), samples), make([]byte, 14)...))
	}
	return page(0) + "\x01vorbis\x00\x00\x00\x00\x01\x40\x1f\x00\x00" + page(seconds*8000)
}

func TestStatedSeconds(t *testing.T) {
	for file, want := range map[string]uint64{flacOf(90000): 90000, vorbisOf(90000): 90000, "ID3": 0, flacOf(9)[:20]: 0} {
		if got := StatedSeconds([]byte(file)); got != want {
			t.Errorf("%q: got %d, want %d", file, got, want)
		}
	}
}
