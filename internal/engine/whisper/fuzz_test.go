package whisper

import (
	"encoding/json"
	"strings"
	"testing"
	"unicode/utf8"

	"drayman/internal/audio"
	"drayman/internal/engine/kit"
	"drayman/internal/testkit"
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
