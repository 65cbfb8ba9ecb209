package launcher

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestFollow(t *testing.T) {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	write := func(name, text string) {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o755); err != nil {
			t.Fatal(err)
		}
	}
	write("real", "\x7fELF")
	write("env", "\x7fELF")
	write("inner", "#!/bin/sh\nexec real --inner \"$@\"")
	for text, want := range map[string]string{
		`exec "D/real" "$@"`: "[D/real -m a b] map[] [] true",
		`exec D/ld-linux.so.2 --library-path "D/a:D/b" "${0%/*}/real" "$@"`:                                  "[D/real -m a b] map[] [D/ld-linux.so.2 --library-path D/a:D/b] true",
		"set -eu\nhere=$(dirname \"$(readlink -f \"$0\")\")\nexport A=$here\nB=2 \"$here/real\" -t 1 \"$@\"": "[D/real -t 1 -m a b] map[A:D B:2] [] true",
		"d=\"$(cd -- \"$(dirname \"${BASH_SOURCE[0]}\")\" && pwd)\"\nexec -a \"$0\" $d/real \"$1\"":          "[D/real -m] map[] [] true",
		`exec env A=1 inner "$@"`:            "[D/real --inner -m a b] map[A:1] [] true",
		"ulimit -l unlimited\nexec ./real":   "[D/real] map[] [] false",
		"set -- --other\nexec ./real \"$@\"": "[D/real -m a b] map[] [] false",
		`exec "$(which real)" "$@"`:          "",
		"if true; then exec real; fi":        "",
		`exec "$0"`:                          "",
		`exec D/missing`:                     "",
		`exec "unclosed`:                     "",
	} {
		write("script", "#!/usr/bin/env bash\n"+strings.ReplaceAll(text, "D/", dir+"/"))
		var got string
		if target, ok := Follow([]string{"script", "-m", "a b"}, map[string]string{"PATH": dir}, dir); ok {
			got = strings.ReplaceAll(fmt.Sprint(target.Command, target.Env, target.Loader, target.Exact), dir, "D")
		}
		if got != want {
			t.Errorf("%s:\ngot  %s\nwant %s", text, got, want)
		}
	}
	write("script", "#!/usr/bin/python3\nreal")
	if target, ok := Follow([]string{"./script"}, map[string]string{"PATH": dir}, dir); ok {
		t.Errorf("read Python as a shell would: %v", target)
	}
}
