package convert

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"math"
	"os"
	"slices"
	"strings"

	"drayman/internal/model/gguf"
	"drayman/internal/text/progress"
)

// model collects the metadata and tensors to write. Its err is the first error in any tensor, which finish returns.
type model struct {
	dir     string
	cfg     *config
	stored  gguf.Type
	unused  map[string]source
	meta    gguf.Metadata
	tensors []*tensor
	encode  func(io.Writer, gguf.Metadata, []gguf.Tensor) error // writes the file
	err     error
}

// tensor is copied from a source, unless it has Data of its own.
type tensor struct {
	gguf.Tensor
	src source
	// head, if not 0, is the size of the attention heads whose rows are interleaved: transformers
	// rotates a head's first half against its second, and llama.cpp's llama rotates neighbours.
	head int64
}

func (m *model) describe() {
	c := m.cfg
	m.meta = gguf.Metadata{
		"general.architecture":         c.arch,
		"general.type":                 "model",
		"general.file_type":            m.stored.FileType(),
		"general.quantization_version": uint32(2),
	}
	m.set("context_length", uint32(c.Context))
	m.set("block_count", uint32(c.Layers))
	m.set("embedding_length", uint32(c.Width))
	m.set("feed_forward_length", uint32(c.FeedForward))
	m.set("attention.head_count", uint32(c.Heads))
	m.set("attention.head_count_kv", uint32(c.KVHeads))
}

// set stores metadata under the architecture's prefix, such as "bert.".
func (m *model) set(key string, value any) { m.meta[m.cfg.arch+"."+key] = value }

func (m *model) has(name string) bool {
	_, ok := m.unused[name]
	return ok
}

// take adds the source tensor named from to the output, under the name to. It must have the given shape, in PyTorch's order.
func (m *model) take(from, to string, shape ...int64) *tensor {
	src, ok := m.unused[from]
	delete(m.unused, from)
	t := &tensor{Tensor: gguf.Tensor{Name: to, Shape: slices.Clone(shape), Type: m.stored}, src: src}
	slices.Reverse(t.Shape)
	switch {
	case len(shape) == 1:
		t.Type = gguf.F32
	case t.Type == gguf.Q8 && t.Shape[0]%gguf.Q8Block != 0:
		t.Type = gguf.F16
	}
	switch {
	case m.err != nil:
	case !ok:
		m.err = fmt.Errorf("the weights lack the tensor %s, which a %s needs; download the model again", from, m.cfg.class)
	case src.width() == 0:
		m.err = unsupported("the tensor %s of type %s", from, src.Type)
	case !slices.Equal(src.Shape, shape):
		m.err = fmt.Errorf("the tensor %s has shape %v, but config.json implies %v; download the model again", from, src.Shape, shape)
	case src.Offsets[1]-src.Offsets[0] != t.numbers()*src.width():
		m.err = fmt.Errorf("the size of the tensor %s does not match its shape; download the model again", from)
	}
	m.tensors = append(m.tensors, t)
	return t
}

// linear carries over a layer's weight and, if there is one, its bias.
func (m *model) linear(from, to string, out, in, head int64) {
	m.take(from+".weight", to+".weight", out, in).head = head
	if m.has(from + ".bias") {
		m.take(from+".bias", to+".bias", out).head = head
	}
}

// pair carries over a weight of the given shape and its bias.
func (m *model) pair(from, to string, shape ...int64) (weight, bias *tensor) {
	return m.take(from+".weight", to+".weight", shape...), m.take(from+".bias", to+".bias", shape[0])
}

// drop ignores the source tensors whose names contain any of parts, so that finish does not report them as unknown.
func (m *model) drop(parts ...string) {
	maps.DeleteFunc(m.unused, func(name string, _ source) bool {
		return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(name, part) })
	})
}

func (m *model) finish() error {
	if m.err == nil && len(m.unused) > 0 {
		return unsupported("a %s with the unknown tensor %s", m.cfg.class, slices.Min(slices.Collect(maps.Keys(m.unused))))
	}
	return m.err
}

func (t *tensor) numbers() int64 { return gguf.Count(t.Shape) }

func (t *tensor) bind(ctx context.Context, task progress.Task) gguf.Tensor {
	bound := t.Tensor
	bound.Data = func(w io.Writer) error {
		if t.Data == nil {
			return t.copy(ctx, w, task)
		}
		task.Add(t.Size())
		return t.Data(w)
	}
	return bound
}

// copy streams the tensor in pieces of whole rows: one head, or about a megabyte.
func (t *tensor) copy(ctx context.Context, w io.Writer, task progress.Task) error {
	f, err := os.Open(t.src.path)
	if err != nil {
		return err
	}
	defer f.Close()
	row := t.numbers() / t.Shape[len(t.Shape)-1]
	piece := min(t.numbers(), row*cmp.Or(t.head, max(1, 1<<18/row)))
	raw, values := make([]byte, piece*t.src.width()), make([]float32, piece)
	var out []byte
	for done := int64(0); done < t.numbers(); done += piece {
		if err := ctx.Err(); err != nil {
			return err
		}
		values = values[:min(piece, t.numbers()-done)]
		if _, err := f.ReadAt(raw[:int64(len(values))*t.src.width()], t.src.Offsets[0]+done*t.src.width()); err != nil {
			return err
		}
		t.src.decode(values, raw)
		if err := checkRange(values, t.Type); err != nil {
			return err
		}
		out = t.encode(out[:0], values, row)
		if _, err := w.Write(out); err != nil {
			return err
		}
		task.Add(int64(len(out)))
	}
	return nil
}

func (t *tensor) encode(out []byte, values []float32, row int64) []byte {
	if t.head == 0 {
		return t.Type.Append(out, values)
	}
	for i := range t.head {
		from := i/2 + i%2*t.head/2
		out = t.Type.Append(out, values[from*row:][:row])
	}
	return out
}

// checkRange keeps a weight that does not fit from silently becoming infinite.
func checkRange(values []float32, stored gguf.Type) error {
	limit := float32(gguf.MaxHalf)
	if stored == gguf.F32 {
		limit = math.MaxFloat32
	}
	for _, v := range values {
		if v >= -limit && v <= limit {
			continue
		}
		if v >= -math.MaxFloat32 && v <= math.MaxFloat32 {
			return fmt.Errorf("the weight %g is too large for 16 bits; convert to F32", v)
		}
		return fmt.Errorf("a weight is %g, so the model is damaged; download it again", v)
	}
	return nil
}

// put adds a tensor with the given rows, in place of any of the same name.
func (m *model) put(name string, stored gguf.Type, rows ...[]float32) {
	t := gguf.Tensor{Name: name, Shape: []int64{int64(len(rows[0]))}, Type: stored, Data: func(w io.Writer) error {
		var out []byte
		for _, row := range rows {
			out = stored.Append(out[:0], row)
			if _, err := w.Write(out); err != nil {
				return err
			}
		}
		return nil
	}}
	if len(rows) > 1 {
		t.Shape = append(t.Shape, int64(len(rows)))
	}
	m.tensors = append(slices.DeleteFunc(m.tensors, func(old *tensor) bool { return old.Name == name }), &tensor{Tensor: t})
}
