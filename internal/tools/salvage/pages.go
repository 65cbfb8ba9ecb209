package salvage

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"io/fs"
	"os"

	"drayman/internal/store"
)

// The layouts in this package are those of https://www.sqlite.org/fileformat.html.
const (
	pageSize   = 4096 // drayman has never used another
	headerSize = 100  // of the file, at the start of page 1
	magic      = "SQLite format 3\x00"

	logHeaderSize   = 32
	frameHeaderSize = 24
	logMagic        = 0x377f0682 // its last bit gives the byte order of the checksums

	// A pointer map has an entry of five bytes for each of the pages between it and the next map.
	mapEntrySize = 5
	mapEvery     = pageSize/mapEntrySize + 1
	lockPage     = 1<<30/pageSize + 1 // is never used
	mappedChild  = 5                  // the kind of entry of a page in a tree, other than its root
)

var be = binary.BigEndian

// pages reads a SQLite file a page at a time, with the changes that its write-ahead log has committed.
type pages struct {
	file, log *os.File
	count     uint32
	logged    map[uint32]int64 // where the log has a page's latest version
}

func openPages(path string) (*pages, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	p := &pages{file: file, logged: map[uint32]int64{}}
	info, err := file.Stat()
	if err == nil {
		p.count = uint32(info.Size() / pageSize)
		p.log, err = os.Open(path + store.LogSuffix)
	}
	if err == nil {
		p.readLog()
	} else if !errors.Is(err, fs.ErrNotExist) {
		p.close()
		return nil, err
	}
	return p, nil
}

func (p *pages) close() {
	p.file.Close()
	p.log.Close()
}

// readLog notes the frames of each whole transaction, up to the first that fails its checksum.
func (p *pages) readLog() {
	header := make([]byte, logHeaderSize)
	if _, err := io.ReadFull(p.log, header); err != nil || be.Uint32(header)&^1 != logMagic {
		return
	}
	var order binary.ByteOrder = binary.LittleEndian
	if header[3]&1 == 1 {
		order = be
	}
	var first, second uint32
	sum := func(data []byte) {
		for ; len(data) > 0; data = data[8:] {
			first += order.Uint32(data) + second
			second += order.Uint32(data[4:]) + first
		}
	}
	sum(header[:24])
	pending := map[uint32]int64{}
	frame := make([]byte, frameHeaderSize+pageSize)
	for at := int64(logHeaderSize); ; at += int64(len(frame)) {
		if _, err := io.ReadFull(p.log, frame); err != nil {
			return
		}
		sum(frame[:8])
		sum(frame[frameHeaderSize:])
		if !bytes.Equal(frame[8:16], header[16:24]) || first != be.Uint32(frame[16:]) || second != be.Uint32(frame[20:]) {
			return
		}
		pending[be.Uint32(frame)] = at + frameHeaderSize
		if count := be.Uint32(frame[4:]); count > 0 { // the frame commits
			for number, offset := range pending {
				p.logged[number] = offset
			}
			clear(pending)
			p.count = count
		}
	}
}

// read returns nil for a page that is not there, or that the disk cannot give.
func (p *pages) read(number uint32) []byte {
	if number == 0 || number > p.count {
		return nil
	}
	from, offset := p.file, int64(number-1)*pageSize
	if at, ok := p.logged[number]; ok {
		from, offset = p.log, at
	}
	page := make([]byte, pageSize)
	if _, err := from.ReadAt(page, offset); err != nil {
		return nil
	}
	return page
}

// format returns the file's version, unless its header is damaged.
func (p *pages) format() (version int, known bool) {
	first := p.read(1)
	if !bytes.HasPrefix(first, []byte(magic)) {
		return 0, false
	}
	return int(be.Uint32(first[60:])), true
}

// children maps each b-tree page to its children, according to the pointer
// maps. Those are a second record of each tree's shape, and lead to the pages
// below a damaged one.
func (p *pages) children() map[uint32][]uint32 {
	children := map[uint32][]uint32{}
	for start := uint32(2); start < p.count; start += mapEvery {
		number := start
		if number == lockPage {
			number++
		}
		entries := p.read(number)
		for child := number + 1; child < start+mapEvery && child <= p.count && entries != nil; child++ {
			if entries[0] == mappedChild {
				parent := be.Uint32(entries[1:])
				children[parent] = append(children[parent], child)
			}
			entries = entries[mapEntrySize:]
		}
	}
	return children
}
