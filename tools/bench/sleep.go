package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"drayman/internal/test/testkit/scripted"
	"drayman/internal/tools/bench"
)

const (
	sleepSwaps = 10 // on drayman, which --samples replaces
	// restartSwaps is those on llama-swap. Each takes 13 s, and hardly varies.
	restartSwaps = 1
)

// vllmTimes has the times that are published for vLLM with a 3B model, whose weights sleep in RAM.
// Its memory is only declared, because touching real memory would add to those times.
var vllmTimes = scripted.Script{
	LoadDelay: 13 * time.Second, SleepDelay: 350 * time.Millisecond, WakeDelay: 500 * time.Millisecond,
	Tokens: 1,
}

// sleeperCommand starts the model's scripted worker, which is this program.
func sleeperCommand(m model, port string) []string {
	program, _ := os.Executable() // without it, the worker fails to start
	return slices.Concat([]string{program, scriptedFlag, "--name", m.name, "--port", port}, m.script.Args())
}

func sleeperConfig(m model) object {
	return object{
		"cmd": sleeperCommand(m, "${PORT}"), "memory": "256MiB", "sleep_memory": "48MiB",
		"sleep": "POST " + scripted.SleepPath, "wake": "POST " + scripted.WakePath,
	}
}

// sleep runs both servers at the same time, since they do little but wait.
func (h *harness) sleep(ctx context.Context) error {
	set, err := h.plan(setup{
		models:  []model{{name: chatModel.name, script: &vllmTimes}, {name: summaryModel.name, script: &vllmTimes}},
		oneFits: true,
	})
	if err != nil {
		return err
	}
	servers, err := h.startAll(ctx, set, drayman, llamaSwap)
	if err != nil {
		return err
	}
	defer stopAll(servers)
	failures := make([]error, len(servers))
	var running sync.WaitGroup
	for i, s := range servers {
		running.Go(func() { failures[i] = h.swapSleepers(ctx, s) })
	}
	running.Wait()
	for i, s := range servers {
		if failures[i] == nil {
			failures[i] = h.keep(s.result)
		}
	}
	return errors.Join(failures...)
}

// swapSleepers times chats that find the other model in their model's place, once each has been loaded.
func (h *harness) swapSleepers(ctx context.Context, s *server) error {
	send := func(model string) bench.Sample { return s.call(ctx, ask(model, user("Hello"), 1).request()) }
	swaps := restartSwaps
	if s.Server == drayman {
		swaps = cmp.Or(h.samples, sleepSwaps)
	}
	if err := s.require("the first chat", send(chatModel.name)); err != nil {
		return err
	}
	for i := range swaps {
		if err := s.require("a request to the other model", send(s.in("batch", summaryModel.name))); err != nil {
			return err
		}
		got := send(chatModel.name)
		if err := cmp.Or(s.record(afterSwap, got), s.record(whenLoaded, send(chatModel.name))); err != nil {
			return err
		}
		h.say("%s: swap %d of %d took %s", s.Server, i+1, swaps, duration(got.First))
	}
	return nil
}

func judgeSleep(results []result) []verdict {
	own := bench.Ms(vllmTimes.SleepDelay + vllmTimes.WakeDelay)
	more := results[0].median(afterSwap, bench.Sample.TTFT) - own
	// Less than the workers' own times would mean that both were awake, and so that there was no swap.
	met := more >= 0 && more < 20
	return []verdict{
		judgeSooner("A swap", results, swapTime, 10),
		judged(fmt.Sprintf("Added to the workers' own %s, median", duration(own)), duration(more), "under 20 ms", met),
		judgeEqualWork(results),
	}
}

func sleepTable(results []result) table {
	t := table{swapTable(nil)[0][1:]}
	for _, r := range results {
		t = append(t, swapRow(r))
	}
	return t
}
