package jobs

import (
	"encoding/json"
	"io"
	"maps"
	"strings"
	"testing"
	"testing/iotest"

	"drayman/internal/config"
	"drayman/internal/engine"
	"drayman/internal/serve/job"
)

func TestAStreamedOutputIsTheSameAsAWholeOne(t *testing.T) {
	body := strings.Repeat("a\"\n甲😀\xff\xf0\x9f", 9000)
	for _, contentType := range []string{"text/plain", "audio/wav", ""} {
		for _, source := range []io.Reader{strings.NewReader(body), iotest.OneByteReader(strings.NewReader(body))} {
			var got, want map[string]string
			if err := json.NewDecoder(streamAsJSON(contentType, source)).Decode(&got); err != nil {
				t.Fatal(err)
			}
			if err := json.Unmarshal(AsJSON(job.Output{ContentType: contentType, Body: []byte(body)}), &want); err != nil || !maps.Equal(got, want) {
				t.Errorf("%q: got %.80q, want %.80q, and %v", contentType, got, want, err)
			}
		}
	}
}

func TestEveryProbeIsAValidCall(t *testing.T) {
	cfg, err := config.Parse("test.yaml", []byte("models: {m: {url: 'http://127.0.0.1:1'}}"))
	if err != nil {
		t.Fatal(err)
	}
	routes := map[engine.Route]string{engine.Transcriptions: "", engine.OCR: ""}
	maps.Copy(routes, probeBodies)
	for route := range routes {
		call := probeCall(route)
		call.Model = "m"
		if _, err := call.Ask(cfg); err != nil {
			t.Errorf("%s: %v", route, err)
		}
	}
}
