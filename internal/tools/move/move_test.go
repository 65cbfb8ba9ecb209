package move

import (
	"database/sql"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"drayman/internal/store"
	"drayman/internal/store/pgtest"
	"drayman/internal/text/progress"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func ask(t *testing.T, db *sql.DB, query string, args ...any) string {
	t.Helper()
	var all []string
	must(t, each(t.Context(), db, func(v []any) error { all = append(all, strings.TrimSpace(fmt.Sprintln(v...))); return nil }, query, args...))
	return strings.Join(all, ", ")
}

func want(t *testing.T, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("\n got %q\nwant %q", got, want)
	}
}

func TestEveryTableAndColumnIsKnown(t *testing.T) {
	db, err := store.Open(t.Context(), t.TempDir())
	must(t, err)
	defer db.Close()
	moved := map[string]string{"payload_parts": "start bytes", "suspensions": "state"} // these go with their jobs
	for _, table := range tables() {
		moved[table.name] = table.columns
		if table.join != "" {
			moved[strings.Fields(table.join)[2]] = table.extra
		}
	}
	for name := range strings.SplitSeq(ask(t, db, "SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT LIKE 'sqlite%'"), ", ") {
		columns := ask(t, db, "SELECT name FROM pragma_table_info($1) WHERE name <> 'seq'", name)
		if !slices.Contains(strings.Fields(ofOneMachine), name) && list(moved[name]) != columns {
			t.Errorf("%s has (%s), of which (%s) are moved; add it to tables, or to ofOneMachine", name, columns, moved[name])
		}
	}
}

// node makes a state folder with some of everything. Two of them share a recipe, an intent, a baseline and an idempotency key.
func node(t *testing.T, name string, n int) (dir string, db *sql.DB) {
	dir = t.TempDir()
	db, err := store.Open(t.Context(), dir)
	must(t, err)
	t.Cleanup(func() { db.Close() })
	_, err = db.Exec(strings.NewReplacer("NAME", name, "NUMBER", fmt.Sprint(n)).Replace(`
		WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 250)
		INSERT INTO jobs (id, kind, route, owner, model, class, note, once, place, size, status, created_ms, keep_ms)
			SELECT 'NAME' || i, '', '', '', 'm', 'batch', '', CASE i WHEN 2 THEN CAST(x'6bff00' AS TEXT) END, i, 1, iif(i = 1, 'done', 'queued'), 9007199254740993, 0 FROM n;
		INSERT INTO payloads SELECT seq, 'a/b', CASE seq WHEN 1 THEN x'' WHEN 2 THEN x'00ff' ELSE CAST(id AS BLOB) END FROM jobs WHERE seq <> 3;
		INSERT INTO payload_parts VALUES (4, 2, x'00ff'), (4, 4, x'01');
		INSERT INTO suspensions VALUES (250, x'00');
		INSERT INTO files (id, owner, object) VALUES ('file-NAME', '', '{}');
		INSERT INTO batches (id, owner, object, class, stage) VALUES ('batch_NAME', '', '{}', '', 'running');
		INSERT INTO responses VALUES ('', 'resp_NAME', '', 'completed', 1, 6, x'5b5d', x'5b5d', x'7b7d');
		INSERT INTO results VALUES ('NAME', '', 'm', '', '', 'done', 1, '{}');
		INSERT INTO recipes VALUES ('shared', 'NAME', NUMBER);
		INSERT INTO campaign_intents VALUES (1, 'i', 'NAME', '', 'l', '', 'r', '', '', '', iif(NUMBER = 1, 'passed', 'queued'), '', iif(NUMBER = 1, '7', ''), '', NUMBER = 1, 0, 0, NUMBER, 0, '{}', '');
		INSERT INTO campaign_attempts VALUES ('i', NUMBER, '', 0, 0, '', CAST(x'00fe' AS TEXT));
		INSERT INTO campaign_holds VALUES ('l', 1, 5);
		INSERT INTO campaign_facts VALUES ('s', '{}');
		PRAGMA wal_checkpoint(TRUNCATE)`))
	must(t, err)
	must(t, os.Mkdir(filepath.Join(dir, filesDir), 0o700))
	must(t, os.WriteFile(filepath.Join(dir, filesDir, "file-"+name), []byte(strings.Repeat(name, 600_000)), 0o600))
	must(t, os.WriteFile(filepath.Join(dir, "best_known.json"), fmt.Appendf(nil, `{"cpu": {"decode_C1": %d.1}}`, n), 0o600))
	return dir, db
}

