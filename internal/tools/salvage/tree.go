package salvage

import (
	"bytes"
	"math"
	"slices"
	"unicode/utf8"
)

// The types of b-tree page. A WITHOUT ROWID table uses index pages.
const (
	indexInterior = 2
	tableInterior = 5
	indexLeaf     = 10
	tableLeaf     = 13
)

// row is one record of a table. Its id is zero in a table that has none.
type row struct {
	id     int64
	values []any
}

// walker reads the rows of trees. It trusts nothing that it reads, and visits no page twice.
type walker struct {
	pages    *pages
	children map[uint32][]uint32
	seen     map[uint32]bool
}

func newWalker(p *pages) *walker { return &walker{p, p.children(), map[uint32]bool{}} }

// walk visits each intact row of the b-tree at a root page, and reports whether
// the whole tree was intact.
func (w *walker) walk(root uint32, visit func(row) error) (whole bool, err error) {
	whole = true
	for todo := []uint32{root}; len(todo) > 0; {
		number := todo[0]
		todo = todo[1:]
		if w.seen[number] {
			continue
		}
		w.seen[number] = true
		rows, below, sound := w.page(number)
		if !sound {
			whole = false
			below = w.children[number]
		}
		todo = append(todo, below...)
		for _, r := range rows {
			if err := visit(r); err != nil {
				return false, err
			}
		}
	}
	return whole, nil
}

// page returns the rows on a page and the pages below it, and whether all of it could be read.
func (w *walker) page(number uint32) (rows []row, below []uint32, sound bool) {
	page := w.pages.read(number)
	if page == nil {
		return nil, nil, false
	}
	header := page
	if number == 1 {
		header = page[headerSize:]
	}
	kind, cells, pointers := header[0], int(be.Uint16(header[3:])), header[8:]
	interior := kind == indexInterior || kind == tableInterior
	if interior {
		below, pointers = []uint32{be.Uint32(pointers)}, pointers[4:]
	}
	if !interior && kind != indexLeaf && kind != tableLeaf || 2*cells > len(pointers) {
		return nil, nil, false
	}
	sound = true
	for i := range cells {
		at := int(be.Uint16(pointers[2*i:]))
		if at < pageSize-len(pointers)+2*cells || at+4 > pageSize {
			sound = false
			continue
		}
		cell := page[at:]
		if interior {
			below, cell = append(below, be.Uint32(cell)), cell[4:]
		}
		if kind == tableInterior {
			continue
		}
		if r, ok := w.cell(cell, kind == tableLeaf); ok {
			rows = append(rows, r)
		} else {
			sound = false
		}
	}
	inRange := !slices.ContainsFunc(below, func(child uint32) bool { return child < 3 || child > w.pages.count })
	return rows, below, sound && inRange
}

func (w *walker) cell(cell []byte, hasID bool) (r row, ok bool) {
	const leastInPage = (pageSize-12)*32/255 - 23
	size, cell := varint(cell)
	mostInPage := int64((pageSize-12)*64/255 - 23)
	if hasID {
		r.id, cell = varint(cell)
		mostInPage = pageSize - 35
	}
	if size <= 0 || size > int64(w.pages.count)*pageSize {
		return r, false
	}
	inPage := size
	if size > mostInPage {
		inPage = leastInPage + (size-leastInPage)%(pageSize-4)
	}
	if inPage > mostInPage {
		inPage = leastInPage
	}
	var record []byte
	switch {
	case inPage == size && size <= int64(len(cell)):
		record = cell[:size]
	case inPage < size && inPage+4 <= int64(len(cell)):
		record = w.overflow(bytes.Clone(cell[:inPage]), be.Uint32(cell[inPage:]), size)
	}
	r.values, ok = decode(record)
	return r, ok
}

var blankPage = make([]byte, pageSize)

// overflow completes a record from its chain of pages. It returns nil if the chain is broken.
func (w *walker) overflow(record []byte, next uint32, size int64) []byte {
	for int64(len(record)) < size {
		page := w.pages.read(next)
		if page == nil || bytes.Equal(page, blankPage) { // a last page of zeros was more likely wiped than written
			return nil
		}
		next = be.Uint32(page)
		record = append(record, page[4:4+min(pageSize-4, size-int64(len(record)))]...)
	}
	if next != 0 {
		return nil
	}
	return record
}

// decode returns the values of a record, if it is well formed to its last byte.
func decode(record []byte) (values []any, ok bool) {
	headerEnd, rest := varint(record)
	start := int64(len(record) - len(rest))
	if headerEnd <= start || headerEnd > int64(len(record)) {
		return nil, false
	}
	for types, body := record[start:headerEnd], record[headerEnd:]; ; {
		if len(types) == 0 {
			return values, len(body) == 0
		}
		var kind int64
		kind, types = varint(types)
		size := valueSize(kind)
		if size < 0 || size > int64(len(body)) {
			return nil, false
		}
		value := valueOf(kind, body[:size])
		if text, isText := value.(string); isText && !utf8.ValidString(text) {
			return nil, false
		}
		values, body = append(values, value), body[size:]
	}
}

// valueSize returns the bytes that a value of a serial type takes, or -1 if there is no such type.
func valueSize(kind int64) int64 {
	switch {
	case kind < 0:
		return -1
	case kind < 12:
		return [...]int64{0, 1, 2, 3, 4, 6, 8, 8, 0, 0, -1, -1}[kind]
	}
	return (kind - 12) / 2
}

func valueOf(kind int64, data []byte) any {
	switch {
	case kind == 0:
		return nil
	case kind <= 6:
		n := int64(int8(data[0]))
		for _, b := range data[1:] {
			n = n<<8 | int64(b)
		}
		return n
	case kind == 7:
		return math.Float64frombits(be.Uint64(data))
	case kind <= 9:
		return kind - 8
	case kind%2 == 0:
		return data
	}
	return string(data)
}

// varint reads a number of up to nine bytes. It is -1 if the data ends first.
func varint(data []byte) (n int64, rest []byte) {
	for i, b := range data {
		if i == 8 {
			return n<<8 | int64(b), data[i+1:]
		}
		n = n<<7 | int64(b&0x7f)
		if b < 0x80 {
			return n, data[i+1:]
		}
	}
	return -1, nil
}
