package web

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"drayman/internal/core/reason"
	"drayman/internal/tools/bench/show"
	"drayman/internal/tools/bench/sweep"
	"drayman/internal/tools/report"
)

// shownRuns bounds the results that one page reads.
const shownRuns = 50

// history is the latest runs of one model, with a chart for each gate.
type history struct {
	choice
	Runs   []run `json:"runs"` // the latest first
	Stored int   `json:"stored"`
}

type run struct {
	sweep.Entry
	Number  int    `json:"number"` // as in the charts
	Outcome string `json:"outcome"`
	Why     string `json:"why"`

	gates []sweep.Verdict
}

func (o Options) benchHistory(ctx context.Context, model string) (history, error) {
	results, h := sweep.Store{DB: o.DB}, history{Runs: []run{}}
	entries, err := results.List(ctx)
	if err != nil {
		return h, err
	}
	var models []string
	for _, e := range entries {
		if !slices.Contains(models, e.Model) {
			models = append(models, e.Model)
		}
	}
	h.choice, err = choose(models, model, "stored result of")
	if err != nil || len(models) == 0 {
		return h, err
	}
	entries = slices.DeleteFunc(entries, func(e sweep.Entry) bool { return e.Model != h.Chosen })
	h.Stored = len(entries)
	for i, e := range entries[:min(len(entries), shownRuns)] {
		r := run{Entry: e, Number: len(entries) - i}
		if result, err := results.Find(ctx, e.ID, 0); err != nil { // one bad result does not hide the others
			r.Outcome, r.Why = "unreadable", err.Error()
		} else {
			r.gates = result.Verdicts()
			r.Outcome, r.Why = result.Outcome()
		}
		h.Runs = append(h.Runs, r)
	}
	page := report.New("", "")
	for _, chart := range gateCharts(h.Runs) {
		page.Chart(chart)
	}
	h.Report = page.Body()
	return h, nil
}

// gateCharts has one chart for each gate, with a dot for each run and the latest run's threshold.
func gateCharts(runs []run) []*report.Scatter {
	var charts []*report.Scatter
	marks := map[string]report.Mark{sweep.Pass: report.Good, sweep.Fail: report.Bad}
	for _, r := range runs {
		for _, gate := range r.gates {
			if gate.Outcome == sweep.NotMeasured {
				continue
			}
			i := slices.IndexFunc(charts, func(c *report.Scatter) bool { return c.Title == gate.Metric })
			if i < 0 {
				i, charts = len(charts), append(charts, gateChart(gate, r.Number))
			}
			charts[i].Dots = append(charts[i].Dots, report.Dot{
				X: float64(r.Number), Y: gate.Value, Front: true, Mark: marks[gate.Outcome],
				Title: fmt.Sprintf("Run %d on %s: %s, %s", r.Number, r.Card, report.Number(gate.Value), gate.Outcome),
			})
		}
	}
	return charts
}

func gateChart(latest sweep.Verdict, runs int) *report.Scatter {
	chart := &report.Scatter{
		Title: latest.Metric, X: report.Axis{Label: "Run", Whole: true, Tight: runs > shownRuns}, Y: report.Axis{Label: "Tokens a second"},
		FrontName: "Measured", GoodName: "Passed", BadName: "Failed",
	}
	if latest.Threshold > 0 {
		chart.YReferences = []report.Reference{{Value: latest.Threshold, Label: "latest gate"}}
	}
	return chart
}

func (o Options) benchResult(ctx context.Context, id string) (choice, error) {
	result, err := (&sweep.Store{DB: o.DB}).Find(ctx, id, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return choice{}, reason.New(reason.NotFound, "there is no stored result %.200q; `drayman bench show` lists them", id)
	} else if err != nil {
		return choice{}, err
	}
	return choice{Chosen: result.Model(), Report: show.Result(result).Page().Body()}, nil
}
