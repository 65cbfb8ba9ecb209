package e2e

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// layers has every package of the product. One may import only those on lines below its own.
var layers = []string{
	"cmd/drayman",
	"cli",
	"app",
	"daemon termchat",
	"web store/move store/salvage",
	"campaign/fleet",
	"campaign/local",
	"campaign/report campaign/modelhub",
	"campaign",
	"campaign/screen",
	"tune",
	"bench/show",
	"bench/sweep inspect/probe",
	"api/admin api/edge api/batch api/stored api/lend api/ollama api/upstream api/peer api/openapi",
	"importer/llamaswap importer/ollama",
	"importer fleet metrics timeline",
	"api/jobs",
	"api bench",
	"api/completions api/messages api/responses",
	"job relay node sim datadir",
	"inspect",
	"inspect/docker inspect/receipt recipe",
	"engine/catalog engine/llamacpp/placement",
	"engine/ocr engine/speech engine/whisper engine/vllm engine/sglang",
	"engine/pyserver",
	"engine/generic engine/llamacpp engine/llamacpp/install engine/llamacpp/plan worker sched library",
	"engine/debian",
	"engine/kit",
	"engine rig activity",
	"ticket models estimate chat engine/llamacpp/kvcache",
	"checkpoint config hub convert trace agent",
	"client download digest",
	"launch launcher audio store host gguf progress engine/rawjson report",
	"cgroup",
	"reason size suggest atomicfile language pyjson textfile lazy phrase heap sleep traceparent modelfile",
}

// only narrows what a package's line would let it import.
var only = map[string]string{
	"sched":      "estimate reason size",
	"estimate":   "size",
	"sim":        "sched estimate trace config launch reason size suggest",
	"checkpoint": "client launch reason size atomicfile",
}

// never has what a package reaches through a small interface, or not at all.
var never = map[string]string{"bench": "node sched", "api": "node sched worker", "job": "node sched worker", "relay": "sched worker"}

// Pure packages have no I/O, clock, chance or goroutine.
var (
	pure        = []string{"sched", "estimate"}
	pureImports = strings.Fields("cmp container/heap container/list errors fmt iter maps math math/bits slices sort strconv strings time")
	impureCalls = strings.Fields("time.Now time.Since time.Until time.After time.AfterFunc time.Sleep time.Tick time.NewTimer time.NewTicker " +
		"fmt.Print fmt.Printf fmt.Println")
)

var testLibraries = strings.Fields("testing net/http/httptest github.com/creack/pty github.com/openai github.com/anthropics github.com/google/go-cmp " +
	"github.com/rogpeppe/go-internal github.com/cockroachdb/datadriven pgregory.net/rapid github.com/ollama github.com/chromedp go.uber.org/goleak github.com/santhosh-tekuri")

func forTests(pkg string) bool {
	return strings.HasSuffix(pkg, "test") || pkg == "e2e" || within(pkg, "testkit") || within(pkg, "tools")
}

func within(pkg, root string) bool { return pkg == root || strings.HasPrefix(pkg, root+"/") }

func among(list, pkg string) bool { return slices.Contains(strings.Fields(list), pkg) }

func layer(pkg string) int {
	return slices.IndexFunc(layers, func(line string) bool { return among(line, pkg) })
}

// offences are the ways in which a file of the product breaks the architecture.
func offences(pkg string, file *ast.File) (found []string) {
	if layer(pkg) < 0 {
		return []string{"is in a package that `layers` does not have"}
	}
	isPure := slices.Contains(pure, pkg)
	for _, spec := range file.Imports {
		full, _ := strconv.Unquote(spec.Path.Value)
		name, ours := strings.CutPrefix(full, "drayman/")
		name = strings.TrimPrefix(name, "internal/")
		switch {
		case ours && forTests(name), slices.ContainsFunc(testLibraries, func(root string) bool { return within(full, root) }):
			found = append(found, "imports "+full+", which is for tests")
		case strings.HasSuffix(full, "/template"):
			found = append(found, "imports "+full+", whose reflection adds megabytes to an idle server")
		case ours && (layer(name) <= layer(pkg) || only[pkg] != "" && !among(only[pkg], name) || among(never[pkg], name)):
			found = append(found, "may not import "+full)
		case isPure && (spec.Name != nil || !ours && !slices.Contains(pureImports, full)):
			found = append(found, "must be pure, but imports "+full)
		}
	}
	ast.Inspect(file, func(n ast.Node) bool {
		switch n := n.(type) {
		case *ast.GoStmt:
			found = append(found, "must be pure, but starts a goroutine")
		case *ast.SelectorExpr:
			if call := fmt.Sprint(n.X, ".", n.Sel); slices.Contains(impureCalls, call) {
				found = append(found, "must be pure, but uses "+call)
			}
		}
		return isPure
	})
	return found
}

// It reads the files rather than asking the go command, so that those of every platform count.
func TestArchitecture(t *testing.T) {
	const root = "../../"
	files := 0
	for _, top := range []string{"cmd", "internal"} {
		err := filepath.WalkDir(root+top, func(name string, entry fs.DirEntry, err error) error {
			if err != nil {
				return err
			}
			pkg := strings.TrimPrefix(path.Dir(strings.TrimPrefix(name, root)), "internal/")
			if entry.Name() == "testdata" {
				return fs.SkipDir
			} else if !strings.HasSuffix(name, ".go") || strings.HasSuffix(name, "_test.go") || forTests(pkg) {
				return nil
			}
			file, err := parser.ParseFile(token.NewFileSet(), name, nil, parser.SkipObjectResolution)
			if err != nil {
				return err
			}
			files++
			for _, offence := range offences(pkg, file) {
				t.Error(strings.TrimPrefix(name, root), offence)
			}
			return nil
		})
		if err != nil {
			t.Fatal(err)
		}
	}
	if files == 0 {
		t.Error("no source files were found")
	}
}

func TestArchitectureRulesBite(t *testing.T) {
	for _, c := range [][2]string{
		{"stranger", ""},
		{"config", `import "drayman/internal/node"`},
		{"relay", `import "drayman/internal/node"`},
		{"bench", `import "drayman/internal/node"`},
		{"sched", `import "drayman/internal/host"`},
		{"app", `import "drayman/internal/hub/hubtest"`},
		{"api", `import "github.com/openai/openai-go/v3"`},
		{"report", `import "html/template"`},
		{"estimate", `import "math/rand/v2"`},
		{"sched", `import "time"; var now = time.Now`},
		{"sched", `func f() { go f() }`},
	} {
		file, err := parser.ParseFile(token.NewFileSet(), "", "package p; "+c[1], 0)
		if err != nil {
			t.Fatal(err)
		}
		if found := offences(c[0], file); len(found) != 1 {
			t.Errorf("%s with %s: got %q, want one offence", c[0], c[1], found)
		}
	}
}
