package convert

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"drayman/internal/model/gguf"
	"drayman/internal/text/size"
)

const (
	singleFile = "model.safetensors"
	indexFile  = "model.safetensors.index.json"
	maxHeader  = 16 * size.MiB
)

// source is one tensor in a safetensors file.
type source struct {
	Type    string   `json:"dtype"`
	Shape   []int64  `json:"shape"`
	Offsets [2]int64 `json:"data_offsets"` // stored relative to the end of the header, and made relative to the file's start on reading
	path    string
}

// readWeights lists the tensors of all of a model's files, under names without the class's prefix.
func readWeights(dir string) (map[string]source, error) {
	files := []string{singleFile}
	if _, err := os.Stat(filepath.Join(dir, singleFile)); err != nil {
		var index struct {
			Files map[string]string `json:"weight_map"`
		}
		if err := readJSON(dir, indexFile, &index); err != nil {
			return nil, err
		}
		files = slices.Compact(slices.Sorted(maps.Values(index.Files)))
		if len(files) == 0 {
			return nil, unsupported("a model that has neither %s nor %s", singleFile, indexFile)
		}
	}
	rename := strings.NewReplacer("LayerNorm.gamma", "LayerNorm.weight", "LayerNorm.beta", "LayerNorm.bias")
	all := map[string]source{}
	for _, file := range files {
		if !filepath.IsLocal(file) {
			return nil, fmt.Errorf("%s names %q, which is outside the model's folder", indexFile, file)
		}
		tensors, err := readSafetensors(filepath.Join(dir, file))
		if err != nil {
			return nil, fmt.Errorf("cannot read %s: %w; download it again", file, err)
		}
		for name, t := range tensors {
			for _, prefix := range []string{"model.", "bert.", "text_model."} {
				name = strings.TrimPrefix(name, prefix)
			}
			all[rename.Replace(name)] = t
		}
	}
	return all, nil
}

func readSafetensors(path string) (map[string]source, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, errors.New("it is not a regular file")
	}
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	var prefix [8]byte
	_, err = io.ReadFull(f, prefix[:])
	length := binary.LittleEndian.Uint64(prefix[:])
	if string(prefix[:]) == "version " {
		return nil, errors.New("it is a Git LFS pointer, which `git lfs pull` replaces")
	}
	if err != nil || length > uint64(min(maxHeader, info.Size()-8)) {
		return nil, errors.New("it is truncated, or not a safetensors file")
	}
	var tensors map[string]source
	if err := json.NewDecoder(io.LimitReader(f, int64(length))).Decode(&tensors); err != nil {
		return nil, fmt.Errorf("its header is damaged: %w", err)
	}
	delete(tensors, "__metadata__")
	start := 8 + int64(length)
	for name, t := range tensors {
		if t.Offsets[0] < 0 || t.Offsets[1] < t.Offsets[0] || t.Offsets[1] > info.Size()-start {
			return nil, errors.New("it is truncated: a tensor lies beyond its end")
		}
		t.path, t.Offsets = path, [2]int64{start + t.Offsets[0], start + t.Offsets[1]}
		tensors[name] = t
	}
	return tensors, nil
}

// width returns the bytes of one number, or 0 for a type that cannot be converted.
func (s source) width() int64 {
	switch s.Type {
	case "F32":
		return 4
	case "F16", "BF16":
		return 2
	}
	return 0
}

func (s source) decode(dst []float32, raw []byte) {
	le := binary.LittleEndian
	switch s.Type {
	case "F32":
		for i := range dst {
			dst[i] = math.Float32frombits(le.Uint32(raw[4*i:]))
		}
	case "F16":
		for i := range dst {
			dst[i] = gguf.FromHalf(le.Uint16(raw[2*i:]))
		}
	case "BF16":
		for i := range dst {
			dst[i] = math.Float32frombits(uint32(le.Uint16(raw[2*i:])) << 16)
		}
	}
}
