package admin

import (
	"bytes"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"drayman/internal/api"
	"drayman/internal/node"
	"drayman/internal/reason"
)

const metricsPath = "/metrics"

var labelEscapes = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)

// Metrics returns the route that Prometheus reads. Reading it neither loads a model nor keeps one loaded.
func (o Options) Metrics() api.Mount {
	return api.Mount{Paths: []string{metricsPath}, Serve: o.metrics}
}

func (o Options) metrics(x *api.Exchange) error {
	if x.Path != metricsPath {
		return reason.New(reason.UnknownRoute, "there is no route %.200q; there is %s", x.Path, metricsPath)
	} else if err := x.Allow(http.MethodGet); err != nil {
		return err
	}
	inv, err := o.Node.Inventory()
	if err != nil {
		return err
	}
	var out bytes.Buffer
	backlogs := o.Queue.Backlogs()
	perModel := func(name, kind, help string, value func(node.ModelFacts) int) {
		fmt.Fprintf(&out, "# HELP drayman_%s %s\n# TYPE drayman_%[1]s %[3]s\n", name, help, kind)
		for _, model := range slices.Sorted(maps.Keys(inv.Models)) {
			fmt.Fprintf(&out, "drayman_%s{model=\"%s\"} %d\n", name, labelEscapes.Replace(model), value(inv.Models[model]))
		}
	}
	perModel("requests_running", "gauge", "Requests that hold a slot.", func(m node.ModelFacts) int { return m.Running })
	perModel("requests_waiting", "gauge", "Requests and jobs that wait.", func(m node.ModelFacts) int { return m.Waiting + backlogs[m.Name].OnDisk })
	perModel("jobs_open", "gauge", "Jobs that have not ended.", func(m node.ModelFacts) int { return backlogs[m.Name].Open })
	perModel("workers", "gauge", "Workers that are loading or loaded.", func(m node.ModelFacts) int { return len(m.Workers) })
	perModel("loads_total", "counter", "Loads since the server started.", func(m node.ModelFacts) int { return m.Loads })
	perModel("interruptions_total", "counter", "Requests that gave up their slot.", func(m node.ModelFacts) int { return m.Interruptions })
	return x.Send(http.StatusOK, "text/plain; version=0.0.4; charset=utf-8", int64(out.Len()), &out)
}
