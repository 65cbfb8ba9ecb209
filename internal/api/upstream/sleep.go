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

// refuseSleepRoutes blocks the routes that put a worker to sleep or wake it:
// those of vLLM and SGLang, and those in a launch's sleep steps. If drayman did
// not know of such a call, requests could wait forever or memory go over
// budget.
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

// plainRoute normalizes a path, so that all spellings that a server may treat
// as one route compare equal.
func plainRoute(escapedPath string) string {
	route, _, _ := strings.Cut(escapedPath, "?")
	route, _ = url.PathUnescape(route) // it has been parsed before
	route, _, _ = strings.Cut(route, ";")
	return path.Clean("/" + strings.ToLower(route))
}
