package e2e

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"drayman/internal/model/gguf/gguftest"
	"drayman/internal/sys/launcher"
)

// tuneOnly varies nothing but what follows it.
var tuneOnly = strings.Fields("tune chat --json --isl 8 --osl 4 --slots default --flash-attn default --cache default --ubatch default --batch default")

func (s *server) tune(args ...string) (status int, result gjson.Result, progress string) {
	s.Helper()
	var stdout, stderr strings.Builder
	cmd := s.command(slices.Concat(tuneOnly, args)...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	_ = cmd.Run() // the status tells
	return cmd.ProcessState.ExitCode(), gjson.Parse(stdout.String()), stderr.String()
}

// placeless is a command without its socket and its model's name, which a guest has of its own.
func placeless(command []string) string {
	for _, flag := range []string{"--alias", "--host"} {
		if i := slices.Index(command, flag); i >= 0 {
			command = slices.Delete(command, i, i+2)
		}
	}
	return strings.Join(command, " ")
}

func commandIn(list gjson.Result) (words []string) {
	for _, word := range list.Array() {
		words = append(words, word.Str)
	}
	return words
}

// The default has a quantised cache without flash attention, which llama-server refuses. So the winner is
// known, however busy the machine is.
func TestTuneThenServeTheRecipe(t *testing.T) {
	s := newServer(t)
	model := s.llama(gguftest.Chat(t), object{"args": "--threads 1 --cache-type-v q8_0", "env": object{"LLAMA_ARG_FLASH_ATTN": "off"}, "recipe": "auto"})
	s.configure(object{"chat": model}, nil)
	status, result, progress := s.tune("--flash-attn", "on", "--html", "tune.html")
	s.equal("status, with "+progress, status, 0)
	s.equal("chosen", result.Get("chosen").Str, "flash-attn=on")
	s.contains(progress, "sets them: threads", "confirm  flash-attn=on")
	s.contains(result.Get("candidates.0.dropped").Str, "while loading")
	s.contains(s.read("tune.html"), result.Get("recipe").Str, "<svg")
	measured := result.Get(`candidates.#(name=="flash-attn=on")`)
	s.equal("it has a speed", measured.Get("figures.output_tokens_per_s").Float() > 0, true)

	s.start()
	s.generate("chat")
	_, checked := s.run("check", "--json")
	served := commandIn(gjson.Get(checked, "models.0.command"))
	if running, err := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", s.pid("chat"))); err == nil {
		served = strings.Split(strings.TrimSuffix(string(running), "\x00"), "\x00")
	}
	tuned, _ := launcher.Follow(commandIn(result.Get("command")), nil, "") // the engine may be a script
	running, _ := launcher.Follow(served, nil, "")
	s.equal("command", placeless(running.Command), placeless(tuned.Command))
	s.contains(placeless(running.Command), "--flash-attn on")

	// Through the running server this time.
	status, result, progress = s.tune("--flash-attn", "on", "--max-latency", "1us")
	s.equal("status, with "+progress, status, 3)
	s.equal("outcome and recipe", result.Get("outcome").Str+result.Get("recipe").Str, "over_limit")
	s.equal("models", s.status("models.#.name").Raw, `["chat"]`)
	s.generate("chat")
}
