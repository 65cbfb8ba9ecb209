package batch

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"drayman/internal/api"
	"drayman/internal/api/jobs"
	"drayman/internal/config"
	"drayman/internal/core/reason"
	"drayman/internal/serve/job"
	"drayman/internal/store"
	"drayman/internal/text/size"
)

const (
	maxLines    = 50_000
	maxCustomID = 512
	maxProblems = 100
)

type problems struct {
	Object string    `json:"object"`
	Data   []problem `json:"data"`
}

type problem struct {
	Code    string `json:"code"`
	Message string `json:"message"`
	Line    int    `json:"line,omitempty"`
}

// line is one request of an input file.
type line struct {
	CustomID json.RawMessage `json:"custom_id"`
	Method   string
	URL      string
	Body     json.RawMessage

	number  int
	problem *problem
}

// note holds what a job stores of a line besides its request.
type note struct {
	CustomID json.RawMessage `json:"custom_id"`
	Header   http.Header     `json:"header,omitempty"` // the same field as in the note of an ordinary job
}

// scan calls visit for each non-blank line of the batch's input file, until
// visit returns false.
func (s *Service) scan(ctx context.Context, b batch, longest int64, visit func(line) bool) error {
	f, err := s.storage.open(ctx, b.InputFile)
	if err != nil {
		return err
	}
	defer f.Close()
	// Windows tools write a byte order mark, or UTF-16.
	lines := bufio.NewScanner(transform.NewReader(f, unicode.BOMOverride(transform.Nop)))
	lines.Buffer(nil, int(longest))
	lines.Split(splitLines())
	number := 0
	// After a failed read the scanner hands out what it has, which may be half a line.
	for ctx.Err() == nil && lines.Scan() && lines.Err() == nil {
		number++
		if len(bytes.TrimSpace(lines.Bytes())) > 0 && !visit(parseLine(b, number, lines.Bytes())) {
			return nil
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		visit(line{problem: &problem{"body_too_large", fmt.Sprintf("the line is longer than %s; send less, or raise `max_body`", size.Format(longest)), number + 1}})
		return nil
	}
	return cmp.Or(ctx.Err(), lines.Err())
}

// splitLines ends a line at LF, CR LF or a lone CR. It looks at each byte once, however long the line.
func splitLines() bufio.SplitFunc {
	seen := 0
	return func(data []byte, atEOF bool) (int, []byte, error) {
		end := len(data)
		if i := bytes.IndexAny(data[seen:], "\r\n"); i >= 0 {
			end = seen + i
		}
		seen = end
		if len(data) == 0 || !atEOF && (end == len(data) || string(data[end:]) == "\r") {
			return 0, nil, nil
		}
		seen = 0
		if bytes.HasPrefix(data[end:], []byte("\r\n")) {
			return end + 2, data[:end], nil
		}
		return min(end+1, len(data)), data[:end], nil
	}
}

func parseLine(b batch, number int, text []byte) (l line) {
	err := api.Decode(text, &l)
	l.number = number
	wrong := func(code, format string, args ...any) {
		l.problem = &problem{code, fmt.Sprintf(format, args...), number}
	}
	switch id := l.CustomID; {
	case !utf8.Valid(text):
		wrong("invalid_json_line", "the line is not UTF-8; save the file in that encoding")
	case err != nil:
		wrong("invalid_json_line", "%v; write one JSON object on each line", err)
	case len(id) == 0 || len(id) > maxCustomID || string(id) == `""` || !strings.ContainsRune(`"-0123456789`, rune(id[0])):
		wrong("missing_required_parameter", `the line needs a "custom_id": a string of 1 to %d bytes`, maxCustomID)
	case l.Method != "" && !strings.EqualFold(l.Method, "POST"):
		wrong("invalid_method", `"method" is %.20q, and must be POST`, l.Method)
	case l.URL != "" && strings.Trim(l.URL, "/") != strings.Trim(b.Endpoint, "/"):
		wrong("mismatched_endpoint", `"url" is %.100q, but the batch's endpoint is %s; make a batch for each route`, l.URL, b.Endpoint)
	case len(l.Body) == 0:
		wrong("missing_required_parameter", `the line needs a "body" with the request`)
	}
	return l
}

// spec builds the job for a line. It returns a spec even with an error.
func (l line) spec(cfg *config.Config, b batch) (job.Spec, error) {
	ask, err := api.Call{Path: b.Endpoint, Body: l.Body, Class: b.class, Key: b.owner, Async: true}.Ask(cfg)
	if err != nil {
		// The configuration may have changed since the file was validated.
		// storeLines stores this job only after the batch's window has ended, so
		// that the line is reported as expired.
		ask.Key, ask.Class = b.owner, config.Batch
	}
	return job.Spec{
		Kind: jobs.Kind, Route: b.Endpoint, Group: b.ID, Note: encode(note{l.CustomID, b.trace}), Ask: ask, Input: l.Body,
		Reads: jobs.Reads(cfg, b.Endpoint, l.Body),
		Once:  b.ID + "\n" + strconv.Itoa(l.number), Expires: time.Unix(b.ExpiresAt, 0), // Once has a newline, so no client's Idempotency-Key can equal it
	}, err
}

// admissible returns the error that a line would get if it were submitted as a
// job on its own, leaving aside how full the queue is.
func (s *Service) admissible(l line, cfg *config.Config, b batch) error {
	spec, err := l.spec(cfg, b)
	if err != nil {
		return err
	}
	_, err = s.Queue.Forecast(spec.Ask)
	if err != nil && reason.Of(err, reason.Internal).Code != reason.ShuttingDown {
		return err
	}
	return nil
}

// check validates the input file. It returns the number of requests, and up to
// maxProblems problems.
func (s *Service) check(ctx context.Context, b batch) (total int, found []problem, err error) {
	cfg, seen := s.Config(), map[[sha256.Size]byte]int{}
	err = s.scan(ctx, b, cfg.MaxBody, func(l line) bool {
		total++
		if total > maxLines {
			found = append(found, problem{"too_many_tasks", fmt.Sprintf("the file has more than %d requests; split it", maxLines), l.number})
			return false
		}
		var name any
		_ = json.Unmarshal(l.CustomID, &name) // decoded, so that escapes do not hide a duplicate; parseLine has checked it
		id := sha256.Sum256(fmt.Append(nil, name))
		if l.problem != nil {
			found = append(found, *l.problem)
		} else if first, taken := seen[id]; taken {
			found = append(found, problem{"duplicate_custom_id", fmt.Sprintf(`line %d has the same "custom_id"; give each line its own`, first), l.number})
		} else if err := s.admissible(l, cfg, b); err != nil {
			why := api.Explain(err).Reason
			found = append(found, problem{string(why.Code), why.Message, l.number})
		}
		seen[id] = l.number
		return len(found) < maxProblems
	})
	if !store.Down(err) && (errors.Is(err, os.ErrNotExist) || errors.Is(err, io.ErrUnexpectedEOF)) {
		return 0, []problem{{Code: "invalid_file", Message: "the input file cannot be read; upload it again"}}, nil
	}
	if total == 0 {
		found = append(found, problem{Code: "empty_file", Message: "the input file has no requests; write one JSON object on each line"})
	}
	return total, found, err
}
