package store_test

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"drayman/internal/store"
	"drayman/internal/store/pgtest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func execute(t *testing.T, db *sql.DB, statement string) {
	t.Helper()
	_, err := db.Exec(statement)
	must(t, err)
}

func count(t *testing.T, db *sql.DB, from string) (n int) {
	t.Helper()
	must(t, db.QueryRow("SELECT count(*) FROM "+from).Scan(&n))
	return n
}

func until(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("gave up waiting until", what)
		}
	}
}

func slow(t *testing.T) {
	if t.Parallel(); testing.Short() {
		t.Skip("it waits for timeouts")
	}
}

func TestValuesComeBackAsTheyWere(t *testing.T) {
	pgtest.Each(t, func(t *testing.T, db *sql.DB) {
		for _, want := range []string{"", "plain 模型", "nul\x00", "latin\xe9", "\xf4\x8f", "\U0010FF00", "\U0010FFFF\uFFFD", `\x00 '; --`} {
			_, err := db.Exec("INSERT INTO recipes (saved_ms, id, body) VALUES ($2, $1, $1)", want, int64(math.MinInt64))
			must(t, err)
			var got string
			var number int64
			if err := db.QueryRow("SELECT body, saved_ms FROM recipes WHERE id = $1", want).Scan(&got, &number); err != nil || got != want || number != math.MinInt64 {
				t.Errorf("got %q, %d and %v, want %q", got, number, err, want)
			}
		}
		if _, err := db.Exec("INSERT INTO recipes VALUES ('', '', 0)"); err == nil || store.Down(err) {
			t.Errorf("a second row with one key gave %v", err)
		}
	})
}

func TestNamedTransactionsRunAlone(t *testing.T) {
	pgtest.Each(t, func(t *testing.T, db *sql.DB) {
		var all sync.WaitGroup
		for range 8 {
			all.Go(func() {
				tx, err := store.Begin(t.Context(), db, "test")
				var n int
				if err == nil {
					err = tx.QueryRow("SELECT count(*) FROM recipes").Scan(&n)
					time.Sleep(2 * time.Millisecond)
					_, failed := tx.Exec("INSERT INTO recipes VALUES ($1, '', 0)", fmt.Sprint(n))
					err = errors.Join(err, failed, tx.Commit())
				}
				if err != nil {
					t.Error(err)
				}
			})
		}
		all.Wait()
	})
}

func TestNodesMigrateTogetherOnceTheDatabaseIsThere(t *testing.T) {
	line := pgtest.Through(t, pgtest.EmptyURL(t))
	line.Cut()
	var nodes []*sql.DB
	for range 4 {
		nodes = append(nodes, pgtest.Connect(t, line.URL))
	}
	if err := nodes[0].Ping(); !store.Down(err) || store.Refused(err) {
		t.Fatalf("got %v", err)
	}
	line.Heal()
	var all sync.WaitGroup
	for n, db := range nodes {
		all.Go(func() {
			if _, err := db.Exec("INSERT INTO recipes VALUES ($1, '', 0)", fmt.Sprint(n)); err != nil {
				t.Error(err)
			}
		})
	}
	all.Wait()
	if steps, _ := filepath.Glob("postgres/*.sql"); count(t, nodes[0], "drayman_format") != len(steps) || count(t, nodes[0], "recipes") != len(nodes) {
		t.Error("a migration or a row is missing")
	}
}

