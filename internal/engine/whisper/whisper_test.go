package whisper

import (
	"testing"

	"drayman/internal/engine/kit"
)

func TestTranscriptOfWhatWasPrinted(t *testing.T) {
	log := "main: processing '-' (992000 samples, 62.0 sec), 2 threads, 1 processors, 5 beams + best of 5, lang = auto, task = transcribe, timestamps = 1 ...\n" +
		"whisper_full_with_state: auto-detected language: zh (p = 0.9)"
	out := "\n[00:00:00.000 --> 00:00:02.500]  你\xe5\n[00:00:02.500 --> 00:01:00.000]   [BLANK_AUDIO]\n[00:01:00.000 --> 00:01:30.000]  \xa5\xbd ok\n"
	got, ran := parseTranscript(out, log)
	if !ran || got.Text != "你好 ok" || got.Language != "zh" || got.Duration != 62 {
		t.Errorf("got %+v", got)
	}
	if cues := got.cues(","); cues != "1\n00:00:00,000 --> 00:00:02,500\n你\n\n2\n00:01:00,000 --> 00:01:02,000\nok\n\n" {
		t.Errorf("got %q", cues)
	}
	bare, _ := parseTranscript("\n One.\n Two.\n", "(48000 samples, 3.0 sec), 2 threads, lang = en, task = transcribe, timestamps = 0 ...")
	if bare.Text != "One. Two." || len(bare.Segments) != 1 || bare.Segments[0].End != 3 {
		t.Errorf("without timestamps: got %+v", bare)
	}
	if _, ran := parseTranscript("", "error: unknown argument"); ran {
		t.Error("a run that read nothing passed for silence")
	}
}

func TestFormatsThatNeedNoFFmpeg(t *testing.T) {
	t.Setenv("PATH", "")
	for head, want := range map[string]bool{
		"ID3\x04": true, "\xff\xfb\x90": true, "fLaC": true, "OggS\x00\x02....\x01vorbis": true,
		"OggS\x00\x02....OpusHead": false, "\xff\xf1\x50": false, "\x00\x00\x00\x1cftypM4A": false, "text": false,
	} {
		if _, err := playable(t.Context(), kit.Build{}, []byte(head)); (err == nil) != want {
			t.Errorf("%q: got %v", head, err)
		}
	}
}
