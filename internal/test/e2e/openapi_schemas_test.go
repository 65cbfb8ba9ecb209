package e2e

import (
	"go/ast"
	"go/parser"
	"go/token"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/goccy/go-yaml"
	"github.com/tidwall/gjson"

	"drayman/internal/admin"
	"drayman/internal/api/jobs"
	"drayman/internal/core/receipt"
	"drayman/internal/engine/ocr"
	"drayman/internal/serve/timeline"
	"drayman/internal/tools/rig"
)

func literal(n ast.Node) (text string) {
	if l, ok := n.(*ast.BasicLit); ok && l.Kind == token.STRING {
		text, _ = strconv.Unquote(l.Value)
	}
	return text
}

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
	file, err := parser.ParseFile(token.NewFileSet(), "../../core/reason/reason.go", nil, parser.SkipObjectResolution)
	if err != nil {
		t.Fatal(err)
	}
	for n := range ast.Preorder(file) {
		if spec, ok := n.(*ast.ValueSpec); ok && len(spec.Values) == 1 && literal(spec.Values[0]) != "" {
			want = append(want, literal(spec.Values[0]))
		}
	}
	for _, code := range all.Get("ReasonCode.enum").Array() {
		got = append(got, code.Str)
	}
	if slices.Sort(want); len(want) == 0 || !slices.Equal(want, slices.Sorted(slices.Values(got))) {
		t.Errorf("the reason codes are %v, but ReasonCode has %v", want, got)
	}
}
