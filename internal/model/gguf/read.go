package gguf

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
)

// Limits far beyond any real model, which keep a damaged count from costing time or memory.
const (
	maxHeader  = 256 << 20
	maxEntries = 1 << 16 // keys, and tensors, in one file
	maxKept    = 16 << 20
	maxString  = 4 << 20
	maxArray   = 1 << 12 // longer arrays are the vocabulary, and are only counted
	maxElems   = 1 << 48
)

var errShort = errors.New("the header is cut short")

// List is an array in the metadata.
type List struct {
	Len    int64
	Values []any // nil for a long list
}

// TensorInfo describes one tensor of a file.
type TensorInfo struct {
	Name  string
	Shape []int64 // the row's length first
	Type  Type
	Size  int64 // bytes
}

// header is the start of one file. Its metadata holds int64, float64, bool, string and List.
type header struct {
	meta    Metadata
	tensors []TensorInfo
	end     int64 // the least size of a whole file
}

// decoder remembers its first error, and returns zeros from then on.
type decoder struct {
	r    *bufio.Reader
	pos  int64
	kept int64
	err  error
}

// readHeader reads what follows the magic.
func readHeader(r *bufio.Reader) (*header, error) {
	d := &decoder{r: r}
	d.skip(uint64(len(magic)))
	if v := d.uint(4); v != 2 && v != version {
		d.fail("it has format version %d, and only little-endian versions 2 and 3 can be read", v)
	}
	tensors, keys := d.count("tensors"), d.count("metadata keys")
	h := &header{meta: Metadata{}}
	for ; keys > 0 && d.err == nil; keys-- {
		key := d.string()
		h.meta[key] = d.value(uint32(d.uint(4)))
	}
	for ; tensors > 0 && d.err == nil; tensors-- {
		t, offset := d.tensor()
		h.tensors = append(h.tensors, t)
		h.end = max(h.end, offset+t.Size)
	}
	align, ok := h.meta["general.alignment"].(int64)
	if !ok {
		align = alignment
	}
	if align <= 0 || align > 1<<30 || align&(align-1) != 0 {
		d.fail("its alignment, %d, is not a small power of two", align)
	}
	if d.err != nil {
		return nil, d.err
	}
	if len(h.tensors) > 0 {
		h.end += d.pos + padding(d.pos, align)
	}
	return h, nil
}

func (d *decoder) fail(format string, args ...any) {
	if d.err == nil {
		d.err = fmt.Errorf(format, args...)
	}
}

// advance accounts for n bytes, and reports whether they may be read.
func (d *decoder) advance(n uint64) bool {
	if n > uint64(maxHeader-d.pos) {
		d.fail("its header claims more than %d MiB", maxHeader>>20)
	}
	if d.err != nil {
		return false
	}
	d.pos += int64(n)
	return true
}

func (d *decoder) note(err error) {
	if err == nil {
		return
	}
	d.err = err
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		d.err = errShort
	}
}

func (d *decoder) skip(n uint64) {
	if d.advance(n) {
		_, err := d.r.Discard(int(n))
		d.note(err)
	}
}

func (d *decoder) uint(bytes int) uint64 {
	if d.err != nil {
		return 0
	}
	var word [8]byte
	b, _ := d.r.Peek(bytes) // skip reports a short read
	copy(word[:], b)
	d.skip(uint64(bytes))
	if d.err != nil {
		return 0
	}
	return binary.LittleEndian.Uint64(word[:])
}

func (d *decoder) count(what string) uint64 {
	n := d.uint(8)
	if n > maxEntries {
		d.fail("it claims %d %s", n, what)
	}
	return n
}

// keep accounts for memory that the result holds on to.
func (d *decoder) keep(bytes uint64) {
	d.kept += int64(bytes) + 32
	if d.kept > maxKept {
		d.fail("it has more than %d MiB of settings", maxKept>>20)
	}
}

// string returns "" for a long text, such as an embedded tokenizer.json.
func (d *decoder) string() string {
	n := d.uint(8)
	if n > maxString {
		d.skip(n)
		return ""
	}
	d.keep(n)
	if !d.advance(n) {
		return ""
	}
	b := make([]byte, n)
	_, err := io.ReadFull(d.r, b)
	d.note(err)
	return string(b)
}

func (d *decoder) width(kind uint32) int {
	switch kind {
	case kindUint8, kindInt8, kindBool:
		return 1
	case kindUint16, kindInt16:
		return 2
	case kindUint32, kindInt32, kindFloat32:
		return 4
	case kindUint64, kindInt64, kindFloat64:
		return 8
	}
	d.fail("it has a value of unknown type %d", kind)
	return 0
}

func (d *decoder) value(kind uint32) any {
	switch kind {
	case kindString:
		return d.string()
	case kindArray:
		return d.list()
	}
	d.keep(8)
	width := d.width(kind)
	bits := d.uint(width)
	switch kind {
	case kindBool:
		return bits != 0
	case kindFloat32:
		return float64(math.Float32frombits(uint32(bits)))
	case kindFloat64:
		return math.Float64frombits(bits)
	case kindInt8, kindInt16, kindInt32:
		unused := 64 - 8*width
		return int64(bits) << unused >> unused
	}
	return int64(bits)
}

func (d *decoder) list() List {
	kind, n := uint32(d.uint(4)), d.uint(8)
	list := List{Len: int64(n)}
	switch {
	case kind == kindArray:
		d.fail("it has a list of lists")
	case n > maxHeader/8:
		d.fail("it claims a list of %d values", n)
	case n <= maxArray:
		for ; n > 0 && d.err == nil; n-- {
			list.Values = append(list.Values, d.value(kind))
		}
	case kind == kindString:
		d.skipStrings(n)
	default:
		d.skip(n * uint64(d.width(kind)))
	}
	return list
}

// skipStrings passes over a vocabulary, which is most of a header. It walks the buffer itself, since a call to the
// reader for each word takes several times as long.
func (d *decoder) skipStrings(n uint64) {
	for n > 0 && d.err == nil {
		buffered, _ := d.r.Peek(d.r.Buffered()) // these bytes are there
		rest := buffered
		for ; n > 1 && len(rest) >= 8; n-- {
			length := binary.LittleEndian.Uint64(rest)
			if length > uint64(len(rest)-8) {
				break
			}
			rest = rest[8+length:]
		}
		d.skip(uint64(len(buffered) - len(rest)))
		// The next word is the last, or goes beyond the buffer.
		d.skip(d.uint(8))
		n--
	}
}

func (d *decoder) tensor() (t TensorInfo, offset int64) {
	t.Name = d.string()
	dims, elems := d.uint(4), uint64(1)
	if dims > 4 {
		d.fail("tensor %.64q has %d dimensions", t.Name, dims)
	}
	for ; dims > 0 && d.err == nil; dims-- {
		n := d.uint(8)
		if n > maxElems/max(elems, 1) {
			d.fail("tensor %.64q has an impossible shape", t.Name)
		}
		elems *= n
		t.Shape = append(t.Shape, int64(n))
	}
	t.Type = Type(d.uint(4))
	at := d.uint(8)
	if at > maxElems {
		d.fail("tensor %.64q has an impossible offset", t.Name)
	}
	// A type newer than the table is left for the engine to judge; Open sizes it from the file.
	t.Size = t.Type.Size(int64(elems))
	return t, int64(at)
}
