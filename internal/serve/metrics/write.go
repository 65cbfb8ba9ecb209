package metrics

import (
	"cmp"
	"maps"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"drayman/internal/core/reason"
	"drayman/internal/serve/job"
	"drayman/internal/serve/node"
	"drayman/internal/serve/sched"
)

// ContentType is that of what Write returns.
const ContentType = "text/plain; version=0.0.4; charset=utf-8"

// State is how the server stands at a scrape.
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

// scrape is one page being written.
type scrape struct {
	text
	State
	counted *Meters
	names   []string // of the models that are both counted and there, in order
}

// Write returns every metric.
func (m *Meters) Write(state State) []byte {
	s := &scrape{State: state, counted: m.copy()}
	s.names = slices.DeleteFunc(slices.Sorted(maps.Keys(state.Models)), func(name string) bool { return s.counted.models[name] == nil })
	s.queues()
	s.requests()
	s.workers()
	s.memory()
	s.fleet()
	s.server()
	s.process()
	return s.out
}

func (s *scrape) perModel(name, kind, help string, value func(node.ModelFacts) int) {
	s.family(name, kind, help)
	for _, model := range s.names {
		s.sample(float64(value(s.Models[model])), "model", model)
	}
}

func (s *scrape) eachModel(name, kind, help string, write func(name string, of *model)) {
	s.family(name, kind, help)
	for _, name := range s.names {
		write(name, s.counted.models[name])
	}
}

func (s *scrape) eachClass(name, kind, help string, write func(l *classMeters, labels ...string)) {
	var unused classMeters
	s.eachModel(name, kind, help, func(name string, of *model) {
		for _, class := range s.counted.classes {
			write(cmp.Or(of.classes[class], &unused), "model", name, "class", class)
		}
	})
}

func (s *scrape) byReason(name string, counts map[reason.Code]uint64) {
	for _, code := range slices.Sorted(maps.Keys(counts)) {
		s.sample(float64(counts[code]), "model", name, "reason", string(code))
	}
}

func (s *scrape) queues() {
	s.perModel("requests_running", "gauge", "Requests that hold a slot.", func(m node.ModelFacts) int { return m.Running })
	s.perModel("requests_waiting", "gauge", "Requests and jobs that wait.", func(m node.ModelFacts) int { return m.Waiting + s.Backlogs[m.Name].OnDisk })
	s.eachModel("queue_length", "gauge", "Requests and jobs that wait, by class.", func(name string, _ *model) {
		for _, class := range s.counted.classes {
			s.sample(float64(s.Queues[node.Lane{Model: name, Class: class}].Length), "model", name, "class", class)
		}
	})
	s.eachModel("queue_oldest_seconds", "gauge", "Time since the admission of the oldest request that waits.", func(name string, _ *model) {
		for _, class := range s.counted.classes {
			s.sample(s.Queues[node.Lane{Model: name, Class: class}].Oldest.Seconds(), "model", name, "class", class)
		}
	})
	s.perModel("jobs_open", "gauge", "Jobs that have not ended.", func(m node.ModelFacts) int { return s.Backlogs[m.Name].Open })
	s.jobsByStatus("jobs_kept", "gauge", "Jobs that have ended and are still stored.", s.Kept)
	s.jobsByStatus("jobs_ended_total", "counter", "Jobs that this server has brought to their end.", s.Ended)
}

func (s *scrape) jobsByStatus(name, kind, help string, counts map[job.Status]int) {
	s.family(name, kind, help)
	for _, status := range []job.Status{job.Done, job.Failed, job.Canceled, job.Expired} {
		s.sample(float64(counts[status]), "status", string(status))
	}
}

func (s *scrape) requests() {
	s.eachClass("requests_total", "counter", "Requests that have ended. Each try of a job is one.", func(l *classMeters, labels ...string) {
		for i, outcome := range outcomes {
			s.sample(float64(l.outcomes[i]), append(labels, "outcome", string(outcome))...)
		}
	})
	s.eachModel("request_errors_total", "counter", "Why requests were refused or failed.", func(name string, of *model) { s.byReason(name, of.errors) })
	s.eachClass("deadlines_total", "counter", "Requests with a deadline that have ended.", func(l *classMeters, labels ...string) {
		s.sample(float64(l.met), append(labels, "result", "met")...)
		s.sample(float64(l.missed), append(labels, "result", "missed")...)
		s.sample(float64(l.unreachable), append(labels, "result", "refused")...)
	})
	s.eachClass("wait_seconds", "histogram", "Time from arrival to the first slot, loading included.", func(l *classMeters, labels ...string) {
		s.histogram(&l.wait, secondBounds, labels...)
	})
	s.eachClass("request_duration_seconds", "histogram", "Time from arrival to the end of an answer.", func(l *classMeters, labels ...string) {
		s.histogram(&l.took, secondBounds, labels...)
	})
	s.eachClass("eta_error_seconds", "histogram", "How far an answer's time was from its ETA, either way.", func(l *classMeters, labels ...string) {
		s.histogram(&l.etaError, secondBounds, labels...)
	})
	s.eachClass("eta_ratio", "histogram", "An answer's time divided by its ETA. Above 1 is late.", func(l *classMeters, labels ...string) {
		s.histogram(&l.etaRatio, ratioBounds, labels...)
	})
	s.eachModel("tokens_total", "counter", "Tokens of requests that have ended. Those of type cached are also among those of type prompt.", func(name string, of *model) {
		s.sample(float64(of.prompt), "model", name, "type", "prompt")
		s.sample(float64(of.cached), "model", name, "type", "cached")
		s.sample(float64(of.output), "model", name, "type", "output")
	})
	s.family("http_errors_total", "counter", "Errors that clients were told, by HTTP status.")
	for _, status := range slices.Sorted(maps.Keys(s.counted.errors)) {
		s.sample(float64(s.counted.errors[status]), "status", strconv.Itoa(status))
	}
}

