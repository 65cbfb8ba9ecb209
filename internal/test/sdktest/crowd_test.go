package sdktest

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/tidwall/gjson"

	"drayman/internal/core/launch"
	"drayman/internal/model/gguf/gguftest"
)

// sharedCache is the size of the cache in these tests.
const sharedCache = 1024

// newCrowd returns a stage whose two slots share a cache, which drayman believes to have so many tokens.
func newCrowd(t *testing.T, model string, believed int) *stage {
	s := newStage(t, model, roomy, "--kv-unified")
	s.args = append(s.args, "-c", fmt.Sprint(sharedCache))
	s.node.Turn.Launch.Context, s.node.Turn.Launch.SharedCache = sharedCache, believed
	s.swap()
	return s
}

// together sends a request to each slot at once, and returns the replies.
func (s *stage) together(path string, preemptible bool, bodies ...string) []string {
	replies := make([]string, len(bodies))
	var wg sync.WaitGroup
	for slot, body := range bodies {
		f := serve(s.t, launch.LlamaCpp, launch.Endpoint{})
		f.node.Turn = s.node.Turn
		f.node.Turn.Slot, f.node.Turn.Preemptible = slot, preemptible
		wg.Go(func() { _, replies[slot] = f.post(s.t, path, body) })
	}
	wg.Wait()
	return replies
}

func crowdChat(letter string, length int, fields string) string {
	return fmt.Sprintf(`{"model":"m",%s"messages":[{"role":"user","content":"%s"}]}`, fields, strings.Repeat(letter, length))
}

func TestRepliesThatOutgrowASharedCacheAreWhole(t *testing.T) {
	var words []string
	for i := range 400 {
		words = append(words, fmt.Sprintf("W%04d", i))
	}
	text := strings.Join(words, " ")
	model := gguftest.File(t, gguftest.Spec{Script: gguftest.Script{Plain: text}, Context: sharedCache})
	// Where drayman believes in a larger cache than there is, the cache does overflow.
	for _, believed := range []int{sharedCache, 4 * sharedCache} {
		s := newCrowd(t, model, believed)
		for _, preemptible := range []bool{false, true} {
			const fields = `"stream":true,"cache_prompt":false,`
			for _, reply := range s.together("/v1/chat/completions", preemptible, crowdChat("x", 200, fields), crowdChat("y", 200, fields)) {
				if got := gistOf(reply); got.Content != text || got.Finish != "stop" || got.IDs != 1 {
					t.Errorf("believing in %d tokens, preemptible %v: %+v\n%s", believed, preemptible, got, reply[max(len(reply)-300, 0):])
				}
			}
		}
	}
}

func TestRepliesThatCannotContinueWaitForRoom(t *testing.T) {
	s := newCrowd(t, gguftest.Chat(t), sharedCache)
	const body = `{"model":"m","prompt":"Go","stream":true,"n_predict":700}`
	for _, reply := range s.together("/completion", true, body, body) {
		if !strings.Contains(reply, `"tokens_predicted":700`) || strings.Contains(reply, `"error"`) {
			t.Error(reply[max(len(reply)-300, 0):])
		}
	}
}

func TestLongChatHasASharedCacheToItself(t *testing.T) {
	s := newCrowd(t, gguftest.Chat(t), sharedCache)
	ask := func(slot int, letter string) (cached int64) {
		s.node.Turn.Slot = slot
		return gjson.Get(s.plain("/v1/chat/completions", crowdChat(letter, 900, `"max_tokens":2,`)), "usage.prompt_tokens_details.cached_tokens").Int()
	}
	ask(0, "x")
	ask(1, "y")
	if _, erased := call(t, s.node.Turn.Endpoint, http.MethodPost, "/slots/0?action=erase", "{}"); gjson.Get(erased, "n_erased").Raw != "0" {
		t.Errorf("the first conversation was still in its slot: %s", erased)
	}
	if cached := ask(0, "x"); cached < 900 {
		t.Errorf("the first conversation came back with %d tokens cached", cached)
	}
}

func TestPauseInASharedCacheSavesNothing(t *testing.T) {
	s := newCrowd(t, gguftest.Chat(t), sharedCache)
	s.paused = func() {
		if files := s.files("*"); len(files) > 0 {
			t.Errorf("saved %v", files)
		}
		s.node.Turn.Slot = 1 - s.node.Turn.Slot // so that the stage gives it the same slot again
	}
	reply := s.cutting("/v1/chat/completions", crowdChat("x", 20, `"max_tokens":600,`), atToken(20, false))
	if len(s.yields) != 1 || !s.yields[0].Resumable || len(gistOf(reply).Content) != 600 {
		t.Errorf("after %+v: %s", s.yields, reply)
	}
}
