package main

import (
	"fmt"
	"math"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"drayman/internal/core/launch"
	"drayman/internal/tools/bench"
)

// codingResultOf has an unloaded first token of 100 ms and a bare load of 200 ms. Its agents need 9,100 ms of CPU time alone.
func codingResultOf(server string, agentCPU float64, firstTokens ...float64) result {
	r := run{
		Baseline: []bench.Sample{{First: 100, Total: 100}}, Loads: 2 * len(firstTokens),
		Coding: &codingRun{CPU: agentCPU + float64(len(firstTokens))*(30+20), ChatCPU: 30, BareLoadCPU: 20, BareLoad: 200, Reference: 9100},
	}
	for _, ms := range firstTokens {
		r.Chats = append(r.Chats, bench.Sample{First: ms, Total: ms})
	}
	for i := range len(codingAgents) * codingTurns {
		r.Work = append(r.Work, bench.Sample{Total: 1, Prompt: 4100 + i%codingTurns*500, Output: codingReply})
	}
	return result{Server: server, Runs: []run{r}}
}

func TestCodingVerdicts(t *testing.T) {
	quick := slices.Repeat([]float64{550}, 98)
	peer := codingResultOf(ollama, 0, 30*550)
	lazy := codingResultOf(ollama, 0, 30*550-1)
	lazy.Runs[0].Work[4].Prompt--
	failed := codingResultOf(drayman, 5000, 550)
	failed.Runs[0].Work[0].Error = "lost"
	for name, c := range map[string]struct {
		results []result
		want    string
	}{
		"on the targets": {[]result{codingResultOf(drayman, 10_000, append(quick, 550, 551)...), peer}, "met, met, reported, met, met, met"},
		"just past them": {[]result{codingResultOf(drayman, 10_200, append(quick, 551, 551)...), lazy}, "missed, missed, reported, met, missed, missed"},
		"a turn failed":  {[]result{failed}, "met, not measured, missed, not measured, met"},
	} {
		if got := outcomes(judgeCoding(c.results)); got != c.want {
			t.Errorf("%s: %s, want %s", name, got, c.want)
		}
	}
	if got := thrownAway(codingResultOf(drayman, 10_000, quick...).Runs); math.Abs(got-0.09) > 1e-9 {
		t.Errorf("thrown away: %v, want 0.09", got)
	}
}

func TestATurnNeedsTheWholeCallOnce(t *testing.T) {
	piece := func(text string) string {
		return fmt.Sprintf(`{"type":"content_block_delta","delta":{"partial_json":%q}}`, text)
	}
	start := []string{
		`{"type":"message_start","message":{"usage":{"input_tokens":100,"cache_read_input_tokens":4000}}}`,
		`{"type":"content_block_start","content_block":{"type":"tool_use","id":"a","name":"write_file"}}`,
		piece(`{"text": "` + fileText()),
	}
	end := []string{piece(`"}`), `{"type":"message_delta","delta":{"stop_reason":"tool_use"},"usage":{"output_tokens":400}}`, `{"type":"message_stop"}`}
	for want, events := range map[string][]string{
		"":                           slices.Concat(start, end),
		"cut short":                  slices.Concat(start, end[:2]),
		"not what the model writes":  slices.Concat(start, []string{piece("AB")}, end),
		"2 calls":                    slices.Concat(start, start[1:2], end),
		"error in the stream: a bug": slices.Concat(start, []string{`{"type":"error","error":{"message":"a bug"}}`}),
	} {
		worker := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			for _, event := range events {
				fmt.Fprintf(w, "data: %s\n\n", event)
			}
		}))
		s := &server{endpoint: launch.Endpoint{URL: worker.URL}, limit: time.Minute}
		got, id := s.agentTurn(t.Context(), messagesAPI, conversation{})
		worker.Close()
		if (got.Error == "") != (want == "") || !strings.Contains(got.Error, want) || id != "a" || got.Prompt != 4100 {
			t.Errorf("want %q, got %+v and the call %q", want, got, id)
		}
	}
}
