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

// layers has the folders at the top of internal. A package may import those in its own folder and in later ones.
var layers = strings.Fields("cli app admin tools fleet api serve engine model config store core sys text")

// forbidden has the imports that the order would allow, but that go through an interface instead.
var forbidden = map[string]string{
	"api":         "serve/node serve/sched engine/worker",
	"serve/job":   "serve/node serve/sched engine/worker",
	"serve/relay": "serve/node serve/sched engine/worker",
	"tools/bench": "serve/node serve/sched",
}

// Pure packages have no I/O, clock, chance or goroutine.
var (
	pure        = []string{"serve/sched", "serve/estimate"}
	pureImports = strings.Fields("cmp container/heap container/list errors fmt iter maps math math/bits slices sort strconv strings time " +
		"drayman/internal/serve/estimate drayman/internal/core/reason drayman/internal/text/size")
	impureCalls = strings.Fields("time.Now time.Since time.Until time.After time.AfterFunc time.Sleep time.Tick time.NewTimer time.NewTicker " +
		"fmt.Print fmt.Printf fmt.Println")
)

var testLibraries = strings.Fields("testing net/http/httptest github.com/creack/pty github.com/openai github.com/anthropics github.com/google/go-cmp " +
	"github.com/rogpeppe/go-internal github.com/cockroachdb/datadriven pgregory.net/rapid github.com/ollama github.com/chromedp go.uber.org/goleak github.com/santhosh-tekuri")

func forTests(pkg string) bool {
	return strings.HasSuffix(pkg, "test") || within(pkg, "test")
}

func within(pkg, root string) bool { return pkg == root || strings.HasPrefix(pkg, root+"/") }

func among(list, pkg string) bool { return slices.Contains(strings.Fields(list), pkg) }

func layer(pkg string) int {
	return slices.IndexFunc(layers, func(top string) bool { return within(pkg, top) })
}

// offences are the ways in which a file of the product breaks the architecture.
func offences(pkg string, file *ast.File) (found []string) {
	if layer(pkg) < 0 {
		return []string{"is in a folder that `layers` does not have"}
	}
	isPure := slices.Contains(pure, pkg)
	for _, spec := range file.Imports {
		full, _ := strconv.Unquote(spec.Path.Value)
		name, ours := strings.CutPrefix(full, "drayman/internal/")
		switch {
		case ours && forTests(name), slices.ContainsFunc(testLibraries, func(root string) bool { return within(full, root) }):
			found = append(found, "imports "+full+", which is for tests")
		case ours && (layer(name) < layer(pkg) || among(forbidden[pkg], name)):
			found = append(found, "may not import "+full)
		case isPure && (spec.Name != nil || !slices.Contains(pureImports, full)):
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
	err := filepath.WalkDir(root, func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		pkg := path.Dir(strings.TrimPrefix(name, root))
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
	if files == 0 {
		t.Error("no source files were found")
	}
}

func TestArchitectureRulesBite(t *testing.T) {
	for _, c := range [][2]string{
		{"stranger", ""},
		{"config", `import "drayman/internal/serve/node"`},
		{"serve/relay", `import "drayman/internal/serve/node"`},
		{"tools/bench", `import "drayman/internal/serve/node"`},
		{"serve/sched", `import "drayman/internal/sys/host"`},
		{"app", `import "drayman/internal/model/hub/hubtest"`},
		{"api", `import "github.com/openai/openai-go/v3"`},
		{"serve/estimate", `import "math/rand/v2"`},
		{"serve/sched", `import "time"; var now = time.Now`},
		{"serve/sched", `func f() { go f() }`},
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
