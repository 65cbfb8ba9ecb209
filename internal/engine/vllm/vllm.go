// Package vllm describes vLLM.
package vllm

import (
	"cmp"
	"context"
	"slices"
	"strconv"

	"drayman/internal/core/chat"
	"drayman/internal/core/launch"
	"drayman/internal/engine"
	"drayman/internal/engine/pyserver"
	"drayman/internal/text/rawjson"
	"drayman/internal/text/size"
)

// Server is the engine.
var Server = &pyserver.Server{
	Name: launch.VLLM, Version: "0.36.0",
	Flags: pyserver.Flags{
		Context: []string{"--max-model-len"}, Slots: []string{"--max-num-seqs"}, Parallel: []string{"--tensor-parallel-size", "-tp"},
		Own: []string{"--model", "--served-model-name", "--host", "--port", "--uds", "--api-key"},
	},
	TrimsWindows: true,
	Launch:       launchOf, SleepOfCommand: sleepOfCommand, SleepOfServer: sleepOfServer,

	// Without priority scheduling, newer versions pass over the field and older ones refuse it.
	Order: func(context.Context, launch.Endpoint) (pyserver.Order, error) { return pyserver.LowFirst, nil },
	Renamed: map[string]string{
		"repeat_penalty": "repetition_penalty", "thinking_budget_tokens": "thinking_token_budget",
		"grammar": "structured_outputs.grammar", "json_schema": "structured_outputs.json",
	},
	Optional:      map[string]string{"priority": "Priority scheduling is not enabled", "thinking_token_budget": "thinking_token_budget is"},
	LimitTooLarge: "request fewer output tokens",
	WithTokens: func(ids []int) rawjson.Edit {
		return rawjson.Edit{Key: "kv_transfer_params", Value: `{"prompt_token_ids":` + string(chat.Marshal(ids)) + `}`}
	},
	WithPrefill: []rawjson.Edit{{Key: "continue_final_message", Value: "true"}, {Key: "add_generation_prompt", Value: "false"}},
	Health:      "/health",
}

const (
	sleepFlag = "--enable-sleep-mode"
	// devMode enables the sleep routes, but also routes that can run any method of the engine. No API key protects
	// them.
	devMode = "VLLM_SERVER_DEV_MODE"
)

func launchOf(p pyserver.Plan) launch.Launch {
	l := launch.Launch{Ready: "/health", Env: map[string]string{
		"VLLM_NO_USAGE_STATS": "1", "VLLM_EXECUTE_MODEL_TIMEOUT_SECONDS": pyserver.NoTimeout,
		"VLLM_API_KEY": "", // one from the shell that drayman came from would have all its requests refused
	}}
	l.Command = slices.Concat(
		[]string{
			p.Build.Program, "serve", p.Model.Folder, "--served-model-name=" + p.Name, "--uds", launch.SocketVar,
			"--max-model-len", strconv.Itoa(p.Context), "--max-num-seqs", strconv.Itoa(p.Slots),
		},
		p.Args.Default("--scheduling-policy", "priority"), p.Args.Default("--enable-prompt-tokens-details"), memoryFlags(p),
	)
	if p.Kind.Serves(launch.Chat) {
		l.Command = append(l.Command, parserFlags(p)...)
	} else {
		l.Command = append(l.Command, p.Args.Default("--runner", "pooling")...)
	}
	if p.Build.Mentions("renderers/online_renderer.py", "--enable-prompt-token-ids") { // older versions take them without
		l.Command = append(l.Command, p.Args.Default("--enable-prompt-token-ids")...)
	}
	if p.CanSleep() && !p.Args.Has("--no-enable-sleep-mode") {
		l.Command = append(l.Command, p.Args.Default(sleepFlag)...)
		l.Env[devMode], l.Sleep = "1", sleep(p.Asleep())
	}
	return l
}

func memoryFlags(p pyserver.Plan) []string {
	if len(p.Cards) == 0 {
		// Some versions require their share of RAM to be free, although they do not use it when the cache's size is
		// set.
		return slices.Concat(p.Args.Default("--kv-cache-memory-bytes", strconv.FormatInt(p.Cache, 10)), p.Args.Default("--gpu-memory-utilization", "0.01"))
	}
	// vLLM takes the same share of each card, measures its own needs, and gives the rest to the cache.
	largest := slices.MaxFunc(p.Cards, func(a, b pyserver.Card) int { return cmp.Compare(a.Total, b.Total) })
	flags := p.Args.Default("--gpu-memory-utilization", pyserver.Share(p.OnCard(), largest.Total))
	if len(p.Cards) > 1 {
		flags = append(flags, "--tensor-parallel-size", strconv.Itoa(len(p.Cards)))
	}
	return flags
}

// sleep is level 1, which moves the weights to RAM. Running requests are queued, and computed again on waking.
func sleep(held size.Pools) *launch.Sleep {
	return &launch.Sleep{
		Steps: []launch.Step{launch.Post("/sleep?level=1&mode=keep", "")}, Wake: []launch.Step{launch.Post("/wake_up", "")},
		KeepsRequests: true, Memory: held,
	}
}

// sleepOfCommand never turns dev mode on: the command may listen where others can reach it.
func sleepOfCommand(l *launch.Launch, args pyserver.Args) {
	if args.Has(sleepFlag) && (l.Env[devMode] == "1" || slices.Contains(args, devMode+"=1")) {
		l.Sleep = sleep(nil)
	}
}

func sleepOfServer(ctx context.Context, at launch.Endpoint) *launch.Sleep {
	info, err := engine.Get(ctx, at, "/server_info?config_format=json") // which only dev mode has
	if err != nil || !info.Get("vllm_config.model_config.enable_sleep_mode").Bool() {
		return nil
	}
	return sleep(nil)
}
