package hub

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"drayman/internal/model/hub/hubtest"
)

func TestParse(t *testing.T) {
	t.Chdir(t.TempDir())
	if err := os.MkdirAll("real/dir", 0o755); err != nil {
		t.Fatal(err)
	}
	for in, want := range map[string]string{
		" hf:o/r\r\n":                                       "hf:o/r",
		"HF://o/r@main:q4_k_m":                              "hf:o/r:Q4_K_M",
		"hf:o/r@refs/pr/1:A.gguf":                           "hf:o/r@refs/pr/1:A.gguf",
		"hf:o/r/sub/a.gguf":                                 "hf:o/r:sub/a.gguf",
		"modelscope:o/r@master":                             "modelscope:o/r",
		"hf.co/o/r:Q8_0":                                    "hf:o/r:Q8_0",
		"https://huggingface.co/o/r/":                       "hf:o/r",
		"https://huggingface.co/o/r/tree/v1":                "hf:o/r@v1",
		"https://huggingface.co/o/r/blob/main/s/a%20b.gguf": "hf:o/r:s/a b.gguf",
		"https://huggingface.co/o/r/resolve/refs%2Fpr%2F1/a.gguf?download=true":     "hf:o/r@refs/pr/1:a.gguf",
		"https://www.modelscope.cn/models/o/r/files":                                "modelscope:o/r",
		"https://www.modelscope.cn/models/o/r/file/view/master/s%2Fa.gguf?status=2": "modelscope:o/r:s/a.gguf",
		"real/dir": "real/dir", "real/dir:Q8_0": "real/dir:Q8_0", "models/a.gguf": "models/a.gguf",
	} {
		if src, err := Parse(in); err != nil || src.String() != want {
			t.Errorf("Parse(%q) = %q, %v; want %q", in, src, err, want)
		}
	}
	for in, want := range map[string]string{
		"": "empty", "o/r:Q8_0": "write hf:o/r:Q8_0", "hg:o/r": `did you mean "hf"`,
		"hf:r": "not a repository", "hf:../r": "not a repository", "hf:o/r?x": "not a repository",
		"hf:o/r@../x": "not a branch", "hf:o/r:../a.gguf": "neither", strings.Repeat("x", 5000): "longer",
		"https://u:secret@example.com/a.gguf?secret":     "HF_ENDPOINT",
		"https://modelscope.ai/models/o/r":               "MODELSCOPE_ENDPOINT",
		"https://huggingface.co/datasets/o/r":            "not the page of a model",
		"https://huggingface.co/o/r/blob/main/README.md": "write hf:o/r",
	} {
		if _, err := Parse(in); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("Parse(%.50q): %v; want %q", in, err, want)
		}
	}
}

func resolve(t *testing.T, src Source) (Snapshot, error) {
	c, err := New(src)
	if err != nil {
		return Snapshot{}, err
	}
	return c.Resolve(t.Context())
}

func TestResolveListsEveryPageAndNoUnsafeName(t *testing.T) {
	files := hubtest.Files{"../up.gguf": "", "/root.gguf": "", "a/../../b": "", "a\\b": "", "a\x1bb": ""}
	for i := range 7 {
		files[fmt.Sprintf("sub/%d.gguf", i)] = "x"
	}
	commit := hubtest.New(t).Commit("o/r", files)
	for _, name := range []Name{HuggingFace, ModelScope} {
		snap, err := resolve(t, Source{Hub: name, Repo: "o/r"})
		if err != nil || snap.Commit != commit || len(snap.Files) != 7 || snap.Files[0].SHA256 != hubtest.SHA256("x") {
			t.Errorf("%s: %+v, %v", name, snap, err)
		}
	}
}

func TestFailuresAndTokens(t *testing.T) {
	h := hubtest.New(t)
	h.Commit("o/r", hubtest.Files{"a": "x"})
	src := Source{Hub: HuggingFace, Repo: "o/r"}
	check := func(src Source, want error, text string) {
		t.Helper()
		snap, err := resolve(t, src)
		if err == nil {
			c, _ := New(src)
			err = c.Fetch(t.Context(), snap.Commit, snap.Files[0], filepath.Join(t.TempDir(), "a"), nil)
		}
		if !errors.Is(err, want) || !strings.Contains(fmt.Sprint(err), text) || strings.Contains(fmt.Sprint(err), "password") {
			t.Errorf("%s: got %v, want %v with %q", src, err, want, text)
		}
	}
	check(Source{Hub: HuggingFace, Repo: "o/typo"}, ErrNotFound, "spelling")
	check(Source{Hub: HuggingFace, Repo: "o/r", Revision: "v9"}, ErrNotFound, `revision "v9"`)
	h.Gate("o/r", "key")
	check(src, ErrDenied, "set HF_TOKEN")
	if err := os.WriteFile(filepath.Join(os.Getenv("HF_HOME"), "token"), []byte("\uFEFFkey\r\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	check(src, nil, "")
	t.Setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")
	check(src, ErrGated, "set HF_TOKEN")
	check(Source{Hub: ModelScope, Repo: "o/r"}, ErrDenied, "set MODELSCOPE_API_TOKEN")
	t.Setenv("MODELSCOPE_API_TOKEN", "key")
	check(Source{Hub: ModelScope, Repo: "o/r"}, nil, "")
	t.Setenv("HF_TOKEN", "stale")
	check(src, ErrDenied, "is valid")
	check(src, ErrGated, "not in the authorized list")
	h.Close()
	check(src, ErrUnreachable, "check the network")
	t.Setenv("HF_HUB_OFFLINE", "1")
	check(src, ErrUnreachable, "HF_HUB_OFFLINE")
}

func TestModelScopeEndpointIsReadAsItsClientDoes(t *testing.T) {
	for _, c := range [][3]string{
		{"", "", "https://modelscope.cn"}, {"", "www.modelscope.ai", "https://www.modelscope.ai"},
		{"mirror.test/", "www.modelscope.ai", "https://mirror.test"}, {"http://mirror.test", "", "http://mirror.test"},
	} {
		t.Setenv("MODELSCOPE_ENDPOINT", c[0])
		t.Setenv("MODELSCOPE_DOMAIN", c[1])
		if client, err := New(Source{Hub: ModelScope}); err != nil || client.endpoint != c[2] {
			t.Errorf("%q: got %+v, %v", c, client, err)
		}
	}
}
