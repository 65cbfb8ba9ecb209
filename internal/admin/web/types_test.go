package web

import (
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"drayman/internal/admin"
	"drayman/internal/api/jobs"
	"drayman/internal/core/models"
	"drayman/internal/core/receipt"
	"drayman/internal/serve/timeline"
)

// The script's types are written by hand. Each field must be one that the server sends, and optional if it may be left out.
func TestTheScriptsTypesAreTheServers(t *testing.T) {
	text, err := os.ReadFile("types/api.d.ts")
	if err != nil {
		t.Fatal(err)
	}
	declared, unchecked := map[string][]string{}, map[string]bool{}
	for _, m := range regexp.MustCompile(`interface (\w+)(?: extends (\w+))? \{([^}]*)\}`).FindAllStringSubmatch(string(text), -1) {
		declared[m[1]], unchecked[m[1]] = slices.Concat(strings.Split(m[3], ";"), declared[m[2]]), m[1] != "Span"
	}
	var compare func(name string, sent reflect.Type)
	compare = func(name string, sent reflect.Type) {
		for sent.Kind() == reflect.Pointer || sent.Kind() == reflect.Slice {
			sent = sent.Elem()
		}
		if sent.Kind() != reflect.Struct {
			t.Fatalf("%s is no object in %s", name, sent)
		}
		delete(unchecked, name)
		fields := reflect.VisibleFields(sent)
		for _, field := range declared[name] {
			key, kind, found := strings.Cut(strings.TrimSpace(field), ": ")
			if !found {
				continue
			}
			key, optional := strings.CutSuffix(key, "?")
			i := slices.IndexFunc(fields, func(f reflect.StructField) bool { return strings.HasPrefix(f.Tag.Get("json")+",", key+",") })
			if i < 0 || optional != strings.Contains(fields[i].Tag.Get("json"), ",omit") {
				t.Errorf("%s has %q, which is not so in %s", name, field, sent)
			} else if inner := strings.TrimSuffix(strings.TrimSuffix(kind, " | null"), "[]"); declared[inner] != nil {
				compare(inner, fields[i].Type)
			}
		}
	}
	for name, value := range map[string]any{
		"Session": session{}, "Status": admin.Status{}, "News": timeline.News{}, "Jobs": jobs.List{}, "LogLine": admin.LogLine{},
		"StoredList": admin.ModelList{}, "PullEvent": admin.PullEvent{}, "Removed": models.Removed{},
		"Choice": choice{}, "Bench": history{}, "Recipes": recipeList{}, "Inspection": inspection{}, "Setting": receipt.Setting{},
	} {
		compare(name, reflect.TypeOf(value))
	}
	for name, missed := range unchecked {
		if missed {
			t.Errorf("%s was compared with nothing", name)
		}
	}
}
