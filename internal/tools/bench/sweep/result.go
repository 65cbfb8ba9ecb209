package sweep

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"drayman/internal/tools/bench"
)

// Protocol names the result file's format, which other programs write too.
const Protocol = "bench/sweep.py v1"

// version is the version of drayman's additions to the format.
const version = 1

// timeFormat has no colon in its offset.
const timeFormat = "2006-01-02T15:04:05-0700"

// The statuses. A finished run may still have failed a gate.
const (
	Running         = "RUNNING"
	EarlyExit       = "EARLY_EXIT" // what follows says where
	Failed          = "FAILED"
	PrefillOnlyDone = "PREFILL_ONLY_DONE"
	Done            = "DONE"
)

// Result is the result file. Rates are tokens a second.
type Result struct {
	Card            string          `json:"card"`
	Config          string          `json:"config"`
	Started         string          `json:"started"`
	Context         int             `json:"ctx_len"`
	Protocol        string          `json:"protocol"`
	API             string          `json:"api"`
	ServedModel     json.RawMessage `json:"served_model"`
	Template        string          `json:"template"`
	Tol             *float64        `json:"tol"`
	BestKnownBefore map[string]any  `json:"best_known_before"`
	ServerArgs      map[string]any  `json:"server_args"`

	Prefill Keyed[Prefill] `json:"prefill"` // by size
	Decode  Keyed[Decode]  `json:"decode"`  // by level, such as C4
	Loads   []Load         `json:"open_loop,omitempty"`

	Status         string          `json:"status"`
	Error          string          `json:"error,omitempty"`
	Seed           int64           `json:"prompt_seed"`
	Prompts        []PromptReceipt `json:"prefill_prompt_receipts"`
	CacheHits      []PromptReceipt `json:"prefill_cache_hits,omitempty"` // not counted
	PrefillAborted string          `json:"prefill_aborted,omitempty"`
	FailedRounds   []FailedRound   `json:"failed_decode_rounds,omitempty"`
	Gates          Keyed[Gate]     `json:"gates,omitempty"`
	Finished       string          `json:"finished,omitempty"`

	Drayman *Provenance `json:"drayman,omitempty"`
}

// Provenance says what was measured, and how.
type Provenance struct {
	Version int    `json:"version"`
	ID      string `json:"id"`
	Origin
	// Baselines are those of this model and hardware. The card's figures may be another's.
	Baselines map[string]float64 `json:"baselines"`
	// Earlier has those of the baselines that come from earlier results, and EarlierTol their usual tolerance.
	Earlier    map[string]Earlier `json:"earlier,omitempty"`
	EarlierTol float64            `json:"earlier_tol,omitempty"`
	Since      *Since             `json:"since,omitempty"`

	Fitted   Fitted          `json:"fitted,omitzero"`
	Settings map[string]any  `json:"settings,omitempty"` // as the server tells them
	Options  Options         `json:"options"`
	Notes    []string        `json:"notes,omitempty"`
	Receipt  json.RawMessage `json:"receipt,omitempty"`
}

// Origin is the launch that gave a figure.
type Origin struct {
	Model      string `json:"model"`
	WeightsID  string `json:"weights_id,omitempty"`
	HardwareID string `json:"hardware_id,omitempty"`
	Engine     string `json:"engine"`
	// Fingerprint is set for a launch that drayman started. Arguments is a hash
	// of the settings that the server reports.
	Fingerprint string `json:"fingerprint,omitempty"`
	Arguments   string `json:"arguments,omitempty"`
	Answer      int    `json:"output_tokens,omitempty"`
	Config      string `json:"config,omitempty"`
}

// AnswerLength says how long answers were to be.
func (o Origin) AnswerLength() string {
	if o.Answer == 0 {
		return "the model's own"
	}
	return fmt.Sprint(o.Answer, " tokens")
}

// same reports whether both are one model on one hardware, so that one may be the other's baseline.
func (o Origin) same(other Origin) bool {
	return cmp.Or(o.WeightsID, o.Model) == cmp.Or(other.WeightsID, other.Model) && o.HardwareID == other.HardwareID
}

// Summary is the repetitions of one figure, in the order of their running.
type Summary struct {
	Median float64   `json:"median,omitempty"`
	Min    float64   `json:"min,omitempty"`
	Max    float64   `json:"max,omitempty"`
	N      int       `json:"n,omitempty"`
	All    []float64 `json:"all,omitempty"`
}

func summaryOf(all []float64) Summary {
	if len(all) == 0 {
		return Summary{}
	}
	return Summary{bench.Median(all), slices.Min(all), slices.Max(all), len(all), all}
}

// Prefill is one prompt size.
type Prefill struct {
	Summary
	Skipped string `json:"skipped,omitempty"`
	// What the server said of each repetition.
	PromptTokens []int     `json:"prompt_tokens,omitempty"`
	CachedTokens []*int    `json:"cached_tokens,omitempty"`
	ServerRate   []float64 `json:"server_prompt_per_second,omitempty"`
}

// PromptReceipt lets a prompt be checked against another run's.
type PromptReceipt struct {
	Tokens int     `json:"tokens"`
	Rep    int     `json:"rep"`
	SHA256 string  `json:"prompt_sha256"`
	TTFT   float64 `json:"ttft_s"`
	Cached int     `json:"cached_tokens,omitempty"`
	// Seed is set for a prompt that replaced one that was cached.
	Seed int64 `json:"seed,omitempty"`
}

// Decode is one level of concurrency.
type Decode struct {
	Aggregate Summary `json:"aggregate"`
	PerStream Summary `json:"per_stream_mean,omitzero"`
	Rounds    []Round `json:"rounds"`
}

