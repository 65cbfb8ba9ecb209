package worker

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strconv"

	"drayman/internal/sys/atomicfile"
)

const (
	spareCount = 16
	spareBytes = 8 << 10
)

// spares are blank record files, written while the disk had room. Overwriting one needs no new space, except on a
// copy-on-write file system, so workers can still be recorded and started when the disk is full.
type spares chan string

// newSpares makes as many as there is room for.
func newSpares(runDir string) spares {
	s := make(spares, spareCount)
	for i := range spareCount {
		s.put(filepath.Join(runDir, "spare-"+strconv.Itoa(i)), spareBytes)
	}
	return s
}

// put blanks the start of a file, and keeps it for the next worker.
func (s spares) put(path string, size int) {
	if writeAt(path, bytes.Repeat([]byte{' '}, size), 0) == nil {
		s <- path
	} else {
		_ = os.Remove(path)
	}
}

func (s spares) take() (path string, ok bool) {
	select {
	case path = <-s:
		return path, true
	default:
		return "", false
	}
}

func (s spares) remove() {
	for path, ok := s.take(); ok; path, ok = s.take() {
		_ = os.Remove(path)
	}
}

// recordFile is where one worker's record is kept.
type recordFile struct {
	path    string
	spare   bool
	written int
}

// add appends a line. If the disk has no room for the first, the file becomes one of the spares.
func (f *recordFile) add(r record, from spares) error {
	line, err := json.Marshal(r)
	if err != nil {
		return err
	}
	line = append(line, '\n')
	err = writeAt(f.path, line, f.written)
	if atomicfile.NoSpace(err) && f.written == 0 {
		if path, ok := from.take(); ok {
			_ = os.Remove(f.path)
			f.path, f.spare = path, true
			err = writeAt(f.path, line, 0)
		}
	}
	f.written += len(line)
	return err
}

func (f *recordFile) discard(to spares) {
	if f.spare {
		to.put(f.path, f.written)
	} else if f.path != "" {
		_ = os.Remove(f.path)
	}
}

func writeAt(path string, data []byte, offset int) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	_, err = file.WriteAt(data, int64(offset))
	return errors.Join(err, file.Close())
}
