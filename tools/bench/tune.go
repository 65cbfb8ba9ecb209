package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"slices"

	"drayman/internal/tools/report"
	"drayman/internal/tools/tune"
)

// tuneSeconds is the budget, which --samples replaces.
const tuneSeconds = 480

// tune runs `drayman tune` on a trained model that is configured with nothing but its source and context.
func (h *harness) tune(ctx context.Context) error {
	if !slices.Contains(h.servers, drayman) {
		return nil
	}
	m, err := h.realModel(ctx)
	if err != nil {
		return err
	}
	s, err := h.newServer(drayman)
	if err != nil {
		return err
	}
	defer s.stop()
	config := h.draymanConfig(s, setup{})
	config["models"] = object{realName: object{"source": m.path, "engine_path": h.llamaServer, "context": m.context, "gpus": []int{}}}
	path, err := s.writeConfig(config)
	if err != nil {
		return err
	}
	cmd := s.command([]string{
		h.drayman, "tune", realName, "--json", "-f", path, "--html", h.path("tune.html"),
		"--isl", "32", "--osl", "16", "--concurrency", "4", "--max-tpot", "1s", "--cache", "f16,q8_0",
		"--budget", fmt.Sprint(cmp.Or(h.samples, tuneSeconds), "s"),
	})
	cmd.Stderr = os.Stdout
	out, err := cmd.Output()
	var r tune.Result
	if unread := json.Unmarshal(out, &r); unread != nil || r.Outcome == tune.Interrupted {
		return fmt.Errorf("drayman tune: %w", cmp.Or(err, unread))
	}
	r.Command, r.Report = nil, "" // they have this machine's paths
	own, err := json.Marshal(r)
	if err != nil {
		return err
	}
	return h.keep(result{Server: drayman, Build: version(s.command([]string{h.drayman, "version"})) + " on " + h.llamaBuild(s), Own: own})
}

func judgeTune(results []result) []verdict {
	r := ownSamples[tune.Result](results)
	gain := r.Summary
	if r.Outcome == tune.Better && r.Confirmation.Gain != nil {
		gain = fmt.Sprintf("%s with `%s`, %d pairs", r.Confirmation.Gain, r.Chosen, len(r.Confirmation.Pairs))
	}
	return []verdict{
		reported("Throughput over the default launch: "+r.Workload.String(), gain),
		judged("Time to choose a launch", fmt.Sprintf("%s for %d launches in %d trials", duration(r.SpentMs), len(r.Candidates), len(r.Trials)),
			"within the budget of "+duration(r.BudgetMs), r.Chosen != "" && r.SpentMs <= r.BudgetMs),
	}
}

func tuneTable(results []result) table {
	r := ownSamples[tune.Result](results)
	shown := r.Table()
	t := table{shown.Header[1:]}
	for _, cells := range shown.Rows {
		t = append(t, report.Texts(cells[1:]))
	}
	return t
}
