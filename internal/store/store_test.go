package store

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestRowsSurviveReopening(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "odd ?name#100%")
	if err := os.Mkdir(dir, 0o700); err != nil {
		t.Fatal(err)
	}
	for want := 1; want <= 2; want++ {
		db, err := Open(t.Context(), dir)
		if err != nil {
			t.Fatal(err)
		}
		var rows int
		if _, err := db.Exec("INSERT INTO launches VALUES (?, '{}', 0)", strings.Repeat("x", want)); err != nil {
			t.Fatal(err)
		}
		if err := db.QueryRow("SELECT count(*) FROM launches").Scan(&rows); err != nil || rows != want {
			t.Errorf("got %d rows and %v, want %d", rows, err, want)
		}
		db.Close()
	}
	if info, err := os.Stat(filepath.Join(dir, FileName)); err != nil || info.Size() == 0 || info.Mode().Perm() != 0o600 {
		t.Errorf("got %v and %v, want a private file with content", info, err)
	}
}

func TestNewerFormatIsRefused(t *testing.T) {
	dir := t.TempDir()
	db, err := Open(t.Context(), dir)
	if err != nil {
		t.Fatal(err)
	}
	if _, err := db.Exec("PRAGMA user_version = 999"); err != nil {
		t.Fatal(err)
	}
	db.Close()
	if _, err := Open(t.Context(), dir); err == nil || !strings.Contains(err.Error(), "upgrade drayman") {
		t.Errorf("got %v", err)
	}
}

func TestOtherFileIsLeftAlone(t *testing.T) {
	dir := t.TempDir()
	path, text := filepath.Join(dir, FileName), strings.Repeat("not a database\n", 100)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	_, err := Open(t.Context(), dir)
	if after, _ := os.ReadFile(path); err == nil || !strings.Contains(err.Error(), path) || string(after) != text {
		t.Errorf("got %v, and %d bytes left", err, len(after))
	}
}

func TestFirstFormatIsMigrated(t *testing.T) {
	dir := t.TempDir()
	first, _ := migrations.ReadFile("migrations/001_launches.sql")
	old, err := connect(filepath.Join(dir, FileName), "journal_mode(WAL)")
	if err == nil {
		_, err = old.Exec(string(first) + "PRAGMA user_version = 1; INSERT INTO launches VALUES ('kept', '{}', 0)")
		old.Close()
	}
	if err != nil {
		t.Fatal(err)
	}
	db, err := Open(t.Context(), dir)
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()
	var got string
	if err := db.QueryRow("SELECT fingerprint || (SELECT count(*) FROM jobs) FROM launches").Scan(&got); err != nil || got != "kept0" {
		t.Errorf("got %q and %v", got, err)
	}
}

func TestSecondFormatIsMigrated(t *testing.T) {
	dir := t.TempDir()
	first, _ := migrations.ReadFile("migrations/001_launches.sql")
	second, _ := migrations.ReadFile("migrations/002_jobs.sql")
	old, err := connect(filepath.Join(dir, FileName), "journal_mode(WAL)")
	if err == nil {
		_, err = old.Exec(string(first) + string(second) + `PRAGMA user_version = 2;
			INSERT INTO digests VALUES ('/m.gguf', 1, 2, 'sum');
			INSERT INTO jobs (id, kind, route, owner, model, class, note, place, size, status, created_ms, keep_ms) VALUES ('job', '', '', '', '', '', '', 1, 2, 'queued', 0, 0);
			INSERT INTO payloads VALUES (1, '', CAST('input' AS BLOB))`)
		old.Close()
	}
	if err != nil {
		t.Fatal(err)
	}
	db, err := Open(t.Context(), dir)
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()
	var got string
	err = db.QueryRow("SELECT concat_ws(' ', id, status, body, sha256, (SELECT count(*) FROM file_digests)) FROM jobs JOIN payloads USING (seq), digests").Scan(&got)
	if err != nil || got != "job queued input sum 0" {
		t.Errorf("got %q and %v", got, err)
	}
}
