package checkpoint

import (
	"os"
	"path/filepath"
	"testing"
	"time"
)

// crash opens the folder again without closing it.
func (r *rig) crash() {
	r.store.indexing.Wait()
	r.open(r.store.limit, r.endpoint)
}

func (r *rig) restart() {
	if err := r.store.Close(); err != nil {
		r.t.Fatal(err)
	}
	r.crash()
}

// cache saves a conversation, and forgets the call.
func (r *rig) cache(ask Ask) {
	r.Take(r.t.Context(), 0, ask).Release(nil, tokens, nil)
	r.SaveIdle(r.t.Context())
	r.store.indexing.Wait()
	for len(r.calls) > 0 {
		<-r.calls
	}
}

func (r *rig) file(name string) string { return filepath.Join(r.store.dir, name) }

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func TestOnlyCachesOutliveTheProcess(t *testing.T) {
	for _, end := range []func(*rig){(*rig).restart, (*rig).crash} {
		r := newRig(t, 1<<20)
		r.cache(Ask{Owner: "k", Conversation: []uint64{1}})
		r.cache(Ask{Owner: "k", Conversation: []uint64{2}, Transient: true})
		r.checkpoint()
		r.called("save request-3.bin")
		end(r)
		r.has("prompt-1.bin")
		r.Take(t.Context(), 0, Ask{Owner: "other", Conversation: []uint64{1, 2}})
		r.store.Attach("b", r.endpoint, 1, nil).Take(t.Context(), 0, Ask{Owner: "k", Conversation: []uint64{1, 2}})
		r.called()
		r.Take(t.Context(), 0, Ask{Owner: "k", Conversation: []uint64{1, 2}}).Release(nil, tokens, nil)
		r.SaveIdle(t.Context())
		r.called("restore prompt-1.bin", "save prompt-2.bin")
		r.has("prompt-2.bin")
	}
}

func TestADamagedCacheIsNeverRestored(t *testing.T) {
	altered := make([]byte, fileSize)
	altered[fileSize/2] = 1
	for name, damage := range map[string]func(*rig) error{
		"cut short":       func(r *rig) error { return os.Truncate(r.file("prompt-1.bin"), fileSize-1) },
		"altered":         func(r *rig) error { return os.WriteFile(r.file("prompt-1.bin"), altered, 0o600) },
		"no entry":        func(r *rig) error { return os.Remove(r.file("prompt-1.json")) },
		"a torn entry":    func(r *rig) error { return os.Truncate(r.file("prompt-1.json"), 30) },
		"a later version": func(r *rig) error { return os.WriteFile(r.file("prompt-1.json"), []byte(`{"version":2}`), 0o600) },
		"only an entry":   func(r *rig) error { return os.Remove(r.file("prompt-1.bin")) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 1<<20)
			r.cache(Ask{Conversation: []uint64{1}})
			r.must(damage(r))
			r.crash()
			r.talk(0, 1, 2)
			r.called()
			if left, _ := os.ReadDir(r.store.dir); len(left) > 0 || r.store.used != 0 {
				t.Errorf("%v are left, and %d bytes counted", left, r.store.used)
			}
		})
	}
}

func TestARefusedCacheWaitsForAnotherWorker(t *testing.T) {
	r := newRig(t, 1<<20)
	r.cache(Ask{Conversation: []uint64{1}})
	r.refuses = true
	r.talk(0, 1, 2)
	r.talk(0, 1, 2)
	r.called("restore prompt-1.bin")
	r.Slots = r.store.Attach("a", r.endpoint, 1, nil)
	r.talk(0, 1, 2)
	r.called("restore prompt-1.bin")
}

func TestCachesExpireAndKeepToALowerLimit(t *testing.T) {
	r := newRig(t, 1<<20)
	for n := range uint64(3) {
		r.cache(Ask{Conversation: []uint64{n}})
	}
	for name, age := range map[string]time.Duration{"prompt-1.bin": time.Minute, "prompt-2.bin": 3 * time.Hour, "prompt-3.bin": 2 * time.Hour} {
		r.must(os.Chtimes(r.file(name), time.Time{}, time.Now().Add(-age)))
	}
	r.open(2*fileSize, r.endpoint)
	r.has("prompt-1.bin", "prompt-3.bin")
	r.store.SetPolicy(Policy{Lifetime: time.Hour})
	r.has("prompt-1.bin")
	r.store.caches[0].used = time.Now().Add(-time.Hour)
	r.store.Expire()
	r.has()
}

func TestWhatIsClearedOrSwitchedOffIsNotSavedLater(t *testing.T) {
	for name, end := range map[string]func(*Store){
		"cleared":         func(s *Store) { s.Clear() },
		"switched off":    func(s *Store) { s.SetPolicy(Policy{}) },
		"its key is gone": func(s *Store) { s.SetPolicy(Policy{Lifetime: time.Hour, Owners: []string{"new"}}) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 1<<20)
			r.store.SetPolicy(Policy{Lifetime: time.Hour, Owners: []string{""}})
			r.cache(Ask{Conversation: []uint64{1}})
			r.talk(tokens, 2)
			end(r.store)
			r.SaveIdle(t.Context())
			r.has()
			if r.checkpoint() == nil {
				t.Error("an interrupted request has no checkpoint")
			}
		})
	}
}

func TestACacheOfAnotherNodesKeyLastsOnlyAsLongAsTheProcess(t *testing.T) {
	r := newRig(t, 1<<20)
	policy := Policy{Lifetime: time.Hour, Owners: []string{"here"}}
	r.store.SetPolicy(policy)
	r.cache(Ask{Owner: "there", Conversation: []uint64{1}})
	r.store.SetPolicy(policy)
	r.has("prompt-1.bin")
	r.restart()
	r.has()
}

func TestALinkInPlaceOfTheFolderIsNotSwept(t *testing.T) {
	r, elsewhere := newRig(t, 1<<20), t.TempDir()
	kept := filepath.Join(elsewhere, "notes")
	r.must(os.WriteFile(kept, nil, 0o600))
	r.must(os.Remove(r.store.dir))
	r.must(os.Symlink(elsewhere, r.store.dir))
	r.crash()
	_, err := os.Stat(kept)
	r.must(err)
}
