package whisper

import (
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"strings"

	"drayman/internal/engine/kit"
)

// transcript is OpenAI's verbose_json. Times are in seconds.
type transcript struct {
	Task     string    `json:"task"`
	Language string    `json:"language"`
	Duration float64   `json:"duration"`
	Text     string    `json:"text"`
	Segments []segment `json:"segments"`
}

type segment struct {
	ID    int     `json:"id"`
	Start float64 `json:"start"`
	End   float64 `json:"end"`
	Text  string  `json:"text"`
}

var (
	segmentLine  = regexp.MustCompile(`(?m)^\[([\d:.]+) --> ([\d:.]+)\]  (.*)$`)
	startLine    = regexp.MustCompile(`\((\d+) samples, .* lang = (\w+),`)
	detectedLine = regexp.MustCompile(`auto-detected language: (\w+)`)
)

// parseTranscript reads what whisper-cli printed, and reports whether it got as far as the sound.
func parseTranscript(out, log string) (t transcript, ran bool) {
	t = transcript{Task: "transcribe", Segments: []segment{}}
	start := startLine.FindStringSubmatch(log)
	if start == nil {
		return t, false
	}
	samples, _ := strconv.Atoi(start[1])
	t.Duration, t.Language = float64(samples*1000/rate)/1000, start[2]
	if detected := detectedLine.FindStringSubmatch(log); detected != nil {
		t.Language = detected[1]
	}
	var text strings.Builder
	lines := segmentLine.FindAllStringSubmatch(out, -1)
	if strings.Contains(log, "timestamps = 0") { // --no-timestamps leaves the bare text
		lines = [][]string{{"", "0", fmt.Sprint(t.Duration), strings.NewReplacer("\n", "", "[BLANK_AUDIO]", "").Replace(out)}}
	}
	for _, m := range lines {
		if words := strings.TrimSpace(strings.ToValidUTF8(m[3], "")); words != "" && words != "[BLANK_AUDIO]" {
			text.WriteString(m[3]) // a character can be split between two segments
			t.Segments = append(t.Segments, segment{len(t.Segments), min(seconds(m[1]), t.Duration), min(seconds(m[2]), t.Duration), words})
		}
	}
	t.Text = strings.TrimSpace(strings.ToValidUTF8(text.String(), ""))
	return t, true
}

// seconds reads 00:01:02.500.
func seconds(clock string) (sum float64) {
	for part := range strings.SplitSeq(clock, ":") {
		n, _ := strconv.ParseFloat(part, 64)
		sum = 60*sum + n
	}
	return sum
}

func clock(seconds float64, point string) string {
	ms := int(seconds*1000 + 0.5)
	return fmt.Sprintf("%02d:%02d:%02d%s%03d", ms/3600000, ms/60000%60, ms/1000%60, point, ms%1000)
}

var formats = map[string]func(http.ResponseWriter, transcript) error{
	"json": func(w http.ResponseWriter, t transcript) error {
		return kit.Reply(w, map[string]string{"text": t.Text})
	},
	"verbose_json": func(w http.ResponseWriter, t transcript) error { return kit.Reply(w, t) },
	"text":         func(w http.ResponseWriter, t transcript) error { return plain(w, t.Text+"\n") },
	"srt":          func(w http.ResponseWriter, t transcript) error { return plain(w, t.cues(",")) },
	"vtt":          func(w http.ResponseWriter, t transcript) error { return plain(w, "WEBVTT\n\n"+t.cues(".")) },
}

func (t transcript) cues(point string) string {
	var out strings.Builder
	for i, s := range t.Segments {
		fmt.Fprintf(&out, "%d\n%s --> %s\n%s\n\n", i+1, clock(s.Start, point), clock(s.End, point), s.Text)
	}
	return out.String()
}

func plain(w http.ResponseWriter, text string) error {
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	_, err := io.WriteString(w, text)
	return err
}
