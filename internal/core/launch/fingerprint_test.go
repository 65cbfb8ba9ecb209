package launch

import "testing"

func TestFingerprint(t *testing.T) {
	contents := map[string]string{"/a/server": "s1", "/b/server": "s1", "/a/m.gguf": "w1", "/b/n.gguf": "w1", "/a/other.gguf": "w2"}
	print := func(hardware string, env map[string]string, command ...string) string {
		return (&Launch{Engine: LlamaCpp, Command: command, Weights: command[1:2], Env: env}).Fingerprint(contents, hardware)
	}
	base := print("cpu", nil, "/a/server", "/a/m.gguf", "--alias", "chat")
	if moved := print("cpu", map[string]string{}, "/b/server", "/b/n.gguf", "--alias", "talk"); moved != base {
		t.Errorf("moving and renaming changed %s to %s", base, moved)
	}
	for what, other := range map[string]string{
		"weights":     print("cpu", nil, "/a/server", "/a/other.gguf", "--alias", "chat"),
		"arguments":   print("cpu", nil, "/a/server", "/a/m.gguf", "--alias", "chat", "-t", "1"),
		"environment": print("cpu", map[string]string{"OMP_NUM_THREADS": "1"}, "/a/server", "/a/m.gguf", "--alias", "chat"),
		"hardware":    print("gpu", nil, "/a/server", "/a/m.gguf", "--alias", "chat"),
	} {
		if other == base {
			t.Errorf("other %s gave the same fingerprint", what)
		}
	}
}
