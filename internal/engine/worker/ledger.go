package worker

import (
	"encoding/json"
	"errors"
	"os"
	"slices"
	"sync"
)

// slotBytes is the room for one worker's record in a ledger. The file is sparse, so only what is written counts.
const slotBytes = 1 << 20

// ledger is the guardian's copy of the worker records, in an unnamed file that the guardian inherits. It lets workers
// be found even if the state folder was deleted or had no room for their records. Each worker has a fixed-size slot in
// it.
type ledger struct {
	file     *os.File // nil if none could be made
	inMemory bool     // so it may hold secrets

	mu   sync.Mutex
	used []int // the bytes written in each slot; zero for a free one
}

// ledgerSlot counts from one. Zero is no slot.
type ledgerSlot int

func (s ledgerSlot) offset() int64 { return int64(s-1) * slotBytes }

func newLedger() *ledger {
	if file, err := memoryFile(); err == nil {
		return &ledger{file: file, inMemory: true}
	}
	file, err := os.CreateTemp("", "drayman-workers-")
	if err != nil {
		return &ledger{}
	}
	_ = os.Remove(file.Name()) // at worst a small file stays behind
	return &ledger{file: file}
}

// add appends a line to a worker's slot, and gives it one if it has none.
func (l *ledger) add(slot *ledgerSlot, r record) error {
	line, err := json.Marshal(r)
	if err != nil {
		return err
	}
	line = append(line, '\n')
	l.mu.Lock()
	defer l.mu.Unlock()
	if *slot == 0 {
		if !slices.Contains(l.used, 0) {
			l.used = append(l.used, 0)
		}
		*slot = ledgerSlot(slices.Index(l.used, 0) + 1)
	}
	before := l.used[*slot-1]
	l.used[*slot-1] = min(before+len(line), slotBytes)
	if before+len(line) > slotBytes {
		return errors.New("the record is too large")
	}
	_, err = l.file.WriteAt(line, slot.offset()+int64(before))
	return err
}

// discard blanks a slot for the next worker.
func (l *ledger) discard(slot ledgerSlot) {
	if slot == 0 {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	_, _ = l.file.WriteAt(make([]byte, l.used[slot-1]), slot.offset()) // a record of a worker that has ended matches no process
	l.used[slot-1] = 0
}

func readLedger(file *os.File) (records []record) {
	buffer := make([]byte, slotBytes)
	for slot := ledgerSlot(1); ; slot++ {
		n, err := file.ReadAt(buffer, slot.offset())
		if r, ok := lastRecord(buffer[:n]); ok {
			records = append(records, r)
		}
		if err != nil {
			return records
		}
	}
}
