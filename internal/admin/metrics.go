package admin

import (
	"bytes"
	"maps"
	"net/http"

	"drayman/internal/api"
	"drayman/internal/serve/metrics"
	"drayman/internal/serve/node"
)

const metricsPath = "/metrics"

// Metrics returns the route that Prometheus reads. Reading it neither loads a model nor keeps one loaded.
// Any key may, because it names no key and no request. own gives the server's part of the state.
func (o Options) Metrics(meters *metrics.Meters, own func() metrics.State) []api.Route {
	serve := func(x *api.Exchange) error {
		state := own()
		if err := o.readState(&state); err != nil {
			return err
		}
		maps.DeleteFunc(state.Models, func(_ string, m node.ModelFacts) bool { return unused(x.Config, m.ModelStatus) })
		if !x.Admin {
			// A model that is no longer in this version of the file may have been unlisted too.
			maps.DeleteFunc(state.Models, func(name string, _ node.ModelFacts) bool {
				model, known := x.Config.Models[name]
				return !known || x.Hides(model)
			})
		}
		page, err := meters.Write(state)
		if err != nil {
			return err
		}
		return x.Send(http.StatusOK, metrics.ContentType, int64(len(page)), bytes.NewReader(page))
	}
	return []api.Route{
		{Pattern: "GET " + metricsPath, Serve: serve},
		{Pattern: metricsPath + "/", Serve: api.NotFound("there is " + metricsPath)},
	}
}

func (o Options) readState(state *metrics.State) (err error) {
	state.Inventory, err = o.Node.Inventory()
	if err != nil {
		return err
	}
	state.Census, err = o.Node.Census()
	if err != nil {
		return err
	}
	state.Backlogs, state.Kept, state.Ended = o.Queue.Backlogs(), o.Queue.Ended(), o.Queue.EndedHere()
	classes := o.Config().Classes
	for model, backlog := range state.Backlogs {
		if backlog.OnDisk == 0 {
			continue
		}
		for class := range classes {
			lane := node.Lane{Model: model, Class: class}
			queue := state.Queues[lane]
			queue.Length += o.Queue.OnDisk(model, class)
			state.Queues[lane] = queue
		}
	}
	return nil
}
