package ollama

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"drayman/internal/config"
	"drayman/internal/core/modelfile"
)

// addSettings presents the model's configured defaults as a Modelfile. It
// reveals no file paths.
func (r *showReply) addSettings(cfg *config.Config, m config.Model, name string, context int) {
	r.Modelfile = fmt.Sprintf("# drayman serves this model: its settings are in drayman.yaml.\nFROM %s\n", m.Name)
	var lines []string
	add := func(name string, value any) {
		lines = append(lines, fmt.Sprintf("%-30s %v", name, value))
		r.Modelfile += fmt.Sprintf("PARAMETER %s %v\n", name, value)
	}
	if context > 0 {
		add("num_ctx", context)
	}
	if p := cfg.ParamsFor(&m, name); p != nil {
		for _, d := range p.Defaults {
			if name := modelfile.Parameter(d.Key); name != "" {
				for _, value := range gjson.Parse(d.Value).Array() { // each stop has its own line
					if value.Type == gjson.String {
						value.Raw = strconv.Quote(value.Str) // without JSON's escapes for < and >
					}
					add(name, value.Raw)
				}
			}
		}
		r.System = p.System
		if r.System != "" {
			r.Modelfile += `SYSTEM """` + r.System + `"""` + "\n"
		}
	}
	r.Parameters = strings.Join(lines, "\n")
}
