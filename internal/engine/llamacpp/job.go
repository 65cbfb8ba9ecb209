package llamacpp

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"time"

	"drayman/internal/core/chat"
	"drayman/internal/core/reason"
	"drayman/internal/core/ticket"
	"drayman/internal/engine"
	"drayman/internal/engine/checkpoint"
	"drayman/internal/engine/llamacpp/kvcache"
	"drayman/internal/text/rawjson"
)

// job is what one request keeps from turn to turn.
type job struct {
	req          *engine.Request
	key          string // engine.Request.Owner
	conversation []uint64
	maxTokens    int // the caller's limit, or zero
	roughPrompt  int // tokens
	priority     int
	arrival      time.Time            // of its first turn
	paused       *kvcache.Reservation // its place in a shared cache at its last interruption

	state
	workerRequest chat.Request // the request, adapted for the worker
	media         bool         // it has images or sounds; known only for a turn that reads the prompt itself
	wrapped       bool         // its text comes as a call of answerTool
	choices       []choice     // nil until adapt has run
	prompt        *prompt      // of the current choice; nil if it has not been needed, or the worker declined it
	openings      []opening    // of the current choice; nil until a reply has had to be continued
	parts         *parts

	saved        *checkpoint.File
	savedTokens  int
	savedPrefill time.Duration
	savedPrompt  int              // of those tokens, the ones that the worker read as a prompt
	anchor       *checkpoint.File // see keepAnchor; it may be the same file as saved
	stayedOn     *worker          // the worker whose slot or prompt cache is ahead of saved; see staysInSlot
	lostWork     bool             // an earlier turn ended without a checkpoint
	losses
	kept   ticket.Progress // at its last interruption
	drafts ticket.Drafts

	origin int // the token position at which its own prefill began
	reread int // where the prompt's last slice began, if the checkpoint has all of the prompt and no reply
}

// state is the reply so far. It is the part of a job that outlives the process if the job is suspended.
type state struct {
	Weights string // identifies the weights that produced it
	Started bool   // chat.Start has been sent
	// Tracked says that Text records all output of the current choice, so that the choice can be continued.
	Tracked bool

	Choice int        // the one being written
	Usage  chat.Usage // of the finished choices
	Cached int        // tokens of the current prompt that never had to be read; negative until the worker has said
	Text   transcript
}

func newState(weights string) state { return state{Weights: weights, Cached: -1} }

// Close implements engine.Job.
func (j *job) Close() {
	j.dropPrompt()
	j.abandonSlot()
}

// Suspend implements engine.Suspender.
func (j *job) Suspend() []byte {
	if !j.Started || !j.Tracked {
		return nil
	}
	return chat.Marshal(j.state)
}

// Resume implements engine.Suspender.
func (j *job) Resume(saved []byte) error {
	var s state
	err := json.Unmarshal(saved, &s)
	if err == nil {
		j.state = s
	}
	return err
}

// run is one turn of a job.
type run struct {
	*job
	turn   ticket.Turn
	gate   *engine.Gate
	worker *worker

	slot        int
	reservation *kvcache.Reservation // nil unless the slots share a cache
	// overflows counts how often a shared cache has overflowed in this turn. After the first time, the token counts are
	// not trusted, and the request runs alone.
	overflows int
	use       *checkpoint.Use
	foreign   bool // the slot may hold another key's prompt
	mixed     bool // that may happen at any call, so the slot's content is never reused

	reading       *prompt        // the prompt that the slot was last given
	at            int            // how many tokens of that prompt the slot holds
	promptSize    int            // tokens of the latest call's whole prompt, once the worker has said
	sliced        time.Duration  // spent on the current prompt in slices
	extra         []rawjson.Edit // the worker's own fields that every chunk has
	misses        int            // slices for which the worker had lost the earlier ones
	slicing       bool           // it holds worker.slicing
	replaysTokens bool           // the prompt ends with the very tokens that the model wrote, and their rounding matters
	wrote         bool           // the worker has read some of its prompt in this turn
	busy          bool           // the slot may still be working on a call
	decoding      bool           // that call is past its prompt, so the slot is worth saving
	slowSteps     bool           // drafts made the steps of the latest call long
	fresh         bool           // the worker is to ignore what the slot has
}

// Call implements engine.Job.
func (j *job) Call(ctx context.Context, turn ticket.Turn, sink engine.Sink) (end engine.Ending, err error) {
	work, gate := engine.Watch(ctx, turn, sink)
	defer gate.Close()
	req, r := j.req, &run{job: j, turn: turn, gate: gate, worker: workerOf(turn)}
	if req.ChatErr != nil {
		return end, &engine.Refusal{Status: http.StatusBadRequest, Reason: reason.Of(req.ChatErr, reason.BadRequest)}
	}
	if err := r.checkProgress(ctx); err != nil {
		return end, err
	}
	switch route := req.Route; {
	case route.Generates():
		end, err = r.write(ctx, work)
		end.Result.Drafts = r.drafts
	case route.Counts():
		end, err = r.count(ctx)
	case route.Trivial(), route == engine.Embeddings, route == engine.Rerank:
		end, err = r.compute(work)
	case route == engine.Transcriptions: // which takes a slot of llama-server's choice
		defer r.worker.Share(work)()
		end, err = r.compute(work)
	default:
		return end, engine.Refuse(http.StatusBadRequest, reason.WrongKind,
			"model %q runs on llama.cpp, which cannot serve %s; add a server that can with `cmd` or `url`", req.Model, req.Route)
	}
	if refusal, ok := errors.AsType[*engine.Refusal](err); ok {
		classifyRefusal(refusal, req, turn.Launch.ContextBound)
	}
	return end, err
}

// checkProgress restarts the request if this turn cannot continue the earlier ones, because the weights have changed
// or the reply was not tracked. It fails if the caller has already received part of the reply.
func (r *run) checkProgress(ctx context.Context) error {
	weights := r.Weights
	if r.turn.Preemptible || r.Started || weights != "" {
		var err error
		weights, err = r.worker.identity(ctx)
		if err != nil {
			return err
		}
	}
	changed := weights != r.Weights
	if !changed && (r.Tracked || !r.Started) {
		return nil
	}
	if r.Started && !r.gate.Restart() {
		return engine.Refuse(http.StatusConflict, reason.WeightsChanged,
			"the weights of model %q were replaced while this reply was paused, and the new ones cannot continue it; ask again", r.req.Model)
	}
	if changed || r.Choice > 0 {
		r.dropPrompt()
		r.choices, r.parts = nil, nil
	}
	r.state = newState(weights)
	return nil
}

// dropPrompt forgets the current prompt, and what has been read of it.
func (j *job) dropPrompt() {
	j.saved.Discard()
	j.anchor.Discard()
	j.anchor = nil
	j.prompt, j.openings, j.saved, j.savedTokens, j.savedPrefill, j.reread = nil, nil, nil, 0, 0, 0
}
