package sdktest

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"drayman/internal/core/launch"
	"drayman/internal/core/ticket"
	"drayman/internal/engine/checkpoint"
	"drayman/internal/model/gguf/gguftest"
)

func sharedMeter(t *testing.T) *meter {
	s := newStage(t, gguftest.Chat(t), roomy, "--kv-unified", "--metrics")
	s.node.Turn.Launch.Context, s.node.Turn.Launch.SharedCache = 4096, 4096
	s.swap()
	return &meter{stage: s, reuses: true}
}

func TestAPausedRequestKeepsItsWorkWithoutPromptCaches(t *testing.T) {
	for _, life := range []time.Duration{time.Hour, 0} {
		m := sharedMeter(t)
		m.store.SetPolicy(checkpoint.Policy{Lifetime: life})
		m.node.Turn.Slot = 0
		m.paused = func() { // a chat cuts in
			f := serve(t, launch.LlamaCpp, launch.Endpoint{})
			f.node.Turn = m.node.Turn
			f.node.Turn.Slot, f.node.Turn.Preemptible, f.node.Turn.Interrupt = 1, false, nil
			f.post(t, chatPath, crowdChat("y", 1200, `"max_tokens":2,`))
			m.read()
			m.node.Turn.Slot = 1 - m.node.Turn.Slot
		}
		m.cutting(chatPath, crowdChat("x", 2000, `"max_tokens":600,`), atToken(20, false))
		read := m.read()
		if read > 256 {
			t.Errorf("lifetime %v: %d tokens were read again", life, read)
		}
	}
}

func TestACutRequestDoesNotSaveWhatAnotherLeftInItsSlot(t *testing.T) {
	for _, private := range []string{`,"store":false`, `,"cache_prompt":false`} {
		m := sharedMeter(t)
		m.node.Turn.Slot = 0
		m.plain(chatPath, cached(session("", "first")))
		m.plain(chatPath, cached(session("", strings.Repeat("Z", 200))+private))

		// Another request is in the middle of a slice.
		other := serve(t, launch.LlamaCpp, launch.Endpoint{})
		other.node.Turn = m.node.Turn
		other.node.Turn.Slot, other.node.Turn.Preemptible = 1, true
		slicing, goOn, done := make(chan struct{}), make(chan struct{}), make(chan struct{})
		hold := sync.OnceFunc(func() { close(slicing); <-goOn })
		other.node.OnReport = func(ticket.Progress) { hold() }
		go func() { defer close(done); other.post(t, chatPath, crowdChat("y", 150, `"max_tokens":1,`)) }()
		<-slicing

		interrupt := make(chan ticket.Interruption, 1)
		m.node.Turn.Preemptible, m.node.Turn.Interrupt = true, interrupt
		time.AfterFunc(time.Second, func() { interrupt <- ticket.Interruption{} })
		m.node.OnYield = func(ticket.Progress) ticket.Turn {
			close(goOn)
			<-done
			m.swap()
			time.Sleep(200 * time.Millisecond) // for the entries
			for _, name := range m.files("prompt") {
				data := must(os.ReadFile(name))(t)[:16000]
				_, err := os.Stat(strings.TrimSuffix(name, "bin") + "json")
				for i := 0; err == nil && i < 14000; i += 4 {
					if bytes.Equal(data[i:i+800], bytes.Repeat(data[i:i+4], 200)) {
						t.Errorf("%s: %s outlives the server with its 200 tokens", private, filepath.Base(name))
						break
					}
				}
			}
			m.node.Turn.Interrupt = nil
			return m.node.Turn
		}
		m.send(chatPath, cached(session("", "third")))
	}
}

func TestAChatJoinsOneThatIsReadingItsPrefix(t *testing.T) {
	m := sharedMeter(t)
	other := serve(t, launch.LlamaCpp, launch.Endpoint{})
	other.node.Turn = m.node.Turn
	other.node.Turn.Slot, m.node.Turn.Slot = 1, 0
	reading, goOn, done := make(chan struct{}), make(chan struct{}), make(chan struct{})
	hold := sync.OnceFunc(func() { close(reading); <-goOn })
	other.node.OnReport = func(ticket.Progress) { hold() }
	go func() { defer close(done); other.post(t, chatPath, cached(session("", "first"))) }()
	<-reading
	late := time.AfterFunc(8*time.Second, func() { close(goOn) })
	m.plain(chatPath, crowdChat("y", 10, `"max_tokens":1,`))
	if late.Stop() {
		close(goOn)
	} else {
		t.Error("the short chat waited for the other's prefix")
	}
	<-done
}

func TestCachesSurviveAChangeOfDrafts(t *testing.T) {
	for _, spec := range []gguftest.Spec{{}, {Family: gguftest.Qwen35}} {
		m := &meter{stage: newStage(t, gguftest.File(t, spec), roomy, "--metrics", "--kv-unified"), reuses: true}
		m.plain(chatPath, cached(session("", "first")))
		m.args = append(m.args, "--spec-type", "ngram-simple")
		m.swap()
		m.read()
		m.plain(chatPath, cached(session("", "second")))
		m.readAtMost(256, "with drafts")
	}
}
