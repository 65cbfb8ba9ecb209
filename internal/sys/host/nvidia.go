package host

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"drayman/internal/text/size"
)

const (
	cudaDevices = "CUDA_VISIBLE_DEVICES"
	// smiTimeout allows for a driver that has to wake its cards first.
	smiTimeout = 10 * time.Second
	// smiRetry keeps a machine that has the tool but no driver from paying for it at every load.
	smiRetry = time.Minute
	// wslSMI is where Windows puts the tool, outside a service's PATH.
	wslSMI = "/usr/lib/wsl/lib/nvidia-smi"
)

// nvidia asks nvidia-smi.
type nvidia struct {
	timeout time.Duration

	mu     sync.Mutex
	seen   []GPU     // the last answer
	absent time.Time // when the tool last found nothing, having never found anything
}

// cards lists every card. A failure is an error only once cards have been seen, and comes with those.
func (n *nvidia) cards(ctx context.Context) ([]GPU, error) {
	n.mu.Lock()
	absent := n.absent
	n.mu.Unlock()
	if time.Since(absent) < smiRetry {
		return nil, nil
	}
	rows, err := n.query(ctx, "--query-gpu=index,uuid,memory.total,memory.free,name", 5)

	n.mu.Lock()
	defer n.mu.Unlock()
	switch {
	case err == nil:
		n.seen = parseCards(rows)
	case len(n.seen) > 0 || ctx.Err() != nil:
		return slices.Clone(n.seen), fmt.Errorf("nvidia-smi does not answer (%w); run it by hand to check the driver", err)
	default:
		n.absent = time.Now()
	}
	return slices.Clone(n.seen), nil
}

func parseCards(rows [][]string) []GPU {
	var cards []GPU
	for _, row := range rows {
		index, err := strconv.Atoi(row[0])
		if err != nil {
			continue
		}
		cards = append(cards, GPU{
			Index: index, Vendor: NVIDIA, UUID: row[1], Total: mebibytes(row[2]), Free: mebibytes(row[3]), Name: row[4],
			Unified: strings.Contains(row[2], "N/A") || strings.Contains(row[2], "Not Supported"),
		})
	}
	return cards
}

// addUsage adds what the processes hold on each card to pools.
func (n *nvidia) addUsage(ctx context.Context, pids []int, pools size.Pools) {
	n.mu.Lock()
	cards := n.seen
	n.mu.Unlock()
	if len(cards) == 0 {
		cards, _ = n.cards(ctx)
		if len(cards) == 0 {
			return
		}
	}
	rows, _ := n.query(ctx, "--query-compute-apps=gpu_uuid,pid,used_memory", 3)
	for _, row := range rows {
		pid, _ := strconv.Atoi(row[1])
		i := slices.IndexFunc(cards, func(g GPU) bool { return g.UUID == row[0] })
		used := mebibytes(row[2])
		if i < 0 || used == 0 || !slices.Contains(pids, pid) {
			continue
		}
		if cards[i].Unified {
			pools[size.RAM] += used
		} else {
			pools[size.GPU(cards[i].Index)] += used
		}
	}
}

// query returns the lines that have the given number of columns; the tool mixes warnings in.
func (n *nvidia) query(ctx context.Context, what string, columns int) ([][]string, error) {
	path, err := exec.LookPath("nvidia-smi")
	if err != nil {
		path, err = exec.LookPath(wslSMI)
		if err != nil {
			return nil, exec.ErrNotFound
		}
	}
	ctx, cancel := context.WithTimeout(ctx, n.timeout)
	defer cancel()
	var out []byte
	done := make(chan error, 1)
	// A hung driver leaves the tool unkillable, so nothing may wait for its exit.
	go func() {
		var err error
		out, err = exec.CommandContext(ctx, path, what, "--format=csv,noheader,nounits").Output()
		done <- err
	}()
	select {
	case <-ctx.Done():
		return nil, ctx.Err()
	case err := <-done:
		if err != nil {
			return nil, err
		}
	}
	var rows [][]string
	for line := range strings.Lines(string(out)) {
		if row := strings.SplitN(line, ",", columns); len(row) == columns {
			for i := range row {
				row[i] = strings.TrimSpace(row[i])
			}
			rows = append(rows, row)
		}
	}
	return rows, nil
}

func mebibytes(s string) int64 {
	n, _ := strconv.ParseInt(s, 10, 64)
	return n * size.MiB
}

// visible applies a variable such as CUDA_VISIBLE_DEVICES as CUDA does: numbers or beginnings of UUIDs, up to the first
// entry that names no card.
func visible(cards []GPU, variable string) []GPU {
	list, set := os.LookupEnv(variable)
	if !set {
		return cards
	}
	var out []GPU
	for name := range strings.SplitSeq(list, ",") {
		name = strings.TrimSpace(name)
		i := slices.IndexFunc(cards, func(g GPU) bool {
			return name == strconv.Itoa(g.Index) || strings.HasPrefix(name, "GPU-") && strings.HasPrefix(g.UUID, name)
		})
		if i < 0 || slices.Contains(out, cards[i]) {
			break
		}
		out = append(out, cards[i])
	}
	return out
}
