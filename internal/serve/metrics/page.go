package metrics

import (
	"bytes"
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/common/expfmt"
)

// ContentType is that of what Write returns.
const ContentType = "text/plain; version=0.0.4; charset=utf-8"

// page is a prometheus.Collector for one scrape. Each scrape has its own, because a key may not see every model.
// Its methods take labels as names and values in turn.
type page struct {
	State
	metrics []prometheus.Metric
}

// Describe sends nothing, since the metrics differ from one scrape to the next.
func (p *page) Describe(chan<- *prometheus.Desc) {}

func (p *page) Collect(out chan<- prometheus.Metric) {
	for _, m := range p.metrics {
		out <- m
	}
}

func (p *page) text() ([]byte, error) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(p)
	families, err := registry.Gather()
	if err != nil {
		return nil, err
	}
	var out bytes.Buffer
	for _, family := range families {
		if _, err := expfmt.MetricFamilyToText(&out, family); err != nil {
			return nil, err
		}
	}
	return out.Bytes(), nil
}

func (p *page) gauge(name, help string, value float64, labels ...string) {
	p.metrics = append(p.metrics, prometheus.MustNewConstMetric(describe(name, help, labels), prometheus.GaugeValue, value))
}

func (p *page) counter(name, help string, value float64, labels ...string) {
	p.metrics = append(p.metrics, prometheus.MustNewConstMetric(describe(name, help, labels), prometheus.CounterValue, value))
}

// histogram adds a histogram unless it is empty, since most models never see most classes.
func (p *page) histogram(name, help string, h histogram, bounds []float64, labels ...string) {
	if h == (histogram{}) {
		return
	}
	var total uint64
	buckets := map[float64]uint64{}
	for i, bound := range bounds {
		total += h.counts[i]
		buckets[bound] = total
	}
	total += h.counts[len(bounds)]
	p.metrics = append(p.metrics, prometheus.MustNewConstHistogram(describe(name, help, labels), total, h.sum, buckets))
}

func describe(name, help string, labels []string) *prometheus.Desc {
	values := prometheus.Labels{}
	for pair := range slices.Chunk(labels, 2) {
		values[pair[0]] = strings.ToValidUTF8(pair[1], "\uFFFD")
	}
	return prometheus.NewDesc("drayman_"+name, help, nil, values)
}
