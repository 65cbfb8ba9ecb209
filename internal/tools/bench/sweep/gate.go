package sweep

import (
	"fmt"
	"math"
	"strings"

	"drayman/internal/tools/bench"
)

// The outcomes of a gate.
const (
	Pass        = "pass"
	Fail        = "fail"
	NoBaseline  = "no baseline"
	NotMeasured = "not measured"
)

// decodeGates are the decode levels that the protocol compares with a baseline.
var decodeGates = []string{"decode_C1", "decode_C4"}

// Gate is a figure compared with its baseline. Without a baseline, drayman
// leaves Pass null, while other programs write true.
type Gate struct {
	Value     float64  `json:"value"`
	BestKnown *float64 `json:"best_known"`
	Pass      *bool    `json:"pass"`

	Verdict     string `json:"verdict,omitempty"`
	WithinNoise *bool  `json:"within_noise,omitempty"`
	Note        string `json:"note,omitempty"` // on the baseline
}

func judge(measured Summary, base baseline, threshold float64) Gate {
	g := Gate{Value: round(measured.Median, 2), Verdict: NoBaseline, Note: base.note}
	if base.value == 0 {
		return g
	}
	g.BestKnown, g.Pass = &base.value, new(measured.Median >= threshold)
	g.Verdict = Fail
	if *g.Pass {
		g.Verdict = Pass
	}
	g.WithinNoise = new(withinNoise(measured.Median-base.value, measured.All, base.all))
	return g
}

func withinNoise(difference float64, a, b []float64) bool {
	return math.Abs(difference) <= bench.Noise(a, b)
}

// Verdict is a gate's outcome in one form, whichever program wrote the result.
type Verdict struct {
	Metric      string  `json:"metric"`
	Outcome     string  `json:"outcome"`
	Value       float64 `json:"value,omitempty"`
	Baseline    float64 `json:"best_known,omitempty"`
	Threshold   float64 `json:"threshold,omitempty"`
	WithinNoise bool    `json:"within_noise,omitempty"`
	Note        string  `json:"note,omitempty"`
}

// Verdicts returns one verdict for each gate, and one for each baseline that
// was not measured.
func (r *Result) Verdicts() []Verdict {
	all, loadOnly := Keyed[Verdict]{}, len(r.Loads) > 0 && len(r.Gates) == 0
	for key, best := range r.baselines() {
		if _, stoodIn := value(r.Drayman).Earlier[key]; !loadOnly && !stoodIn {
			all[key] = Verdict{Metric: key, Outcome: NotMeasured, Baseline: best}
		}
	}
	for key, g := range r.Gates {
		v := Verdict{Metric: key, Outcome: NoBaseline, Value: g.Value, Baseline: value(g.BestKnown), Note: g.Note}
		if v.Baseline > 0 {
			v.Outcome, v.Threshold = Fail, round(r.threshold(key, v.Baseline), 2)
			if value(g.Pass) || g.Pass == nil && g.Value >= v.Threshold {
				v.Outcome = Pass
			}
			v.WithinNoise = value(g.WithinNoise)
			if g.Verdict == "" {
				v.WithinNoise, v.Note = withinNoise(g.Value-v.Baseline, r.metric(key).All, nil), unrecorded
			}
		}
		all[key] = v
	}
	verdicts := []Verdict{}
	for _, key := range all.Keys() {
		verdicts = append(verdicts, all[key])
	}
	return verdicts
}

// Outcome is the verdict on the whole result, with its reason. It is Fail for a run that failed, and else that of the gates.
func (r *Result) Outcome() (outcome, why string) {
	by := map[string][]string{}
	certain := false // a failure that noise does not explain
	for _, v := range r.Verdicts() {
		by[v.Outcome] = append(by[v.Outcome], v.Metric)
		certain = certain || v.Outcome == Fail && !v.WithinNoise
	}
	doubt := ""
	if !certain && len(by[Fail]) > 0 {
		doubt = " The shortfall is within the noise: more repetitions would tell."
	}
	failed, passed, open := by[Fail], len(by[Pass]), len(by[NoBaseline])
	switch {
	case r.Status == Failed:
		return Fail, strings.TrimSuffix("The run failed: "+r.Error, ": ") + "."
	case len(failed) > 0 && r.accepted():
		return Pass, fmt.Sprintf("Accepted, although it is slower at %s. Later runs are held to this one.", strings.Join(failed, ", "))
	case len(failed) > 0 && r.Complete():
		return Fail, fmt.Sprintf("Failed at %s, although the status is %s.", strings.Join(failed, ", "), r.Status) + doubt
	case len(failed) > 0 || r.StoppedAtGate():
		return Fail, strings.TrimSuffix("Failed at "+strings.Join(failed, ", "), " at ") + "." + doubt
	case r.Status == Running:
		return NotMeasured, "Unfinished: the run is going on, or it was stopped."
	case len(r.Gates) == 0 && len(r.Loads) > 0:
		sent, good := 0, 0
		for _, load := range r.Loads {
			sent, good = sent+load.Requests, good+load.Good
		}
		return NotMeasured, fmt.Sprintf("%d of %d requests were answered within the limits. A load has no gate.", good, sent)
	case len(r.Gates) == 0:
		return NotMeasured, "Nothing here has a gate."
	case passed == 0 && r.Drayman != nil:
		return NoBaseline, "No baseline, so nothing passed or failed. The next run is held to this one."
	case passed == 0:
		return NoBaseline, "No baseline, so nothing passed or failed. A run with --update-best sets one."
	case r.PrefillAborted != "":
		return Pass, fmt.Sprintf("Passed %d of %d gates, but prefill fell below --min-prefill, and has no gate from there on.", passed, passed+open)
	case open > 0:
		return Pass, fmt.Sprintf("Passed %d of %d gates; the rest have no baseline.", passed, passed+open)
	}
	return Pass, "Passed every gate."
}
