package metrics

import (
	"cmp"
	"os"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"time"

	"drayman/internal/core/reason"
	"drayman/internal/serve/job"
	"drayman/internal/serve/node"
	"drayman/internal/serve/sched"
)

// State is the server's state at the time of a scrape.
type State struct {
	node.Inventory
	node.Census // with the jobs that are only on disk among those that wait
	Backlogs    map[string]job.Backlog
	Kept        map[job.Status]int // jobs that have ended, and are stored
	Ended       map[job.Status]int // jobs that this process has ended

	Version           string
	Started, Reloaded time.Time
	ConfigOK, Ready   bool
	Expires           time.Time // of the TLS certificate; zero without one
	Fleet             *Fleet    // nil for a node that is alone
}

// Write returns every metric in Prometheus's text format.
func (m *Meters) Write(state State) ([]byte, error) {
	p, counted := &page{State: state}, m.copy()
	for name := range state.Models {
		of := counted.models[name]
		if of == nil {
			continue
		}
		p.queues(name, counted.classes)
		p.workers(name)
		p.history(name, of)
		for _, class := range counted.classes {
			p.requests(cmp.Or(of.classes[class], &classMeters{}), "model", name, "class", class)
		}
	}
	for status, n := range counted.errors {
		p.counter("http_errors_total", "Errors that clients were told, by HTTP status.", float64(n), "status", strconv.Itoa(status))
	}
	p.server()
	p.fleet()
	p.process()
	return p.text()
}

// requests adds the counts of one model and class.
func (p *page) requests(c *classMeters, labels ...string) {
	for i, outcome := range outcomes {
		p.counter("requests_total", "Requests that have ended. Each try of a job is one.", float64(c.outcomes[i]), append(labels, "outcome", string(outcome))...)
	}
	for result, n := range map[string]uint64{"met": c.met, "missed": c.missed, "refused": c.unreachable} {
		p.counter("deadlines_total", "Requests with a deadline that have ended.", float64(n), append(labels, "result", result)...)
	}
	p.histogram("wait_seconds", "Time from arrival to the first slot, loading included.", c.wait, secondBounds, labels...)
	p.histogram("request_duration_seconds", "Time from arrival to the end of an answer.", c.took, secondBounds, labels...)
	p.histogram("eta_error_seconds", "How far an answer's time was from its ETA, either way.", c.etaError, secondBounds, labels...)
	p.histogram("eta_ratio", "An answer's time divided by its ETA. Above 1 is late.", c.etaRatio, ratioBounds, labels...)
}

// history adds the counts of one model that do not depend on the class.
func (p *page) history(model string, of *model) {
	for code, n := range of.errors {
		p.counter("request_errors_total", "Why requests were refused or failed.", float64(n), "model", model, "reason", string(code))
	}
	for code, n := range of.stops {
		p.counter("worker_stops_total", "Workers that have ended, asked to or not.", float64(n), "model", model, "reason", string(code))
	}
	for kind, n := range map[string]uint64{"prompt": of.prompt, "cached": of.cached, "output": of.output} {
		p.counter("tokens_total", "Tokens of requests that have ended. Those of type cached are also among those of type prompt.", float64(n), "model", model, "type", kind)
	}
	for kind, n := range map[string]uint64{"freeze": of.freezes, "sleep": of.pauses, "slot": of.slots, "eviction": of.evictions} {
		p.counter("preemptions_total", "Times that the model's work gave way to a higher class.", float64(n), "model", model, "kind", kind)
	}
	p.counter("swaps_total", "Workers that were stopped to make room for another model.", float64(of.stops[reason.Evicted]), "model", model)
	p.counter("sleeps_total", "Workers that were put to sleep to make room for another model.", float64(of.sleeps), "model", model)
	p.histogram("load_seconds", "Time from a worker's start to its readiness.", of.loads, secondBounds, "model", model)
	p.histogram("sleep_seconds", "Time that a worker took to fall asleep.", of.falls, secondBounds, "model", model)
	p.histogram("wake_seconds", "Time that a worker took to wake.", of.wakes, secondBounds, "model", model)
}

