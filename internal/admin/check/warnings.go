package check

import (
	"fmt"

	"drayman/internal/api/edge"
	"drayman/internal/config"
	"drayman/internal/core/launch"
	"drayman/internal/engine/worker"
	"drayman/internal/serve/hardware"
	"drayman/internal/serve/resolve"
	"drayman/internal/serve/sched"
	"drayman/internal/text/size"
	"drayman/internal/tools/inspect"
)

// Warnings describes what will work, but probably not as the user intended. A server logs them too.
func Warnings(cfg *config.Config, machine *hardware.Machine, s resolve.Setup) []string {
	warnings := s.RecipeWarnings()
	for _, pool := range cfg.Memory.Names() {
		if total := machine.Pools()[pool].Total; total > 0 && cfg.Memory[pool] > total {
			warnings = append(warnings, fmt.Sprintf("the %s budget of %s is more than the %s that there is; loads are held to what is really free",
				pool, size.Format(cfg.Memory[pool]), size.Format(total)))
		}
	}
	// Hot models stay loaded together exactly if they could all be pinned.
	pinned := s.Settings
	pinned.Models = nil
	for _, spec := range s.Settings.Models {
		if m := cfg.Models[spec.Name]; len(m.Cmd) > 0 && m.Memory == nil {
			warnings = append(warnings, fmt.Sprintf("model %q declares no `memory`, so it counts as nothing until it has been measured", spec.Name))
		}
		if path := cfg.Models[spec.Name].Expect; path != "" && s.Errors[spec.Name] == nil {
			if _, err := inspect.ReadExpected(spec.Name, path); err != nil {
				warnings = append(warnings, fmt.Sprintf("model %q will not be loaded: %v", spec.Name, err))
			}
		}
		warnings = append(warnings, limitWarnings(s.Resolvers[spec.Name].Model(), spec.Size[size.RAM])...)
		if plan := s.Sources[spec.Name].Plan; plan != nil {
			if asked := s.Resolvers[spec.Name].Model().Context; asked > plan.Launch.Context && plan.Launch.ContextBound == launch.ByModel {
				warnings = append(warnings, fmt.Sprintf("model %q gets a context of %d, which is all that it was trained for, and not its `context` of %d; "+
					"lower that, or %s", spec.Name, plan.Launch.Context, asked, launch.ByModel.Remedy()))
			}
			if misfit := edge.Misfit(cfg, spec.Name, plan.Launch.Kind); misfit != "" {
				warnings = append(warnings, misfit)
			}
		}
		if (spec.Hot || spec.Pinned) && s.Errors[spec.Name] == nil {
			spec.Pinned = true
			pinned.Models = append(pinned.Models, spec)
		}
	}
	if len(sched.Misfits(pinned)) > 0 {
		warnings = append(warnings, "the hot and pinned models do not all fit at once, so some hot ones will load only on demand")
	}
	return warnings
}

// limitWarnings are about a model's `memory_limit`. need is the RAM that it is declared or estimated to take.
func limitWarnings(m config.Model, need int64) (warnings []string) {
	if m.MemoryLimit == 0 {
		return nil
	}
	limit := size.Format(m.MemoryLimit)
	if err := worker.Uncontained(m.Cmd, 0); err != nil {
		warnings = append(warnings, fmt.Sprintf("model %q is uncontained, in spite of its `memory_limit` of %s: %v", m.Name, limit, err))
	}
	if m.MemoryLimit < need {
		warnings = append(warnings, fmt.Sprintf("model %q is expected to need %s of RAM, more than its `memory_limit` of %s, at which it would crawl or be killed; raise the limit",
			m.Name, size.Format(need), limit))
	}
	return warnings
}
