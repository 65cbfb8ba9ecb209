package llamacpp

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"time"

	"drayman/internal/checkpoint"
	"drayman/internal/engine"
	"drayman/internal/engine/rawjson"
	"drayman/internal/reason"
	"drayman/internal/ticket"
)

const (
	// An eviction waits for a save no longer than three tokens, twice the save's own time and saveSlack,
	// and never longer than saveLimit.
	saveSlack = 150 * time.Millisecond
	saveLimit = 2 * time.Second
	// slowToken stands in for a token's time until that is known.
	slowToken = 100 * time.Millisecond
)

// Job is what one request keeps from turn to turn. One goroutine uses it. Close it.
type Job struct {
	conversation []uint64

	weights []string // whose vocabulary the token ids belong to
	prompt  []int32  // nil if the prompt cannot be had as tokens
	text    *transcript
	parts   *parts

	saved        *checkpoint.File
	savedTokens  int
	savedPrefill time.Duration
	eager        bool // it has lost work before
	losses
	kept ticket.Progress // at its last interruption

	origin int           // where its own prefill began
	reread int           // where the prompt's last slice began, if the checkpoint has all of the prompt and no reply
	cached int           // tokens of the prompt that never had to be read; negative until the worker has said
	sliced time.Duration // spent on the prompt in slices
}

// NewJob returns the job of a request that has the given ticket.Ask.Conversation.
func NewJob(conversation []uint64) *Job { return &Job{conversation: conversation} }

// Close removes the job's checkpoint.
func (j *Job) Close() { j.saved.Discard() }

// run is one turn of a job.
type run struct {
	*Job
	req   *engine.Request
	turn  ticket.Turn
	gate  *engine.Gate
	slot  int
	use   *checkpoint.Use
	split splitter

	at       int  // tokens of the request that the slot has
	read     int  // tokens of the whole prompt, once the worker has said
	busy     bool // the slot has been sent work of which no end has been seen
	decoding bool // and that work is worth saving
	fresh    bool // the worker is to ignore what the slot has
}

// Call is an engine.Engine. Every call must have the same request.
func (j *Job) Call(ctx context.Context, req *engine.Request, turn ticket.Turn, sink engine.Sink) (end engine.Ending, err error) {
	work, gate := engine.Watch(ctx, turn, sink)
	defer gate.Close()
	r := &run{Job: j, req: req, turn: turn, gate: gate}
	switch req.Route {
	case engine.Chat, engine.Completions, engine.Responses, engine.Messages, engine.Completion, engine.Infill:
		end, err = r.write(ctx, work)
	case engine.Embeddings, engine.Rerank, engine.CountTokens, engine.Transcriptions, engine.Tokenize, engine.Detokenize, engine.ApplyTemplate:
		end, err = r.compute(work)
	default:
		return end, engine.Refuse(http.StatusBadRequest, reason.WrongKind,
			"model %q runs on llama.cpp, which cannot serve %s; add a server that can with `cmd` or `url`", req.Model, req.Route)
	}
	if refusal, ok := errors.AsType[*engine.Refusal](err); ok {
		blame(refusal, req)
	}
	return end, err
}

// write takes a turn at generating text. An interruption ends the context work, but not ctx.
func (r *run) write(ctx, work context.Context) (engine.Ending, error) {
	var release func()
	r.slot, release = place(work, r.req, r.turn)
	defer release()
	r.take(work)
	end, err := r.proceed(work)
	if cut, evict := r.gate.Cut(err); cut {
		return engine.Ending{}, r.yield(ctx, evict)
	}
	switch _, refused := errors.AsType[*engine.Refusal](err); {
	case err == nil:
		r.use.Release(r.known(), end.Result.PromptTokens+end.Result.OutputTokens, nil)
	case r.decoding: // the caller pressed stop, say, and will be back with this prompt
		r.use.Release(r.known(), max(r.read, len(r.prompt)), nil)
	case refused && r.sliced == 0:
		r.use.Untouched()
	}
	return end, err
}

func (r *run) take(ctx context.Context) {
	conversation := r.conversation
	if r.refusesCache() {
		conversation = nil
	}
	if r.req.JSON.Raw("lora") != nil { // what the slot then holds is of no use under other adapters
		r.turn.Cache.Take(ctx, r.slot, nil, nil)
		return
	}
	r.use = r.turn.Cache.Take(ctx, r.slot, conversation, r.saved)
	r.use.SetMinor(r.turn.Preemptible)
}

func (r *run) refusesCache() bool { return string(r.req.JSON.Raw("cache_prompt")) == "false" }

