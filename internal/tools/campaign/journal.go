package campaign

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"drayman/internal/text/textfile"
)

const (
	maxJournal = 512 << 20
	maxLine    = 4 << 20
	// journalTime is Python's isoformat.
	journalTime = "2006-01-02T15:04:05.000000-07:00"
)

// line is one intent in a journal. The keys are in the order of their names, as journals have them.
type line struct {
	AgentVersion string  `json:"agentVersion"`
	BatchID      string  `json:"batchId"`
	CompletedAt  *string `json:"completedAt"`
	Fingerprint  string  `json:"configFingerprint"`
	ConfigSource string  `json:"configSource"`
	CreatedAt    string  `json:"createdAt"`
	// Own is what the format has no key for.
	Own          *own    `json:"drayman,omitempty"`
	Framework    string  `json:"framework"`
	InstanceID   string  `json:"instanceId"`
	IntentID     string  `json:"intentId"`
	LastModified string  `json:"lastModified,omitempty"`
	ModelAddress string  `json:"modelAddress,omitempty"`
	Reason       *string `json:"reason"`
	ReconciledAt string  `json:"reconciledAt,omitempty"`
	RepoID       string  `json:"repoId"`
	Vector       vector  `json:"safeConfigVector"`
	Status       Status  `json:"status"`
	StrategyID   string  `json:"strategyId"`
	TargetGPU    string  `json:"targetGpu"`
	TaskID       any     `json:"taskId"`
	TaskType     string  `json:"taskType"`
}

type vector struct {
	DType   string      `json:"dtype,omitempty"`
	GPUs    json.Number `json:"gpuNum"`
	Context json.Number `json:"maxModelLen,omitempty"`
}

type own struct {
	Version  int      `json:"version"`
	Source   string   `json:"source"`
	Revision string   `json:"revision"`
	Attempts int      `json:"attempts"`
	Verdict  *Verdict `json:"verdict,omitempty"`
}

// Imported is what came of reading a journal.
type Imported struct {
	Intents  int      `json:"intents"`
	Added    int      `json:"added"`
	Updated  int      `json:"updated"`
	Warnings []string `json:"warnings"`
}

// Import stores a journal's intents under a campaign's name: all of them, or none. It passes over text around
// them and a torn last line, and with skipBad over any line that is no intent.
func (s Store) Import(ctx context.Context, campaign, name string, r io.Reader, skipBad bool) (Imported, error) {
	result := Imported{Warnings: []string{}}
	data, err := journalText(name, r)
	if err != nil {
		return result, err
	}
	// The first pass finds every fault before the store is locked.
	result.Intents, result.Warnings, err = readJournal(ctx, name, data, skipBad, func(Intent) {})
	if err != nil {
		return result, err
	}
	result.Added, result.Updated, err = s.record(ctx, func(put func(Intent)) error {
		_, _, err := readJournal(ctx, name, data, skipBad, func(i Intent) { i.Campaign = campaign; put(i) })
		return err
	})
	return result, err
}

// journalText reads a journal. It avoids textfile.ReadFrom, which would refuse
// a last line that was cut off inside a character.
func journalText(name string, r io.Reader) ([]byte, error) {
	tooLarge := fmt.Errorf("%s is larger than 512 MiB: split it at a line, and import each part", name)
	if f, ok := r.(fs.File); ok {
		if info, err := f.Stat(); err == nil && info.Size() > maxJournal {
			return nil, tooLarge
		}
	}
	data, err := io.ReadAll(io.LimitReader(r, maxJournal+1))
	if err != nil {
		return nil, err
	} else if len(data) > maxJournal {
		return nil, tooLarge
	}
	data = textfile.Plain(data)
	if rest, ok := bytes.CutPrefix(bytes.TrimSpace(data), []byte("[")); ok && bytes.HasPrefix(bytes.TrimSpace(rest), []byte("{")) {
		return nil, fmt.Errorf("%s is one JSON list, and a journal has one object on each line: convert it with `jq -c '.[]'`", name)
	}
	return data, nil
}

func readJournal(ctx context.Context, name string, data []byte, skipBad bool, put func(Intent)) (intents int, warnings []string, _ error) {
	const maxWarnings = 20
	number, prose, warnings := 0, 0, []string{}
	tail := len(data) - bytes.LastIndexByte(data, '{')
	for rest := data; len(rest) > 0 && ctx.Err() == nil; {
		var text []byte
		text, rest, _ = bytes.Cut(rest, []byte("\n"))
		number++
		last := len(rest) < tail // no intent comes after this line
		text = bytes.Trim(text, " \t\x00\ufeff\u00a0")
		if len(text) == 0 {
			continue
		} else if text[0] != '{' && (intents == 0 || last && !bytes.Contains(text, []byte("{"))) {
			prose++
			continue
		}
		i, err := parseLine(text)
		if err == nil {
			intents++
			put(i)
			continue
		}
		if torn := errors.Is(err, io.ErrUnexpectedEOF) && last; !torn && !skipBad {
			return 0, nil, fmt.Errorf("%s:%d: %w; nothing was imported: mend the line, or pass over it with --skip-bad", name, number, err)
		} else if len(warnings) < maxWarnings {
			warnings = append(warnings, fmt.Sprintf("%s:%d: passed over: %v", name, number, err))
		}
	}
	if intents == 0 {
		return 0, nil, cmp.Or(ctx.Err(), fmt.Errorf("%s has no intents: a journal has one JSON object on each line, with intentId, repoId, targetGpu and status", name))
	}
	if prose > 0 {
		warnings = append(warnings, fmt.Sprintf("%s: lines of other text around the intents, passed over: %d", name, prose))
	}
	return intents, warnings, ctx.Err()
}