func run(t *testing.T, dir string, to *sql.DB, dryRun bool) string {
	t.Helper()
	r, err := Run(t.Context(), Options{StateDir: dir, To: to, DryRun: dryRun, Progress: progress.Discard})
	must(t, err)
	var sum Count
	for _, c := range r.Counts {
		sum.Moved, sum.There, sum.Kept = sum.Moved+c.Moved, sum.There+c.There, sum.Kept+c.Kept
	}
	return fmt.Sprintf("%d moved, %d there, %d kept, %d notes", sum.Moved, sum.There, sum.Kept, len(r.Notes))
}

func TestMoveAndMerge(t *testing.T) {
	to := pgtest.Open(t)
	a, from := node(t, "a", 1)
	unmoved := func() string {
		found, err := Unmoved(t.Context(), a, from, to)
		must(t, err)
		first, _, _ := strings.Cut(found, ",")
		return first
	}
	before, _ := os.ReadFile(filepath.Join(a, store.FileName))
	want(t, run(t, a, to, true), "260 moved, 0 there, 0 kept, 1 notes")
	want(t, unmoved(), "jobs: 250")
	want(t, run(t, a, to, false), "260 moved, 0 there, 0 kept, 1 notes")
	want(t, unmoved(), "")
	if after, _ := os.ReadFile(filepath.Join(a, store.FileName)); !slices.Equal(before, after) {
		t.Error("the SQLite file changed")
	}
	for _, query := range []string{
		"SELECT id, once, place, created_ms, content_type, body FROM jobs LEFT JOIN payloads USING (seq) ORDER BY seq", "SELECT * FROM campaign_attempts",
		"SELECT id, start, bytes FROM jobs JOIN payload_parts USING (seq) ORDER BY start", "SELECT id, state FROM jobs JOIN suspensions USING (seq)",
	} {
		want(t, ask(t, to, query), ask(t, from, query))
	}

	// A job that has run and gone must not come back.
	ask(t, to, "DELETE FROM jobs WHERE id = 'a1'")
	ask(t, from, "UPDATE results SET stored_ms = 2")
	want(t, unmoved(), "jobs: 250")
	want(t, run(t, a, to, false), "1 moved, 259 there, 0 kept, 1 notes")
	want(t, ask(t, to, "SELECT count(*) FROM jobs"), "249")

	b, _ := node(t, "b", 2)
	want(t, run(t, b, to, false), "256 moved, 2 there, 2 kept, 2 notes")
	want(t, ask(t, to, "SELECT id, place, once IS NULL FROM jobs WHERE id IN ('a2', 'a250', 'b2') ORDER BY seq"), "a2 2 false, a250 250 true, b2 251 true")
	want(t, ask(t, to, "SELECT body, status, value, (SELECT sum(size)::int FROM file_contents) FROM recipes, campaign_intents, baselines"), "b passed 1.1 1200000")
}

func TestWhatComesBackWrongUndoesTheMove(t *testing.T) {
	to := pgtest.Open(t)
	dir, _ := node(t, "a", 1)
	for table, damage := range map[string]string{"campaign_holds": "refusals = 2", "payloads": "body = 'x'", "file_chunks": "bytes = set_byte(NEW.bytes, 0, 0)", "baselines": "value = 3"} {
		_, err := to.Exec(`CREATE FUNCTION damage() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN NEW.` + damage + `; RETURN NEW; END $$;
			CREATE TRIGGER damage BEFORE INSERT ON ` + table + ` FOR EACH ROW EXECUTE FUNCTION damage()`)
		must(t, err)
		if _, err := Run(t.Context(), Options{StateDir: dir, To: to, Progress: progress.Discard}); err == nil || !strings.Contains(err.Error(), "did not come back") {
			t.Errorf("%s: got %v", table, err)
		}
		want(t, ask(t, to, "SELECT (SELECT count(*) FROM jobs), (SELECT count(*) FROM moved_rows)"), "0 0")
		ask(t, to, "DROP FUNCTION damage CASCADE")
	}
}
