package e2e

import (
	"archive/zip"
	"database/sql"
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/openai/openai-go/v3"
	"github.com/tidwall/gjson"

	"drayman/internal/core/reason"
	"drayman/internal/store/pgtest"
	"drayman/internal/test/testkit/scripted"
)

// firstRelease has a state folder, and a dump of a PostgreSQL store, as the first release left them at SIGTERM.
// Never write it again with a later version.
//
// Each store has five jobs for a scripted model, whose idempotency keys are their fates: done, failed, large,
// canceled and queued. It also has a batch of two lines that is completed, and one of four whose third was running.
const firstRelease = "testdata/stores-sqlite6-postgres3.zip"

func TestStoresOfTheFirstReleaseOpenWhole(t *testing.T) {
	t.Parallel()
	// The batch's window ends a year after it was made, which must not end the test's life.
	extendWindow := fmt.Sprintf("UPDATE jobs SET due_ms = %d WHERE status = 'queued' AND due_ms IS NOT NULL", time.Now().Add(time.Hour).UnixMilli())
	unpack := func(t *testing.T) *server {
		s := newServer(t)
		archive, err := zip.OpenReader(firstRelease)
		s.must(err)
		defer archive.Close()
		s.must(os.CopyFS(s.path("released"), archive))
		return s
	}
	t.Run("sqlite", func(t *testing.T) {
		s := unpack(t)
		db, err := sql.Open("sqlite", s.path("released/state/drayman.db"))
		s.must(err)
		_, err = db.Exec(extendWindow)
		s.must(err)
		s.must(db.Close())
		s.findReleasedWork(object{"state_dir": "released/state"})
	})
	t.Run("postgres", func(t *testing.T) {
		s, url := unpack(t), pgtest.EmptyURL(t)
		conn, err := pgx.Connect(t.Context(), url)
		s.must(err)
		defer conn.Close(t.Context())
		_, err = conn.Exec(t.Context(), s.read("released/postgres.sql")+"SET search_path = public;"+extendWindow)
		s.must(err)
		s.findReleasedWork(object{"store": url})
	})
}

func (s *server) findReleasedWork(top object) {
	s.release()
	s.serve(s.models(script{}, nil, "a"), top)
	byKey := func(key, path, body string) string {
		r := s.request(http.MethodPost, s.url+path, []byte(body), header{"Prefer": "respond-async", "Idempotency-Key": key}).wait()
		return gjson.Get(r.body, "job_id").Str
	}
	s.until("the store is open", func() bool { return s.get(jobsPath, nil).status == http.StatusOK })
	const chat, plain = "/v1/chat/completions", `{"messages":[],"model":"a"}`
	for _, key := range []string{"done", "queued"} {
		s.equal(key, s.ended(byKey(key, chat, plain), "done").Get("outputs.choices.0.message.content").Str, scripted.Text("a", 5))
	}
	s.ended(byKey("canceled", chat, plain), "canceled")

	text := strings.Repeat("0123456789", 300_000)
	large := byKey("large", "/v1/audio/speech", `{"input":"`+text+`","model":"a"}`)
	s.equal("the large result is whole", s.get(jobsPath+"/"+large+"/result", nil).body == "RIFF\x00\xff\r\n"+text, true)

	failed := gjson.Get(s.get(jobsPath+"?status=error", nil).body, "jobs.0")
	s.equal("the failure", failed.Get("error.status").Int(), int64(http.StatusBadRequest))
	s.refused(s.post(jobsPath+"/"+failed.Get("job_id").Str+"/retry", nil, nil), http.StatusConflict, reason.Conflict, "submit it again")

	batches, err := s.sdk().Batches.List(s.Context(), openai.BatchListParams{})
	s.must(err)
	s.equal("batches", len(batches.Data), 2)
	s.oneResultEach(&batches.Data[0], 4)
	s.oneResultEach(&batches.Data[1], 2)
	s.contains(s.get("/v1/files/"+batches.Data[0].InputFileID+"/content", nil).body, scripted.Held)
	s.equal("requests: one job and two lines were left", len(s.events().Of(scripted.Begin, "a")), 3)
}