func (p *page) queues(model string, classes []string) {
	m, backlog := p.Models[model], p.Backlogs[model]
	p.gauge("requests_running", "Requests that hold a slot.", float64(m.Running), "model", model)
	p.gauge("requests_waiting", "Requests and jobs that wait.", float64(m.Waiting+backlog.OnDisk), "model", model)
	p.gauge("jobs_open", "Jobs that have not ended.", float64(backlog.Open), "model", model)
	p.counter("interruptions_total", "Requests that gave up their slot.", float64(m.Interruptions), "model", model)
	for _, class := range classes {
		queue := p.Queues[node.Lane{Model: model, Class: class}]
		p.gauge("queue_length", "Requests and jobs that wait, by class.", float64(queue.Length), "model", model, "class", class)
		p.gauge("queue_oldest_seconds", "Time since the admission of the oldest request that waits.", queue.Oldest.Seconds(), "model", model, "class", class)
	}
}

func (p *page) workers(model string) {
	m := p.Models[model]
	states, reserved := map[sched.State]float64{}, map[string]int64{}
	for _, w := range m.Workers {
		states[w.State]++
		for pool, bytes := range w.Memory {
			reserved[pool] += bytes
		}
	}
	available := m.Unavailable == nil && !m.Barred() && (m.Reason == nil || m.Reason.Code != reason.ModelUnavailable)
	p.gauge("workers", "Workers that are loading, loaded or asleep.", float64(len(m.Workers)), "model", model)
	p.gauge("workers_frozen", "Workers that are suspended for higher work.", states[sched.Frozen], "model", model)
	p.gauge("workers_sleeping", "Workers that sleep to make room for another model.", states[sched.Asleep], "model", model)
	p.gauge("model_available", "0 while the model lacks something, cannot fit, or is left alone after faults.", one(available), "model", model)
	p.counter("loads_total", "Loads since the server started.", float64(m.Loads), "model", model)
	for _, pool := range p.Pools {
		p.gauge("worker_reserved_bytes", "Memory that is set aside for the model's workers.", float64(reserved[pool.Name]), "model", model, "pool", pool.Name)
		p.gauge("worker_used_bytes", "Memory that the model's workers held when they were last measured.", float64(p.Used[model][pool.Name]), "model", model, "pool", pool.Name)
	}
}

func (p *page) server() {
	for _, status := range []job.Status{job.Done, job.Failed, job.Canceled, job.Expired} {
		p.gauge("jobs_kept", "Jobs that have ended and are still stored.", float64(p.Kept[status]), "status", string(status))
		p.counter("jobs_ended_total", "Jobs that this server has brought to their end.", float64(p.Ended[status]), "status", string(status))
	}
	for _, pool := range p.Pools {
		p.gauge("pool_budget_bytes", "Memory that workers may hold.", float64(pool.Budget), "pool", pool.Name)
		p.gauge("pool_reserved_bytes", "Memory that is set aside for workers.", float64(pool.Reserved), "pool", pool.Name)
	}
	p.gauge("build_info", "Always 1.", 1, "version", p.Version, "goversion", runtime.Version())
	p.gauge("ready", "0 while the server drains.", one(p.Ready))
	p.gauge("config_last_reload_successful", "0 while the configuration file, as it is now, is refused.", one(p.ConfigOK))
	p.gauge("config_last_reload_success_timestamp_seconds", "When the configuration in force was read.", float64(p.Reloaded.Unix()))
	if !p.Expires.IsZero() {
		p.gauge("tls_expiry_timestamp_seconds", "When the certificate in use expires.", float64(p.Expires.Unix()))
	}
}

func (p *page) process() {
	p.gauge("process_start_time_seconds", "When the server started.", float64(p.Started.Unix()))
	p.gauge("process_goroutines", "Goroutines of the server.", float64(runtime.NumGoroutine()))
	if usage := (syscall.Rusage{}); syscall.Getrusage(syscall.RUSAGE_SELF, &usage) == nil {
		spent := time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
		p.counter("process_cpu_seconds_total", "Processor time of the server, without its workers.", spent.Seconds())
	}
	statm, _ := os.ReadFile("/proc/self/statm") // only Linux has it
	if fields := strings.Fields(string(statm)); len(fields) > 1 {
		pages, _ := strconv.ParseFloat(fields[1], 64)
		p.gauge("process_resident_memory_bytes", "Resident memory of the server, without its workers.", pages*float64(os.Getpagesize()))
	}
}

func one(is bool) float64 {
	if is {
		return 1
	}
	return 0
}
