package gguf_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	parser "github.com/gpustack/gguf-parser-go"

	"drayman/internal/model/gguf"
	"drayman/internal/model/gguf/gguftest"
)

func save(t *testing.T, data []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "model.gguf")
	if err := os.WriteFile(path, data, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func zeros(n int) func(io.Writer) error {
	return func(w io.Writer) error {
		_, err := w.Write(make([]byte, n))
		return err
	}
}

func sample(t *testing.T) []byte {
	t.Helper()
	var b bytes.Buffer
	meta := gguf.Metadata{
		"text": "héllo", "flag": true, "short": uint16(7), "negative": int32(-3), "half": float32(0.5),
		"words": []string{"a", "b"}, "numbers": []int32{-1, 2},
	}
	err := gguf.Write(&b, meta, []gguf.Tensor{
		{Name: "odd", Shape: []int64{3}, Type: gguf.F16, Data: zeros(6)},
		{Name: "blocks", Shape: []int64{32, 16}, Type: gguf.Q8, Data: zeros(544)},
	})
	if err != nil {
		t.Fatal(err)
	}
	return b.Bytes()
}

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want an error with %q", err, want)
	}
}

func TestRoundTrip(t *testing.T) {
	data := sample(t)
	path := save(t, data)
	got, err := gguf.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	want := &gguf.Model{
		Files: []string{path}, Size: int64(len(data)),
		Tensors: []gguf.TensorInfo{{Name: "odd", Shape: []int64{3}, Type: gguf.F16, Size: 6}, {Name: "blocks", Shape: []int64{32, 16}, Type: gguf.Q8, Size: 544}},
		Meta: gguf.Metadata{
			"text": "héllo", "flag": true, "short": int64(7), "negative": int64(-3), "half": 0.5,
			"words": gguf.List{Len: 2, Values: []any{"a", "b"}}, "numbers": gguf.List{Len: 2, Values: []any{int64(-1), int64(2)}},
		},
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestAnotherParserAgrees(t *testing.T) {
	path := gguftest.File(t, gguftest.Spec{Type: gguf.Q8})
	ours, err := gguf.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	theirs, err := parser.ParseGGUFFile(path)
	if err != nil {
		t.Fatal(err)
	}
	for i, tensor := range ours.Tensors {
		if other := theirs.TensorInfos[i]; other.Name != tensor.Name || int64(other.Bytes()) != tensor.Size {
			t.Errorf("%+v was read as %+v", tensor, other)
		}
	}
	for kind := range gguf.Type(64) {
		trait, _ := parser.GGMLType(kind).Trait()
		if got := kind.Size(256); got != 0 && got != int64(256/trait.BlockSize*trait.TypeSize) {
			t.Errorf("type %d: %d bytes, but its layout is %+v", kind, got, trait)
		}
		if name, other := kind.Name(), parser.GGMLType(kind).String(); name != "" && name != other {
			t.Errorf("type %d is called %s, and should be %s", kind, name, other)
		}
	}
	if gguf.Type(40).Size(64) != 36 || gguf.Type(41).Size(128) != 18 || gguf.Type(42).Size(128) != 0 || gguf.Type(42).Name() != "Q2_0" {
		t.Error("NVFP4 and Q1_0 have one layout each, and Q2_0 only a name")
	}
}

func TestCheckNamesTheCause(t *testing.T) {
	whole := sample(t)
	with := func(at int, n uint64) []byte {
		b := bytes.Clone(whole)
		binary.LittleEndian.PutUint64(b[at:], n)
		return b
	}
	for want, data := range map[string][]byte{
		"empty":                  {},
		"HTML page":              []byte("\ufeff\n<!DOCTYPE html><html>"),
		"LFS pointer":            []byte("version https://git-lfs.github.com/spec/v1\n"),
		"safetensors":            []byte("\x10\x00\x00\x00\x00\x00\x00\x00{\"a\":{}}"),
		"JSON":                   []byte(`{"error":"no"}`),
		"PyTorch":                []byte("PK\x03\x04"),
		`starts with "junk"`:     []byte("junk and more"),
		"inside its header":      whole[:40],
		"the last 10 B":          whole[:len(whole)-10],
		"format version 9":       with(4, 9),
		"1099511627776 tensors":  with(8, 1<<40),
		"1099511627776 metadata": with(16, 1<<40),
		"header claims more":     with(24, math.MaxUint64),
	} {
		wantError(t, check(save(t, data)), want)
	}
	wantError(t, check(t.TempDir()), "is a folder")
	if err := check(filepath.Join(t.TempDir(), "none.gguf")); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a missing file gave %v", err)
	}
}

func TestDamageNeverPanics(t *testing.T) {
	whole := sample(t)
	path := save(t, whole)
	for i := range len(whole) - 544 {
		if err := os.WriteFile(path, whole[:i], 0o600); err != nil || check(path) == nil {
			t.Fatalf("a file cut to %d bytes passed (%v)", i, err)
		}
		damaged := bytes.Clone(whole)
		damaged[i] = 0xff
		if err := os.WriteFile(path, damaged, 0o600); err != nil {
			t.Fatal(err)
		}
		if err := check(path); err != nil && !strings.Contains(err.Error(), path) {
			t.Errorf("byte %d: %v does not name the file", i, err)
		}
	}
}

func TestShards(t *testing.T) {
	first := gguftest.File(t, gguftest.Spec{Shards: 3})
	m, err := gguf.Open(first)
	if err != nil || len(m.Files) != 3 || len(m.Tensors) != 21 {
		t.Fatalf("got %+v, %v", m, err)
	}
	wantError(t, check(m.Files[1]), "name the first part, "+first)
	if err := os.Rename(m.Files[2], m.Files[1]); err != nil {
		t.Fatal(err)
	}
	wantError(t, check(first), "is not part 2")
	if err := os.Remove(m.Files[1]); err != nil {
		t.Fatal(err)
	}
	wantError(t, check(first), "part 2 of 3 of a split model: "+m.Files[1]+" does not exist")
}

func TestWriteRefusesWrongData(t *testing.T) {
	wantError(t, gguf.Write(io.Discard, nil, []gguf.Tensor{{Name: "a", Shape: []int64{2}, Data: zeros(7)}}), "needs 8")
	wantError(t, gguf.Write(io.Discard, nil, []gguf.Tensor{{Name: "a", Shape: []int64{33}, Type: gguf.Q8}}), "whole Q8_0 blocks")
	wantError(t, gguf.Write(io.Discard, gguf.Metadata{"a": 1}, nil), "cannot store")
}

func TestHalves(t *testing.T) {
	encode := func(v float32) uint16 { return binary.LittleEndian.Uint16(gguf.F16.Append(nil, []float32{v})) }
	if one, least := gguf.FromHalf(0x3c00), gguf.FromHalf(0x8001); one != 1 || least != -1.0/(1<<24) {
		t.Errorf("got %g and %g", one, least)
	}
	for h := range uint16(0x7bff) {
		v, next := gguf.FromHalf(h), gguf.FromHalf(h+1)
		if encode(v) != h || encode(-v) != h|0x8000 || encode((v+next)/2) != h+h&1 {
			t.Fatalf("%#x is not kept, or the tie above it does not go to even", h)
		}
	}
}

func TestQ8(t *testing.T) {
	values := make([]float32, 2*gguf.Q8Block)
	copy(values, []float32{-254, 3.2, 100})
	want := make([]byte, 68)
	copy(want, []byte{0x00, 0x40, 0x81, 2, 50})
	if got := gguf.Q8.Append(nil, values); !bytes.Equal(got, want) {
		t.Errorf("got %x", got)
	}
}

func check(path string) error {
	_, err := gguf.Open(path)
	return err
}

func TestALongVocabularyIsSkipped(t *testing.T) {
	words := make([]string, 20000)
	for i := range words {
		words[i] = strings.Repeat("w", i%23)
	}
	words[777] = strings.Repeat("longer than the buffer", 10000)
	var b bytes.Buffer
	weights := []gguf.Tensor{{Name: "w", Shape: []int64{2}, Data: zeros(8)}}
	if err := gguf.Write(&b, gguf.Metadata{"a": words, "b": words, "c": "after"}, weights); err != nil {
		t.Fatal(err)
	}
	m, err := gguf.Open(save(t, b.Bytes()))
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(gguf.Metadata{"a": gguf.List{Len: 20000}, "b": gguf.List{Len: 20000}, "c": "after"}, m.Meta); diff != "" {
		t.Error(diff)
	}
	_, err = gguf.Open(save(t, b.Bytes()[:b.Len()*3/4]))
	wantError(t, err, "inside its header")
}
