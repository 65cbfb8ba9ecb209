package inspect

import (
	"strings"
	"testing"
)

func TestLlamaServerHasHadTwoDefaultPorts(t *testing.T) {
	c := capture{profile: Profiles{}.named("llama.cpp")}
	for open, want := range map[int]int{8080: 8080, 9931: 9931, 1: 8080} {
		if got := c.port(func(port int) bool { return port == open }); got != want {
			t.Errorf("with %d open: got %d", open, got)
		}
	}
}

func TestSpellingsOfSpeculationInVLLM(t *testing.T) {
	c := capture{profile: Profiles{}.named("vllm")}
	for _, line := range []string{
		`--speculative-config {"method":"eagle3","model":"d","num_speculative_tokens":3}`,
		`-sc {"method":"eagle3","model":"d","num_speculative_tokens":3}`,
		`--spec-method eagle3 --spec-model d --spec-tokens 3`,
	} {
		c.flags = parseFlags(strings.Fields(line), c.profile)
		if got := c.value("speculative_method") + c.value("draft") + c.value("speculative_tokens"); got != "eagle3d3" {
			t.Errorf("%s: got %q", line, got)
		}
	}
}
