package gguf

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strconv"
	"strings"

	"drayman/internal/text/size"
)

// Model is what the headers of a model's files say.
type Model struct {
	Files   []string // every shard, the first one first
	Size    int64    // of all files
	Tensors []TensorInfo
	// Meta holds int64, float64, bool, string and List values.
	Meta Metadata
}

// Open reads and checks the headers of a model. A split model is named by its first shard.
// Its errors name the file, the cause and the next step.
func Open(path string) (*Model, error) { return OpenWith(openFile, path) }

// Opener returns a file's content and size. Only its start is read.
type Opener func(path string) (io.ReadCloser, int64, error)

// OpenWith is Open for files that lie elsewhere, such as on a hub.
func OpenWith(open Opener, path string) (*Model, error) {
	first, bytes, err := readFile(open, path)
	if err != nil {
		return nil, err
	}
	m := &Model{Files: []string{path}, Size: bytes, Tensors: first.tensors, Meta: first.meta}
	if err := m.addShards(open); err != nil {
		return nil, err
	}
	if len(m.Tensors) == 0 {
		return nil, fmt.Errorf("%s holds no weights, only metadata; use the model's own GGUF file", path)
	}
	m.sizeUnknownTypes()
	return m, nil
}

// ShardName returns the name of shard no, counted from 1, of a model split into count files.
func ShardName(prefix string, no, count int) string {
	return fmt.Sprintf("%s-%05d-of-%05d.gguf", prefix, no, count)
}

func (m *Model) addShards(open Opener) error {
	path, no, count := m.Files[0], int(m.Int("split.no"))+1, int(m.Int("split.count"))
	if count <= 1 {
		return nil
	}
	prefix, ok := strings.CutSuffix(path, ShardName("", no, count))
	if !ok {
		return fmt.Errorf("%s is part %d of %d of a split model, so its name must end in %s; rename it",
			path, no, count, ShardName("", no, count))
	}
	if no != 1 {
		return fmt.Errorf("%s is part %d of a split model; name the first part, %s", path, no, ShardName(prefix, 1, count))
	}
	for no = 2; no <= count; no++ {
		name := ShardName(prefix, no, count)
		shard, bytes, err := readFile(open, name)
		if err != nil {
			return fmt.Errorf("part %d of %d of a split model: %w", no, count, err)
		}
		if shard.meta["split.no"] != int64(no-1) || len(m.Tensors) > maxEntries {
			return fmt.Errorf("%s is not part %d of this split model; download it again", name, no)
		}
		m.Files, m.Size, m.Tensors = append(m.Files, name), m.Size+bytes, append(m.Tensors, shard.tensors...)
	}
	if want := m.Int("split.tensors.count"); want != 0 && want != int64(len(m.Tensors)) {
		return fmt.Errorf("the parts of %s hold %d tensors, not %d, so they come from different models; download them again",
			path, len(m.Tensors), want)
	}
	return nil
}

// sizeUnknownTypes estimates the sizes of tensors of unknown type, by dividing the file's remaining bytes among them.
func (m *Model) sizeUnknownTypes() {
	rest, elems := float64(m.Size), 0.0
	for _, t := range m.Tensors {
		rest -= float64(t.Size)
		if t.Size == 0 {
			elems += float64(Count(t.Shape))
		}
	}
	for i, t := range m.Tensors {
		if t.Size == 0 && elems > 0 && rest > 0 {
			m.Tensors[i].Size = int64(rest * float64(Count(t.Shape)) / elems)
		}
	}
}

// Architecture returns llama.cpp's name for the model's design.
func (m *Model) Architecture() string { return m.Text("general.architecture") }

// Text returns a string from the metadata, or "".
func (m *Model) Text(key string) string {
	s, _ := m.Meta[key].(string)
	return s
}

// Int returns a whole number from the metadata, or 0.
func (m *Model) Int(key string) int64 {
	n, _ := m.Meta[key].(int64)
	return n
}

func openFile(path string) (io.ReadCloser, int64, error) {
	// Stat first, because opening a named pipe would block.
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, 0, missingError(path)
	case err != nil:
		return nil, 0, err
	case info.IsDir():
		return nil, 0, fmt.Errorf("%s is a folder; name the .gguf file in it", path)
	case !info.Mode().IsRegular():
		return nil, 0, fmt.Errorf("%s is not a regular file; name a .gguf file", path)
	}
	f, err := os.Open(path)
	return f, info.Size(), err
}

func readFile(open Opener, path string) (*header, int64, error) {
	f, length, err := open(path)
	if err != nil {
		return nil, 0, err
	}
	defer f.Close()
	r := bufio.NewReaderSize(f, 64<<10)
	if start, _ := r.Peek(512); !bytes.HasPrefix(start, []byte(magic)) {
		return nil, 0, fmt.Errorf("%s is not a GGUF file: %s", path, recognise(start))
	}
	h, err := readHeader(r)
	switch {
	case errors.Is(err, errShort):
		return nil, 0, fmt.Errorf("%s is truncated: it ends inside its header, after %s; download it again", path, size.Format(length))
	case err != nil:
		return nil, 0, fmt.Errorf("%s has a damaged GGUF header: %w; download it again", path, err)
	case h.end > length:
		return nil, 0, fmt.Errorf("%s is truncated: the last %s of %s are missing; download it again",
			path, size.Format(h.end-length), size.Format(h.end))
	}
	return h, length, nil
}

type missingError string

func (e missingError) Error() string {
	return string(e) + " does not exist; check the path, or download the file again"
}
func (missingError) Unwrap() error { return fs.ErrNotExist }

// recognise says what a file that is not GGUF seems to be, and what to do about it.
func recognise(start []byte) string {
	text := strings.ToLower(strings.TrimLeft(string(start), "\ufeff \t\r\n"))
	switch {
	case len(start) == 0:
		return "it is empty; download it again"
	case len(start) > 9 && start[7] == 0 && string(start[8:10]) == `{"`:
		return "it is safetensors; name its folder or its repository instead, and drayman converts it"
	case strings.HasPrefix(text, "version https://git-lfs"):
		return "it is a Git LFS pointer; run `git lfs pull`, or use `drayman pull`"
	case strings.HasPrefix(text, "<"):
		return "it is an HTML page, saved in place of the model; download the file itself, or use `drayman pull`"
	case strings.HasPrefix(text, "{"):
		return "it is JSON, perhaps a server's error reply; download the file again, or use `drayman pull`"
	case bytes.HasPrefix(start, []byte("PK\x03\x04")):
		return "it is a zip archive or a PyTorch checkpoint; use a GGUF or safetensors version of the model"
	case strings.HasPrefix(text, "tjgg"), strings.HasPrefix(text, "lmgg"), strings.HasPrefix(text, "fmgg"):
		return "it has the older GGML format; use a GGUF version of the model"
	}
	return "it starts with " + strconv.Quote(string(start[:min(4, len(start))])) + "; check the path, or download the file again"
}
