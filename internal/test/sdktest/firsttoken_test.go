package sdktest

import (
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"sync"
	"testing"

	"drayman/internal/core/launch"
	"drayman/internal/model/gguf/gguftest"
)

var readInOneCall = regexp.MustCompile(`"prompt_n":(\d+)`)

// stopAtFirstToken stands before the worker, and has it win a race that it seldom does: the first chat
// stops before its second token is begun. The result lists how many tokens each chat's call has read.
func (s *stage) stopAtFirstToken() (read func() []string) {
	var mu sync.Mutex
	var counts []string
	worker := s.node.Turn.Endpoint
	between := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body := string(must(io.ReadAll(r.Body))(s.t))
		mu.Lock()
		first := r.URL.Path == chatPath && counts == nil
		if first {
			body = strings.Replace(body, `"max_tokens":20`, `"max_tokens":1`, 1)
		}
		status, reply := call(s.t, worker, r.Method, r.URL.RequestURI(), body)
		if all := readInOneCall.FindAllStringSubmatch(reply, -1); r.URL.Path == chatPath && all != nil {
			counts = append(counts, all[len(all)-1][1])
		}
		mu.Unlock()
		w.WriteHeader(status)
		for event := range strings.SplitAfterSeq(reply, "\n\n") {
			if first && strings.Contains(event, `"finish_reason":"length"`) {
				_ = http.NewResponseController(w).Flush()
				<-r.Context().Done()
				return
			}
			_, _ = io.WriteString(w, event)
		}
	}))
	s.t.Cleanup(between.Close)
	s.node.Turn.Endpoint = launch.Endpoint{URL: between.URL}
	return func() []string {
		mu.Lock()
		defer mu.Unlock()
		return counts
	}
}

// A prompt's last token that is read alone rounds otherwise, and can tip a greedy choice.
func TestCutAtTheFirstTokenReadsTheLastSliceAgain(t *testing.T) {
	for name, prompt := range map[string]string{"whole": strings.Repeat("a short one ", 6), "sliced": strings.Repeat("a long story ", 80)} {
		t.Run(name, func(t *testing.T) {
			s := newStage(t, gguftest.Chat(t), roomy)
			body := greedy(says(prompt) + `,"max_tokens":20` + streamed)
			read := s.stopAtFirstToken()
			got := gistOf(s.cutting(chatPath, body, atToken(1, false)))
			s.yielded(1)
			if counts := read(); len(counts) != 2 || counts[1] == "1" {
				t.Errorf("the chat's calls read %v tokens", counts)
			}
			if reusable, known := s.node.Turn.Session.Restores(); known && !reusable {
				t.Error("the launch is blamed for what was read again")
			}
			if want := gistOf(s.plain(chatPath, body)); got != want {
				t.Errorf("got %+v, want %+v", got, want)
			}
		})
	}
}
