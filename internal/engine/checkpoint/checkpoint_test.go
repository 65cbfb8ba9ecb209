package checkpoint

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"drayman/internal/core/launch"
)

const tokens, fileSize = 300, 3000

// rig has a stand-in for llama-server, whose slots always save as fileSize bytes.
type rig struct {
	*Slots
	t       *testing.T
	state   string
	calls   chan string
	wait    chan struct{} // if set, a save waits for it
	tokens  int           // that a save reports
	refuses bool          // every restore fails
}

func newRig(t *testing.T, limit int64) *rig {
	r := &rig{t: t, state: t.TempDir(), calls: make(chan string, 100), tokens: tokens}
	worker := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		var body struct{ Filename string }
		_ = json.NewDecoder(req.Body).Decode(&body)
		action := req.URL.Query().Get("action")
		r.calls <- action + " " + body.Filename
		if action == "save" {
			if r.wait != nil {
				<-r.wait
			}
			_ = os.WriteFile(filepath.Join(Dir(r.state), body.Filename), make([]byte, fileSize), 0o600)
		} else if r.refuses {
			w.WriteHeader(http.StatusBadRequest)
		}
		fmt.Fprintf(w, `{"n_saved":%d,"n_written":%d}`, r.tokens, fileSize)
	}))
	t.Cleanup(worker.Close)
	r.open(limit, launch.Endpoint{URL: worker.URL})
	return r
}

func (r *rig) open(limit int64, worker launch.Endpoint) {
	store, err := Open(r.state, limit)
	if err != nil {
		r.t.Fatal(err)
	}
	r.t.Cleanup(store.indexing.Wait)
	r.Slots = store.Attach("a", worker, 3, nil)
}

func (r *rig) talk(size int, conversation ...uint64) {
	r.Take(r.t.Context(), 0, Ask{Conversation: conversation}).Release(nil, size, nil)
}

func (r *rig) checkpoint() *File {
	return r.Take(r.t.Context(), 0, Ask{}).Checkpoint(r.t.Context(), tokens)
}

func (r *rig) names() (names []string) {
	entries, _ := os.ReadDir(r.store.dir)
	for _, e := range entries {
		if filepath.Ext(e.Name()) != ".json" {
			names = append(names, e.Name())
		}
	}
	return names
}

func (r *rig) has(want ...string) {
	r.t.Helper()
	if got := r.names(); !slices.Equal(got, want) {
		r.t.Errorf("the folder has %v, want %v", got, want)
	}
}

func (r *rig) called(want ...string) {
	r.t.Helper()
	var got []string
	for len(r.calls) > 0 {
		got = append(got, <-r.calls)
	}
	if !slices.Equal(got, want) {
		r.t.Errorf("the worker was asked %q, want %q", got, want)
	}
}

func TestFolderIsPrivateAndHoldsOnlyCaches(t *testing.T) {
	state := t.TempDir()
	if err := os.MkdirAll(filepath.Join(Dir(state), "old"), 0o750); err != nil {
		t.Fatal(err)
	}
	store, err := Open(state, 1)
	if err != nil {
		t.Fatal(err)
	}
	info, err := os.Stat(Dir(state))
	if entries, _ := os.ReadDir(Dir(state)); err != nil || info.Mode().Perm() != 0o700 || len(entries) > 0 {
		t.Errorf("%v, %v, %v", info, entries, err)
	}
	if err := store.Close(); err != nil {
		t.Fatal(err)
	}
	if _, err := os.Stat(Dir(state)); err == nil {
		t.Error("the folder is still there")
	}
}

func TestPromptCachesGiveWayOldestFirst(t *testing.T) {
	r := newRig(t, 2*fileSize+tokens)
	for conversation := range uint64(4) {
		r.talk(tokens, conversation)
	}
	r.has("prompt-2.bin", "prompt-3.bin")
	first, second := r.checkpoint(), r.checkpoint()
	r.has("request-5.bin", "request-6.bin")
	if r.talk(tokens, 9); r.checkpoint() != nil {
		t.Error("a third checkpoint fitted")
	}
	r.has("request-5.bin", "request-6.bin")
	first.Discard()
	second.Discard()
	if r.has(); r.store.used != 0 {
		t.Errorf("%d bytes are still counted", r.store.used)
	}
}

