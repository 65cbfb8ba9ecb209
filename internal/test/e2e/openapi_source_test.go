package e2e

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/goccy/go-yaml"
	"github.com/tidwall/gjson"

	"drayman/internal/admin"
	"drayman/internal/api/jobs"
	"drayman/internal/engine/ocr"
	"drayman/internal/serve/timeline"
	"drayman/internal/tools/inspect/receipt"
	"drayman/internal/tools/rig"
)

func sourceFiles(t *testing.T, patterns ...string) map[string]*ast.File {
	files := map[string]*ast.File{}
	for _, pattern := range patterns {
		names, _ := filepath.Glob(pattern)
		for _, name := range slices.DeleteFunc(names, func(name string) bool { return strings.HasSuffix(name, "_test.go") }) {
			file, err := parser.ParseFile(token.NewFileSet(), name, nil, parser.SkipObjectResolution)
			if err != nil {
				t.Fatal(err)
			}
			files[name] = file
		}
	}
	return files
}

func literal(n ast.Node) (text string) {
	if l, ok := n.(*ast.BasicLit); ok && l.Kind == token.STRING {
		text, _ = strconv.Unquote(l.Value)
	}
	return text
}

var (
	routePiece = regexp.MustCompile(`^(?:[A-Z]+ |\w+/ID/)?([/:]?[a-z][\w./{}:-]*)$`)
	mediaType  = regexp.MustCompile(`^(application|text|image|audio|multipart)/`)
)

// routePieces returns, by package, the texts in the source that a route could be made of: those that
// look like a path, and words that are compared, or are constants or the keys of a table.
func routePieces(t *testing.T) map[string][]string {
	pieces := map[string][]string{}
	for name, file := range sourceFiles(t, "../../api/*.go", "../../api/*/*.go", "../../admin/*.go", "../../admin/web/*.go", "../../fleet/peer/*.go", "../../tools/rig/lend/*.go", "../../app/*.go") {
		wiring := filepath.Dir(name) == "../../app" // which has many words, and routes nothing by them
		add := func(nodes ...ast.Expr) {
			for _, n := range nodes {
				if m := routePiece.FindStringSubmatch(literal(n)); m != nil && !mediaType.MatchString(m[1]) && (!wiring || m[1][0] == '/') {
					pieces[filepath.Dir(name)] = append(pieces[filepath.Dir(name)], strings.TrimSuffix(m[1], "/"))
				}
			}
		}
		for n := range ast.Preorder(file) {
			switch n := n.(type) {
			case *ast.BasicLit:
				if strings.ContainsAny(n.Value, "/:") && !slices.ContainsFunc(file.Imports, func(i *ast.ImportSpec) bool { return i.Path == n }) {
					add(n)
				}
			case *ast.CaseClause:
				add(n.List...)
			case *ast.ValueSpec:
				add(n.Values...)
			case *ast.BinaryExpr:
				add(n.X, n.Y)
			case *ast.CompositeLit:
				if _, table := n.Type.(*ast.MapType); table {
					for _, e := range n.Elts {
						add(e.(*ast.KeyValueExpr).Key)
					}
				}
			}
		}
	}
	return pieces
}

// guesses has the paths in the source, and each of a package's pieces below each documented path that ends in one of them.
func (t *tour) guesses() []string {
	stems, all := map[string]bool{}, map[string]bool{}
	for _, o := range t.operations {
		for path := o.path; len(path) > 1; path = filepath.Dir(path) {
			stems[path], all[t.fill(path)] = true, true
		}
	}
	for _, pieces := range routePieces(t.T) {
		words, parents := strings.Split(strings.Join(pieces, "/"), "/"), []string{}
		for stem := range stems {
			if slices.Contains(words, filepath.Base(pathParameter.ReplaceAllString(stem, ""))) {
				parents = append(parents, stem)
			}
		}
		for _, piece := range pieces {
			if piece[0] == '/' {
				all[t.fill(piece)], all[t.fill("/drayman/v1"+piece)] = true, true
				if !stems[piece] && !stems["/drayman/v1"+piece] { // it may be the root of new routes
					parents = append(parents, piece)
				}
			}
		}
		pieces = slices.DeleteFunc(pieces, func(piece string) bool { return stems[piece] || stems["/drayman/v1"+piece] }) // those have their place
		for _, parent := range parents {
			for _, piece := range pieces {
				if piece[0] != ':' {
					piece = "/" + strings.TrimPrefix(piece, "/")
				}
				all[t.fill(parent+piece)] = true
			}
		}
	}
	return slices.Sorted(maps.Keys(all))
}

