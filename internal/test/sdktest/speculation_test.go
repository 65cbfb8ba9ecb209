package sdktest

import (
	"encoding/base64"
	"fmt"
	"image/color"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/tidwall/gjson"

	"drayman/internal/core/launch"
	"drayman/internal/core/ticket"
	"drayman/internal/model/gguf/gguftest"
)

// eagerDrafts draft after a match of one token, so that a generated model has many drafts accepted and many rejected.
var eagerDrafts = []string{"--spec-type", "ngram-simple", "--spec-ngram-simple-size-n", "1", "--spec-ngram-simple-size-m", "5"}

// drafts returns how many tokens the worker drafted for a reply, and how many of those it accepted.
func (s *stage) drafts(body string) (drafted, accepted int64) {
	timings := gjson.Get(s.plain(chatPath, body), "timings")
	return timings.Get("draft_n").Int(), timings.Get("draft_n_accepted").Int()
}

// These models compute in 32 bits, so that drafts do not change their rounding enough to change a token.
func TestDraftsChangeNoReplyOfAnyArchitectureAndSurviveCuts(t *testing.T) {
	image := `,{"type":"image_url","image_url":{"url":"data:image/png;base64,` + base64.StdEncoding.EncodeToString(gguftest.PNG(t, color.White)) + `"}}`
	for name, c := range map[string]struct {
		spec   gguftest.Spec
		drafts []string
		vision bool
	}{
		"plain":                    {gguftest.Spec{}, eagerDrafts, false},
		"sliding window":           {gguftest.Spec{Family: gguftest.GPTOSS}, eagerDrafts, false},
		"hybrid":                   {gguftest.Spec{Family: gguftest.Qwen35}, eagerDrafts, false},
		"hybrid with an image":     {gguftest.Spec{Family: gguftest.Qwen35}, eagerDrafts, true},
		"hybrid with its own head": {gguftest.Spec{Family: gguftest.Qwen35, PredictionHead: true}, []string{"--spec-type", "draft-mtp"}, false},
	} {
		t.Run(name, func(t *testing.T) {
			if t.Parallel(); !savesEverything(t) {
				t.Skip("drayman does not speculate on so old a build")
			}
			var args []string
			parts := `{"type":"text","text":"` + strings.Repeat("a long story ", 12) + `"}`
			if c.vision {
				args, parts = []string{"--mmproj", gguftest.ProjectorFile(t, gguftest.ProjectorSpec{Family: c.spec.Family, ImageSize: 64})}, parts+image
			}
			model, body := gguftest.File(t, c.spec), greedy(`"messages":[{"role":"user","content":[`+parts+`]}],"max_tokens":300`)
			want := gistOf(newStage(t, model, roomy, args...).plain(chatPath, body))
			s := newStage(t, model, roomy, append(args, c.drafts...)...)
			// A head of random weights is never right.
			if drafted, accepted := s.drafts(body); accepted == drafted || (accepted == 0 && !c.spec.PredictionHead) {
				t.Errorf("%d of %d drafted tokens were accepted, and the test needs both kinds", accepted, drafted)
			}
			if got := s.same(chatPath, body, atToken(9, false), atToken(60, true), atToken(110, false)); got != want {
				t.Errorf("with drafts the reply is\n%+v, and without\n%+v", got, want)
			}
			s.yielded(3)
		})
	}
}

// The question quotes the reply, so that nearly all of it is drafted, and comes without the ids of its tokens.
func TestDraftedCallsAndJSONAreCutAtEveryToken(t *testing.T) {
	model := gguftest.File(t, gguftest.Spec{Script: noteScript})
	for _, k := range []kind{
		{"tools", chatPath, greedy(says(noteScript.Call) + `,"max_tokens":120` + chatTools)},
		{"schema", chatPath, greedy(says(noteScript.Plain) + `,"max_tokens":120` + noteFormat)},
	} {
		t.Run(k.name, func(t *testing.T) {
			t.Parallel()
			s := newStage(t, model, roomy, eagerDrafts...)
			if _, accepted := s.drafts(k.body); accepted < 5 {
				t.Errorf("only %d drafted tokens were accepted", accepted)
			}
			k.body = strings.TrimSuffix(k.body, "}") + streamed + "}"
			checkNotes(t, k, s.allSame(k, false))
		})
	}
}

func TestDraftedReplyHonoursStopsAndSeeds(t *testing.T) {
	s := newStage(t, gguftest.Chat(t), roomy, eagerDrafts...)
	text := s.same(chatPath, greedy(says("hi")+`,"max_tokens":60`)).Content
	stop := text[12:]
	for n := 1; n < 60; n += 7 {
		if got := s.same(chatPath, greedy(says("hi")+`,"stop":"`+stop+`"`+streamed), atToken(n, false)); got.Content != text[:strings.Index(text, stop)] {
			t.Fatalf("got %q of %q", got.Content, text)
		}
	}
	// A position draws the same random numbers whether or not it was drafted.
	undrafted := newStage(t, gguftest.Chat(t), roomy)
	for seed := range 3 {
		body := fmt.Sprintf(`{"model":"m","temperature":0.3,"cache_prompt":false,"max_tokens":150,"seed":%d,%s}`, seed, says("hi"))
		if _, accepted := s.drafts(body); accepted == 0 {
			t.Error("no drafted token was accepted")
		}
		got := s.same(chatPath, body, atToken(20, false), atToken(70, true))
		if diff := cmp.Diff(gistOf(undrafted.plain(chatPath, body)), got); diff != "" {
			t.Errorf("seed %d (-without drafts +with):\n%s", seed, diff)
		}
	}
}

func TestRepliesTellWhatTheirDraftsSaved(t *testing.T) {
	s := newStage(t, gguftest.Chat(t), roomy, eagerDrafts...)
	s.node.Turn.Launch.Speculation = launch.OptionalDrafts
	s.post(t, chatPath, `{"max_tokens":100,`+says("hi")+`}`)
	if got := (<-s.node.Results).Drafts; got.Decoded <= 0 || got == (ticket.Drafts{Decoded: got.Decoded}) {
		t.Errorf("got %+v", got)
	}
}