func TestMinorPromptCachesGiveWayFirst(t *testing.T) {
	r := newRig(t, 2*fileSize+tokens)
	r.talk(tokens, 100)
	for conversation := range uint64(4) {
		u := r.Take(t.Context(), 0, Ask{Conversation: []uint64{conversation}, Preemptible: true})
		u.Release(nil, tokens, nil)
	}
	r.has("prompt-1.bin", "prompt-4.bin")
}

func TestARefusalOrOneMissForfeitsNothing(t *testing.T) {
	r := newRig(t, 1<<20)
	r.talk(tokens, 1)
	r.Take(t.Context(), 0, Ask{Conversation: []uint64{1, 2}}).Untouched()
	r.SaveIdle(t.Context())
	r.has("prompt-1.bin")
	u := r.Take(t.Context(), 0, Ask{Conversation: []uint64{1, 3}})
	if u.RecordCachedTokens(0); !u.Reusable() {
		t.Error("one prompt cache that did not match turned saving off")
	}
}

func TestOnlyWhatIsWorthItIsSavedOrRestored(t *testing.T) {
	r := newRig(t, 1<<20)
	r.talk(40, 1)
	r.talk(tokens, 2, 3)
	r.talk(tokens, 2, 3, 4)
	r.called()
	r.talk(40, 2, 5) // only the system prompt is the same
	r.SaveIdle(t.Context())
	r.called("save prompt-1.bin")
	r.store.Attach("b", r.endpoint, 1, nil).Take(t.Context(), 0, Ask{Conversation: []uint64{2, 3, 4, 6}})
	r.called()
	r.talk(tokens, 2, 3, 4, 6)
	r.SaveIdle(t.Context())
	r.called("restore prompt-1.bin", "save prompt-2.bin")
	r.has("prompt-2.bin")
}

func TestNothingIsSavedInVain(t *testing.T) {
	r := newRig(t, 1<<20)
	r.Take(t.Context(), 0, Ask{Checkpoint: r.checkpoint()}).RecordCachedTokens(0)
	r.called("save request-1.bin", "restore request-1.bin")
	if reusable, known := r.Reusable(); reusable || !known {
		t.Errorf("reusable %v, known %v", reusable, known)
	}
	for _, r := range []*rig{r, newRig(t, 0)} {
		r.talk(tokens, 1)
		r.checkpoint()
		r.called()
	}
}

func TestLateSaveLeavesNoFile(t *testing.T) {
	r := newRig(t, 1<<20)
	r.wait = make(chan struct{})
	ctx, giveUp := context.WithCancel(t.Context())
	go func() { <-r.calls; giveUp() }()
	if r.Take(ctx, 0, Ask{}).Checkpoint(ctx, tokens) != nil {
		t.Error("got a file that was not written")
	}
	close(r.wait)
	for start := time.Now(); len(r.names()) > 0 && time.Since(start) < 30*time.Second; {
		time.Sleep(time.Millisecond)
	}
	r.has()
}

func TestUnknownTokensCountOnlyBeforeKnownOnesThatAgree(t *testing.T) {
	held := []int32{1, 2, UnknownToken, UnknownToken, 5, UnknownToken}
	for want, prompt := range map[int][]int32{0: {9, 2}, 2: {1, 2, 3, 4, 9}, 5: {1, 2, 3, 4, 5, 6, 7}} {
		if got := Agreed(held, prompt); got != want {
			t.Errorf("%v: got %d, want %d", prompt, got, want)
		}
	}
}

func TestCheckpointOverALongerPromptProtectsOnlyItsOwnTokens(t *testing.T) {
	u := newRig(t, 10*fileSize).Take(t.Context(), 0, Ask{})
	u.Prefilled(100, time.Second)
	if u.Checkpoint(t.Context(), tokens/3) == nil || !u.Due(tokens, false) {
		t.Error("no checkpoint is due after two thirds of the prompt")
	}
}