func workersIn(state sched.State) func(node.ModelFacts) int {
	return func(m node.ModelFacts) (n int) {
		for _, w := range m.Workers {
			n += one(w.State == state)
		}
		return n
	}
}

func (s *scrape) workers() {
	s.perModel("workers", "gauge", "Workers that are loading, loaded or asleep.", func(m node.ModelFacts) int { return len(m.Workers) })
	s.perModel("workers_frozen", "gauge", "Workers that are suspended for higher work.", workersIn(sched.Frozen))
	s.perModel("workers_sleeping", "gauge", "Workers that sleep to make room for another model.", workersIn(sched.Asleep))
	s.perModel("model_available", "gauge", "0 while the model lacks something, cannot fit, or is left alone after faults.", func(m node.ModelFacts) int {
		return one(m.Unavailable == nil && !m.Barred() && (m.Reason == nil || m.Reason.Code != reason.ModelUnavailable))
	})
	s.perModel("loads_total", "counter", "Loads since the server started.", func(m node.ModelFacts) int { return m.Loads })
	s.eachModel("load_seconds", "histogram", "Time from a worker's start to its readiness.", func(name string, of *model) {
		s.histogram(&of.loads, secondBounds, "model", name)
	})
	s.eachModel("swaps_total", "counter", "Workers that were stopped to make room for another model.", func(name string, of *model) {
		s.sample(float64(of.stops[reason.Evicted]), "model", name)
	})
	s.eachModel("sleeps_total", "counter", "Workers that were put to sleep to make room for another model.", func(name string, of *model) {
		s.sample(float64(of.sleeps), "model", name)
	})
	s.eachModel("sleep_seconds", "histogram", "Time that a worker took to fall asleep.", func(name string, of *model) {
		s.histogram(&of.falls, secondBounds, "model", name)
	})
	s.eachModel("wake_seconds", "histogram", "Time that a worker took to wake.", func(name string, of *model) {
		s.histogram(&of.wakes, secondBounds, "model", name)
	})
	s.eachModel("worker_stops_total", "counter", "Workers that have ended, asked to or not.", func(name string, of *model) { s.byReason(name, of.stops) })
	s.perModel("interruptions_total", "counter", "Requests that gave up their slot.", func(m node.ModelFacts) int { return m.Interruptions })
	s.eachModel("preemptions_total", "counter", "Times that the model's work gave way to a higher class.", func(name string, of *model) {
		s.sample(float64(of.freezes), "model", name, "kind", "freeze")
		s.sample(float64(of.pauses), "model", name, "kind", "sleep")
		s.sample(float64(of.slots), "model", name, "kind", "slot")
		s.sample(float64(of.evictions), "model", name, "kind", "eviction")
	})
}

func (s *scrape) memory() {
	s.family("pool_budget_bytes", "gauge", "Memory that workers may hold.")
	for _, p := range s.Pools {
		s.sample(float64(p.Budget), "pool", p.Name)
	}
	s.family("pool_reserved_bytes", "gauge", "Memory that is set aside for workers.")
	for _, p := range s.Pools {
		s.sample(float64(p.Reserved), "pool", p.Name)
	}
	perPool := func(name, help string, value func(model, pool string) int64) {
		s.family(name, "gauge", help)
		for _, model := range s.names {
			for _, p := range s.Pools {
				s.sample(float64(value(model, p.Name)), "model", model, "pool", p.Name)
			}
		}
	}
	perPool("worker_reserved_bytes", "Memory that is set aside for the model's workers.", func(model, pool string) (sum int64) {
		for _, w := range s.Models[model].Workers {
			sum += w.Memory[pool]
		}
		return sum
	})
	perPool("worker_used_bytes", "Memory that the model's workers held when they were last measured.", func(model, pool string) int64 { return s.Used[model][pool] })
}

func (s *scrape) server() {
	s.single("build_info", "gauge", "Always 1.", 1, "version", s.Version, "goversion", runtime.Version())
	s.single("ready", "gauge", "0 while the server drains.", float64(one(s.Ready)))
	s.single("config_last_reload_successful", "gauge", "0 while the configuration file, as it is now, is refused.", float64(one(s.ConfigOK)))
	s.single("config_last_reload_success_timestamp_seconds", "gauge", "When the configuration in force was read.", float64(s.Reloaded.Unix()))
	s.family("tls_expiry_timestamp_seconds", "gauge", "When the certificate in use expires.")
	if !s.Expires.IsZero() {
		s.sample(float64(s.Expires.Unix()))
	}
}

func (s *scrape) process() {
	s.single("process_start_time_seconds", "gauge", "When the server started.", float64(s.Started.Unix()))
	s.single("process_goroutines", "gauge", "Goroutines of the server.", float64(runtime.NumGoroutine()))
	if usage := (syscall.Rusage{}); syscall.Getrusage(syscall.RUSAGE_SELF, &usage) == nil {
		spent := time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
		s.single("process_cpu_seconds_total", "counter", "Processor time of the server, without its workers.", spent.Seconds())
	}
	statm, _ := os.ReadFile("/proc/self/statm") // only Linux has it
	if fields := strings.Fields(string(statm)); len(fields) > 1 {
		pages, _ := strconv.ParseFloat(fields[1], 64)
		s.single("process_resident_memory_bytes", "gauge", "Resident memory of the server, without its workers.", pages*float64(os.Getpagesize()))
	}
}

func one(is bool) int {
	if is {
		return 1
	}
	return 0
}
