package whisper

import (
	"encoding/binary"
	"encoding/json"
	"strings"
	"testing"
	"unicode/utf8"

	"drayman/internal/engine/audio"
	"drayman/internal/engine/kit"
	"drayman/internal/test/testkit"
)

func FuzzTranscript(f *testing.F) {
	f.Add("[00:00:00.000 --> 00:00:02.500]   Hello\n[00:00:02.500 --> 00:00:30.000]  \xe4\xbd\n", "(48000 samples, 3.0 sec), lang = auto, auto-detected language: en")
	f.Fuzz(func(t *testing.T, out, log string) {
		got, _ := parseTranscript(out, log)
		if _, err := json.Marshal(got); err != nil || !utf8.ValidString(got.cues(",")) {
			t.Fatalf("got %+v, %v", got, err)
		}
		for _, s := range got.Segments {
			if max(s.Start, s.End) > got.Duration {
				t.Fatalf("%+v lies beyond %v", s, got.Duration)
			}
		}
	})
}

// header is the start of a ggml file: the sizes of whisper-tiny, and a file type.
func header(fileType int32) []byte {
	data, _ := binary.Append([]byte("lmgg"), binary.LittleEndian, []int32{51865, 1500, 384, 6, 4, 448, 384, 6, 4, 80, fileType})
	return data
}

var voiceDetector = []byte("lmgg\x0a\x00\x00\x00silero-16k" + strings.Repeat("\x00", 40))

func FuzzHeader(f *testing.F) {
	f.Add(header(1))
	f.Add(header(-1)[:47])
	f.Add(voiceDetector)
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, data []byte) {
		path := testkit.Save(t, dir, "ggml.bin", data)
		testkit.Allocates(t, 1<<20, func() {
			if _, err := examine(path); err == nil && (len(data) < len(header(0)) || string(data[:4]) != "lmgg") {
				t.Fatalf("%q passed for a model", data)
			}
		})
	})
}

func TestHeader(t *testing.T) {
	if about, err := examine(testkit.Save(t, t.TempDir(), "ggml.bin", header(2012))); err != nil || about.Quantization != "Q4_K" {
		t.Errorf("got %+v, %v", about, err)
	}
	if _, err := examine(testkit.Save(t, t.TempDir(), "ggml.bin", voiceDetector)); err == nil {
		t.Error("a voice detector passed for a model")
	}
}

func TestALongRecordingIsRefusedBeforeItIsUnpacked(t *testing.T) {
	for name, file := range map[string][]byte{
		"WAV":  audio.Clip{Rate: 1000, Samples: make([]int16, 1000*(longest+1))}.WAV(),
		"FLAC": []byte("fLaC\x80\x00\x00\x22" + strings.Repeat("\x00", 10) + "\x0a\xc4\x40\xff\xff\xff\xff\xff"),
	} {
		testkit.Allocates(t, 1<<20+2*uint64(len(file)), func() {
			if _, err := playable(t.Context(), kit.Build{}, file); err == nil || !strings.Contains(err.Error(), "longer than 4 hours") {
				t.Errorf("%s: got %v", name, err)
			}
		})
	}
}
