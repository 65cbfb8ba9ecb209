// Package plan works out, from the headers of a bare GGUF, how llama-server should run it: its
// kind, its command line and the memory that it will take in each pool.
//
// Everything that llama-server would otherwise choose by looking at the machine is set here, so
// that the same input gives the same launch. The estimate errs a little high.
package plan

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"drayman/internal/core/launch"
	"drayman/internal/model/gguf"
	"drayman/internal/text/size"
)

const (
	defaultContext = launch.DefaultContext
	// Embedders and rerankers are given passages, and share the machine with a chat model.
	defaultPassageContext  = 8192
	defaultOneBatchContext = 4096 // of a decoder, whose scratch space is large
	// llama-server keeps logits for every token of a batch, even if none are asked for. The default context is halved
	// until they fit in defaultScoreBytes.
	defaultScoreBytes = 2048 * mib
	defaultBatch      = 512
	// Each context checkpoint copies a slot's window or state. llama-server's default of 32 can take more memory than
	// the model.
	defaultCheckpoints = 4
	maxSlots           = 256     // llama.cpp's limit
	maxTokens          = 1 << 30 // in all slots together
)

// Input is a model and what its configuration says of it.
type Input struct {
	Binary    string
	Version   string // of the Binary, such as "b11669". The estimate for an unknown one covers older builds too
	Weights   string // the GGUF file, or its first shard
	Projector string
	Name      string      // what the worker calls the model
	Kind      launch.Kind // overrides what the file says
	Context   int         // per request, at most the model's; 0 lets the plan choose
	Slots     int         // 0 is 1
	Args      []string    // come last, and win

	// ShareCache lets the plan give a model that generates text more than one slot, all in one cache.
	ShareCache bool
	// Declared is the memory that the user says the model takes. Slots are added only within it.
	Declared size.Pools

	GPUs []int // cards to use; none is the CPU, but nil is the GPU of a Unified machine
	// Choose says that the user did not name the cards, so the plan may leave some of them unused.
	Choose bool
	// DeviceIDs are the engine's names for the cards. Without them, cards are picked through CUDA_VISIBLE_DEVICES.
	DeviceIDs map[int]string
	Unified   bool // the GPU shares the host's memory, as on Apple silicon
	// UnifiedLimit is how much of that memory the GPU may use; 0 is all.
	UnifiedLimit int64
	Budget       size.Pools // the most it may take of each pool; a pool not named has no limit

	// Needed and Likely apply only when the plan chooses the context of a model that generates text. The context grows
	// to hold Needed tokens, and does not shrink below Likely tokens while the memory allows.
	Needed, Likely int
	// KeepContext says that it does not shrink at all.
	KeepContext bool

	// Speculate lets the plan turn on drafts for a model that generates text.
	Speculate bool
}

// run holds the model and the sizes of a launch that is being planned.
type run struct {
	options
	kind            launch.Kind
	header          *gguf.Model // nil in an estimate from an outline
	model, draft    *shape
	context, slots  int64
	shared          bool    // the slots share one cache of context tokens
	projector, lora int64   // bytes
	encoder         encoder // of the projector
	recent          bool    // see measuredBuild
	ngrams          bool    // see chooseDrafts
}

func newRun(in Input) (*run, error) {
	if in.Context < 0 || in.Slots < 0 || in.Slots > maxSlots || in.Context > maxTokens/max(in.Slots, 1) {
		return nil, fmt.Errorf("a context of %d with %d slots is out of range; set `slots` to at most %d, and `context` to what one request needs",
			in.Context, in.Slots, maxSlots)
	}
	opts, err := parseArgs(in.Args)
	return &run{options: opts, recent: isRecent(in.Version), slots: int64(max(in.Slots, 1))}, err
}

// Check says what is wrong with the input's context, slots and arguments, whatever the model.
func Check(in Input) error {
	_, err := newRun(in)
	return err
}

// Plan checks the model's files and returns its launch. It reads only their headers.
func Plan(in Input) (launch.Launch, error) {
	r, err := newRun(in)
	if err != nil {
		return launch.Launch{}, err
	}
	files, err := r.open(in)
	if err != nil {
		return launch.Launch{}, err
	}
	r.settle(int64(in.Context))
	r.chooseDrafts(in)
	f := newFitter(r, in)
	alone := f.fit()
	c := f.withSlots(alone)
	most := max(f.largestContext(), c.context)
	return launch.Launch{
		Engine: launch.LlamaCpp, Kind: r.kind, Weights: files, Ready: "/health",
		Command: slices.Concat(c.flags(in), f.flags(c), c.draftFlags(), in.Args), Env: f.env(c),
		Slots: int(c.slots), SharedCache: c.sharedCache(), Context: int(c.context), MaxContext: int(most), ContextBound: f.bound(most),
		Memory: c.memory(), Smaller: f.smaller(alone), Placement: f.explain(c), About: r.about(in),
		FixedState: c.fixedState(), SavesPartly: c.savesPartly(), Sleep: c.sleep(c.placement), Speculation: c.draftKind(),
	}, nil
}

