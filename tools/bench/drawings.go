package main

import (
	"math"
	"slices"
	"strings"

	"drayman/internal/tools/report"
)

// drawing is a chart of one case's results.
type drawing struct {
	of, name, title string // the case, the chart's file without its ending, and what it shows
	draw            func([]result) string
}

var allDrawings = []drawing{
	{"one-fits", "latency", chartTitle, chart},
	bars("speed", "prompt", "Reading a prompt on SmolLM2, with default settings", "Tokens a second; more is better", ofEachPart(promptSpeed)),
	bars("speed", "decode", "Writing a reply on SmolLM2, with default settings", "Tokens a second; more is better", ofEachPart(decodeSpeed)),
	bars("swap", "swap", "What a swap of two 2 GB models adds to a chat", "Seconds; less is better",
		ofEachPart(func(r result) float64 { return swapTime(r) / 1000 })),
	bars("backlog", "backlog", "Time to finish a backlog, with a chat every 4 s", "Seconds; less is better",
		ofEachPart(func(r result) float64 { return makespan(r.Runs) / 1000 })),
	bars("backlog", "backlog-chats", "Chat p95 during that backlog", "Seconds; less is better",
		ofEachPart(func(r result) float64 { return chatP95(r.Runs) / 1000 })),
	bars("edits", "edits", "Whole turns on SmolLM2-360M", "Tokens a second; more is better",
		ofEachSeries([]string{codeTurns, proseTurns}, turnSpeed)),
	bars("prefix", "prefix", "First token of a turn whose prefix is known", "Seconds; less is better",
		ofEachSeries(prefixSteps[1:], func(r result, step string) float64 { return firstTokenAt(step)(r) / 1000 })),
}

func (d drawing) file() string { return "benchmarks/" + d.name + ".svg" }

// drawings returns a case's charts, if it has figures.
func (f *file) drawings(name string) []drawing {
	return slices.DeleteFunc(slices.Clone(allDrawings), func(d drawing) bool { return d.of != name || len(f.measured(name)) == 0 })
}

// figure is one bar: a server's value in a group of bars.
type figure struct {
	group string
	value float64
}

func ofEachPart(value func(result) float64) func(result) []figure {
	return func(r result) []figure { return []figure{{r.Part, value(r)}} }
}

func ofEachSeries(names []string, value func(r result, series string) float64) func(result) []figure {
	return func(r result) (figures []figure) {
		for _, name := range names {
			figures = append(figures, figure{name, value(r, name)})
		}
		return figures
	}
}

// bars is a chart with a colour for each server.
func bars(of, name, title, axis string, figures func(result) []figure) drawing {
	return drawing{of, name, title, func(results []result) string {
		servers := slices.DeleteFunc(slices.Clone(serverNames), func(server string) bool {
			_, found := resultOf(results, server)
			return !found
		})
		drawn := report.Bars{Title: title, Axis: report.Axis{Label: axis}}
		for _, server := range servers {
			drawn.Series = append(drawn.Series, chartNames[server])
		}
		for _, r := range results {
			for _, f := range figures(r) {
				if !slices.ContainsFunc(drawn.Groups, func(g report.Group) bool { return g.Name == f.group }) {
					gaps := slices.Repeat([]report.Bar{{Value: math.NaN(), Text: "not run"}}, len(servers))
					drawn.Groups = append(drawn.Groups, report.Group{Name: f.group, Bars: gaps})
				}
				group := slices.IndexFunc(drawn.Groups, func(g report.Group) bool { return g.Name == f.group })
				drawn.Groups[group].Bars[slices.Index(servers, r.Server)] = barOf(f.value)
			}
		}
		// An image cannot take its colour from the page around it.
		return strings.Replace(drawn.SVG(chartWidth).String(), "<svg ", `<svg color="`+ink+`" `, 1) + "\n"
	}}
}

func barOf(value float64) report.Bar {
	switch {
	case math.IsNaN(value):
		return report.Bar{Value: value, Text: "not run"}
	case math.IsInf(value, 0):
		return report.Bar{Value: math.NaN(), Text: "failed"}
	}
	return report.Bar{Value: value}
}
