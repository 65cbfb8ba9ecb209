package gguftest_test

import (
	"regexp"
	"strings"
	"testing"

	"drayman/internal/engine/llamacpp/plan"
	"drayman/internal/engine/llamacpp/plan/plantest"
	"drayman/internal/model/gguf"
	"drayman/internal/model/gguf/gguftest"
)

func TestEveryFamilyAndTypeWritesLetters(t *testing.T) {
	types := []gguf.Type{gguf.Q8, gguf.Q4, gguf.Q4K, gguf.MXFP4, gguf.Q6K}
	for i, family := range gguftest.Families {
		t.Run(string(family), func(t *testing.T) {
			spec := gguftest.Spec{Family: family, Type: types[i%len(types)], Width: 256, Vocabulary: 1000}
			s := plantest.Start(t, plan.Input{Weights: gguftest.File(t, spec), Context: 512})
			reply := s.Post(t, "/completion", map[string]any{"prompt": strings.Repeat("A story. ", 10), "n_predict": 20})
			if !regexp.MustCompile(`^[a-z]{20}$`).MatchString(reply.Get("content").Str) {
				t.Errorf("got %s", reply.Get("content"))
			}
		})
	}
}
