package install

import (
	"strings"
	"testing"

	"drayman/internal/test/testkit"
)

const (
	oldHelp = "echo '--mlock   keep in RAM\n--mmap, --no-mmap   whether to map\n-cpent, --checkpoint-every-n-tokens N'\n"
	newHelp = "echo '-lm,   --load-mode MODE    such as --mlock did'\n"
)

func TestTranslateFlags(t *testing.T) {
	m := newRig(t)
	m.script("old", oldHelp)
	m.script("new", newHelp)
	for _, c := range []struct{ build, args, variable, want string }{
		{"old", "--no-mmap -t 1", "", "--no-mmap -t 1"},
		{"new", "-t 1", "", "-t 1"},
		{"new", "--no_mmap -t 1", "", "-t 1 --load-mode none"},
		{"new", "--mlock", "", "--load-mode mmap+mlock"},
		{"new", "--mlock --no-mmap", "", "--load-mode mlock"},
		{"new", "--no-mmap --mmap", "", "--load-mode mmap"},
		{"new", "-dio", "", "--load-mode dio"},
		{"new", "--no-mmap -lm dio", "", "-lm dio"},
		{"new", "-t 1", "LLAMA_ARG_MLOCK", "-t 1 --load-mode mmap+mlock"},
		{"new", "", "LLAMA_ARG_NO_MMAP", "--load-mode none"},
	} {
		got := TranslateFlags(t.Context(), Build{Path: m.bin + "/" + c.build}, strings.Fields(c.args), map[string]string{c.variable: "1"})
		if strings.Join(got, " ") != c.want {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}

func TestAFlagThatIsGoneKeepsItsModelOnThePreviousBuild(t *testing.T) {
	m := newRig(t)
	m.script(program, server(50, "SSE3", "")+oldHelp)
	m.files[m.assetName("")] = tarOf(t, program, server(100, "AVX2", "")+newHelp)
	current, err := m.install(Options{})
	check(t, err)
	for args, want := range map[string]string{"--no-mmap": OriginRelease, "--unknown-to-both": OriginRelease, "--mlock -cpent 512": OriginPath} {
		if b, _ := ForArgs(t.Context(), current, strings.Fields(args)); b.Origin != want {
			t.Errorf("%s runs on the build from %s", args, b.Origin)
		}
	}
}

func TestCheckArgsOnTheRealEngine(t *testing.T) {
	b := Build{Path: testkit.LlamaServer(t)}
	for args, want := range map[string]string{
		"--top_k 3 --no-mmap --seed -1 --lora -odd-name": "",
		"--threads 1 --flash-atn on":                     `did you mean "--flash-attn"`,
		"--mlock --no-such-flag":                         "has --no-such-flag, which",
		"--top-k=3":                                      "write --top-k 3",
	} {
		err := CheckArgs(t.Context(), b, strings.Fields(args))
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", args, err, want)
		}
	}
}
