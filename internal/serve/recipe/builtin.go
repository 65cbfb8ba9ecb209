package recipe

import (
	"fmt"
	"strings"
)

// grid is a block of TensorRT-LLM's recipe database (NVIDIA, Apache-2.0), which has a row for every
// combination of these, with the concurrency doubling from 4.
type grid struct {
	model   string
	cards   []string
	counts  []int
	lengths [][2]int // of the prompt and the reply, in units of 1024 tokens
	most    int      // concurrency
}

var grids = []grid{
	{"nvidia/DeepSeek-R1-0528-FP4-v2", []string{"B200_NVL"}, []int{4, 8}, [][2]int{{1, 1}, {8, 1}}, 256},
	{"deepseek-ai/DeepSeek-R1-0528", []string{"B200_NVL", "H200_SXM"}, []int{8}, [][2]int{{1, 1}, {8, 1}}, 64},
	{"openai/gpt-oss-120b", []string{"B200_NVL", "H200_SXM"}, []int{1, 2, 4, 8}, [][2]int{{1, 1}, {1, 8}, {8, 1}}, 64},
}

// BuiltIn returns the recipes that come with drayman. They name their config files, but do not hold them.
func BuiltIn() []Recipe {
	var all []Recipe
	for _, g := range grids {
		for _, card := range g.cards {
			for _, count := range g.counts {
				all = append(all, g.rows(card, count)...)
			}
		}
	}
	return all
}

func (g grid) rows(card string, count int) (rows []Recipe) {
	family, _, _ := strings.Cut(card, "_")
	for _, k := range g.lengths {
		for concurrency := 4; concurrency <= g.most; concurrency *= 2 {
			r := Recipe{
				Version: Version, Origin: Builtin, Engine: TRTLLM, Model: g.model, Hardware: card, GPUs: count,
				Workload:   Workload{ISL: k[0] * kilo, OSL: k[1] * kilo, Concurrency: concurrency},
				ConfigPath: fmt.Sprintf("%s/%s/%s/%dk%dk_tp%d_conc%d.yaml", databaseDir, g.model, family, k[0], k[1], count, concurrency),
			}
			r.ID = r.defaultID()
			rows = append(rows, r)
		}
	}
	return rows
}
