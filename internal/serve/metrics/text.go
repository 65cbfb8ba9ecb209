package metrics

import (
	"slices"
	"strconv"
	"strings"
)

// text writes Prometheus's text format, version 0.0.4. Unlike client_golang, it also lists the families that have no
// samples yet, so a scrape always shows every metric that the server has.
type text struct {
	out  []byte
	name string // of the family that is being written
}

func (t *text) family(name, kind, help string) {
	t.name = "drayman_" + name
	t.out = append(t.out, "# HELP "+t.name+" "+help+"\n# TYPE "+t.name+" "+kind+"\n"...)
}

// single writes a family that has one sample.
func (t *text) single(name, kind, help string, value float64, labels ...string) {
	t.family(name, kind, help)
	t.sample(value, labels...)
}

// sample takes labels as names and values in turn.
func (t *text) sample(value float64, labels ...string) { t.line("", value, labels) }

func (t *text) line(suffix string, value float64, labels []string) {
	t.out = append(append(t.out, t.name...), suffix...)
	open := byte('{')
	for pair := range slices.Chunk(labels, 2) {
		t.out = append(append(append(t.out, open), pair[0]...), `="`...)
		for _, c := range []byte(strings.ToValidUTF8(pair[1], "\uFFFD")) {
			switch c {
			case '\\', '"':
				t.out = append(t.out, '\\', c)
			case '\n':
				t.out = append(t.out, `\n`...)
			default:
				t.out = append(t.out, c)
			}
		}
		t.out, open = append(t.out, '"'), ','
	}
	if len(labels) > 0 {
		t.out = append(t.out, '}')
	}
	t.out = append(strconv.AppendFloat(append(t.out, ' '), value, 'f', -1, 64), '\n')
}

const mostBounds = 15

// histogram is a plain value, so that it can be copied. Its bounds are its family's.
type histogram struct {
	counts [mostBounds + 1]uint64
	sum    float64
}

func (h *histogram) observe(bounds []float64, value float64) {
	i, _ := slices.BinarySearch(bounds, value)
	h.counts[i]++
	h.sum += value
}

// histogram leaves out one that is empty: most models never see most classes.
func (t *text) histogram(h *histogram, bounds []float64, labels ...string) {
	if *h == (histogram{}) {
		return
	}
	var total uint64
	for i, count := range h.counts[:len(bounds)+1] {
		le := "+Inf"
		if i < len(bounds) {
			le = strconv.FormatFloat(bounds[i], 'f', -1, 64)
		}
		total += count
		t.line("_bucket", float64(total), append(slices.Clip(labels), "le", le))
	}
	t.line("_sum", h.sum, labels)
	t.line("_count", float64(total), labels)
}