// Round is streams that began together.
type Round struct {
	Aggregate     float64  `json:"aggregate"`
	PerStreamMean float64  `json:"per_stream_mean"`
	PerStreamMin  float64  `json:"per_stream_min"`
	Tokens        int      `json:"tokens"`
	Finish        []string `json:"finish"`
	TTFTMax       float64  `json:"ttft_max"`
	Serial        bool     `json:"serial,omitempty"` // no two streams overlapped
	Streams       []Stream `json:"streams"`
}

// Stream is one answer. Its times are seconds on a monotonic clock.
type Stream struct {
	T0           float64 `json:"t0"`
	First        float64 `json:"first"`
	Last         float64 `json:"last"`
	Tokens       int     `json:"tokens"`
	Finish       string  `json:"finish"`
	Response     string  `json:"response"`
	PromptTokens int     `json:"prompt_tokens"`
	SHA256       string  `json:"prompt_sha256"`
	Delivered    int     `json:"delivered_timestamps"`
	ServerRate   float64 `json:"server_per_second,omitempty"`
}

// FailedRound holds a Stream or a badStream for each of its streams.
type FailedRound struct {
	Concurrency int   `json:"concurrency"`
	Round       int   `json:"round"`
	Streams     []any `json:"streams"`
}

type badStream struct {
	Error   string `json:"error"`
	Type    string `json:"error_type"`
	Stream  int    `json:"stream"`
	Receipt object `json:"receipt"`
}

// Load is one open-loop run.
type Load struct {
	Name     string  `json:"name"`
	Rate     float64 `json:"offered_per_s"`
	Arrivals string  `json:"arrivals"`
	Input    int     `json:"input_tokens,omitempty"`
	Output   int     `json:"output_tokens,omitempty"`
	Limits   Limits  `json:"limits,omitzero"`
	// Lag is the most that a request was sent late.
	Lag float64 `json:"send_lag_max_ms"`
	Figures
}

// Keyed is a JSON object whose keys are kept in the order of their numbers.
type Keyed[T any] map[string]T

var numbered = regexp.MustCompile(`^(\D*)(\d*)(.*)$`)

// Keys puts prefill before decode, and the long context last.
func (k Keyed[T]) Keys() []string {
	return slices.SortedFunc(maps.Keys(k), func(a, b string) int {
		x, y := numbered.FindStringSubmatch(a), numbered.FindStringSubmatch(b)
		if x == nil || y == nil {
			return cmp.Compare(a, b)
		}
		return cmp.Or(cmp.Compare(y[1], x[1]), cmp.Compare(x[3], y[3]), cmp.Compare(len(x[2]), len(y[2])), cmp.Compare(x[2], y[2]))
	})
}

// MarshalJSON writes the keys in their order.
func (k Keyed[T]) MarshalJSON() ([]byte, error) {
	var members [][]byte
	for _, key := range k.Keys() {
		member, err := encode(map[string]T{key: k[key]})
		if err != nil {
			return nil, err
		}
		members = append(members, member[1:len(member)-len("}\n")])
	}
	return fmt.Appendf(nil, "{%s}", bytes.Join(members, []byte(","))), nil
}

// Streams is the concurrency of a key of Decode, or zero for the long context.
func Streams(level string) int {
	n, _ := strconv.Atoi(strings.TrimPrefix(level, "C"))
	return n
}

// Model names what was measured, or is empty.
func (r *Result) Model() string {
	if r.Drayman != nil {
		return r.Drayman.Model
	}
	entry := gjson.ParseBytes(r.ServedModel)
	return cmp.Or(entry.Get("id").Str, entry.Str)
}

// Engine names the server, as exactly as the result knows it.
func (r *Result) Engine() string { return cmp.Or(value(r.Drayman).Engine, r.API) }

// Tolerance is the share by which a figure may fall short of its baseline.
func (r *Result) Tolerance() float64 { return *cmp.Or(r.Tol, new(0.05)) }

// threshold is the least figure that passes a gate with this baseline.
func (r *Result) threshold(key string, baseline float64) float64 {
	if earlier, ok := value(r.Drayman).Earlier[key]; ok {
		return earlier.threshold(baseline, r.metric(key).All)
	}
	return (1 - r.Tolerance()) * baseline
}

// accepted reports whether later runs are to be compared with this one, even if
// it failed a gate.
func (r *Result) accepted() bool { return r.Complete() && value(r.Drayman).Options.Accept }

// Complete reports whether the run went to its end.
func (r *Result) Complete() bool { return r.Status == Done || r.Status == PrefillOnlyDone }

// StoppedAtGate reports whether a failed gate ended the run.
func (r *Result) StoppedAtGate() bool { return strings.HasPrefix(r.Status, EarlyExit) }

// baselines returns the baselines that the run began with.
func (r *Result) baselines() map[string]float64 {
	if own := value(r.Drayman).Baselines; own != nil {
		return own
	}
	all := map[string]float64{}
	for key, best := range r.BestKnownBefore {
		if best, _ := best.(float64); best > 0 && gated.MatchString(key) {
			all[key] = best
		}
	}
	return all
}

// metric returns the figure that a gate's key names.
func (r *Result) metric(key string) Summary {
	if size, ok := strings.CutPrefix(key, "prefill_"); ok {
		return r.Prefill[size].Summary
	}
	return r.Decode[strings.TrimPrefix(key, "decode_")].Aggregate
}

func encode(v any) ([]byte, error) {
	var data bytes.Buffer
	out := json.NewEncoder(&data)
	out.SetIndent("", " ")
	out.SetEscapeHTML(false) // scripts search the file for "> context"
	err := out.Encode(v)
	return data.Bytes(), err
}
