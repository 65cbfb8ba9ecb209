package sweep

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"drayman/internal/text/textfile"
	"drayman/internal/tools/bench"
)

const maxResult = 128 << 20

// Several programs write the protocol's name, and some add words of their own.
var knownProtocol = regexp.MustCompile(`^` + regexp.QuoteMeta(Protocol) + `\b`)

// Read reads a result file, of drayman's or of another program's, and refuses one that contradicts itself.
func Read(path string) (*Result, error) {
	text, err := textfile.Read(path, maxResult)
	if err != nil {
		return nil, err
	}
	return parse(path, text)
}

func parse(name string, text []byte) (*Result, error) {
	text = textfile.UntitledJSON(text)
	if err := textfile.DecodeJSON(name, text, new(json.RawMessage)); err != nil {
		return nil, err
	}
	c := checker{name, text}
	doc := gjson.ParseBytes(text)
	switch protocol := member(doc, "protocol"); {
	case protocol.Exists() && !knownProtocol.MatchString(protocol.Str):
		return nil, c.fault("protocol", "drayman reads %q, not %.60s", Protocol, protocol.Raw)
	case !protocol.Exists() && (!member(doc, "prefill").IsObject() || !member(doc, "status").Exists()):
		return nil, c.fault("", "this is not the result of a sweep: it has no `protocol`; name a file that `bench run --out` wrote")
	case doc.Get("drayman.version").Int() > version:
		return nil, c.fault("drayman.version", "this drayman reads results up to version %d; upgrade it", version)
	}
	r := &Result{}
	if err := textfile.DecodeJSON(name, text, r); err != nil {
		return nil, err
	}
	return r, c.result(r)
}

// member finds a key in any case, as the decoder does.
func member(object gjson.Result, name string) gjson.Result {
	for key, value := range object.ForEach {
		if strings.EqualFold(key.Str, name) {
			return value
		}
	}
	return gjson.Result{}
}

type checker struct {
	name string
	text []byte
}

func (c checker) fault(field, format string, args ...any) error {
	return textfile.FieldError(c.name, c.text, field, format, args...)
}

const edited = "; the file was edited, so restore it or run the sweep again"

func (c checker) result(r *Result) (err error) {
	switch {
	case !slices.Contains([]string{Running, Failed, PrefillOnlyDone, Done}, r.Status) && !r.StoppedAtGate():
		return c.fault("status", "%.40q is none of RUNNING, EARLY_EXIT, FAILED, PREFILL_ONLY_DONE and DONE", r.Status)
	case r.Tolerance() < 0 || r.Tolerance() > 1:
		return c.fault("tol", "it must be from 0 to 1, not %v", r.Tolerance())
	case r.Prefill == nil && r.Decode == nil:
		return c.fault("prefill", "it is missing, and so is `decode`"+edited)
	}
	for _, size := range r.Prefill.Keys() {
		if n, bad := strconv.Atoi(size); bad != nil || n < 1 {
			err = cmp.Or(err, c.fault("prefill."+size, "a key here is a number of tokens"))
		} else if cell := r.Prefill[size]; cell.Skipped == "" {
			err = cmp.Or(err, c.summary("prefill."+size, cell.Summary))
		}
	}
	for _, level := range r.Decode.Keys() {
		cell := r.Decode[level]
		err = cmp.Or(err, c.summary("decode."+level+".aggregate", cell.Aggregate))
		if cell.PerStream.N > 0 {
			err = cmp.Or(err, c.summary("decode."+level+".per_stream_mean", cell.PerStream))
		}
	}
	for _, key := range r.Gates.Keys() {
		err = cmp.Or(err, c.gate(r, key))
	}
	for _, key := range Keyed[float64](r.baselines()).Keys() {
		err = cmp.Or(err, c.baseline(r, key))
	}
	for i, load := range r.Loads {
		if again := Summarize(load.Samples, load.Limits); len(load.Samples) > 0 && !sameFigures(again, load.Figures) {
			err = cmp.Or(err, c.fault(fmt.Sprintf("open_loop[%d]", i), "its figures are not those of its samples"+edited))
		}
	}
	return err
}

func sameFigures(a, b Figures) bool {
	each := func(f Figures) []float64 {
		return []float64{float64(f.Requests), float64(f.Failed), float64(f.Good), f.Goodput, f.OutputRate,
			f.TTFT.P50, f.TTFT.P95, f.TTFT.P99, f.PerToken.P50, f.PerToken.P95, f.PerToken.P99, f.EndToEnd.P50, f.EndToEnd.P95, f.EndToEnd.P99}
	}
	return slices.EqualFunc(each(a), each(b), near)
}

// near allows for the rounding of any writer.
func near(a, b float64) bool { return math.Abs(a-b) <= 0.101+1e-4*math.Abs(b) }

func (c checker) summary(field string, s Summary) error {
	if s.Median <= 0 {
		return c.fault(field+".median", "it must be a rate above zero")
	}
	if len(s.All) == 0 {
		return nil
	}
	if s.N != 0 && s.N != len(s.All) {
		return c.fault(field+".n", "it is %d, but `all` has %d values"+edited, s.N, len(s.All))
	}
	for _, part := range []struct {
		name       string
		given, due float64
	}{{"median", s.Median, bench.Median(s.All)}, {"min", s.Min, slices.Min(s.All)}, {"max", s.Max, slices.Max(s.All)}} {
		if part.given != 0 && !near(part.given, part.due) {
			return c.fault(field+"."+part.name, "it is %v, but the values in `all` give %v"+edited, part.given, part.due)
		}
	}
	return nil
}

func (c checker) gate(r *Result, key string) error {
	g, field := r.Gates[key], "gates."+key
	if measured := r.metric(key).Median; measured > 0 && !near(g.Value, measured) {
		return c.fault(field+".value", "it is %v, but the measured median is %v"+edited, g.Value, measured)
	}
	if g.BestKnown == nil {
		return nil
	}
	threshold := r.threshold(key, *g.BestKnown)
	if g.Pass != nil && *g.Pass != (g.Value >= threshold) && math.Abs(g.Value-threshold) > 0.01 {
		return c.fault(field+".pass", "it is %v, but the value is %v and the threshold %.1f"+edited, *g.Pass, g.Value, threshold)
	}
	return nil
}

// baseline detects a gate that was removed from the file, or whose baseline was
// changed.
func (c checker) baseline(r *Result, key string) error {
	best := r.baselines()[key]
	g, present := r.Gates[key]
	due := r.Complete() && r.metric(key).Median > 0 && (slices.Contains(decodeGates, key) || strings.HasPrefix(key, "prefill_") && r.PrefillAborted == "")
	switch {
	case present && !near(value(g.BestKnown), best):
		return c.fault("gates."+key+".best_known", "it is not %v, the baseline that the run began with"+edited, best)
	case !present && due && r.metric(key).Median < r.threshold(key, best):
		return c.fault("gates", "%s is missing, although it was measured and falls short of its baseline"+edited, key)
	}
	return nil
}