// findUndocumented asks the server for what the document does not have. The routes are in no one table,
// so the paths to try come from the source.
func (t *tour) findUndocumented() {
	operations := slices.Collect(maps.Values(t.operations))
	for _, path := range slices.DeleteFunc(t.guesses(), anyMethod.MatchString) {
		documented := map[string]bool{}
		for _, o := range operations {
			if start, _, _ := strings.Cut(o.path, "/{"); strings.HasPrefix(path, start) && o.pattern.MatchString(path) {
				documented[o.method] = true
			}
		}
		near := len(documented) > 0
		for _, method := range []string{http.MethodGet, http.MethodPost, http.MethodDelete, http.MethodPut, http.MethodPatch} {
			if documented[method] || !near && method != http.MethodGet && method != http.MethodPost {
				continue
			}
			resp := t.call(method, path, t.key, "", nil)
			var body []byte
			if resp.StatusCode >= http.StatusBadRequest { // a success may be a stream
				body, _ = io.ReadAll(resp.Body)
			}
			t.must(resp.Body.Close())
			near = near || method == http.MethodGet && resp.StatusCode == http.StatusMethodNotAllowed
			if resp.StatusCode != http.StatusNotFound && !unknownRoute(gjson.ParseBytes(body)) {
				t.Errorf("%s %s answers %d, but is not in openapi.yaml: %.200s", method, path, resp.StatusCode, body)
			}
		}
	}
}

// anyMethod are the paths that answer alike whatever the method, and whatever follows.
var anyMethod = regexp.MustCompile(`^/drayman/v1/(peer|rigs/\w+/turns)\b|^/upstream\b|^/drayman/v1/models/.*/upstream\b`)

func openAPISchemas(t *testing.T) gjson.Result {
	text, err := os.ReadFile("../../api/openapi/openapi.yaml")
	if err == nil {
		text, err = yaml.YAMLToJSON(text)
	}
	if err != nil {
		t.Fatal(err)
	}
	return gjson.GetBytes(text, "components.schemas")
}

// jsonFields returns a struct's fields by their names in JSON.
func jsonFields(of reflect.Type) map[string]reflect.Type {
	fields := map[string]reflect.Type{}
	for _, f := range reflect.VisibleFields(of) {
		if name, _, _ := strings.Cut(f.Tag.Get("json"), ","); name != "" && name != "-" {
			fields[name] = f.Type
		}
	}
	return fields
}

// Some fields and codes are in no reply that a test can readily get.
func TestOpenAPIHasRareFieldsAndCodes(t *testing.T) {
	t.Parallel()
	all := openAPISchemas(t)
	var compare func(name string, of reflect.Type)
	compare = func(name string, of reflect.Type) {
		for of.Kind() == reflect.Pointer || of.Kind() == reflect.Slice {
			of = of.Elem()
		}
		if strings.HasPrefix(of.Name(), "Fact[") {
			value, _ := of.FieldByName("value")
			compare(name, value.Type)
		}
		if of.Kind() != reflect.Struct || len(jsonFields(of)) == 0 {
			return
		}
		fields, described := jsonFields(of), all.Get(name+".properties").Map()
		if want, got := slices.Sorted(maps.Keys(fields)), slices.Sorted(maps.Keys(described)); !slices.Equal(want, got) {
			t.Errorf("%v has %v, but the schema %q has %v", of, want, name, got)
			return
		}
		for field, below := range fields {
			compare(filepath.Base(described[field].Get("@dig:$ref|0").Str), below)
		}
	}
	for name, value := range (object{
		"Status": admin.Status{}, "LogLine": admin.LogLine{}, "JobList": jobs.List{}, "Receipt": receipt.Receipt{}, "Finding": receipt.Finding{},
		"Timeline": timeline.News{}, "RigRequest": rig.Spec{}, "RigAbout": rig.About{}, "OCRResult": ocr.Result{},
		"PullEvent": admin.PullEvent{},
	}) {
		compare(name, reflect.TypeOf(value))
	}

	var want, got []string
	for _, file := range sourceFiles(t, "../../core/reason/reason.go") {
		for n := range ast.Preorder(file) {
			if spec, ok := n.(*ast.ValueSpec); ok && len(spec.Values) == 1 && literal(spec.Values[0]) != "" {
				want = append(want, literal(spec.Values[0]))
			}
		}
	}
	for _, code := range all.Get("ReasonCode.enum").Array() {
		got = append(got, code.Str)
	}
	if slices.Sort(want); len(want) == 0 || !slices.Equal(want, slices.Sorted(slices.Values(got))) {
		t.Errorf("the reason codes are %v, but ReasonCode has %v", want, got)
	}
}
