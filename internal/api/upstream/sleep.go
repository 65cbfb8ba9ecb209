package upstream

import (
	"net/url"
	"path"
	"slices"
	"strings"

	"drayman/internal/core/launch"
	"drayman/internal/core/reason"
)

// sleepRoutes are the routes of vLLM and SGLang that pause a server, move its memory or replace its weights.
var sleepRoutes = []string{
	"/sleep", "/wake_up", "/pause", "/resume", "/collective_rpc", "/release_kv_cache_memory", "/abort_requests",
	"/init_weight_transfer_engine", "/start_weight_update", "/start_draft_weight_update", "/update_weights",
	"/release_memory_occupation", "/resume_memory_occupation", "/pause_generation", "/continue_generation",
	"/checkpoint/prepare", "/checkpoint/restore",
}

// refuseSleepRoutes keeps the state of vLLM, of SGLang and of a worker that sleeps by steps in drayman's hands.
// A call behind its back would leave requests waiting for ever, or memory over budget.
func refuseSleepRoutes(l *launch.Launch, escapedPath string) error {
	var steps []launch.Step
	if l.Sleep != nil {
		steps = slices.Concat(l.Sleep.Steps, l.Sleep.Wake)
	}
	if len(steps) == 0 && l.Engine != launch.VLLM && l.Engine != launch.SGLang {
		return nil
	}
	asked := plainRoute(escapedPath)
	isAsked := func(step launch.Step) bool { return step.Path != "" && plainRoute(step.Path) == asked }
	if slices.Contains(sleepRoutes, asked) || slices.ContainsFunc(steps, isAsked) {
		return reason.New(reason.Forbidden, "only drayman puts this model to sleep and wakes it, so %s is not passed on; use `drayman unload` to free its memory", asked)
	}
	return nil
}

// plainRoute gives one spelling to the paths that a server may take for the same route.
func plainRoute(escapedPath string) string {
	route, _, _ := strings.Cut(escapedPath, "?")
	route, _ = url.PathUnescape(route) // it has been parsed before
	route, _, _ = strings.Cut(route, ";")
	return path.Clean("/" + strings.ToLower(route))
}
