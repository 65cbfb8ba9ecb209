// Package sglang describes SGLang.
package sglang

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"

	"drayman/internal/core/launch"
	"drayman/internal/engine"
	"drayman/internal/engine/pyserver"
	"drayman/internal/text/rawjson"
	"drayman/internal/text/size"
)

// Server is the engine. Its streams have no token ids, so only a reply without reasoning can be continued.
var Server = &pyserver.Server{
	Name: launch.SGLang, Version: "1.0.1",
	Flags: pyserver.Flags{
		Context: []string{"--context-length"}, Slots: []string{"--max-running-requests"}, Parallel: []string{"--tp-size", "--tensor-parallel-size", "--tp"},
		Own: []string{"--model", "--model-path", "--served-model-name", "--host", "--port", "--api-key", adminFlag},
	},
	Launch: launchOf, SleepOfCommand: sleepOfCommand, SleepOfServer: sleepOfServer,

	Order:         order,
	Renamed:       map[string]string{"repeat_penalty": "repetition_penalty", "grammar": "ebnf"},
	LimitTooLarge: "max_completion_tokens is too large",
	// With separate_reasoning, the parser would take the continued text for reasoning.
	WithPrefill: []rawjson.Edit{{Key: "continue_final_message", Value: "true"}, {Key: "separate_reasoning", Value: "false"}},
}

const (
	saverFlag  = "--enable-memory-saver"
	backupFlag = "--enable-weights-cpu-backup" // without it, the weights are gone after a sleep
	adminFlag  = "--admin-api-key"
	// adminKey guards the routes that control the server, since SGLang cannot listen on a private socket. Other
	// users can read a command line, but not an environment.
	adminKey = "SGLANG_ADMIN_API_KEY"
)

func launchOf(p pyserver.Plan) launch.Launch {
	l := launch.Launch{Ready: "/health", Env: map[string]string{adminKey: launch.KeyVar}}
	l.Name = strings.ReplaceAll(p.Name, ":", "-") // what follows a colon names a LoRA adapter
	l.Command = slices.Concat(
		[]string{
			p.Build.Program, "serve", "--model-path", p.Model.Folder, "--served-model-name=" + l.Name, "--host", "127.0.0.1", "--port", launch.PortVar,
			"--context-length", strconv.Itoa(p.Context), "--max-running-requests", strconv.Itoa(p.Slots),
		},
		p.Args.Default("--enable-cache-report"), p.Args.Default("--enable-priority-scheduling"),
		p.Args.Default("--sleep-on-idle"), // or it keeps a core busy
		p.Args.Default("--watchdog-timeout", pyserver.NoTimeout), memoryFlags(p),
	)
	switch p.Kind {
	case launch.Embedding, launch.Rerank:
		l.Command = append(l.Command, p.Args.Default("--is-embedding")...)
	default:
		l.Command = slices.Concat(l.Command, p.Args.Default("--tool-call-parser", "auto"), p.Args.Default("--reasoning-parser", "auto"))
	}
	if p.CanSleep() && p.Build.Mentions("srt/environ.py", adminKey) { // older versions would leave the routes open
		l.Command = slices.Concat(l.Command, p.Args.Default(saverFlag), p.Args.Default(backupFlag))
		l.Sleep = sleep(p.Asleep())
	}
	return l
}

// memoryFlags limit the cache in tokens. SGLang's memory fraction is relative to what is free when it starts, which is
// at least what drayman has reserved.
func memoryFlags(p pyserver.Plan) []string {
	flags := p.Args.Default("--max-total-tokens", strconv.Itoa(p.Tokens))
	if p.Model.Recurrent() {
		flags = append(flags, p.Args.Default("--max-mamba-cache-size", strconv.Itoa(pyserver.StatesPerSlot*p.Slots))...)
	}
	if len(p.Cards) == 0 {
		return append(flags, p.Args.Default("--device", "cpu")...)
	}
	if len(p.Cards) > 1 {
		flags = append(flags, "--tp-size", strconv.Itoa(len(p.Cards)))
	}
	return append(flags, p.Args.Default("--mem-fraction-static", pyserver.Share(p.Resident(), p.OnCard()))...)
}

func order(ctx context.Context, at launch.Endpoint) (pyserver.Order, error) {
	info, err := engine.Get(ctx, at, "/server_info")
	switch {
	case err != nil && !engine.Declined(err):
		return pyserver.NoPriorities, err
	case !info.Get("enable_priority_scheduling").Bool():
		return pyserver.NoPriorities, nil
	case info.Get("schedule_low_priority_values_first").Bool():
		return pyserver.LowFirst, nil
	}
	return pyserver.HighFirst, nil
}

// sleep moves the weights to RAM. Running requests are queued, and computed again on waking.
func sleep(held size.Pools) *launch.Sleep {
	return &launch.Sleep{
		Steps:         []launch.Step{launch.Post("/pause_generation", `{"mode":"retract"}`), launch.Post("/release_memory_occupation", "{}")},
		Wake:          []launch.Step{launch.Post("/resume_memory_occupation", "{}"), launch.Post("/continue_generation", "{}")},
		KeepsRequests: true, Memory: held,
	}
}

// sleepOfCommand also gives the server an admin key unless it has one, as it refuses those routes without.
func sleepOfCommand(l *launch.Launch, args pyserver.Args) {
	hasKey := args.Has(adminFlag) || l.Env[adminKey] != ""
	if !args.Has(saverFlag) || !args.Has(backupFlag) || hasKey && l.Token == "" {
		return
	}
	l.Sleep = sleep(nil)
	if !hasKey {
		env := map[string]string{adminKey: launch.KeyVar}
		maps.Copy(env, l.Env)
		l.Env = env
	}
}

func sleepOfServer(ctx context.Context, at launch.Endpoint) *launch.Sleep {
	if at.Token == "" {
		return nil
	}
	info, err := engine.Get(ctx, at, "/server_info")
	if err != nil || !info.Get("enable_memory_saver").Bool() || !info.Get("enable_weights_cpu_backup").Bool() {
		return nil
	}
	return sleep(nil)
}
