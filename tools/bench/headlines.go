package main

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"drayman/internal/tools/bench"
)

// headline is one of the figures that a user would choose a server by. Each is a section of the overview.
type headline struct {
	name, title string // the name is that of the chart's file
	about       string // what was measured, in a sentence that holds no result
	cases       []string
	// only, if set, is in the name of each of the cases' targets that belongs to this figure.
	only   string
	panels func(*file) []panel
}

var (
	seconds      = unit{"Seconds", func(s float64) string { return duration(1000 * s) }, false}
	microseconds = unit{"Microseconds", wholeMicros, false}
	memoryUsed   = unit{"MiB", func(v float64) string { return number("%.0f MiB", v) }, false}
	tokenRate    = unit{"Tokens a second", wholeNumber, true}
	requestRate  = unit{"Requests a second", wholeNumber, true}
	errorShare   = unit{"Percent", func(v float64) string { return percent(v / 100) }, false}
	keptShare    = unit{"Percent", errorShare.format, true}
)

func wholeNumber(v float64) string { return number("%.0f", v) }

func chatSeconds(r result) float64     { return chatP95(r.Runs) / 1000 }
func makespanSeconds(r result) float64 { return makespan(r.Runs) / 1000 }

var headlines = []headline{
	{
		name: "backlog-chats", title: "A chat while a backlog runs", cases: []string{"backlog"}, only: "Chat p95",
		about:  "A short chat arrives every 4 s while 32 requests wait for another model, and the bars show the time within which 95% of the chats were answered (p95).",
		panels: backlogPanels(chatSeconds),
	},
	{
		name: "backlog", title: "The time to finish that backlog", cases: []string{"backlog"}, only: "akespan",
		about:  "The backlog pays for the quick chats, above all where only one model fits and each chat needs a swap.",
		panels: backlogPanels(makespanSeconds),
	},
	{
		name: "coding", title: "A chat beside two coding agents", cases: []string{"coding", "coding-swap"},
		about: "Two agents work without a pause, and a chat arrives every 4 s, either for their model or for one that does not fit beside it.",
		panels: func(f *file) []panel {
			return []panel{
				f.compare("Same model: chat p95", seconds, "coding", "", chatSeconds),
				f.compare("Same model: agents done", seconds, "coding", "", makespanSeconds),
				f.compare("Another model: chat p95", seconds, "coding-swap", "", chatSeconds),
				f.compare("Another model: agents done", seconds, "coding-swap", "", makespanSeconds),
			}
		},
	},
	{
		name: "prefix", title: "An agent's turn with a long, known prompt", cases: []string{"prefix"},
		about: "The bars show the time to the first token of a turn that begins with 8,000 tokens which the server has read before.",
		panels: func(f *file) (panels []panel) {
			for _, step := range []string{afterSwap, afterRestart, newSession, loadedSession} {
				panels = append(panels, f.compare(strings.ToUpper(step[:1])+step[1:], seconds, "prefix", "", firstTokenSeconds(step)))
			}
			return panels
		},
	},
	{
		name: "speed", title: "The speed of one request", cases: []string{"speed"},
		about: "SmolLM2-360M reads 512 tokens and writes 64 on an idle server, so the result depends mostly on each server's build of the engine.",
		panels: func(f *file) (panels []panel) {
			for _, weights := range []string{"Q4_0", "Q4_K_M", "Q8_0"} {
				part := edition{"360M", weights}.String()
				panels = append(panels, f.compare(weights+": reading the prompt", tokenRate, "speed", part, promptSpeed),
					f.compare(weights+": writing the reply", tokenRate, "speed", part, decodeSpeed))
			}
			return panels
		},
	},
	{
		name: "edits", title: "Editing code", cases: []string{"edits"},
		about: "drayman drafts tokens from the prompt by default, which helps when a reply repeats a file and should cost nothing in prose.",
		panels: func(f *file) []panel {
			return []panel{
				f.compare("An edit of code", tokenRate, "edits", "", func(r result) float64 { return turnSpeed(r, codeTurns) }),
				f.compare("Prose", tokenRate, "edits", "", func(r result) float64 { return turnSpeed(r, proseTurns) }),
			}
		},
	},
	{
		name: "swap", title: "Swapping models", cases: []string{"swap"},
		about: "The bars show the time to a chat's first token when its 2 GB model must first take another's place; drayman can put IQ4_XS to sleep, but must restart Q4_0.",
		panels: func(f *file) (panels []panel) {
			for _, p := range [][2]string{
				{"mapped-spare", "IQ4_XS, RAM to spare"}, {"mapped-tight", "IQ4_XS, RAM is short"},
				{"repacked-spare", "Q4_0, RAM to spare"}, {"repacked-tight", "Q4_0, RAM is short"},
			} {
				panels = append(panels, f.compare(p[1], seconds, "swap", p[0], firstTokenSeconds(afterSwap)))
			}
			return panels
		},
	},
	{
		name: "indexing", title: "A question while documents are indexed", cases: []string{"indexing"},
		about: "One caller keeps embedding large batches, while another, of the same class, embeds a short question and then chats.",
		panels: func(f *file) []panel {
			return []panel{
				f.compare("Question p95", seconds, "indexing", "", chatSeconds),
				f.compare("Speed of indexing", tokenRate, "indexing", "", indexingSpeed),
			}
		},
	},
	{
		name: "promises", title: "Promises about time", cases: []string{"eta", "eta-traces", "deadlines"},
		about:  "drayman gives each request an expected time and a bound, and refuses a deadline that it cannot meet; no peer does, so all bars are drayman's.",
		panels: promisePanels,
	},
	{
		name: "overhead", title: "What the server itself costs", cases: []string{"proxy", "overhead"},
		about:  "The worker answers at once here, so only the server is measured; nginx, which does not look inside requests, shows the limit.",
		panels: costPanels,
	},
}

