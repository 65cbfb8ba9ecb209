package resolve

import (
	"fmt"
	"slices"

	"drayman/internal/core/launch"
	"drayman/internal/engine/catalog"
	"drayman/internal/engine/llamacpp/plan"
	"drayman/internal/serve/node"
)

// identify returns the plan of the current launch. Its fingerprint identifies the files by content once all of them
// have been hashed, and by path, size and time until then.
func (r *Resolver) identify() *node.Plan {
	p := &node.Plan{Launch: r.launch, Checkpoints: r.checkpoints(r.launch), Disposable: catalog.For(r.launch.Engine).Abilities().Disposable}
	if r.canRefit() && (r.model.GPUs == nil || len(r.model.GPUs) > 0) {
		p.Budget = r.poolBudgets()
	}
	byPlace, byContent := map[string]string{}, map[string]string{}
	for i, f := range r.files {
		name := f.path
		if i == 0 {
			name = r.launch.Command[0] // as it was typed
		} else {
			p.WeightBytes += f.size
		}
		byPlace[name] = fmt.Sprintf("%s %d %d", f.path, f.size, f.mtimeNs)
		if i > 0 {
			p.WeightsID += byPlace[name] + "\n"
		}
		if sum := r.digests.known(f); sum != "" {
			byContent[name] = sum
		}
	}
	r.code.identify(byPlace, byContent, r.digests)
	p.Provisional = r.launch.Fingerprint(byPlace, r.machine.Signature)
	p.Fingerprint, p.SpeedsID = p.Provisional, r.speedsID(byPlace)
	if p.Checkpoints {
		p.SlotsID = slotsID(r.launch, byPlace, r.machine.Signature)
	}
	if len(byContent) == len(byPlace) {
		p.Fingerprint = r.launch.Fingerprint(byContent, r.machine.Signature)
	}
	if r.private && len(r.model.Cmd) > 0 {
		// llama-server's cache in RAM would share prompts between API keys. It is turned off after the fingerprint is
		// taken, so that adding a key does not discard what has been learned about the model.
		l := *r.launch
		l.Env = overlay(map[string]string{"LLAMA_ARG_CACHE_RAM": "0"}, l.Env)
		p.Launch = &l
	}
	return p
}

// speedsID fingerprints the launch without its context, shared slots and drafts, if those can change from one load to the next.
func (r *Resolver) speedsID(contents map[string]string) string {
	if !r.canRefit() {
		return ""
	}
	l := *r.launch
	l.Command = plan.Without(plan.StableCommand(&l), "--ctx-size")
	return l.Fingerprint(contents, r.machine.Signature)
}

// WeightsID identifies the content of the last plan's weights, whatever their paths. It is empty for a model without a
// source, and until all of its weights have been hashed.
func (r *Resolver) WeightsID() string {
	files, programs := r.lastFiles(), 1
	if r.model.OwnWorker() {
		programs = 2
	}
	if len(files) <= programs {
		return ""
	}
	var sums []string
	for _, f := range files[programs:] {
		sums = append(sums, r.digests.known(f))
	}
	if slices.Contains(sums, "") {
		return ""
	}
	slices.Sort(sums)
	return launch.ShortID("w1", sums)
}
