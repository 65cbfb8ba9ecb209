package checkpoint

import (
	"context"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"
)

// MediaToken stands among a File's tokens for each position that an image or a sound takes.
// It is the same for all media, so equal tokens do not show that two prompts have the same images.
const MediaToken int32 = -1

// The starts of files' names.
const (
	checkpointKind = "request"
	promptKind     = "prompt"
	prefixKind     = "prefix"
)

// File is a saved slot.
type File struct {
	// Tokens are those that the slot had processed. They are nil if the file's format is not known.
	Tokens []int32

	store  *Store
	launch *facts
	kind   string
	serial int
	bytes  int64
	size   int // tokens
	label      // of a cache
	// intact reports whether the file still matches its checksum, reading it only once. It is nil for a file that this
	// process saved.
	intact func() bool
}

// label says who owns a cache or a slot's content, and how long it may be kept.
type label struct {
	owner        string   // see Ask.Owner
	conversation []uint64 // nil for a prefix
	preemptible  bool     // it is of a preemptible class
	transient    bool     // it must not outlive the process
	used         time.Time
}

func (f *File) serves(launch *facts, owner string) bool {
	return f.launch == launch && f.owner == owner
}

// supersedes reports whether f makes old redundant, because old has the same prefix or an earlier state of f's
// conversation.
func (f *File) supersedes(old *File) bool {
	switch {
	case old.kind != f.kind || !old.serves(f.launch, f.owner):
		return false
	case f.kind == prefixKind:
		return slices.Equal(old.Tokens, f.Tokens)
	}
	return Shared(old.conversation, f.conversation) == len(old.conversation)
}

// Discard removes the file, which may be nil or gone already.
func (f *File) Discard() {
	if f != nil {
		f.store.mu.Lock()
		defer f.store.mu.Unlock()
		f.store.drop(f)
	}
}

func (f *File) name() string { return fmt.Sprintf("%s-%d.bin", f.kind, f.serial) }
func (f *File) path() string { return filepath.Join(f.store.dir, f.name()) }

// fileHead is the header of a saved slot.
type fileHead struct{ Magic, Version, Words uint32 }

const (
	magic = 0x67677371 // "ggsq"
	// withContextCheckpoints is the first version that is known to have the slot's context checkpoints.
	withContextCheckpoints = 4
)

func (f *File) hasContextCheckpoints() bool {
	file, err := os.Open(f.path())
	if err != nil {
		return false
	}
	defer file.Close()
	var head fileHead
	return binary.Read(file, binary.NativeEndian, &head) == nil && head.Version >= withContextCheckpoints
}

// readTokens reads the tokens with which a slot's file opens. It returns nil unless it finds count of them.
//
// The file begins with a magic number, a version and a list of 32-bit words. In older builds of llama.cpp the
// list holds only the tokens. Newer builds pack it: -1, the packing's version, the count, the tokens, and then
// a description of the media.
func readTokens(path string, count int) []int32 {
	file, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer file.Close()
	read := func(into any) bool { return binary.Read(file, binary.NativeEndian, into) == nil }

	var head fileHead
	if !read(&head) || head.Magic != magic || int(head.Words) < count {
		return nil
	}
	if int(head.Words) > count {
		var packing [3]int32
		if !read(&packing) || packing != [3]int32{-1, 1, int32(count)} {
			return nil
		}
	}
	tokens := make([]int32, count)
	if !read(tokens) {
		return nil
	}
	return tokens
}

// save writes a slot of about size tokens to a new file. The worker waits until the slot is idle.
//
// The worker cannot cancel a save. If ctx ends first, the call continues in the background, so that the file can be
// removed once the worker has written it or has exited.
func (s *Slots) save(ctx context.Context, id, size int, kind string) (*File, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	f, err := s.store.create(s.launch, kind, s.facts().cost.bytes(size))
	if err != nil {
		return nil, err
	}
	done := make(chan error)
	go func() {
		err := s.write(context.WithoutCancel(ctx), id, f)
		if err != nil {
			f.Discard()
		}
		select {
		case done <- err:
		case <-ctx.Done():
			f.Discard()
		}
	}()
	select {
	case err = <-done:
	case <-ctx.Done():
		err = ctx.Err()
	}
	if err != nil {
		return nil, err
	}
	return f, nil
}

func (s *Slots) write(ctx context.Context, id int, f *File) error {
	var reply struct {
		Tokens  int   `json:"n_saved"`
		Bytes   int64 `json:"n_written"`
		Timings struct {
			Milliseconds float64 `json:"save_ms"` // without the wait for the slot
		} `json:"timings"`
	}
	if err := s.act(ctx, id, "save", f, &reply); err != nil {
		return err
	}
	// llama-server reports a failed write as a success of no bytes.
	if info, err := os.Stat(f.path()); err != nil || reply.Tokens <= 0 || reply.Bytes < int64(reply.Tokens) || info.Size() < reply.Bytes {
		return fmt.Errorf("the worker did not write all of %s", f.name())
	}
	f.size, f.Tokens = reply.Tokens, readTokens(f.path(), reply.Tokens)
	return s.store.settle(f, reply.Bytes, time.Duration(reply.Timings.Milliseconds*float64(time.Millisecond)))
}

func (s *Slots) act(ctx context.Context, id int, action string, f *File, reply any) error {
	return Exchange(ctx, s.endpoint, fmt.Sprintf("/slots/%d?action=%s", id, action), map[string]string{"filename": f.name()}, reply)
}