func firstTokenSeconds(series string) func(result) float64 {
	return func(r result) float64 { return firstTokenAt(series)(r) / 1000 }
}

func backlogPanels(figure func(result) float64) func(*file) []panel {
	return func(f *file) []panel {
		return []panel{
			f.compare("Long replies, both models fit", seconds, "backlog", "writing-both-fit", figure),
			f.compare("Long replies, one model fits", seconds, "backlog", "writing-one-fits", figure),
			f.compare("Long prompts, both models fit", seconds, "backlog", "reading-both-fit", figure),
			f.compare("Long prompts, one model fits", seconds, "backlog", "reading-one-fits", figure),
		}
	}
}

// compare makes a panel with a bar for each server that has the figure. A server that had other tokens than
// drayman gets no bar, and one that did not finish its background work is marked.
func (f *file) compare(title string, u unit, name, part string, figure func(result) float64) panel {
	p := panel{title: title, unit: u}
	results := slices.DeleteFunc(f.measured(name), func(r result) bool { return r.Part != part })
	for _, r := range results {
		b := bar{name: r.Server, value: figure(r)}
		if math.IsNaN(b.value) {
			continue // the bare engine, for one, gets no chats
		}
		done := work(r.Runs)
		if !judgeEqualWork([]result{results[0], r}).met() {
			b.value, b.flaw = math.NaN(), "left out: unequal work"
		} else if succeeded(done) < len(done) {
			b.flaw = "finished only " + finished(done)
		}
		p.bars = append(p.bars, b)
	}
	return p
}

func promisePanels(f *file) []panel {
	off, kept := panel{title: "Median error of the expected time", unit: errorShare}, panel{title: "Requests that were done in time", unit: keptShare}
	if results := f.measured("eta"); len(results) > 0 {
		off.bars = append(off.bars, bar{name: "Known length", value: 100 * bench.Median(etaErrors(results[0].Known))})
	}
	if results := f.measured("deadlines"); len(results) > 0 {
		run := ownSamples[deadlineRun](results)
		c := run.count(anyDeadline, run.Phases...)
		kept.bars = append(kept.bars, bar{name: "Admitted deadlines", value: 100 * float64(c.met) / float64(c.admitted)})
	}
	if results := f.measured("eta-traces"); len(results) > 0 {
		// Each trace is shown in the setting in which it does worst.
		for settings := range slices.Chunk(ownSamples[traceRun](results).Judged, len(traceSettings)) {
			name := "Code"
			if strings.Contains(settings[0].Trace, targetLabel) {
				name = "Chat"
			}
			off.bars = append(off.bars, bar{name: name + " trace, at worst", value: 100 * slices.Max(bench.Each(settings, func(r traceRow) float64 { return r.Error }))})
			kept.bars = append(kept.bars, bar{name: name + " trace's bound", value: 100 * slices.Min(bench.Each(settings, func(r traceRow) float64 { return r.Held }))})
		}
	}
	return []panel{off, kept}
}