func decodeLine(text []byte) (l line, err error) {
	if len(text) > maxLine {
		return l, errors.New("the line is longer than 4 MiB")
	}
	d := json.NewDecoder(bytes.NewReader(text))
	d.UseNumber()
	err = d.Decode(&l)
	switch wrong, mistyped := errors.AsType[*json.UnmarshalTypeError](err); {
	case errors.Is(err, io.ErrUnexpectedEOF):
		return l, fmt.Errorf("the line is cut short (%w); a journal has each intent on one line", err)
	case mistyped && wrong.Field != "":
		return l, fmt.Errorf("%s cannot be a JSON %s", wrong.Field, wrong.Value)
	case mistyped:
		return l, fmt.Errorf("the line is not one JSON object, but a JSON %s", wrong.Value)
	case err != nil:
		return l, fmt.Errorf("the line is not one JSON object: %w", err)
	case d.InputOffset() < int64(len(text)):
		return l, fmt.Errorf("the line is not one JSON object: %.20q follows its end", text[d.InputOffset():])
	case !utf8.Valid(text):
		return l, textfile.ErrEncoding
	case l.Own != nil && l.Own.Version != 1:
		return l, fmt.Errorf("it has version %d of drayman's own fields, which takes a newer drayman", l.Own.Version)
	}
	for _, field := range [][2]string{{"intentId", l.IntentID}, {"repoId", l.RepoID}, {"targetGpu", l.TargetGPU}, {"status", string(l.Status)}, {"createdAt", l.CreatedAt}} {
		if strings.TrimSpace(field[1]) == "" {
			return l, fmt.Errorf("%s is missing", field[0])
		}
	}
	return l, nil
}

func parseLine(text []byte) (Intent, error) {
	l, err := decodeLine(text)
	if err != nil {
		return Intent{}, err
	}
	when := func(key, value string) time.Time {
		t, bad := parseTime(value)
		if bad != nil && err == nil {
			err = fmt.Errorf("%s is %.40q, which is not a time such as 2026-10-18T19:19:30+00:00", key, value)
		}
		return t
	}
	i := Intent{
		ID: l.IntentID, Model: strings.TrimSpace(l.RepoID), Card: strings.TrimSpace(l.TargetGPU), Framework: l.Framework, Attempts: 1,
		Status: Status(strings.ToLower(strings.TrimSpace(string(l.Status)))), Reason: *cmp.Or(l.Reason, new("")), Created: when("createdAt", l.CreatedAt),
		Detail: Detail{
			Modified: when("lastModified", l.LastModified), TaskType: l.TaskType, Strategy: l.StrategyID,
			GPUs: whole(l.Vector.GPUs), Context: whole(l.Vector.Context), DType: l.Vector.DType, Journal: text,
		},
	}
	i.Updated = when("reconciledAt or completedAt", cmp.Or(l.ReconciledAt, *cmp.Or(l.CompletedAt, new("")), l.CreatedAt))
	i.repo = strings.ToLower(i.Model)
	switch l.TaskID.(type) {
	case nil:
	case string, json.Number:
		i.Task = fmt.Sprint(l.TaskID)
	default:
		err = errors.New("taskId must be a string, a number or null")
	}
	if o := l.Own; o != nil {
		i.Source, i.Revision, i.Attempts, i.Verdict = o.Source, o.Revision, max(o.Attempts, 0), o.Verdict
		i.Model, i.repo = modelName(i.source()), repoKey(i.source())
	}
	return i, err
}

// whole converts 1, 1.0 or "1" to an int.
func whole(n json.Number) int {
	f, _ := n.Float64()
	return int(f)
}

// parseTime parses an ISO 8601 time. One without a zone is in UTC.
func parseTime(text string) (t time.Time, err error) {
	if text == "" {
		return time.Time{}, nil
	}
	text = strings.Replace(text, " ", "T", 1)
	for _, zone := range []string{"Z07:00", "Z0700", ""} {
		t, err = time.Parse("2006-01-02T15:04:05"+zone, text)
		if err == nil {
			break
		}
	}
	return t.UTC(), err
}

// Export writes a campaign's intents, or all, as a journal. Imported ones keep every field that they came with.
func (s Store) Export(ctx context.Context, campaign, version string, w io.Writer) error {
	out := bufio.NewWriter(w)
	err := s.Each(ctx, campaign, func(i Intent) error {
		text := []byte(i.Journal)
		if text == nil {
			text = []byte(encode(new(i.line(version))))
		}
		_, err := fmt.Fprintf(out, "%s\n", text)
		return err
	})
	return cmp.Or(err, out.Flush())
}

func (i Intent) line(version string) line {
	src := i.source()
	l := line{
		AgentVersion: "drayman/" + version, BatchID: i.edition, Fingerprint: i.config, ConfigSource: "campaign_file",
		CreatedAt: i.Created.Format(journalTime), Own: &own{1, i.Source, i.Revision, i.Attempts, i.Verdict},
		Framework: i.Framework, InstanceID: i.Campaign, IntentID: i.ID, ModelAddress: Address(src), RepoID: cmp.Or(src.Repo, src.Path),
		Vector: vector{i.DType, json.Number(strconv.Itoa(i.GPUs)), json.Number(strconv.Itoa(i.Context))}, Status: i.Status, StrategyID: i.Strategy, TargetGPU: i.Card, TaskType: i.TaskType,
	}
	if i.Status != Queued && i.Status != Sending {
		l.CompletedAt = new(i.Updated.Format(journalTime))
	}
	if !i.Modified.IsZero() {
		l.LastModified = i.Modified.UTC().Format(journalTime)
	}
	if i.Reason != "" {
		l.Reason = &i.Reason
	}
	if i.Task != "" {
		l.TaskID = i.Task
	}
	return l
}
