package move

import (
	"context"
	"crypto/sha256"
	"database/sql"
	"encoding/hex"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"drayman/internal/store"
)

// Rows are written and verified in pages of about this size.
const (
	pageRows  = 200
	pageBytes = 4 << 20
)

type row struct {
	names       []string
	values      []any
	key, digest string // as it is in the state folder
}

func (r *row) at(name string) *any { return &r.values[slices.Index(r.names, name)] }

func (r *row) text(name string) string { text, _ := (*r.at(name)).(string); return text }

func digest(values ...any) string {
	sum := sha256.New()
	for _, v := range values {
		if text, ok := v.(string); ok {
			fmt.Fprintf(sum, "%d:%s", len(text), text)
		} else {
			fmt.Fprintf(sum, "%v;", v)
		}
	}
	return hex.EncodeToString(sum.Sum(nil)[:16])
}

func placeholders(rows, columns int) string {
	all := make([]string, rows)
	for i := range all {
		one := make([]string, columns)
		for j := range one {
			one[j] = "$" + strconv.Itoa(i*columns+j+1)
		}
		all[i] = "(" + strings.Join(one, ",") + ")"
	}
	return strings.Join(all, ",")
}

// each visits the rows of a query, whatever its columns are.
func each(ctx context.Context, db store.Querier, visit func([]any) error, query string, args ...any) error {
	return store.EachRow(ctx, db, func(row *sql.Rows) error {
		names, err := row.Columns()
		if err != nil {
			return err
		}
		values, into := make([]any, len(names)), make([]any, len(names))
		for i := range values {
			into[i] = &values[i]
		}
		if err := row.Scan(into...); err != nil {
			return err
		}
		return visit(values)
	}, query, args...)
}

func pick(rows []*row, get func(*row) string) []string {
	out := make([]string, len(rows))
	for i, r := range rows {
		out[i] = get(r)
	}
	return out
}

// table moves one table, in the order in which its rows were created, which
// keeps the order of the queues.
func (m *mover) table(ctx context.Context, t table, c *Count) error {
	if t.lock != "" {
		if err := store.LockTx(ctx, m.to, t.lock); err != nil {
			return err
		}
	}
	names, width := strings.Fields(t.columns+" "+t.extra), len(strings.Fields(t.columns))
	var page []*row
	var bytes int
	flush := func() error {
		err := m.page(ctx, t, page, c)
		m.task.Add(int64(len(page) * rowWeight))
		for _, r := range page {
			body, _ := r.values[len(names)-1].([]byte)
			m.task.Add(int64(len(body)))
		}
		page, bytes = nil, 0
		return err
	}
	err := each(ctx, m.from, func(values []any) error {
		page = append(page, &row{names, values, digest(values[:t.key]...), digest(values[:width]...)})
		for _, v := range values {
			text, _ := v.(string)
			body, _ := v.([]byte)
			bytes += len(text) + len(body)
		}
		if len(page) == pageRows || bytes > pageBytes {
			return flush()
		}
		return nil
	}, fmt.Sprintf("SELECT %s FROM %s %s ORDER BY %[2]s.rowid", strings.Join(names, ", "), t.name, t.join))
	if err == nil && len(page) > 0 {
		err = flush()
	}
	return err
}

func (m *mover) page(ctx context.Context, t table, page []*row, c *Count) error {
	page, err := m.unmoved(ctx, t.name, t.wins != "", page, c)
	if err != nil || len(page) == 0 {
		return err
	}
	if t.before != nil {
		if err := t.before(m, ctx, page); err != nil {
			return err
		}
	}
	names := strings.Fields(t.columns)
	var args []any
	for _, r := range page {
		args = append(args, r.values[:len(names)]...)
	}
	written, stored := map[string]bool{}, map[string]string{}
	if err := each(ctx, m.to, func(key []any) error { written[digest(key...)] = true; return nil }, t.insert(len(page)), args...); err != nil {
		return err
	}
	if err := each(ctx, m.to, func(v []any) error { stored[digest(v[:t.key]...)] = digest(v...); return nil },
		"SELECT "+list(t.columns)+" FROM "+t.name+" WHERE "+names[0]+" = ANY($1)", pick(page, func(r *row) string { return r.text(names[0]) })); err != nil {
		return err
	}
	for _, r := range page {
		switch same := stored[r.key] == digest(r.values[:len(names)]...); {
		case written[r.key] && same:
			c.Moved++
		case written[r.key] || stored[r.key] == "":
			return differs(r.text(names[0]))
		case same:
			c.There++
		default:
			c.Kept++
		}
	}
	page = slices.DeleteFunc(page, func(r *row) bool { return !written[r.key] })
	if t.after != nil {
		return t.after(m, ctx, page)
	}
	return nil
}

func differs(name string) error {
	return fmt.Errorf("%.200q did not come back as it was written", name)
}

// unmoved drops the rows that an earlier move copied, even if they have been
// deleted since, because a job would otherwise run again. With renew, it keeps
// a row that has changed in the state folder. It records the remaining rows as
// moved.
func (m *mover) unmoved(ctx context.Context, kind string, renew bool, page []*row, c *Count) ([]*row, error) {
	key, before := func(r *row) string { return r.key }, map[any]any{}
	if err := each(ctx, m.to, func(v []any) error { before[v[0]], before[[2]any{v[0], v[1]}] = true, true; return nil },
		"SELECT key, digest FROM moved_rows WHERE kind = $1 AND key = ANY($2)", kind, pick(page, key)); err != nil {
		return nil, err
	}
	page = slices.DeleteFunc(slices.Clone(page), func(r *row) bool {
		switch {
		case before[[2]any{r.key, r.digest}] != nil:
			c.There++
		case before[r.key] != nil && !renew:
			c.Kept++
		default:
			return false
		}
		return true
	})
	_, err := m.to.ExecContext(ctx, "INSERT INTO moved_rows SELECT $1, * FROM unnest($2::text[], $3::text[])",
		kind, pick(page, key), pick(page, func(r *row) string { return r.digest }))
	return page, err
}
