package move

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"drayman/internal/store"
	"drayman/internal/tools/bench/sweep"
)

// fitJobs queues the jobs behind those that the fleet already has, and drops an
// idempotency key that one of the fleet's jobs uses.
func (m *mover) fitJobs(ctx context.Context, page []*row) error {
	column := func(name string) []string { return pick(page, func(r *row) string { return r.text(name) }) }
	taken := map[[2]any]any{}
	if err := each(ctx, m.to, func(v []any) error { taken[[2]any{v[0], v[1]}] = v[2]; return nil },
		`SELECT owner, once, (SELECT id FROM jobs WHERE owner = ours.owner AND once = ours.once)
		FROM unnest($1::text[], $2::text[]) AS ours (owner, once)`, column("owner"), column("once")); err != nil {
		return err
	}
	for _, r := range page {
		if id := taken[[2]any{r.text("owner"), *r.at("once")}]; id != nil && id != r.text("id") {
			*r.at("once"), *r.at("digest") = nil, nil
			m.keysTaken++
		}
		if r.text("status") != "queued" {
			continue
		}
		lane, place := [3]string{r.text("model"), r.text("class"), r.text("owner")}, (*r.at("place")).(int64)
		shift, known := m.shifts[lane]
		if !known {
			if err := m.to.QueryRowContext(ctx, `SELECT coalesce(max(place) + 1 - $4, 0) FROM jobs
				WHERE status = 'queued' AND model = $1 AND class = $2 AND owner = $3`, lane[0], lane[1], lane[2], place).Scan(&shift); err != nil {
				return err
			}
			m.shifts[lane] = shift
		}
		*r.at("place") = place + shift
	}
	return nil
}

// payloads copies the jobs' inputs and outputs, under the jobs' new sequence
// numbers.
func (m *mover) payloads(ctx context.Context, page []*row) error {
	var ids, types []string
	var bodies [][]byte
	for _, r := range page {
		if *r.at("content_type") != nil {
			body, _ := (*r.at("body")).([]byte)
			if body == nil {
				body = []byte{} // nil would be NULL
			}
			ids, types, bodies = append(ids, r.text("id")), append(types, r.text("content_type")), append(bodies, body)
		}
	}
	if _, err := m.to.ExecContext(ctx, `INSERT INTO payloads (seq, content_type, body) SELECT (SELECT seq FROM jobs WHERE id = ours.id), content_type, body
		FROM unnest($1::text[], $2::text[], $3::bytea[]) AS ours (id, content_type, body)`, ids, types, bodies); err != nil {
		return err
	}
	stored := map[any]string{}
	if err := each(ctx, m.to, func(v []any) error { stored[v[0]] = digest(v[1:]...); return nil },
		`SELECT id, content_type, encode(sha256(body), 'hex') FROM unnest($1::text[]) AS ours (id),
		LATERAL (SELECT * FROM payloads WHERE seq = (SELECT seq FROM jobs WHERE id = ours.id) LIMIT 1) AS stored`, ids); err != nil {
		return err
	}
	for i, id := range ids {
		if stored[id] != digest(types[i], fmt.Sprintf("%x", sha256.Sum256(bodies[i]))) {
			return differs(id)
		}
		m.report.Bytes += int64(len(bodies[i]))
	}
	return m.parts(ctx, ids)
}

// parts copies the remaining parts of large results, and the state of suspended
// jobs.
func (m *mover) parts(ctx context.Context, ids []string) error {
	var present bool // an older state folder lacks these tables
	if err := m.from.QueryRowContext(ctx, "SELECT EXISTS (SELECT 1 FROM sqlite_schema WHERE name = 'payload_parts')").Scan(&present); !present {
		return err
	}
	list, _ := json.Marshal(ids) // strings always encode
	const ofJobs = " JOIN jobs USING (seq) WHERE id IN (SELECT value FROM json_each($1))"
	for read, write := range map[string]string{
		"SELECT id, bytes, start FROM payload_parts": "INSERT INTO payload_parts SELECT seq, $3, $2 FROM jobs WHERE id = $1 RETURNING sha256(bytes)",
		"SELECT id, state FROM suspensions":          "INSERT INTO suspensions SELECT seq, $2 FROM jobs WHERE id = $1 RETURNING sha256(state)",
	} {
		err := each(ctx, m.from, func(values []any) error {
			sent, _ := values[1].([]byte)
			var stored []byte
			if err := m.to.QueryRowContext(ctx, write, values...).Scan(&stored); err != nil {
				return err
			}
			if sum := sha256.Sum256(sent); !bytes.Equal(stored, sum[:]) {
				return differs(fmt.Sprint(values[0]))
			}
			m.report.Bytes += int64(len(sent))
			return nil
		}, read+ofJobs, string(list))
		if err != nil {
			return err
		}
	}
	return nil
}

func (m *mover) contents(ctx context.Context, page []*row) error {
	for _, r := range page {
		if err := m.content(ctx, r.text("id")); err != nil {
			return err
		}
	}
	return nil
}

func (m *mover) content(ctx context.Context, id string) error {
	in, err := os.Open(filepath.Join(m.StateDir, filesDir, filepath.Base(id)))
	if errors.Is(err, fs.ErrNotExist) {
		m.note("%s is listed, but its bytes are not in the state folder", id)
		return nil
	} else if err != nil {
		return err
	}
	defer in.Close()
	draft, err := store.NewDraft(ctx, m.to, id)
	if err != nil {
		return err
	}
	sent, back := sha256.New(), sha256.New()
	n, err := io.Copy(io.MultiWriter(draft, sent, counter{m}), in)
	if err == nil {
		err = draft.Flush()
	}
	if err == nil {
		err = draft.Keep(m.to)
	}
	if err != nil {
		return err
	}
	stored, err := store.OpenFile(ctx, m.to, id)
	if err == nil {
		_, err = io.Copy(back, stored)
	}
	if err == nil && string(sent.Sum(nil)) != string(back.Sum(nil)) {
		return differs(id)
	}
	m.report.Bytes += n
	return err
}

type counter struct{ *mover }

func (c counter) Write(p []byte) (int, error) { c.task.Add(int64(len(p))); return len(p), nil }

func (m *mover) baseline(ctx context.Context, own sweep.Baseline, c *Count) error {
	page, err := m.unmoved(ctx, "baselines", true, []*row{{key: digest(own.Card, own.Metric), digest: digest(own.Content())}}, c)
	if err != nil || len(page) == 0 {
		return err
	}
	switch stored, wasThere, err := own.Merge(ctx, m.to); {
	case err != nil:
		return err
	case wasThere && stored.Content() == own.Content():
		c.There++
	case wasThere:
		c.Kept++
	case stored.Content() == own.Content():
		c.Moved++
	default:
		return differs(own.Card + " " + own.Metric)
	}
	return nil
}
