package salvage

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"

	"drayman/internal/store"

	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"
)

// copyTables puts every readable row into a new database of the same format.
func copyTables(ctx context.Context, from *pages, to *sql.DB) ([]Table, error) {
	w := newWalker(from)
	roots := map[string]uint32{}
	_, _ = w.walk(1, func(r row) error { // the schema has type, name, table, root page and text
		if len(r.values) == 5 && r.values[0] == "table" {
			name, _ := r.values[1].(string)
			root, _ := r.values[3].(int64)
			roots[name] = uint32(root)
		}
		return nil
	})
	names, err := store.Strings(ctx, to, "SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT LIKE 'sqlite%' ORDER BY rootpage")
	if err != nil {
		return nil, err
	}
	tables := []Table{}
	for _, name := range names {
		l, err := layoutOf(ctx, to, name)
		if err != nil {
			return nil, err
		}
		// If the schema is lost, assume that the table has the same root page as in
		// the new file, since the same migrations made both.
		if root, ok := roots[name]; ok {
			l.root = root
		}
		table, err := l.copyRows(ctx, w, to)
		if err != nil {
			return nil, fmt.Errorf("copy %s: %w", name, err)
		}
		tables = append(tables, table)
	}
	return tables, nil
}

// layout is how a table is stored.
type layout struct {
	name    string
	root    uint32
	columns []string // in the order of a record's values
	id      int      // the column that is stored as the row's id, or -1
}

func layoutOf(ctx context.Context, db *sql.DB, name string) (l layout, err error) {
	var withoutID bool
	var idColumn string
	err = db.QueryRowContext(ctx, `SELECT rootpage, (SELECT wr FROM pragma_table_list($1)),
		(SELECT iif(count(*) = 1 AND max(type) = 'INTEGER', max(name), '') FROM pragma_table_info($1) WHERE pk > 0)
		FROM sqlite_schema WHERE name = $1`, name).Scan(&l.root, &withoutID, &idColumn)
	if err != nil {
		return l, err
	}
	order := "cid"
	if withoutID {
		order, idColumn = "pk = 0, pk, cid", ""
	}
	l.columns, err = store.Strings(ctx, db, "SELECT name FROM pragma_table_info($1) ORDER BY "+order, name)
	l.name, l.id = name, slices.Index(l.columns, idColumn)
	return l, err
}

// copyRows copies a table's readable rows. It skips a row that violates a
// constraint, since only damage could have made it.
func (l layout) copyRows(ctx context.Context, w *walker, db *sql.DB) (Table, error) {
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return Table{}, err
	}
	defer tx.Rollback() //nolint:errcheck // it fails only after the commit
	table, refused := Table{Name: l.name}, false
	whole, err := w.walk(l.root, func(r row) error {
		// A row that was written before a column was added has fewer values.
		if len(r.values) > len(l.columns) || len(r.values) <= l.id {
			refused = true
			return nil
		}
		if l.id >= 0 {
			r.values[l.id] = r.id
		}
		insert := fmt.Sprintf(`INSERT INTO %s ("%s") VALUES (?%s)`,
			l.name, strings.Join(l.columns[:len(r.values)], `", "`), strings.Repeat(", ?", len(r.values)-1))
		_, err := tx.ExecContext(ctx, insert, r.values...)
		if e, ok := errors.AsType[*sqlite.Error](err); ok && e.Code()&0xff == sqlite3.SQLITE_CONSTRAINT {
			refused = true
			return nil
		}
		table.Rows++
		return err
	})
	if err != nil {
		return table, err
	}
	table.Whole = whole && !refused
	return table, tx.Commit()
}
