package job

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"drayman/internal/sys/atomicfile"
)

// A result that the database cannot take waits in the state folder, in held/SEQ.result: one line of JSON,
// and then the output.
const (
	heldFolder  = "held"
	heldSuffix  = ".result"
	heldVersion = 1
)

type heldHead struct {
	Version     int       `json:"version"`
	ID          string    `json:"job_id"`
	Claim       int64     `json:"claim"`
	Status      Status    `json:"status"`
	Failures    int       `json:"failures"`
	Failure     string    `json:"failure,omitempty"`
	Started     time.Time `json:"started"`
	Ended       time.Time `json:"ended"`
	ContentType string    `json:"content_type"`
	Bytes       int       `json:"bytes"`
}

func (m *member) findHeld() error {
	m.held = map[int64]string{}
	files, err := os.ReadDir(filepath.Join(m.Dir, heldFolder))
	for _, f := range files {
		name, ours := strings.CutSuffix(f.Name(), heldSuffix)
		if seq, err := strconv.ParseInt(name, 10, 64); ours && err == nil {
			m.held[seq] = filepath.Join(m.Dir, heldFolder, f.Name())
		}
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// hold syncs a result to this node's disk. The node keeps the claim until it has been delivered.
func (m *member) hold(e *ending) error {
	head, _ := json.Marshal(heldHead{ // plain values always encode
		heldVersion, e.ID, e.claim, e.Status, e.Failures, encodeFailure(e.Failure), e.Started, e.Ended, e.ContentType, len(e.Body),
	})
	path := filepath.Join(m.Dir, heldFolder, fmt.Sprint(e.seq, heldSuffix))
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	if err := atomicfile.Write(path, append(append(head, '\n'), e.Body...), 0o600); err != nil {
		return err
	}
	m.locked(func() { m.held[e.seq] = path })
	ring(m.chores)
	return nil
}

func (m *member) deliverHeld(ctx context.Context) error {
	var held map[int64]string
	m.locked(func() { held = maps.Clone(m.held) })
	for seq, path := range held {
		if head, body, err := readHeld(path); err != nil {
			m.Log.Warn("a result that was kept for the database cannot be read, so its job runs again", "file", path, "error", err)
		} else if err := m.deliver(ctx, head, body); err != nil {
			return err
		}
		_ = os.Remove(path) // a second delivery changes nothing
		m.locked(func() { delete(m.held, seq) })
	}
	return nil
}

func readHeld(path string) (head heldHead, body []byte, err error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return head, nil, err
	}
	line, body, _ := bytes.Cut(data, []byte("\n"))
	if json.Unmarshal(line, &head) != nil || head.Version != heldVersion || head.Bytes != len(body) || head.Status != Done && head.Status != Failed {
		err = errors.New("it is damaged, or from a newer drayman")
	}
	return head, body, err
}

func (m *member) deliver(ctx context.Context, head heldHead, body []byte) error {
	jobs, err := m.find(ctx, "WHERE id = $1", head.ID)
	if err != nil || len(jobs) == 0 {
		return err
	}
	j := jobs[0]
	if j.Status == head.Status && j.claim == head.Claim && j.Node == m.Fleet.Node { // only the reply to its commit was lost
		m.locked(func() { m.concluded(j) })
		return nil
	}
	j.claim, j.Node, j.Failures, j.Started = head.Claim, m.Fleet.Node, head.Failures, head.Started
	e := &ending{m.ending(j, outcome{status: head.Status, failure: decodeFailure(head.Failure)}), Output{head.ContentType, body}}
	e.Ended = head.Ended // it is kept from now, so that its caller has the whole time to fetch it
	return m.endings.do(int64(len(body)), e)
}
