package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"drayman/internal/gguf/gguftest"
	"drayman/internal/inspect/receipt"
	"drayman/internal/testkit"
)

func TestALauncherIsSeenThrough(t *testing.T) {
	s := newServer(t)
	weights, engine := gguftest.Chat(t), testkit.LlamaServer(t)
	s.must(os.Symlink(engine, s.path("llama-server")))
	s.write("plain.sh", "#!/bin/sh\nexec \"$(dirname \"$0\")/llama-server\" \"$@\"\n")
	s.write("tuned.sh", fmt.Sprintf("#!/bin/sh\nexec %q --temp 0.3 \"$@\"\n", engine))
	through := func(script string) object { return s.llama(weights, object{"engine_path": s.path(script)}) }
	s.serve(object{"direct": s.llama(weights, nil), "plain": through("plain.sh"), "tuned": through("tuned.sh")}, nil)

	direct, plain, tuned := s.receipt("direct.json", "direct"), s.receipt("plain.json", "plain"), s.receipt("tuned.json", "tuned")
	s.equal("the fingerprint behind a script that adds nothing", plain.Subject.Fingerprint, direct.Subject.Fingerprint)
	s.equal("a script's flag changes it", tuned.Subject.Fingerprint != direct.Subject.Fingerprint, true)
	program, _ := plain.Artifact(receipt.Program)
	s.equal("program", filepath.Base(program.Path), "llama-server")
	s.drifts("before it runs", []string{"tuned", "--against", "plain.json"}, "launcher changed", "flag --temp was added")
	s.generate("plain")
	s.drifts("once it runs", []string{"plain", "--against", "plain.json"})
}
