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

func (p *postgresStore) findHeld() error {
	p.held = map[int64]string{}
	files, err := os.ReadDir(filepath.Join(p.Dir, heldFolder))
	for _, f := range files {
		name, ours := strings.CutSuffix(f.Name(), heldSuffix)
		if seq, err := strconv.ParseInt(name, 10, 64); ours && err == nil {
			p.held[seq] = filepath.Join(p.Dir, heldFolder, f.Name())
		}
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// hold syncs a result to this node's disk. The node keeps the claim until it has been delivered.
func (p *postgresStore) hold(e *ending) error {
	head, _ := json.Marshal(heldHead{ // plain values always encode
		heldVersion, e.ID, e.claim, e.Status, e.Failures, encodeFailure(e.Failure), e.Started, e.Ended, e.ContentType, len(e.Body),
	})
	path := filepath.Join(p.Dir, heldFolder, fmt.Sprint(e.seq, heldSuffix))
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	if err := atomicfile.Write(path, append(append(head, '\n'), e.Body...), 0o600); err != nil {
		return err
	}
	p.locked(func() { p.held[e.seq] = path })
	signal(p.maintenance)
	return nil
}

func (p *postgresStore) deliverHeld(ctx context.Context) error {
	var held map[int64]string
	p.locked(func() { held = maps.Clone(p.held) })
	for seq, path := range held {
		if head, body, err := readHeld(path); err != nil {
			p.Log.Warn("a result that was kept for the database cannot be read, so its job runs again", "file", path, "error", err)
		} else if err := p.deliver(ctx, head, body); err != nil {
			return err
		}
		_ = os.Remove(path) // a second delivery changes nothing
		p.locked(func() { delete(p.held, seq) })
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

func (p *postgresStore) deliver(ctx context.Context, head heldHead, body []byte) error {
	jobs, err := p.find(ctx, "WHERE id = $1", head.ID)
	if err != nil || len(jobs) == 0 {
		return err
	}
	j := jobs[0]
	if j.Status == head.Status && j.claim == head.Claim && j.Node == p.node { // only the reply to its commit was lost
		p.locked(func() { p.noteFinished(j) })
		return nil
	}
	j.claim, j.Node, j.Failures, j.Started = head.Claim, p.node, head.Failures, head.Started
	e := &ending{p.ending(j, outcome{status: head.Status, failure: decodeFailure(head.Failure)}), Output{head.ContentType, body}}
	e.Ended = head.Ended // it is kept from now, so that its caller has the whole time to fetch it
	return p.endings.do(int64(len(body)), e)
}
