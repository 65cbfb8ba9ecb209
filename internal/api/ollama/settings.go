package ollama

import (
	"fmt"
	"strings"

	"drayman/internal/config"
)

// addSettings describes what the configuration adds to requests for a name. It tells no path.
func (r *showReply) addSettings(_ *config.Config, m config.Model, _ string, context int) {
	r.Modelfile = fmt.Sprintf("# drayman serves this model: its settings are in drayman.yaml.\nFROM %s\n", m.Name)
	var lines []string
	add := func(name string, value any) {
		lines = append(lines, fmt.Sprintf("%-30s %v", name, value))
		r.Modelfile += fmt.Sprintf("PARAMETER %s %v\n", name, value)
	}
	if context > 0 {
		add("num_ctx", context)
	}
	r.Parameters = strings.Join(lines, "\n")
}
