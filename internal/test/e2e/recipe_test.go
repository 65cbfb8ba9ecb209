package e2e

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"drayman/internal/app"
	"drayman/internal/model/gguf/gguftest"
	"drayman/internal/serve/recipe"
	"drayman/internal/serve/statedir"
	"drayman/internal/tools/rig"
)

func (s *server) succeeds(args ...string) string {
	s.Helper()
	status, out := s.run(args...)
	if status != 0 {
		s.Fatalf("%v: status %d: %s", args, status, out)
	}
	return out
}

// Each engine is a scripted program of its name, which notes its arguments.
func TestRecipesStartOtherEngines(t *testing.T) {
	s := newServer(t)
	models := object{}
	for _, engine := range []string{recipe.VLLM, recipe.SGLang, recipe.TRTLLM} {
		worker := strings.Join(s.workerCommand(script{Name: engine}), " ")
		s.write("bin/"+engine, fmt.Sprintf("#!/bin/sh\necho \"$MARK $*\" > %s.args\nfor PORT; do :; done\nexec %s\n", s.path(engine), worker))
		s.write(engine+".yaml", fmt.Sprintf("recipe_version: 1\nid: %s\nengine: %[1]s\nmodel: acme/tiny\nconcurrency: 3\nenv: {MARK: set}\nconfig: {seed: 1}\n", engine))
		s.succeeds("recipe", "import", engine+".yaml")
		models[engine] = object{"recipe": engine, "memory": "1GiB"}
	}
	s.serve(models, nil)
	for engine, start := range map[string]string{recipe.VLLM: "serve ", recipe.SGLang: "serve --model-path ", recipe.TRTLLM: ""} {
		s.chat(engine)
		s.contains(s.read(engine+".args"), "set "+start+"acme/tiny --config /", ".yaml --host 127.0.0.1 --port ")
		s.equal("slots", s.about(engine, "slots").Int(), int64(3))
	}

	// Only the worker whose recipe changed is replaced.
	changed, other := s.pid(recipe.VLLM), s.pid(recipe.SGLang)
	s.write("vllm.yaml", s.read("vllm.yaml")+"args: --enforce-eager\n")
	s.succeeds("recipe", "import", "vllm.yaml")
	s.must(s.cmd.Process.Signal(syscall.SIGHUP))
	s.until("the old worker has gone", func() bool { return !alive(changed) })
	s.chat(recipe.VLLM)
	s.contains(s.read("vllm.args"), "--enforce-eager")
	s.equal("the other worker", s.pid(recipe.SGLang), other)

	status, out := s.run("recipe", "remove", "vllm")
	s.equal("status", status, 1)
	s.contains(out, `model "vllm" launches from vllm, so nothing was removed`)
	s.succeeds("recipe", "show", "vllm")
}

func TestAutoServesTheLaunchThatWasMeasured(t *testing.T) {
	s := newServer(t)
	weights := gguftest.Chat(t)
	s.serve(object{"chat": s.llama(weights, object{"recipe": "auto"})}, object{"state_dir": "state"})
	s.contains(s.log(), "has the default launch")
	s.contains(s.succeeds("check"), "has the default launch", "`drayman tune chat`")
	lender, err := app.Lend(app.LendOptions{StateDir: s.path("state"), Stderr: os.Stderr})
	s.must(err)
	defer lender.Close()
	about := func(guest *rig.Guest) rig.About {
		r, err := lender.Open(t.Context(), rig.Spec{Model: "chat", Guest: guest})
		s.must(err)
		s.must(r.Close())
		return r.About()
	}
	guest := &rig.Guest{Slots: 2, Context: 256, Args: []string{"--ubatch-size", "64"}}
	usual, measured := about(nil), about(guest)

	db, err := statedir.OpenDB(t.Context(), s.path("state"))
	s.must(err)
	defer db.Close()
	_, err = recipe.Store{DB: db}.Save(t.Context(), recipe.Recipe{
		Origin: recipe.Tuned, Engine: recipe.LlamaCpp, Model: "chat", Slots: guest.Slots, Context: guest.Context, Args: guest.Args,
		WeightsID: measured.WeightsID, HardwareID: measured.HardwareID, Fingerprint: measured.Fingerprint,
	})
	s.must(err)
	s.until("the recipe is in force", func() bool { return s.about("chat", "slots").Int() == 2 })
	s.generate("chat")
	s.equal("the served launch", about(nil).Fingerprint, measured.Fingerprint)
	s.equal("a guest, which is without the recipe", about(&rig.Guest{}).Fingerprint, usual.Fingerprint)
	s.contains(s.succeeds("check", "--json"), `"--ubatch-size"`, `"recipe": "chat-tuned-`)

	// The same weights in a new place are known only once they have been hashed.
	copied := gguftest.Chat(t)
	s.configure(object{"chat": s.llama(copied, object{"recipe": "auto"})}, object{"state_dir": "state"})
	s.must(s.cmd.Process.Signal(syscall.SIGHUP))
	s.until("the default is in force", func() bool { return s.about("chat", "slots").Int() == int64(usual.Slots) })
	s.contains(s.succeeds("check"), "until its weights have been hashed")
	about(nil)
	s.until("the recipe is in force again", func() bool { return s.about("chat", "slots").Int() == 2 })

	s.configure(object{"chat": s.llama(weights, object{"recipe": "auto", "args": "--threads 2"})}, object{"state_dir": "state"})
	s.contains(s.succeeds("check"), "not those that were measured")
}