func TestRefusalsAdviseAndKeepThePassword(t *testing.T) {
	good := pgtest.URL(t)
	u, _ := url.Parse(good)
	password, _ := u.User.Password()
	execute(t, pgtest.Connect(t, good), "INSERT INTO drayman_format VALUES (999)")
	for address, want := range map[string]string{
		good:                                    "upgrade drayman",
		strings.Replace(good, "@", "wrong@", 1): "PGPASSWORD",
		strings.Replace(good, "/test", "/absent", 1):      "createdb",
		good + "&search_path=absent":                      "has to own",
		good + "&sslmode=sometimes":                       "not valid",
		strings.Replace(good, password, "a@"+password, 1): "percent-encoded",
		strings.Replace(good, password, "1/"+password, 1): "percent-encoded",
		strings.Replace(good, password, "1?"+password, 1): "percent-encoded",
		strings.Replace(good, password, "%z"+password, 1): "percent-encoded",
	} {
		_, examined := store.Examine(t.Context(), address, "")
		db, err := store.Connect(address, "")
		if err == nil {
			if err = db.Ping(); !store.Refused(err) {
				t.Errorf("%v is no refusal", err)
			}
			db.Close()
		}
		for _, err := range []error{err, examined} {
			if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(fmt.Sprintf("%v %+[1]v", err), password) {
				t.Errorf("got %v, want %q", err, want)
			}
		}
	}
}

func TestPasswordsFromElsewhere(t *testing.T) {
	u, _ := url.Parse(pgtest.EmptyURL(t))
	password, _ := u.User.Password()
	u.User = url.User("drayman")
	passfile := filepath.Join(t.TempDir(), "pgpass")
	must(t, os.WriteFile(passfile, []byte("*:*:*:drayman:"+password+"\n"), 0o600))
	for _, c := range [][3]string{{password, "wrong", ""}, {"", password, ""}, {"", "", passfile}} {
		t.Setenv("PGPASSWORD", c[1])
		t.Setenv("PGPASSFILE", c[2])
		if found, err := store.Examine(t.Context(), u.String(), c[0]); err != nil || !strings.Contains(fmt.Sprint(found.Warnings), "fsync") {
			t.Errorf("got %v and %v", found, err)
		}
	}
}

func TestABlackHoleHoldsNoCallerForEver(t *testing.T) {
	slow(t)
	line := pgtest.Through(t, pgtest.URL(t))
	db := pgtest.Connect(t, line.URL+"&connect_timeout=1")
	until(t, "it answers", func() bool { return db.Ping() == nil })
	ctx := store.WithTimeout(context.Background(), time.Second)
	tx, err := db.BeginTx(ctx, nil)
	must(t, err)
	conn, err := db.Conn(ctx)
	must(t, err)
	defer conn.Close()
	line.BlackHole()
	calls := []func() error{tx.Commit, func() error { return conn.QueryRowContext(ctx, "SELECT 1").Scan(new(int)) }}
	for range 2000 { // far more than the pool holds, and each would take a second in its turn
		calls = append(calls, func() error { _, err := db.ExecContext(ctx, "SELECT 1"); return err })
	}
	ended := make(chan error, len(calls))
	for _, call := range calls {
		go func() { ended <- call() }()
	}
	for limit := time.After(time.Minute); len(calls) > 0; calls = calls[1:] {
		select {
		case err := <-ended:
			if !store.Down(err) {
				t.Fatalf("got %v", err)
			}
		case <-limit:
			t.Fatalf("%d calls still wait", len(calls))
		}
	}
	line.Heal()
	until(t, "it answers again", func() bool { return db.Ping() == nil })
}

func TestASlowReaderIsNotCutOff(t *testing.T) {
	slow(t)
	db := pgtest.Open(t)
	must(t, db.Ping())
	rows, err := db.QueryContext(store.WithTimeout(t.Context(), time.Second), "SELECT generate_series(1, 20000)")
	must(t, err)
	defer rows.Close()
	time.Sleep(1200 * time.Millisecond)
	n := 0
	for rows.Next() {
		n++
	}
	if must(t, rows.Err()); n != 20000 {
		t.Errorf("got %d rows", n)
	}
}

