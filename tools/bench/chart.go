package main

import (
	"fmt"
	"math"
	"strings"

	"drayman/internal/tools/bench"
)

const (
	chartTitle = "Chat latency while summaries run, with room for one model"
	// Mid tones on no background, so that the chart reads on a light page and on a dark one.
	ink, oursColour, peerColour, failColour = "#78828c", "#2f81f7", "#c9821a", "#e5534b"

	chartWidth, plotLeft, plotRight, failedAt, notesAt = 880, 110, 620, 660, 700
	plotTop, rowHeight                                 = 76, 64
)

var chartNames = map[string]string{
	drayman: drayman, llamaSwap: llamaSwap, ollama: "Ollama", router: "llama.cpp router",
	tuned: "llama-swap, tuned", bare: "bare llama-server",
}

// chart draws every chat as a dot, by its latency over unloaded on a log axis, with a row for each server.
func chart(results []result) string {
	least, most := 0.7, 100.0
	for _, r := range results {
		for _, v := range slowdowns(r.Runs, bench.Sample.Latency) {
			if !math.IsInf(v, 1) {
				least, most = min(least, v/1.1), max(most, v*1.1)
			}
		}
	}
	x := func(v float64) float64 {
		return plotLeft + 20 + (plotRight-plotLeft-20)*math.Log(v/least)/math.Log(most/least)
	}
	bottom := float64(plotTop + rowHeight*len(results))

	var svg strings.Builder
	text := func(x, y float64, style, words string) {
		fmt.Fprintf(&svg, "<text x=\"%.1f\" y=\"%.1f\" %s>%s</text>\n", x, y, style, words)
	}
	const centred = `text-anchor="middle"`
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %.0f" width="%[1]d" role="img" `+
		`font-family="Helvetica, Arial, sans-serif" font-size="13" fill="%[3]s"><title>%s</title>`+"\n", chartWidth, bottom+52, ink, chartTitle)
	text(8, 22, `font-size="16" font-weight="bold"`, chartTitle)
	text(8, 42, "", "Each dot is one chat. Further left is better.")
	for _, tick := range []float64{1, 3, 10, 30, 100, 300, 1000} {
		style := `stroke-opacity="0.25"`
		if tick == 3 {
			style = `stroke-width="1.5" stroke-dasharray="5 4"`
			text(x(tick), plotTop-8, centred, "target")
		}
		if tick <= most {
			fmt.Fprintf(&svg, "<path d=\"M%.1f %dV%.0f\" stroke=\"%s\" %s/>\n", x(tick), plotTop, bottom, ink, style)
			text(x(tick), bottom+18, centred, fmt.Sprintf("%gx", tick))
		}
	}
	text(failedAt, bottom+18, centred, "failed")
	text((plotLeft+plotRight)/2, bottom+42, centred, "Latency over the same server's unloaded latency (log scale)")

	for row, r := range results {
		middle, colour := float64(plotTop+rowHeight*row+rowHeight/2), peerColour
		if r.Server == drayman {
			colour = oursColour
		}
		slow, jitter := slowdowns(r.Runs, bench.Sample.Latency), random(0, 0, row)
		for _, v := range slow {
			at, fill := x(v), colour
			if math.IsInf(v, 1) {
				at, fill = failedAt+20*(jitter.Float64()-0.5), failColour
			}
			fmt.Fprintf(&svg, "<circle cx=\"%.1f\" cy=\"%.1f\" r=\"3.5\" fill=\"%s\" opacity=\"0.65\"/>\n", at, middle+40*(jitter.Float64()-0.5), fill)
		}
		text(8, middle+4, `font-weight="bold" fill="`+colour+`"`, chartNames[r.Server])
		text(notesAt, middle-12, `font-weight="bold"`, of(bench.Within(slow, 3), len(slow))+" within 3x")
		text(notesAt, middle+4, "", "p95: "+duration(chatP95(r.Runs)))
		text(notesAt, middle+20, "", finished(work(r.Runs))+" summaries done")
	}
	return svg.String() + "</svg>\n"
}
