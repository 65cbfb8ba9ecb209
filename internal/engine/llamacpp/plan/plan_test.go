package plan_test

import (
	"slices"
	"strings"
	"testing"

	"drayman/internal/core/launch"
	"drayman/internal/engine/llamacpp/plan"
	"drayman/internal/model/gguf"
	"drayman/internal/model/gguf/gguftest"
	"drayman/internal/text/size"
)

func mustPlan(t *testing.T, in plan.Input) launch.Launch {
	t.Helper()
	l, err := plan.Plan(in)
	if err != nil {
		t.Fatal(err)
	}
	return l
}

func with(t *testing.T, meta gguf.Metadata) string {
	return gguftest.File(t, gguftest.Spec{Meta: meta})
}

func wantFlags(t *testing.T, l launch.Launch, flags string) {
	t.Helper()
	if got := strings.Join(l.Command, " ") + " "; !strings.Contains(got, flags+" ") {
		t.Errorf("%q lacks %q", got, flags)
	}
}

// wide has 8 layers that each cache 4 KiB a token: 1 GiB in all at the default context.
func wide(t *testing.T, extra gguf.Metadata) string {
	extra["llama.attention.key_length"], extra["llama.attention.value_length"] = uint32(512), uint32(512)
	return gguftest.File(t, gguftest.Spec{Layers: 8, Context: 131072, Meta: extra})
}

func TestKindsAndFlags(t *testing.T) {
	chat, projector := gguftest.Chat(t), with(t, gguf.Metadata{"general.architecture": "clip"})
	unpooled := gguftest.File(t, gguftest.Spec{Kind: launch.Embedding, Meta: gguf.Metadata{"bert.pooling_type": nil}})
	for _, c := range []struct {
		in      plan.Input
		kind    launch.Kind
		context int
		flags   string
	}{
		{plan.Input{Weights: chat}, launch.Chat, 4096, "--host ${SOCKET} --ctx-size 4096 --parallel 1 --cache-ram 0 --fit off"},
		{plan.Input{Weights: chat, Context: 1024, Slots: 3}, launch.Chat, 1024, "--ctx-size 3072 --parallel 3"},
		{plan.Input{Weights: chat, Context: 9000}, launch.Chat, 4096, "--ctx-size 4096"},
		{plan.Input{Weights: chat, Context: 8192, Args: []string{"--rope-scale", "2"}}, launch.Chat, 8192, "--device none --rope-scale 2"},
		{plan.Input{Weights: wide(t, gguf.Metadata{})}, launch.Chat, 32768, "--ctx-size 32768"},
		{plan.Input{Weights: chat, Projector: projector}, launch.Vision, 4096, "--mmproj " + projector},
		{plan.Input{Weights: gguftest.Embedder(t)}, launch.Embedding, 512, "--batch-size 512 --ubatch-size 512 --embeddings --n-gpu-layers"},
		{plan.Input{Weights: unpooled}, launch.Embedding, 512, "--pooling mean"},
		{plan.Input{Weights: with(t, gguf.Metadata{"llama.pooling_type": gguf.PoolLast})}, launch.Embedding, 4096, "--ubatch-size 512 --embeddings"},
		{plan.Input{Weights: chat, Args: []string{"--embeddings"}}, launch.Embedding, 4096, "--pooling last"},
		{plan.Input{Weights: gguftest.Reranker(t)}, launch.Rerank, 512, "--ubatch-size 512 --reranking"},
		{plan.Input{Weights: wide(t, gguf.Metadata{"llama.pooling_type": gguf.PoolRank})}, launch.Rerank, 4096, "--ubatch-size 4096 --reranking"},
	} {
		l := mustPlan(t, c.in)
		if l.Kind != c.kind || l.Context != c.context {
			t.Errorf("%+v: got %s with context %d", c.in, l.Kind, l.Context)
		}
		wantFlags(t, l, c.flags)
	}
	split := mustPlan(t, plan.Input{Weights: gguftest.File(t, gguftest.Spec{Shards: 3}), Projector: projector})
	if len(split.Weights) != 4 || split.Weights[3] != projector {
		t.Errorf("weights: %v", split.Weights)
	}
}

