package tune

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"drayman/internal/text/phrase"
	"drayman/internal/tools/bench"
	"drayman/internal/tools/report"
)

// Line says how a trial went, and how much of the budget has gone.
func (t Trial) Line(budget time.Duration) string {
	what := t.Cause
	if t.End == Measured {
		what = fmt.Sprintf("%s tokens/s, first token %s, then %s each", report.Number(t.Throughput), report.Milliseconds(t.TTFT), report.Milliseconds(t.TPOT))
	}
	return fmt.Sprintf("%3.0f%%  %-7s  %s: %s", min(100, 100*(t.AtMs+t.WallMs)/bench.Ms(budget)), t.Phase, t.Candidate, what)
}

// Notes returns the caveats of the outcome.
func (r *Result) Notes() (notes []string) {
	if c := r.Choice(); c != nil && c.Lossy {
		notes = append(notes, fmt.Sprintf("The chosen launch changes numerics: its cache is rounded to %s, so replies may differ and get worse. "+
			"Only speed was measured. Check the quality, or tune again with --cache default.", c.Setting[cache]))
	}
	if c := r.Choice(); c != nil && c.Setting[speculation] != "" && c.Setting[speculation] != noDrafts {
		notes = append(notes, "The chosen launch always speculates, so it refuses requests for logprobs.")
	}
	if c := r.Choice(); c != nil && c.Setting[speculation] == "" && drafts(r.Candidates[0].Command) && !drafts(c.Command) {
		notes = append(notes, "Unlike the default, the chosen launch has no room for drafts, so replies that repeat their prompt will be slower.")
	}
	if c := r.Choice(); c != nil && r.sharesCache && c.Setting.Slots() > 0 {
		notes = append(notes, fmt.Sprintf("The chosen launch has %s and no shared cache, so other workloads may be slower than on the default.",
			phrase.Count(c.Setting.Slots(), "slot")))
	}
	if r.Width > 0 {
		notes = append(notes, fmt.Sprintf("A shared cache was measured at a width of %d, which is what drayman should learn for this workload.", r.Width))
	}
	if r.Asked != nil {
		notes = append(notes, fmt.Sprintf("To fit the budget, the runs had %s, and not %s. A larger --budget measures the whole workload.", r.Workload, r.Asked))
	}
	if r.Kept != "" {
		notes = append(notes, fmt.Sprintf("No recipe was stored, since it would replace %s, whose search had more time.", r.Kept))
	}
	if len(r.Overruled) > 0 {
		notes = append(notes, "A model's own settings win over a recipe's. To serve the chosen launch, remove these from its configuration: "+strings.Join(r.Overruled, ", ")+".")
	}
	if r.Untried > 0 && r.Outcome != ShortBudget && r.Outcome != Interrupted {
		notes = append(notes, fmt.Sprintf("The budget had no room for %s to the leading launch. A larger --budget may find more.", phrase.Count(r.Untried, "more change")))
	}
	if r.Outcome == WithinNoise && len(r.Confirmation.Pairs) < mostPairs && r.Untried == 0 {
		notes = append(notes, "A larger --budget, or a quieter machine, can tell smaller gains from noise.")
	}
	return notes
}

func drafts(command []string) bool { return slices.Contains(command, "--spec-type") }

// fastestFirst returns the candidates, with those that have no figures last.
func (r *Result) fastestFirst() []*Candidate {
	return slices.SortedStableFunc(slices.Values(r.Candidates), func(a, b *Candidate) int { return cmp.Compare(b.Throughput, a.Throughput) })
}

// letter returns the label of the i-th candidate in a chart.
func letter(i int) string {
	if i < 26 {
		return string(rune('A' + i))
	}
	return "."
}

// Table has a row for each candidate, fastest first. The letters are those of Plot.
func (r *Result) Table() report.Table {
	t := report.Table{Header: []string{"", "Launch", "Tokens/s", "First token", "Per token", "Request", "Memory", "Runs", "Note"}}
	for i, c := range r.fastestFirst() {
		row := report.Cells(letter(i), c.Name, "", "", "", "", "", "", "")
		if c.Runs > 0 {
			copy(row[2:], report.Cells(report.Number(c.Throughput), report.Milliseconds(c.TTFT), report.Milliseconds(c.TPOT), report.Milliseconds(c.Total), "", fmt.Sprint(c.Runs)))
		}
		if len(c.Memory) > 0 {
			row[6].Text = c.Memory.String()
		}
		row[8] = r.remark(c)
		t.Rows = append(t.Rows, row)
	}
	return t
}

func (r *Result) remark(c *Candidate) (cell report.Cell) {
	var words []string
	switch {
	case c.Name == r.Chosen:
		cell.Mark, words = report.Good, []string{"chosen"}
	case c.Dropped != "":
		cell.Mark, words = report.Bad, []string{strings.TrimSpace(fmt.Sprintf("%.160s", strings.Join(strings.Fields(c.Dropped), " ")))}
	case !c.MeetsLimit:
		cell.Mark, words = report.Bad, []string{"over the limit"}
	}
	if c.Front {
		words = append(words, "front")
	}
	if c.Lossy {
		words = append(words, "changes numerics")
	}
	cell.Text = strings.Join(words, ", ")
	return cell
}

// Plot draws throughput against latency for a terminal: the front in capitals and the rest in small letters.
// It is empty if there are not two launches to compare.
func (r *Result) Plot() string {
	const width, height = 56, 9
	m := r.metric()
	all := slices.DeleteFunc(r.fastestFirst(), func(c *Candidate) bool { return c.Runs == 0 })
	if len(all) < 2 {
		return ""
	}
	limit, top, bottom := m.of(r.Limit), all[0].Throughput, all[len(all)-1].Throughput
	left, right := math.Inf(1), 0.0
	for _, c := range all {
		left, right = min(left, m.of(c.Latency)), max(right, m.of(c.Latency))
	}
	step := func(v, low, high float64, steps int) int {
		return int(math.Round((v - low) / max(high-low, 1e-9) * float64(steps-1)))
	}
	blank, legend := []byte(strings.Repeat(" ", width)), "Capitals are the front."
	if limit > left/2 && limit < right*2 { // a limit that is further off would squeeze the launches together
		left, right = min(left, limit), max(right, limit)
		blank[step(limit, left, right, width)], legend = ':', legend+" The dots are the limit."
	}
	var rows [height][]byte
	for y := range rows {
		rows[y] = slices.Clone(blank)
	}
	for i, c := range slices.Backward(all) {
		sign, at := letter(i), &rows[height-1-step(c.Throughput, bottom, top, height)][step(m.of(c.Latency), left, right, width)]
		if c.Front {
			*at = sign[0]
		} else if *at < 'A' || *at > 'Z' {
			*at = strings.ToLower(sign)[0]
		}
	}
	out := "tokens/s\n"
	for y, row := range rows {
		out += strings.TrimRight(fmt.Sprintf("%8s | %s", map[int]string{0: report.Number(top), height - 1: report.Number(bottom)}[y], row), " ") + "\n"
	}
	return out + fmt.Sprintf("%9s+%s\n%11s%-12s%*s\n%11s%s, p95. %s\n",
		"", strings.Repeat("-", width+1), "", report.Milliseconds(left), width-12, report.Milliseconds(right), "", m.name, legend)
}
