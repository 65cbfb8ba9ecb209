// Package gguf reads the headers of llama.cpp's model files, checks that a model is whole, and writes new ones.
//
// Reading never touches tensor data, and a damaged header gives an error, never a panic or an
// allocation in proportion to a number in the file. Writing holds only the header in memory.
//
// Headers are checked before every load, which is why gguf-parser-go is used only in tests: it takes
// 274 ms for SmolLM2's header (7 ms if the file is mapped), where this package takes 3 ms.
package gguf

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"maps"
	"slices"
)

const (
	magic     = "GGUF"
	version   = 3
	alignment = 32
)

// The types of metadata values.
const (
	kindUint8 uint32 = iota
	kindInt8
	kindUint16
	kindInt16
	kindUint32
	kindInt32
	kindFloat32
	kindBool
	kindString
	kindArray
	kindUint64
	kindInt64
	kindFloat64
)

// Metadata is what a file says of its model. Write takes values of type string, bool, uint16,
// uint32, int32, float32, []string, []int32 and []float32.
type Metadata map[string]any

// Tensor is one array of weights to write.
type Tensor struct {
	Name  string
	Shape []int64 // the row's length first: the reverse of PyTorch's order
	Type  Type
	// Data writes exactly Size bytes.
	Data func(w io.Writer) error
}

// Size returns the bytes of the tensor's data.
func (t Tensor) Size() int64 { return t.Type.Size(Count(t.Shape)) }

// Write streams a whole file. The same input gives the same bytes.
func Write(w io.Writer, meta Metadata, tensors []Tensor) error {
	header, err := encodeHeader(meta, tensors)
	if err != nil {
		return err
	}
	buffered := bufio.NewWriterSize(w, 1<<20)
	if _, err := buffered.Write(header); err != nil {
		return err
	}
	for _, t := range tensors {
		data := &counter{w: buffered}
		if err := t.Data(data); err != nil {
			return fmt.Errorf("tensor %s: %w", t.Name, err)
		}
		if data.n != t.Size() {
			return fmt.Errorf("tensor %s: got %d bytes, but its shape needs %d", t.Name, data.n, t.Size())
		}
		if _, err := buffered.Write(make([]byte, padding(data.n, alignment))); err != nil {
			return err
		}
	}
	return buffered.Flush()
}

// Header returns the start of the file that Write would make, and that file's size.
func Header(meta Metadata, tensors []Tensor) (header []byte, fileSize int64, err error) {
	header, err = encodeHeader(meta, tensors)
	fileSize = int64(len(header))
	for _, t := range tensors {
		fileSize += t.Size() + padding(t.Size(), alignment)
	}
	return header, fileSize, err
}

func encodeHeader(meta Metadata, tensors []Tensor) ([]byte, error) {
	le := binary.LittleEndian
	b := le.AppendUint32([]byte(magic), version)
	b = le.AppendUint64(le.AppendUint64(b, uint64(len(tensors))), uint64(len(meta)))
	for _, key := range slices.Sorted(maps.Keys(meta)) {
		var err error
		b, err = appendValue(appendString(b, key), meta[key])
		if err != nil {
			return nil, fmt.Errorf("metadata %s: %w", key, err)
		}
	}
	var offset int64
	for _, t := range tensors {
		if t.Type.Block() > 1 && t.Shape[0]%t.Type.Block() != 0 {
			return nil, fmt.Errorf("tensor %s: rows of %d are not whole %s blocks", t.Name, t.Shape[0], t.Type.Name())
		}
		b = le.AppendUint32(appendString(b, t.Name), uint32(len(t.Shape)))
		for _, d := range t.Shape {
			b = le.AppendUint64(b, uint64(d))
		}
		b = le.AppendUint64(le.AppendUint32(b, uint32(t.Type)), uint64(offset))
		offset += t.Size() + padding(t.Size(), alignment)
	}
	return append(b, make([]byte, padding(int64(len(b)), alignment))...), nil
}

func appendValue(b []byte, value any) ([]byte, error) {
	le := binary.LittleEndian
	array := func(kind uint32, n int) []byte {
		return le.AppendUint64(le.AppendUint32(le.AppendUint32(b, kindArray), kind), uint64(n))
	}
	switch v := value.(type) {
	case string:
		return appendString(le.AppendUint32(b, kindString), v), nil
	case []string:
		b = array(kindString, len(v))
		for _, s := range v {
			b = appendString(b, s)
		}
		return b, nil
	case []int32:
		b = array(kindInt32, len(v))
	case []float32:
		b = array(kindFloat32, len(v))
	case bool:
		b = le.AppendUint32(b, kindBool)
	case uint16:
		b = le.AppendUint32(b, kindUint16)
	case uint32:
		b = le.AppendUint32(b, kindUint32)
	case int32:
		b = le.AppendUint32(b, kindInt32)
	case float32:
		b = le.AppendUint32(b, kindFloat32)
	default:
		return nil, fmt.Errorf("cannot store a %T", value)
	}
	return binary.Append(b, le, value)
}

func appendString(b []byte, s string) []byte {
	return append(binary.LittleEndian.AppendUint64(b, uint64(len(s))), s...)
}

func padding(n, align int64) int64 { return (align - n%align) % align }

type counter struct {
	w io.Writer
	n int64
}

func (c *counter) Write(p []byte) (int, error) {
	n, err := c.w.Write(p)
	c.n += int64(n)
	return n, err
}
