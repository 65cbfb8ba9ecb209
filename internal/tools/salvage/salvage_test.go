package salvage

import (
	"bytes"
	"database/sql"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"drayman/internal/serve/job"
	"drayman/internal/store"
)

const (
	jobCount = 300
	damage   = 16 << 10
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// content is a job's input or result. Some fit in a page, some overflow, and one has several parts.
func content(n int) []byte {
	if n == 100 {
		return bytes.Repeat([]byte("r"), 2*job.PartSize+10)
	}
	return bytes.Repeat(fmt.Append(nil, n, " "), 20+n%10*n%7*n)
}

// fill returns a database that is still open, whose last jobs are only in its log.
func fill(t testing.TB, dir string) *sql.DB {
	db, err := store.Open(t.Context(), dir)
	must(t, err)
	t.Cleanup(func() { db.Close() })
	run := func(query string, args ...any) {
		_, err := db.Exec(query, args...)
		must(t, err)
	}
	run("PRAGMA synchronous = OFF; INSERT INTO file_digests VALUES (-1, 2, 3, 4, 5, 'sum')")
	for n := 1; n <= jobCount; n++ {
		if n == jobCount-5 {
			run("PRAGMA wal_checkpoint(TRUNCATE)")
		}
		body := content(n)
		run(`INSERT INTO jobs (id, kind, route, owner, model, class, note, place, size, status, created_ms, keep_ms)
			VALUES (?, 'call', '/', '', 'm', 'batch', '{}', ?, 0, ?, 1, 1)`, fmt.Sprint(n), n, []string{"done", "queued"}[n%2])
		run("INSERT INTO payloads (seq, body) VALUES (?, ?)", n, body[:min(len(body), job.PartSize)])
		for start := job.PartSize; start < len(body); start += job.PartSize {
			run("INSERT INTO payload_parts VALUES (?, ?, ?)", n, start, body[start:min(len(body), start+job.PartSize)])
		}
	}
	return db
}

// crashed returns the database and its log, as a server that was killed leaves them.
func crashed(t testing.TB) (file, log []byte) {
	dir := t.TempDir()
	fill(t, dir)
	file, err := os.ReadFile(filepath.Join(dir, store.FileName))
	must(t, err)
	log, err = os.ReadFile(filepath.Join(dir, store.FileName+store.LogSuffix))
	must(t, err)
	return file, log
}

func TestDamageAnywhereCostsFewJobsAndFalsifiesNone(t *testing.T) {
	sound, log := crashed(t)
	random := rand.NewChaCha8([32]byte{})
	noticed := 0
	for at := 0; at+damage <= len(sound); at += damage + at/8/pageSize*pageSize {
		for _, wiped := range []bool{false, true} {
			file := bytes.Clone(sound)
			clear(file[at : at+damage])
			if !wiped {
				_, _ = random.Read(file[at : at+damage])
			}
			t.Run(fmt.Sprint("at ", at, " wiped ", wiped), func(t *testing.T) {
				if salvageAndCompare(t, file, log) {
					noticed++
				}
			})
		}
	}
	if noticed < 20 {
		t.Errorf("only %d of the files were found damaged", noticed)
	}
}

func salvageAndCompare(t *testing.T, file, log []byte) (damaged bool) {
	dir := t.TempDir()
	path := filepath.Join(dir, store.FileName)
	must(t, os.WriteFile(path, file, 0o600))
	must(t, os.WriteFile(path+store.LogSuffix, log, 0o600))
	report, err := Run(t.Context(), dir)
	must(t, err)
	if report.Damaged {
		for name, want := range map[string][]byte{store.FileName: file, store.FileName + store.LogSuffix: log} {
			if got, _ := os.ReadFile(filepath.Join(report.KeptIn, name)); !bytes.Equal(got, want) {
				t.Errorf("the damaged %s was changed", name)
			}
		}
	}
	must(t, store.Verify(t.Context(), dir))
	db, err := store.Open(t.Context(), dir)
	must(t, err)
	defer db.Close()
	rows, err := db.Query(`SELECT seq, status, CAST(body AS TEXT) || coalesce((SELECT group_concat(bytes, '' ORDER BY start)
		FROM payload_parts WHERE seq = jobs.seq), '') FROM jobs JOIN payloads USING (seq)`)
	must(t, err)
	defer rows.Close()
	found, whole := 0, 0
	for ; rows.Next(); found++ {
		var n int
		var status, body string
		must(t, rows.Scan(&n, &status, &body))
		switch failed := slices.Contains(report.FailedJobs, fmt.Sprint(n)); {
		case failed != (status == "error"):
			t.Errorf("job %d is %s, and the report has %v", n, status, report.FailedJobs)
		case !failed && body != string(content(n)):
			t.Errorf("job %d has other content, of %d bytes", n, len(body))
		case !failed:
			whole++
		}
	}
	must(t, rows.Err())
	told := slices.ContainsFunc(report.Tables, func(table Table) bool { return table.Name == "jobs" && !table.Whole })
	if whole < jobCount/2 || found < jobCount && !told {
		t.Errorf("%d jobs are left, and %d whole, of %d: %+v", found, whole, jobCount, report.Tables)
	}
	return report.Damaged
}

func TestALostSchemaLosesNoRow(t *testing.T) {
	dir := t.TempDir()
	must(t, fill(t, dir).Close())
	if report, err := Run(t.Context(), dir); err != nil || report.Damaged {
		t.Fatalf("a sound file gives %+v, %v", report, err)
	}
	path := filepath.Join(dir, store.FileName)
	file, err := os.ReadFile(path)
	must(t, err)
	clear(file[:2*pageSize]) // the header, the schema's root and the pointer map
	must(t, os.WriteFile(path, file, 0o600))
	must(t, os.Mkdir(filepath.Join(dir, "files"), 0o700))
	must(t, os.WriteFile(filepath.Join(dir, "files", "file-unknown"), nil, 0o600))
	if _, err := store.Open(t.Context(), dir); err == nil || !strings.Contains(err.Error(), "drayman store salvage") {
		t.Errorf("opening it gives %v", err)
	}
	report, err := Run(t.Context(), dir)
	must(t, err)
	for _, want := range []Table{{"jobs", jobCount, true}, {"payloads", jobCount, true}, {"file_digests", 1, true}} {
		if !slices.Contains(report.Tables, want) {
			t.Errorf("%+v is not among %+v", want, report.Tables)
		}
	}
	if _, err := os.Stat(filepath.Join(report.KeptIn, "file-unknown")); err != nil {
		t.Errorf("a file without a row was not kept: %v", err)
	}
}

func FuzzPages(f *testing.F) {
	dir := f.TempDir()
	db, err := store.Open(f.Context(), dir)
	must(f, err)
	must(f, db.Close())
	path := filepath.Join(dir, store.FileName)
	sound, err := os.ReadFile(path)
	must(f, err)
	f.Add(uint32(headerSize), []byte{tableInterior, 0, 0, 0, 9})
	f.Fuzz(func(t *testing.T, at uint32, patch []byte) {
		file := bytes.Clone(sound)
		copy(file[int(at)%len(file):], patch)
		must(t, os.WriteFile(path, file, 0o600))
		p, err := openPages(path)
		must(t, err)
		defer p.close()
		w := newWalker(p)
		for root := range p.count {
			_, _ = w.walk(root, func(r row) error {
				if len(r.values) == 0 {
					t.Error("a row has no values")
				}
				return nil
			})
		}
	})
}

func TestABatchThatLostLinesReadsItsFileAgain(t *testing.T) {
	db := fill(t, t.TempDir())
	_, err := db.Exec(`INSERT INTO files (id, owner, object) VALUES ('input', '', '{}');
		INSERT INTO batches (id, owner, object, class, stage) VALUES
			('short', '', '{"input_file_id": "input", "request_counts": {"total": 2}}', 'batch', 'running'),
			('whole', '', '{"input_file_id": "input", "request_counts": {"total": 1}}', 'batch', 'running'),
			('no input', '', '{"input_file_id": "gone", "request_counts": {"total": 1}}', 'batch', 'running');
		UPDATE jobs SET grp = CASE seq WHEN 3 THEN 'whole' WHEN 4 THEN 'no input' ELSE 'short' END WHERE seq <= 4;
		DELETE FROM payloads WHERE seq IN (2, 4);
		DELETE FROM payload_parts WHERE length(bytes) = 10`)
	must(t, err)
	var report Report
	must(t, report.mend(t.Context(), db))
	if got := fmt.Sprint(report.RereadBatches, report.FailedJobs); got != "[short] [4 100]" {
		t.Errorf("the batches that are read again, and the jobs that failed: %s", got)
	}
}
