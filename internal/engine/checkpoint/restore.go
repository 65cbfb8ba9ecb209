package checkpoint

import (
	"context"
	"errors"
)

// restore puts a file in the slot, and reports whether it is there.
func (u *Use) restore(ctx context.Context, f *File) bool {
	s := u.slots
	if u.held.file != f {
		if !f.verify(ctx) {
			return false
		}
		err := u.dropContextCheckpoints(ctx, f)
		if err == nil {
			err = s.act(ctx, u.id, "restore", f, &struct{}{})
		}
		if err != nil {
			u.held, u.continues, u.lineage = content{}, false, Unrelated
			if _, declined := errors.AsType[DeclinedError](err); declined {
				s.refuse(f)
			}
			return false
		}
		u.Claim()
	}
	u.held = content{tokens: f.Tokens, size: f.size}
	if f.kind != checkpointKind {
		s.store.mu.Lock()
		defer s.store.mu.Unlock()
		s.store.touch(f, u.preemptible)
	}
	return true
}

// verify reports whether the file is as it was saved, and removes it if it is not.
func (f *File) verify(ctx context.Context) bool {
	if f.intact == nil {
		return true
	}
	answer := make(chan bool, 1)
	go func() { answer <- f.intact() }()
	select {
	case intact := <-answer:
		if !intact {
			f.Discard()
		}
		return intact
	case <-ctx.Done():
		return false
	}
}

// refuse keeps a cache from being tried again on this worker. It is not removed, since the cause
// may be a context that is smaller for now.
func (s *Slots) refuse(f *File) {
	s.store.mu.Lock()
	defer s.store.mu.Unlock()
	if f.kind != checkpointKind {
		s.refused[f] = true
	}
}

// dropContextCheckpoints clears the slot's context checkpoints before restoring a file that has none. llama.cpp 9222
// would keep those of the slot's last prompt, and could rewind the restored slot to that other prompt's state. Erasing
// the slot does not drop them, but a new prompt does.
func (u *Use) dropContextCheckpoints(ctx context.Context, f *File) error {
	if u.slots.facts().cost.state == nil || f.hasContextCheckpoints() {
		return nil
	}
	call := map[string]any{"prompt": []int{0}, "id_slot": u.id, "cache_prompt": false, "n_predict": 1, "grammar": "", "response_fields": []string{"timings"}}
	return Exchange(ctx, u.slots.endpoint, "/completion", call, &struct{}{})
}
