package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"drayman/internal/sys/atomicfile"
)

const (
	overviewPage = "benchmarks.md"
	detailsPage  = "benchmarks/details.md"
	samplesFile  = "benchmarks/results.json"
	regionStart  = "<!-- figures: written by `make bench BENCH=report` -->\n"
	regionEnd    = "<!-- end of figures -->"
)

// partVerdict is a verdict, with the name of the case and part that it is about.
type partVerdict struct {
	name string
	verdict
}

// label names a result's case and part.
func (r result) label() string { return strings.TrimSpace("`" + r.Case + "` " + r.Part) }

// judge gives the verdicts on each part of a case in which drayman was measured.
func (f *file) judge(b benchmark) (all []partVerdict) {
	for _, results := range byPart(f.measured(b.name)) {
		if results[0].Server != drayman {
			continue
		}
		for _, v := range b.judge(results) {
			all = append(all, partVerdict{results[0].label(), v})
		}
	}
	return all
}

// verdicts is the table of drayman's figures against their targets. Equal work is listed only where it was not given.
func (f *file) verdicts(cases ...benchmark) table {
	t := table{{"Case", "Figure", "Measured", "Target", "Result"}}
	for _, b := range cases {
		for _, v := range f.judge(b) {
			if v.target != equalTarget || v.missed() {
				t = append(t, []string{v.name, v.figure, v.measured, v.target, v.outcome})
			}
		}
	}
	return t
}

func (b benchmark) heading() string { return fmt.Sprintf("%s (`%s`)", b.title, b.name) }

// anchor is the name that GitHub gives to the case's heading.
func (b benchmark) anchor() string {
	return strings.ReplaceAll(regexp.MustCompile(`[^\w -]`).ReplaceAllString(strings.ToLower(b.heading()), ""), " ", "-")
}

// section is one case's figures for every server.
func (f *file) section(b benchmark) string {
	results := f.measured(b.name)
	if len(results) == 0 {
		return ""
	}
	text := fmt.Sprintf("### %s\n\n%s", b.heading(), b.table(results))
	for _, r := range f.Results {
		if r.Case == b.name && r.Skipped != "" {
			text += fmt.Sprintf("Skipped: %s, because %s.\n\n", strings.TrimSpace(r.Server+" "+r.Part), r.Skipped)
		}
	}
	return text
}

// builds says which build and machine gave which figures, since cases may have been run at different times.
func (f *file) builds() table {
	t := table{{"Server", "Build", "Machine", "Date", "Cases"}}
	for _, b := range benchmarks {
		for _, r := range f.measured(b.name) {
			key := []string{r.Server, r.Build, r.Machine, r.Date}
			if i := slices.IndexFunc(t, func(row []string) bool { return slices.Equal(row[:len(key)], key) }); i < 0 {
				t = append(t, append(key, b.name))
			} else if !strings.HasSuffix(" "+t[i][len(key)], " "+b.name) { // an earlier part has listed it
				t[i][len(key)] += ", " + b.name
			}
		}
	}
	return t
}

// differences lists the runs that were not of the default size, or in which the servers did not take turns.
func (f *file) differences() table {
	t := table{{"Cases", "How the run differs"}}
	add := func(label, how string) {
		i := slices.IndexFunc(t, func(row []string) bool { return row[1] == how })
		if i < 0 {
			t = append(t, []string{label, how})
		} else if !strings.HasSuffix(t[i][0], label) { // another server of the part may have listed it
			t[i][0] += ", " + label
		}
	}
	for _, b := range benchmarks {
		for _, results := range byPart(f.measured(b.name)) {
			var apart []string
			for _, r := range results {
				if r.Flags != "" {
					add(r.label(), "It was run with `"+r.Flags+"`.")
				}
				if r.Note != "" {
					add(r.label(), r.Note)
				}
				if r.Started != results[0].Started {
					apart = append(apart, r.Server)
				}
			}
			if len(apart) > 0 {
				add(results[0].label(), fmt.Sprintf("%s ran at another time than %s.", results[0].Server, strings.Join(apart, ", ")))
			}
		}
	}
	return t
}

// details is the generated part of the second page.
func (f *file) details() string {
	var out strings.Builder
	fmt.Fprintf(&out, "\n### Targets\n\n%s", f.verdicts(benchmarks...))
	var missing []string
	for _, b := range benchmarks {
		if len(f.measured(b.name)) == 0 {
			missing = append(missing, "`"+b.name+"`")
		}
	}
	if len(missing) > 0 {
		fmt.Fprintf(&out, "These cases have no figures yet: %s.\n\n", strings.Join(missing, ", "))
	}
	for _, b := range benchmarks {
		out.WriteString(f.section(b))
	}
	fmt.Fprintf(&out, "### Builds\n\n%s", f.builds())
	if t := f.differences(); len(t) > 1 {
		fmt.Fprintf(&out, "### Runs that differ\n\n%s", t)
	}
	return out.String()
}

// report fills the marked regions of both pages, and puts the charts and the samples beside them.
func (f *file) report(docs string) error {
	if len(f.Results) == 0 {
		return errors.New("there are no results; run some cases first, or name their file with --results")
	}
	if err := fillRegion(filepath.Join(docs, detailsPage), f.details()); err != nil {
		return err
	}
	if err := fillRegion(filepath.Join(docs, overviewPage), f.overview()+f.provenance()); err != nil {
		return err
	}
	for _, h := range headlines {
		panels := h.measuredPanels(f)
		if len(panels) == 0 {
			continue
		}
		svg, err := drawPanels(h.title, panels)
		if err != nil {
			return err
		}
		if err := atomicfile.Write(filepath.Join(docs, h.file()), []byte(svg), 0o644); err != nil {
			return err
		}
	}
	fmt.Printf("%sWrote %s and %s. Check that \"Missed targets\" in the second explains each miss above, and no other.\n",
		f.verdicts(benchmarks...), filepath.Join(docs, overviewPage), filepath.Join(docs, detailsPage))
	return f.write(filepath.Join(docs, samplesFile))
}

// provenance says where and when the overview's figures were measured.
func (f *file) provenance() string {
	var machines, dates, builds []string
	for _, h := range headlines {
		for _, name := range h.cases {
			for _, r := range f.measured(name) {
				machines, dates = append(machines, r.Machine), append(dates, r.Date)
				if r.Server == drayman {
					build, _, _ := strings.Cut(r.Build, " on ")
					builds = append(builds, build)
				}
			}
		}
	}
	distinct := func(all []string) []string { return slices.Compact(slices.Sorted(slices.Values(all))) }
	text := fmt.Sprintf("## Where this was measured\n\nThese figures were taken on %s, on:\n\n- %s\n", strings.Join(distinct(dates), " and "), strings.Join(distinct(machines), "\n- "))
	if n := len(distinct(builds)); n > 1 {
		text += fmt.Sprintf("\nThey come from [%d builds of drayman](%s#builds), so those of the older builds may have moved.\n", n, detailsPage)
	}
	return text + "\n"
}

// fillRegion replaces what stands between a page's two markers.
func fillRegion(path, figures string) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	before, rest, _ := strings.Cut(string(text), regionStart)
	_, after, found := strings.Cut(rest, regionEnd)
	if !found {
		return fmt.Errorf("%s needs the lines %q and %q around its figures", path, strings.TrimSpace(regionStart), regionEnd)
	}
	return atomicfile.Write(path, []byte(before+regionStart+figures+regionEnd+after), 0o644)
}
