package cli

import (
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/spf13/cobra"

	"drayman/internal/tools/tune"
)

func tuneOptions(line string) (tune.Options, error) {
	var f tuneFlags
	cmd := &cobra.Command{}
	f.register(cmd)
	if err := cmd.Flags().Parse(strings.Fields(line)); err != nil {
		return tune.Options{}, err
	}
	return f.options("chat")
}

func TestTuneFlags(t *testing.T) {
	for line, want := range map[string]tune.Options{
		"--max-ttft= --concurrency=": {
			Model: "chat", Workload: tune.Workload{ISL: 512, OSL: 128, Rounds: 1}, Budget: 10 * time.Minute, Values: map[string][]string{},
		},
		"--isl 2k --osl 8 --concurrency 4 --rounds 2 --context 4k --max-ttft 2s --max-tpot 80ms --max-latency 1m --budget 1h --no-save --threads 4,6": {
			Model: "chat", Workload: tune.Workload{ISL: 2048, OSL: 8, Concurrency: 4, Rounds: 2}, Context: 4096, Budget: time.Hour, NoSave: true,
			Limit: tune.Latency{TTFT: 2000, TPOT: 80, Total: 60_000}, Values: map[string][]string{"threads": {"4", "6"}},
		},
	} {
		if got, err := tuneOptions(line); err != nil || !cmp.Equal(got, want) {
			t.Errorf("%s: %v\n%s", line, err, cmp.Diff(want, got))
		}
	}
	for line, want := range map[string]string{
		"--isl=": "whole number", "--concurrency 2000": "1 to 1,024", "--max-ttft 2": "with its unit", "--budget 1ms": "from 1s", "--osl 1 --max-tpot 1s": "at least 2",
	} {
		if _, err := tuneOptions(line); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", line, err, want)
		}
	}
}