func TestLocks(t *testing.T) {
	address := pgtest.URL(t)
	line := pgtest.Through(t, address)
	ours, theirs := &store.Locks{DB: pgtest.Connect(t, line.URL)}, &store.Locks{DB: pgtest.Connect(t, address)}
	try := func(l *store.Locks, name any) *store.Lock {
		lock, err := l.Try(t.Context(), fmt.Sprint(name))
		must(t, err)
		return lock
	}
	var held []*store.Lock
	for n := range 30 { // more than the pool has connections
		held = append(held, try(ours, n))
		if held[n] == nil || try(ours, n) != nil || try(theirs, n) != nil {
			t.Fatalf("lock %d has not exactly one holder", n)
		}
	}
	held[0].Release()
	try(theirs, 0).Release()
	must(t, held[1].Confirm())
	line.Cut()
	if err := held[1].Confirm(); !errors.Is(err, store.ErrLockLost) || held[2].Context().Err() == nil {
		t.Errorf("got %v", err)
	}
	line.Heal()
	var again *store.Lock
	until(t, "the server has freed it", func() bool { again = try(ours, 1); return again != nil })
	defer again.Release()
	if held[1].Release(); try(theirs, 1) != nil {
		t.Error("a lost lock released its successor")
	}
}

func TestFiles(t *testing.T) {
	db, ctx := pgtest.Open(t), t.Context()
	want := make([]byte, 1<<20+1)
	rand.Read(want)
	draft := func(id string) *store.Draft {
		d, err := store.NewDraft(ctx, db, id)
		must(t, err)
		_, err = d.Write(want)
		must(t, errors.Join(err, d.Flush()))
		return d
	}
	keep := func(d *store.Draft) error {
		tx, err := db.Begin()
		must(t, err)
		return errors.Join(d.Keep(tx), tx.Commit())
	}
	kept, abandoned := draft("kept"), draft("abandoned")
	must(t, keep(kept))
	kept.Discard()
	execute(t, db, "UPDATE file_contents SET written_at = now() - interval '2 hours'")
	draft("under way")
	if must(t, store.SweepDrafts(ctx, db)); keep(abandoned) == nil || count(t, db, "file_chunks") != 6 {
		t.Error("the sweep took the wrong drafts")
	}
	if _, err := store.OpenFile(ctx, db, "under way"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a draft gave %v", err)
	}
	r, err := store.OpenFile(ctx, db, "kept")
	must(t, err)
	if got, err := io.ReadAll(r); err != nil || !bytes.Equal(got, want) {
		t.Errorf("got %d bytes and %v", len(got), err)
	}
	r, err = store.OpenFile(ctx, db, "kept")
	must(t, errors.Join(err, store.RemoveFile(ctx, db, "kept")))
	if _, err := io.ReadAll(r); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a file that was deleted under its reader gave %v", err)
	}
}

func TestAKilledTestLeavesNoServer(t *testing.T) {
	const child = "PGTEST_WAIT_TO_BE_KILLED"
	if os.Getenv(child) != "" {
		fmt.Println(pgtest.URL(t))
		_, _ = io.Copy(io.Discard, os.Stdin)
		return
	}
	slow(t)
	pgtest.URL(t) // skips without a server
	cmd := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), child+"=1")
	_, err := cmd.StdinPipe()
	must(t, err)
	out, err := cmd.StdoutPipe()
	must(t, errors.Join(err, cmd.Start()))
	address, _ := bufio.NewReader(out).ReadString('\n')
	var dir string
	db := pgtest.Connect(t, strings.TrimSpace(address))
	must(t, errors.Join(db.QueryRow("SHOW data_directory").Scan(&dir), cmd.Process.Kill()))
	_ = cmd.Wait()
	until(t, "the server and its files are gone", func() bool {
		_, err := os.Stat(filepath.Dir(dir))
		return err != nil && db.Ping() != nil
	})
}

func TestNameHasEachHostOnceAndNoPassword(t *testing.T) {
	db, err := store.Connect("postgres://me:secret@db1.invalid,db2.invalid:5433/work?target_session_attrs=read-write", "") // it calls neither
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()
	if got, want := store.Name(db), "postgres://me@db1.invalid:5432,db2.invalid:5433/work"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
