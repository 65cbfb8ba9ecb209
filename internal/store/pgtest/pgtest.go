// Package pgtest runs real PostgreSQL servers on loopback, for tests and benchmarks.
//
// Most tests want URL, Open or Each: a fresh database on a server that the test binary shares. One that
// stops the server takes its Own, and one that cuts a client off takes a Proxy. Benchmarks call Start
// and NewProxy. No server outlives the process that started it, however that ends.
package pgtest

import (
	"database/sql"
	"errors"
	"os"
	"sync"
	"testing"

	"drayman/internal/store"
)

var shared = sync.OnceValues(func() (*Server, error) { return Start(Options{}) })

func must(t testing.TB, err error) {
	t.Helper()
	if errors.Is(err, ErrAbsent) && os.Getenv("DRAYMAN_TEST_REQUIRE") != "1" {
		t.Skip(err)
	} else if err != nil {
		t.Fatal(err)
	}
}

// URL returns a fresh database in the current format. The URL holds its password.
func URL(t testing.TB) string { t.Helper(); return fresh(t, (*Server).NewDatabase) }

// EmptyURL returns a database that drayman has never seen.
func EmptyURL(t testing.TB) string { t.Helper(); return fresh(t, (*Server).NewEmptyDatabase) }

func fresh(t testing.TB, create func(*Server) (string, error)) string {
	t.Helper()
	s, err := shared()
	must(t, err)
	url, err := create(s)
	must(t, err)
	t.Cleanup(func() { s.drop(url) })
	return url
}

// Connect returns a pool that is closed after the test.
func Connect(t testing.TB, url string) *sql.DB {
	t.Helper()
	db, err := store.Connect(url, "")
	must(t, err)
	t.Cleanup(func() { db.Close() })
	return db
}

// Open returns a pool on a fresh database.
func Open(t testing.TB) *sql.DB { t.Helper(); return Connect(t, URL(t)) }

// Each runs a test on a fresh SQLite file, and on a fresh PostgreSQL database.
func Each(t *testing.T, test func(*testing.T, *sql.DB)) {
	t.Run("sqlite", func(t *testing.T) {
		db, err := store.Open(t.Context(), t.TempDir())
		must(t, err)
		t.Cleanup(func() { db.Close() })
		test(t, db)
	})
	t.Run("postgres", func(t *testing.T) { test(t, Open(t)) })
}

// Own returns a server that the test may stop and restart, and a fresh database on it.
func Own(t testing.TB, o Options) (s *Server, url string) {
	t.Helper()
	s, err := Start(o)
	must(t, err)
	t.Cleanup(s.Close)
	url, err = s.NewDatabase()
	must(t, err)
	return s, url
}

// Through returns a proxy to a database, which is closed after the test.
func Through(t testing.TB, url string) *Proxy {
	t.Helper()
	p, err := NewProxy(url)
	must(t, err)
	t.Cleanup(p.Close)
	return p
}
