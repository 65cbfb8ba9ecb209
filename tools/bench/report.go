package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"drayman/internal/sys/atomicfile"
)

const (
	page        = "benchmarks.md"
	samplesFile = "benchmarks/results.json"
	regionStart = "<!-- figures: written by `make bench BENCH=report` -->\n"
	regionEnd   = "<!-- end of figures -->"
)

// verdicts is the table of drayman's figures against their targets.
func (f *file) verdicts(cases ...benchmark) table {
	t := table{{"Case", "Figure", "Measured", "Target", "Result"}}
	for _, b := range cases {
		for _, results := range byPart(f.measured(b.name)) {
			if results[0].Server != drayman {
				continue
			}
			name := strings.TrimSpace("`" + b.name + "` " + results[0].Part)
			for _, v := range b.judge(results) {
				t = append(t, []string{name, v.figure, v.measured, v.target, v.outcome})
			}
		}
	}
	return t
}

// section is one case's figures for every server.
func (f *file) section(b benchmark) string {
	results := f.measured(b.name)
	if len(results) == 0 {
		return ""
	}
	text := fmt.Sprintf("### %s (`%s`)\n\n%s", b.title, b.name, b.table(results))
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

func (f *file) figures() string {
	var out strings.Builder
	fmt.Fprintf(&out, "\nAll servers of a case ran on one machine, which [Builds](#builds) names. The raw samples are in [%s](%[1]s).\n\n%s", samplesFile, f.verdicts(benchmarks...))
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
		for _, d := range f.drawings(b.name) {
			fmt.Fprintf(&out, "![%s](%s)\n\n", d.title, d.file())
		}
	}
	fmt.Fprintf(&out, "### Builds\n\n%s", f.builds())
	return out.String()
}

// report fills the marked region of the page, and puts the charts and the samples beside it.
func (f *file) report(docs string) error {
	if len(f.Results) == 0 {
		return errors.New("there are no results; run some cases first, or name their file with --results")
	}
	path := filepath.Join(docs, page)
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	before, rest, _ := strings.Cut(string(text), regionStart)
	_, after, found := strings.Cut(rest, regionEnd)
	if !found {
		return fmt.Errorf("%s needs the lines %q and %q around its figures", path, strings.TrimSpace(regionStart), regionEnd)
	}
	if err := f.write(filepath.Join(docs, samplesFile)); err != nil {
		return err
	}
	for _, b := range benchmarks {
		for _, d := range f.drawings(b.name) {
			if err := atomicfile.Write(filepath.Join(docs, d.file()), []byte(d.draw(f.measured(b.name))), 0o644); err != nil {
				return err
			}
		}
	}
	fmt.Printf("%sWriting %s\n", f.verdicts(benchmarks...), path)
	return atomicfile.Write(path, []byte(before+regionStart+f.figures()+regionEnd+after), 0o644)
}
