package recipe

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/tidwall/gjson"

	"drayman/internal/config"
)

const versionKey = "recipe_version"

var (
	idForm       = regexp.MustCompile(`^[a-z0-9][a-z0-9._-]{0,199}$`)
	measuredForm = regexp.MustCompile(`-(tuned|validated)-[0-9a-f]{8}$`)
	variableForm = regexp.MustCompile(`^[A-Za-z_]\w*$`)
	bareForm     = regexp.MustCompile(`^[A-Za-z][\w./-]*$`)
)

// readOwn reads a recipe in drayman's own form.
func readOwn(at place, r *Recipe) {
	if v, _ := at.Get(versionKey); v.Number(1, 1<<30) > Version {
		// The other keys may be valid in that version, so they are not checked.
		v.Fail("this recipe is version %s, and this drayman reads version %d: upgrade drayman", v.Text(), Version)
		return
	}
	at.read(ownKeys(r), "engine", "model")
	if r.Engine == "" {
		return // which has been reported
	}
	checkLaunch(at, r)
	if r.Measured() {
		// The id of a measured recipe is a hash of its launch.
		if r.ID != r.measuredID() {
			at.failAt("origin", "this %s recipe was edited or truncated, so its evidence no longer holds: remove `origin` and `id` to import it as your own", r.Origin)
		}
		return
	}
	r.Origin, r.WeightsID, r.HardwareID, r.Fingerprint, r.Evidence, r.Saved = Imported, "", "", "", nil, time.Time{}
	if r.ID == config.AutoRecipe || measuredForm.MatchString(r.ID) {
		at.failAt("id", "the id %s is kept for measured recipes: choose another", r.ID)
	}
	r.ID = cmp.Or(r.ID, r.defaultID())
}

func ownKeys(r *Recipe) map[string]func(config.Value) {
	keys := commonKeys(r)
	for key, into := range map[string]*string{
		"hardware": &r.Hardware, "gpu": &r.Hardware, "engine_version": &r.EngineVersion, "engine_commit": &r.EngineCommit,
		"weights_id": &r.WeightsID, "hardware_id": &r.HardwareID, "fingerprint": &r.Fingerprint,
	} {
		keys[key] = func(v config.Value) { *into = name(v, key) }
	}
	// The version has been read, and the rest is what `recipe show --json` works out.
	for _, key := range []string{versionKey, "label", "command", "warnings", "config_at_hand", "gpus_needed"} {
		keys[key] = func(config.Value) {}
	}
	report := func(v config.Value, err error) {
		if err != nil {
			v.Fail("%v", err)
		}
	}
	var err error
	maps.Copy(keys, map[string]func(config.Value){
		"engine":   func(v config.Value) { r.Engine, err = ParseEngine(v.Text()); report(v, err) },
		"origin":   func(v config.Value) { r.Origin, err = ParseOrigin(v.Text()); report(v, err) },
		"context":  func(v config.Value) { r.Context = tokens(v, "context") },
		"slots":    func(v config.Value) { r.Slots = v.Number(1, maxSlots) },
		"args":     func(v config.Value) { r.Args = v.Words() },
		"env":      func(v config.Value) { r.Env = v.Env() },
		"notes":    func(v config.Value) { r.Notes = strings.TrimSpace(v.Block()) },
		"evidence": func(v config.Value) { r.Evidence = v.JSON() },
		"id": func(v config.Value) {
			r.ID = strings.ToLower(v.Text())
			if !idForm.MatchString(r.ID) {
				v.Fail("an id has at most 200 letters, digits, dots and dashes, and starts with a letter or a digit")
			}
		},
		"saved": func(v config.Value) {
			r.Saved, err = time.Parse(time.RFC3339, strings.Replace(v.Text(), " ", "T", 1))
			if err != nil {
				v.Fail("saved must be a time such as 2026-01-31T09:30:00Z: correct it, or remove it")
			}
		},
		"cards": func(v config.Value) {
			r.Cards = []int{}
			for _, card := range v.Items() {
				r.Cards = append(r.Cards, card.Number(0, 255))
			}
		},
		"config": func(v config.Value) {
			if v.IsMapping() {
				r.Config = string(v.JSON()) + "\n" // which is YAML too
			} else {
				r.Config = v.Block()
			}
		},
	})
	return keys
}

// checkLaunch validates the combination of a recipe's keys.
func checkLaunch(at place, r *Recipe) {
	steers := func(text string) bool { return strings.ContainsFunc(text, unicode.IsControl) }
	if err := r.checkArgs(); err != nil {
		at.failAt("args", "%v", err)
	} else if slices.ContainsFunc(r.Args, steers) {
		at.failAt("args", "an argument has a line break or another control character")
	} else if len(r.Args) > 0 && !flagForm.MatchString(r.Args[0]) {
		at.failAt("args", "args must start with a flag: drayman puts the program and the model before them")
	}
	for name, value := range r.Env {
		if !variableForm.MatchString(name) || steers(value) {
			at.failAt("env", "a variable's name has only letters, digits and _, and its value no control character")
		}
	}
	if r.Context > 0 && r.Context < r.ISL+r.OSL {
		at.failAt("context", "a context of %d cannot hold %s", r.Context, lengths(r.Workload))
	}
	switch {
	case r.Engine == LlamaCpp && r.Config+r.ConfigPath != "":
		at.failAt("config", "llama.cpp has no config file: use args")
	case len(r.Config) > maxConfig:
		at.failAt("config", "config is larger than %d KiB", maxConfig>>10)
	case r.Config != "":
		_, err := r.parseOptions("config")
		if problems, ok := errors.AsType[config.Errors](err); ok {
			at.failAt("config", "line %d of config: %s", problems[0].Line, problems[0].Message)
		}
	}
}

// YAML returns the recipe in the form that Read takes.
func (r Recipe) YAML() (string, error) {
	body, err := json.Marshal(r)
	if err != nil {
		return "", err
	}
	var out strings.Builder
	gjson.ParseBytes(body).ForEach(func(key, value gjson.Result) bool {
		// JSON is valid YAML, so values stay JSON unless plain words, a block or a spaced list are easier to read.
		text := value.Raw
		if bareForm.MatchString(value.Str) && !slices.Contains(strings.Fields("null true false yes no on off y n"), strings.ToLower(value.Str)) {
			text = value.Str
		} else if fitsBlock(value.Str) {
			text = "|\n  " + strings.ReplaceAll(strings.TrimSuffix(value.Str, "\n"), "\n", "\n  ")
		} else if value.IsArray() {
			text = strings.TrimSpace(value.Get(`@pretty:{"width":1048576}`).Raw)
		}
		fmt.Fprintf(&out, "%s: %s\n", key.Str, text)
		return true
	})
	return out.String(), nil
}

// fitsBlock reports whether a `|` block gives the text back as it is.
func fitsBlock(text string) bool {
	return strings.TrimSpace(text)+"\n" == text && !strings.Contains(text, " \n") &&
		!strings.ContainsFunc(text, func(c rune) bool { return c != '\n' && !unicode.IsPrint(c) })
}