func (r *run) proceed(ctx context.Context) (engine.Ending, error) {
	if r.sliced = r.savedPrefill; r.saved == nil && !r.text.begun() {
		r.cached = -1
	}
	if r.turn.Preemptible || r.text.begun() {
		if err := r.prepare(ctx); err != nil {
			return engine.Ending{}, err
		}
	}
	r.busy = true
	if r.text != nil {
		return r.transcribe(ctx)
	}
	if err := r.gate.Allow(engine.Always); err != nil {
		r.busy = false
		return engine.Ending{}, err
	}
	end, err := r.generate(ctx)
	r.use.Prefilled(end.Result.PromptTokens-end.Result.CachedTokens, end.Result.Prefill)
	end.Result = r.withSlices(end.Result)
	return end, err
}

// prepare brings the slot to where the last call of the turn can start.
func (r *run) prepare(ctx context.Context) error {
	if r.prompt == nil || !slices.Equal(r.weights, r.turn.Launch.Weights) {
		prompt, err := r.promptTokens(ctx)
		if _, declined := errors.AsType[checkpoint.DeclinedError](err); err != nil && (!declined || r.text.begun()) {
			return err // a request that is declined here is told why by its own route
		}
		r.prompt, r.weights = prompt, r.turn.Launch.Weights
		if r.text.begun() {
			r.text.base = nil
		}
	}
	tokens := r.prompt
	if r.text.begun() {
		var err error
		if tokens, err = r.recall(ctx); err != nil {
			return err
		}
	} else if r.text = nil; r.prompt != nil && resumable(r.req) {
		r.text = newTranscript(r.req)
	}
	return r.prefill(ctx, tokens)
}

// yield saves what can be saved in the time that the interruption allows.
func (r *run) yield(ctx context.Context, evict bool) error {
	size := max(r.at, len(r.prompt)) + r.text.tokens()
	if !r.decoding {
		size = r.at
	}
	worthy := r.decoding || (!evict && !r.busy && r.at > r.savedTokens)
	if evict {
		cost := r.use.SaveTime(size)
		worthy = worthy && cost < saveLimit/2
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, min(3*r.text.pace()+2*cost+saveSlack, saveLimit))
		defer cancel()
	}
	if worthy && r.save(ctx, size) {
		r.use.Release(r.saved.Tokens, size, r.saved)
		if r.text != nil && r.decoding {
			if err := r.text.confirm(r.saved.Tokens, r.gate.Sink); err != nil {
				return err
			}
			if !r.text.begun() && greedy(r.req) {
				r.giveUpLastSlice()
			}
		}
	} else if r.eager = true; !r.busy && r.at > r.savedTokens {
		r.use.Release(nil, r.at, nil) // for the slot's next user, or its eviction, to keep
	}
	p := ticket.Progress{Resumable: r.saved != nil || r.text.begun(), Output: r.text.tokens()}
	if r.prompt != nil {
		p.Prompt = min(float64(r.savedTokens)/float64(len(r.prompt)), 1)
	}
	ran, _ := r.gate.Clock()
	r.note(p.Prompt > r.kept.Prompt || p.Output > r.kept.Output, ran)
	r.kept = p
	return &engine.YieldError{Progress: p}
}

// save replaces the job's checkpoint with the slot, which has about size tokens.
func (r *run) save(ctx context.Context, size int) bool {
	f := r.use.Checkpoint(ctx, size)
	if f == nil {
		return false
	}
	r.gate.Progress()
	r.saved.Discard()
	r.saved, r.savedTokens, r.savedPrefill, r.reread = f, size, r.sliced, 0
	return true
}

// giveUpLastSlice is for a worker that stopped right after its first token. To choose that again, it would
// read the prompt's last token alone, which rounds otherwise than in its slice.
func (r *run) giveUpLastSlice() {
	if r.reread, r.savedTokens = r.at, r.at; r.at == 0 {
		r.saved.Discard()
		r.saved = nil
	}
}

// saw takes the worker's count of the tokens that it already had.
func (r *run) saw(cached int) {
	if !r.fresh {
		r.use.Saw(cached)
	}
	if r.cached < 0 || cached < r.cached { // what had to be read again after a cut was not cached
		r.cached = cached
	}
}

// known returns the first tokens of what the request has put in its slot.
func (r *run) known() []int32 {
	if r.text == nil {
		return r.prompt
	}
	tokens, _ := r.text.exact()
	return tokens
}

// edits place a call in the slot, and have it build on the request's earlier work.
func (r *run) edits() []rawjson.Edit {
	edits := []rawjson.Edit{{Key: "id_slot", Value: strconv.Itoa(r.slot)}}
	if r.refusesCache() && r.at > 0 {
		edits = append(edits, rawjson.Edit{Key: "cache_prompt", Value: "true"})
	}
	return edits
}

// withSlices corrects the figures of the last call, which took the request's own slices for cached.
func (r *run) withSlices(last ticket.Result) ticket.Result {
	if r.sliced > 0 {
		last.CachedTokens, last.Prefill = max(r.cached, 0), last.Prefill+r.sliced
	}
	return last
}