func TestRefusals(t *testing.T) {
	chat := gguftest.Chat(t)
	args := func(args ...string) plan.Input { return plan.Input{Weights: chat, Args: args} }
	for want, in := range map[string]plan.Input{
		"set `context`":       args("--ctx_size=9"),
		"set `slots`":         args("-np", "2"),
		"`listen`":            args("--port", "1"),
		"`source`":            args("-m", "x"),
		"q4_0":                args("-ctk", "q3"),
		"can be counted":      args("--cache-ram", "-1"),
		"needs a number":      args("-ub"),
		"does not exist":      args("-md", chat+".gone"),
		"is a projector":      {Weights: with(t, gguf.Metadata{"general.architecture": "clip"})},
		"LoRA adapter":        {Weights: with(t, gguf.Metadata{"general.type": "adapter"})},
		`"flux"`:              {Weights: with(t, gguf.Metadata{"general.architecture": "flux"})},
		"not a projector":     {Weights: chat, Projector: chat},
		"needs a projector":   {Weights: chat, Kind: launch.Vision},
		"cannot run a speech": {Weights: chat, Kind: launch.Speech},
		"cannot be a chat":    {Weights: gguftest.Embedder(t), Kind: launch.Chat},
		"out of range":        {Weights: chat, Slots: 1000},
	} {
		if _, err := plan.Plan(in); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func TestRerankerThatNeedsTokenTypesIsRefused(t *testing.T) {
	const types, tokenizer = "tokenizer.ggml.token_type_count", "tokenizer.ggml.model"
	for name, c := range map[string]struct {
		meta    gguf.Metadata
		kind    launch.Kind
		refused bool
	}{
		"BERT":                        {meta: gguf.Metadata{types: uint32(2)}, refused: true},
		"BERT that states no pooling": {meta: gguf.Metadata{types: uint32(2), "bert.pooling_type": nil}, refused: true},
		"BERT with one type":          {meta: gguf.Metadata{types: uint32(1)}},
		"BERT used as an embedder":    {meta: gguf.Metadata{types: uint32(2)}, kind: launch.Embedding},
		"XLM-RoBERTa":                 {meta: gguf.Metadata{types: uint32(2), tokenizer: "t5"}},
		"Jina":                        {meta: gguf.Metadata{types: uint32(2), "general.architecture": "jina-bert-v2", "jina-bert-v2.block_count": uint32(2)}},
	} {
		_, err := plan.Plan(plan.Input{Weights: gguftest.File(t, gguftest.Spec{Kind: launch.Rerank, Layers: 2, Meta: c.meta}), Kind: c.kind})
		if (err != nil) != c.refused || (c.refused && !strings.Contains(err.Error(), "hf:cross-encoder/")) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestMemoryFollowsSettings(t *testing.T) {
	model := wide(t, gguf.Metadata{})
	base := mustPlan(t, plan.Input{Weights: model}).Memory[size.RAM]
	windowed := wide(t, gguf.Metadata{"llama.attention.sliding_window": uint32(512), "llama.attention.sliding_window_pattern": []int32{1, 1, 1, 1, 0, 0, 0, 0}})
	for _, c := range []struct {
		in  plan.Input
		mib int64
	}{
		{plan.Input{Weights: model, Slots: 3}, 2048},
		{plan.Input{Weights: model, Args: []string{"-ctk", "q8_0", "-ctv", "q8_0"}}, -480},
		{plan.Input{Weights: model, Args: []string{"--cache-ram", "300"}}, 300},
		{plan.Input{Weights: model, Args: []string{"-fa", "off"}}, 128},
		{plan.Input{Weights: model, Args: []string{"-ub", "1024"}}, 105},
		{plan.Input{Weights: model, Args: []string{"-md", model}}, 1024 + 107},
		{plan.Input{Weights: windowed}, -512 + 16 + 64},
		{plan.Input{Weights: windowed, Args: []string{"--swa-full"}}, 0},
	} {
		if got := (mustPlan(t, c.in).Memory[size.RAM] - base) / size.MiB; got < c.mib-2 || got > c.mib+2 {
			t.Errorf("%+v: the estimate moved by %d MiB, want %d", c.in, got, c.mib)
		}
	}
}

func TestPlacement(t *testing.T) {
	model := wide(t, gguf.Metadata{})
	for _, c := range []struct {
		in             plan.Input
		flags, visible string
		pools          []string
	}{
		{plan.Input{}, "--n-gpu-layers 0 --device none", "", []string{"ram"}},
		{plan.Input{Unified: true}, "--n-gpu-layers 9", "", []string{"ram"}},
		{plan.Input{Unified: true, GPUs: []int{}}, "--n-gpu-layers 0 --device none", "", []string{"ram"}},
		{plan.Input{GPUs: []int{1}}, "--n-gpu-layers 9", "1", []string{"gpu1", "ram"}},
		{plan.Input{GPUs: []int{0}, Budget: size.Pools{"gpu0": size.GiB}}, "--n-gpu-layers 4", "0", []string{"gpu0", "ram"}},
		{plan.Input{GPUs: []int{0}, Budget: size.Pools{"gpu0": size.MiB}}, "--n-gpu-layers 0 --device none", "", []string{"ram"}},
		{plan.Input{GPUs: []int{0}, Args: []string{"-ngl", "0"}}, "--device none", "", []string{"ram"}},
		{plan.Input{GPUs: []int{2, 0}, Budget: size.Pools{"gpu2": 8 * size.GiB, "gpu0": 4 * size.GiB}}, "--n-gpu-layers 9 --tensor-split 6,3", "2,0", []string{"gpu0", "gpu2", "ram"}},
		{plan.Input{GPUs: []int{0, 1}, Budget: size.Pools{"gpu0": 800 * size.MiB, "gpu1": 1400 * size.MiB}}, "--n-gpu-layers 8 --tensor-split 1,7", "0,1", []string{"gpu0", "gpu1", "ram"}},
	} {
		c.in.Weights, c.in.Context = model, 32768
		l := mustPlan(t, c.in)
		wantFlags(t, l, c.flags)
		if !slices.Equal(l.Memory.Names(), c.pools) || l.Env["CUDA_VISIBLE_DEVICES"] != c.visible {
			t.Errorf("%+v: got %v and %v", c.in, l.Memory, l.Env)
		}
		for pool, most := range c.in.Budget {
			if l.Memory[pool] > most {
				t.Errorf("%+v: %v is over budget", c.in, l.Memory)
			}
		}
	}
	forced := mustPlan(t, plan.Input{Weights: model, Context: 32768, GPUs: []int{0}, Budget: size.Pools{"gpu0": size.GiB}, Args: []string{"-ngl", "99"}})
	if forced.Memory["gpu0"] < 3*size.GiB/2 {
		t.Errorf("-ngl wins, so all layers must be counted; got %v", forced.Memory)
	}
}

func TestDefaultContextOfEmbeddersAndRerankers(t *testing.T) {
	multilingual := gguftest.File(t, gguftest.Spec{Kind: launch.Embedding, Context: 8192, Vocabulary: 250_002})
	for name, c := range map[string]struct {
		in          plan.Input
		context     int
		least, most int64 // GiB
	}{
		"small vocabulary": {plan.Input{Weights: gguftest.File(t, gguftest.Spec{Kind: launch.Embedding, Context: 8192, Vocabulary: 30_522})}, 8192, 1, 2},
		"large vocabulary": {plan.Input{Weights: multilingual}, 2048, 2, 3},
		"as configured":    {plan.Input{Weights: multilingual, Context: 8192}, 8192, 8, 9},
		"decoder":          {plan.Input{Weights: wide(t, gguf.Metadata{"llama.pooling_type": gguf.PoolLast})}, 8192, 0, 1},
	} {
		l := mustPlan(t, c.in)
		if ram := l.Memory[size.RAM]; l.Context != c.context || ram < c.least*size.GiB || ram > c.most*size.GiB {
			t.Errorf("%s: a context of %d, in %s", name, l.Context, size.Format(ram))
		}
	}
}

func TestFlagsOfNewerBuilds(t *testing.T) {
	for _, flag := range []string{"--kv-unified-per-slot", "--connect"} {
		if plan.Check(plan.Input{Args: []string{flag}}) == nil {
			t.Errorf("%s was accepted", flag)
		}
	}
	in := plan.Input{Weights: with(t, nil), GPUs: []int{0}}
	before := mustPlan(t, in).Memory[size.GPU(0)]
	in.Args = []string{"--moe-cache-mib", "300"}
	if grown := mustPlan(t, in).Memory[size.GPU(0)] - before; grown != 300*size.MiB {
		t.Errorf("the cache of experts takes %d bytes of the card", grown)
	}
}