func costPanels(f *file) []panel {
	latency := panel{title: "Time added to a request", unit: microseconds}
	small, large := panel{title: "Requests of 1 KB", unit: requestRate}, panel{title: "Requests of 1 MB", unit: requestRate}
	if results := f.measured("proxy"); len(results) > 0 {
		all := ownSamples[[]proxied](results)
		for _, name := range []string{drayman, llamaSwap, nginx} {
			p := proxiedBy(all, name)
			if p.Server == "" {
				continue
			}
			latency.bars = append(latency.bars, bar{name: name, value: p.latency() - proxiedBy(all, direct).latency()})
			small.bars = append(small.bars, bar{name: name, value: p.rate(manySmall)})
			large.bars = append(large.bars, bar{name: name, value: p.rate(manyLarge)})
		}
	}
	idle := f.compare("Idle memory after serving", memoryUsed, "overhead", "", func(r result) float64 { return float64(r.Overhead.ResidentAfter) / (1 << 20) })
	return []panel{latency, idle, small, large}
}

func (h headline) file() string { return "benchmarks/" + h.name + ".svg" }

// measuredPanels leaves out the panels of cases that have not been run.
func (h headline) measuredPanels(f *file) []panel {
	return slices.DeleteFunc(h.panels(f), func(p panel) bool { return len(p.bars) == 0 })
}

// standing says where drayman does best and worst against the best peer.
func standing(panels []panel) string {
	panels = slices.DeleteFunc(slices.Clone(panels), func(p panel) bool { return math.IsNaN(p.lead()) })
	if len(panels) == 0 {
		return ""
	}
	describe := func(p panel) string {
		words := "about level"
		switch lead := p.lead(); {
		case lead >= 1.05:
			words = roughly(lead) + " times better"
		case 1/lead >= 1.05:
			words = roughly(1/lead) + " times worse"
		}
		return fmt.Sprintf("**%s** (%s)", words, p.title)
	}
	slices.SortStableFunc(panels, func(a, b panel) int { return cmp.Compare(b.lead(), a.lead()) })
	if len(panels) == 1 {
		return "Against the best peer, the result is " + describe(panels[0]) + ". "
	}
	return fmt.Sprintf("Against the best peer, the results range from %s to %s. ", describe(panels[0]), describe(panels[len(panels)-1]))
}

func roughly(ratio float64) string {
	if ratio < 10 {
		return fmt.Sprintf("%.1f", ratio)
	}
	return wholeNumber(ratio)
}

// targets says how many of the figure's targets are missed.
func (h headline) targets(f *file) string {
	met, missed := 0, 0
	for _, b := range benchmarks {
		if !slices.Contains(h.cases, b.name) {
			continue
		}
		for _, v := range f.judge(b) {
			// Equal work is a condition of a comparison, and not an achievement.
			if strings.Contains(v.figure, h.only) && (v.target != equalTarget || v.missed()) {
				met, missed = met+one(v.met()), missed+one(v.missed())
			}
		}
	}
	if missed > 0 {
		return fmt.Sprintf("drayman [misses %s targets](%s#missed-targets) here.", of(missed, met+missed), detailsPage)
	}
	return fmt.Sprintf("drayman [meets %s targets](%s#targets) here.", of(met, met), detailsPage)
}

// overview is the generated part of the first page.
func (f *file) overview() string {
	var out strings.Builder
	for _, h := range headlines {
		fmt.Fprintf(&out, "\n## %s\n\n%s\n\n", h.title, h.about)
		panels := h.measuredPanels(f)
		if len(panels) == 0 {
			out.WriteString("This has not been measured yet.\n")
			continue
		}
		var links []string
		for _, b := range benchmarks {
			if slices.Contains(h.cases, b.name) && len(f.measured(b.name)) > 0 {
				links = append(links, fmt.Sprintf("[`%s`](%s#%s)", b.name, detailsPage, b.anchor()))
			}
		}
		fmt.Fprintf(&out, "![%s](%s)\n\n%s%s\nAll figures: %s.\n", h.title, h.file(), standing(panels), h.targets(f), strings.Join(links, ", "))
	}
	return out.String() + "\n"
}