// open reads every file that the worker will, and returns their names.
func (r *run) open(in Input) (files []string, err error) {
	r.header, r.model, err = openShape(in.Weights)
	if err != nil {
		return nil, err
	}
	files = slices.Clone(r.header.Files)
	if path := cmp.Or(r.projectorPath, in.Projector); path != "" {
		projector, err := gguf.Open(path)
		if err != nil {
			return nil, err
		}
		if !IsProjector(projector) {
			return nil, fmt.Errorf("%s is a %s model, not a projector; name the model's mmproj file", path, projector.Architecture())
		}
		r.projector, files = projector.Size, append(files, projector.Files...)
		r.encoder = encoderOf(projector)
	}
	if r.draftPath != "" {
		var draft *gguf.Model
		draft, r.draft, err = openShape(r.draftPath)
		if err != nil {
			return nil, err
		}
		files = append(files, draft.Files...)
	}
	for _, path := range r.loraPaths {
		adapter, err := gguf.Open(path)
		if err != nil {
			return nil, err
		}
		r.lora, files = r.lora+adapter.Size, append(files, adapter.Files...)
	}
	r.kind, err = r.decideKind(in.Kind)
	if r.kind == launch.Rerank && lacksTokenTypes(r.header) {
		return nil, fmt.Errorf("%s would rank wrongly: it is a BERT cross-encoder, and llama.cpp ignores the token types that tell its query from its document; "+
			"name the original repository instead, such as hf:cross-encoder/ms-marco-MiniLM-L6-v2, which drayman converts so that it ranks correctly, "+
			"or run another server with `cmd:`", in.Weights)
	}
	return files, err
}

func (r *run) decideKind(configured launch.Kind) (launch.Kind, error) {
	kind := cmp.Or(configured, r.impliedKind, r.model.kind)
	switch kind {
	case launch.Embedding, launch.Rerank:
		return kind, nil
	case launch.Chat, launch.Vision, launch.Transcription:
		switch {
		case r.model.encoder:
			return "", fmt.Errorf("%s is a %s encoder, which cannot be a %s model; remove `kind`", r.model.name, r.model.arch, kind)
		case r.projector == 0 && kind != launch.Chat:
			return "", errors.New("a " + string(kind) + " model needs a projector (mmproj) file; add one, or remove `kind`")
		case r.projector > 0 && kind == launch.Chat:
			return launch.Vision, nil
		}
		return kind, nil
	}
	return "", fmt.Errorf("llama-server cannot run a %s model; run a server that can with `cmd:`", kind)
}

// pools reports whether the model answers with vectors or scores rather than text.
func (r *run) pools() bool { return r.kind == launch.Embedding || r.kind == launch.Rerank }

// oneBatch reports whether a whole input must fit in one physical batch. Only a decoder that
// pools its last token can be fed in pieces.
func (r *run) oneBatch() bool {
	stated := r.model.pooling
	last := stated == gguf.PoolLast || stated == gguf.PoolNone
	if r.pooling != "" {
		last = r.pooling == "last"
	}
	return r.pools() && (r.model.encoder || r.kind == launch.Rerank || !last)
}

func (r *run) settle(context int64) {
	trained := cmp.Or(r.model.trained, defaultContext)
	r.context = cmp.Or(context, r.usualContext(trained))
	if !r.stretched {
		r.context = min(r.context, trained) // llama-server would not use more
	}
	batch := int64(defaultBatch)
	if r.oneBatch() {
		batch = r.context
	}
	r.batch = cmp.Or(r.batch, batch)
}

// usualContext returns the context of a model whose configuration names none.
func (r *run) usualContext(trained int64) int64 {
	if !r.pools() {
		return min(trained, defaultContext)
	}
	context := min(trained, defaultPassageContext)
	if !r.oneBatch() {
		return context
	}
	if !r.model.encoder {
		context = min(context, defaultOneBatchContext)
	}
	for context > defaultBatch && r.model.scores(context) > defaultScoreBytes {
		context /= 2
	}
	return context
}

func (r *run) flags(in Input) []string {
	number := func(n int64) string { return strconv.FormatInt(n, 10) }
	flags := []string{
		in.Binary, "--model", in.Weights, "--host", launch.SocketVar,
		"--ctx-size", number(r.context * r.caches()), "--parallel", number(r.slots),
		"--cache-ram", "0", "--fit", "off", "--no-warmup", "--no-webui", "--jinja",
	}
	if r.shared {
		flags = append(flags, "--kv-unified")
	}
	if in.Name != "" {
		flags = append(flags, "--alias", strings.ReplaceAll(in.Name, ",", "_")) // a comma would start another alias
	}
	if in.Projector != "" {
		flags = append(flags, "--mmproj", in.Projector)
	}
	if r.model.rewindsByCheckpoint() {
		flags = append(flags, "--ctx-checkpoints", number(defaultCheckpoints))
	}
	if !r.pools() {
		return flags
	}
	flags = append(flags, "--batch-size", number(r.batch), "--ubatch-size", number(r.batch))
	stated := r.model.pooling
	switch {
	case r.kind == launch.Rerank:
		return append(flags, "--reranking")
	case stated != gguf.PoolNone && stated != gguf.PoolRank:
		return append(flags, "--embeddings")
	case r.model.encoder:
		return append(flags, "--embeddings", "--pooling", "mean")
	}
	return append(flags, "--embeddings", "--pooling", "last")
}
