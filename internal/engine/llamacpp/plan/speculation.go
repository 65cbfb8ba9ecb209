package plan

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"drayman/internal/core/launch"
	"drayman/internal/text/size"
)

// With ngram-simple, llama-server looks for an earlier place in the slot's own tokens that ends like the reply, and
// drafts what followed there. It samples every position as usual and keeps a drafted token only if that is the one
// sampled, so the distribution is unchanged. It keeps no table, whereas ngram-mod shares one among all callers.
const (
	// ngramMatch is the number of tokens that must match. A shorter match drafts wrongly in prose, which costs most in
	// a wide batch on a CPU. A longer one starts drafting late in code.
	ngramMatch = 8
	// ngramDraft is the length of a draft. With the sampled token it makes 16, and CPUs multiply quantised matrices in
	// groups of four.
	ngramDraft = 15

	// llama-server's defaults.
	usualNgramDraft   = 48
	usualModelDraft   = 3
	usualLogicalBatch = 2048
)

// speculation is what the user's arguments say about drafts.
type speculation struct {
	types                    []string // of --spec-type; nil if the arguments leave the choice to drayman
	ngramTokens, modelTokens int64    // the longest drafts; 0 if not given
}

// note takes a flag. A value that is not a number is left for llama-server to refuse.
func (s *speculation) note(flag, value string) {
	switch flag {
	case "--spec-type":
		s.types = append(s.types, strings.Split(value, ",")...)
	case "--spec-default":
		s.types = append(s.types, "ngram-mod")
	case "-md", "--model-draft", "--spec-draft-model":
		s.types = append(s.types, "draft-simple")
	case "--spec-ngram-simple-size-m", "--spec-ngram-map-k-size-m", "--spec-ngram-map-k4v-size-m", "--spec-ngram-mod-n-max":
		s.ngramTokens, _ = whole(value, 0, 1<<16)
	case "--spec-draft-n-max":
		s.modelTokens, _ = whole(value, 0, 1<<16)
	}
}

func (s speculation) has(prefix string) bool {
	return slices.ContainsFunc(s.types, func(kind string) bool { return strings.HasPrefix(kind, prefix) })
}

// chooseDrafts turns n-gram drafts on, unless their memory would cost the model useful context or push it off the GPU.
// Older builds get none: on conda-forge's 9222, verifying a draft takes as long as generating it.
func (r *run) chooseDrafts(in Input) {
	if !in.Speculate || !r.recent || r.pools() || r.speculation.types != nil {
		return
	}
	drafting := *r
	drafting.ngrams = true
	_, useful, _ := newFitter(r, in).contexts()
	with, without := newFitter(&drafting, in), newFitter(r, in)
	c := with.fit()
	// A model that has to leave layers to the CPU anyway may leave a little more.
	r.ngrams = with.fits(with.whole(useful)) || (!without.fits(without.whole(useful)) && with.fits(c) && c.context >= useful)
}

// speculates reports whether the launch has drafts of drayman's choosing. llama-server can check the drafts
// of a step only if they all fit in one batch.
func (r *run) speculates() bool {
	return r.ngrams && r.slots*(1+cmp.Or(r.speculation.ngramTokens, ngramDraft)) <= cmp.Or(r.logicalBatch, usualLogicalBatch)
}

func (r *run) draftKind() launch.Speculation {
	switch {
	case r.speculates():
		return launch.OptionalDrafts
	case r.longestDraft() > 0:
		return launch.FixedDrafts
	}
	return launch.NoDrafts
}

func (r *run) draftFlags() []string {
	if !r.speculates() {
		return nil
	}
	return []string{
		"--spec-type", "ngram-simple",
		"--spec-ngram-simple-size-n", strconv.Itoa(ngramMatch), "--spec-ngram-simple-size-m", strconv.Itoa(ngramDraft),
	}
}

// longestDraft returns the most tokens that a slot drafts in one step.
func (r *run) longestDraft() (tokens int64) {
	s := r.speculation
	switch {
	case r.speculates():
		return cmp.Or(s.ngramTokens, ngramDraft)
	case s.has("ngram-"):
		tokens = cmp.Or(s.ngramTokens, usualNgramDraft)
	}
	if s.has("draft-") {
		tokens = max(tokens, cmp.Or(s.modelTokens, usualModelDraft))
	}
	return tokens
}

// addDrafts adds the memory that speculation takes, but for a draft model's own.
func (r *run) addDrafts(use map[string]float64, p placement) {
	tokens, s := r.longestDraft(), r.model
	if tokens == 0 {
		return
	}
	// Every drafted token is scored where the output layer is, and its scores are copied to the host.
	last := p.pool(len(s.layers), s)
	use[last] += s.scores(min(r.slots*tokens, r.batch))
	use[size.RAM] += s.scores(min(r.slots*tokens, cmp.Or(r.logicalBatch, usualLogicalBatch)))
	heads := r.speculation.has("draft-mtp")
	if heads { // they run in a context of their own
		use[last] += r.scratch(s, p) + s.scores(r.slots*tokens)
	}
	// To undo a rejected draft, a recurrent layer needs a copy of its state on the host. With prediction heads it also
	// needs one for each drafted token.
	for i, l := range s.layers {
		if !l.recurrent {
			continue
		}
		use[size.RAM] += float64(r.slots) * s.state
		if heads {
			use[p.pool(i, s)] += float64(r.slots*cmp.Or(r.speculation.modelTokens, usualModelDraft)) * s.state
		}
	}
}
