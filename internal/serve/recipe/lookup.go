package recipe

import (
	"bytes"
	"path"
	"path/filepath"
	"regexp"
	"strings"

	"drayman/internal/config"
)

const maxName = 200

var (
	commitForm = regexp.MustCompile(`^[0-9a-f]{40}$`)
	// flatForm is the start of an index, and flatPair two of its keys on one line.
	flatForm = regexp.MustCompile(`^\s*(?:---\s+)?-\s+\w+:`)
	flatPair = regexp.MustCompile(`(?m)^[^#{\n]*\b(?:model|gpu|isl|osl|concurrency|config_path|num_gpus): +[^\s#]+[ \t]+(?:- +)?\w+:(?:\s|$)`)
	flatKey  = regexp.MustCompile(`(-\s+|\s)(\w+):(?:\s|$)`)
)

// commonKeys reads what TensorRT-LLM's rows and drayman's recipes both have.
func commonKeys(r *Recipe) map[string]func(config.Value) {
	return map[string]func(config.Value){
		"model":       func(v config.Value) { r.Model = name(v, "model") },
		"arch":        func(v config.Value) { r.Arch = name(v, "arch") },
		"isl":         func(v config.Value) { r.ISL = tokens(v, "isl") },
		"osl":         func(v config.Value) { r.OSL = tokens(v, "osl") },
		"concurrency": func(v config.Value) { r.Concurrency = v.Number(1, maxUsers) },
		"num_gpus":    func(v config.Value) { r.GPUs = v.Number(1, maxGPUs) },
		"profile": func(v config.Value) {
			r.Profile = strings.ToLower(v.Text())
			if profiles[r.Profile] == "" {
				v.Fail("%v", unknown("profile", r.Profile, []string{"latency", "balanced", "throughput"}))
			}
		},
		"config_path": func(v config.Value) {
			r.ConfigPath = v.Text()
			if !filepath.IsLocal(r.ConfigPath) || strings.Contains("/"+r.ConfigPath, "/../") {
				v.Fail("config_path must be a relative path without `..`")
			} else if ext := path.Ext(r.ConfigPath); ext != ".yaml" && ext != ".yml" {
				v.Fail("config_path must name a .yaml file (was it truncated?)")
			}
		},
	}
}

func name(v config.Value, key string) string {
	text := v.Text()
	if strings.HasPrefix(text, "-") || len(text) > maxName {
		v.Fail("%s must be a name of at most %d bytes that does not start with a dash", key, maxName)
	}
	return text
}

func tokens(v config.Value, key string) int {
	n, err := ParseCount(v.Block())
	if err != nil {
		v.Fail("%s is %.40q, but %v", key, v.Block(), err)
	}
	return n
}

// readRow reads a row of the database's index or of the curated one, and reports whether one server can run it.
func readRow(at place, r *Recipe) (aggregated bool) {
	r.Engine = TRTLLM
	keys := commonKeys(r)
	if has(at.Value, "scenario", "gpu_compatibility", "disagg") {
		return readCurated(at, r, keys)
	}
	keys["gpu"] = func(v config.Value) { r.Hardware = name(v, "gpu") }
	keys["validated_trtllm_version"] = func(v config.Value) { r.EngineVersion = name(v, "validated_trtllm_version") }
	keys["validated_trtllm_commit"] = func(v config.Value) {
		r.EngineCommit = strings.ToLower(v.Text())
		if !commitForm.MatchString(r.EngineCommit) {
			v.Fail("validated_trtllm_commit must be 40 hexadecimal digits%s", at.doubt())
		}
	}
	at.read(keys, "model", "gpu", "isl", "osl", "concurrency", "config_path", "num_gpus")
	if (r.EngineCommit == "") != (r.EngineVersion == "") {
		at.Fail("%s needs both validated_trtllm_commit and validated_trtllm_version, or neither%s", at.name, at.doubt())
	}
	r.ID = r.defaultID()
	return true
}

func readCurated(at place, r *Recipe, keys map[string]func(config.Value)) (aggregated bool) {
	aggregated = true
	keys["scenario"] = func(v config.Value) { r.Notes = v.Text() }
	keys["disagg"] = func(v config.Value) { aggregated = !v.Bool() }
	keys["gpu_compatibility"] = func(v config.Value) {
		if cards := name(v, "gpu_compatibility"); !strings.EqualFold(cards, "any") {
			r.Hardware = cards
		}
	}
	at.read(keys, "model", "config_path")
	for profile, label := range profiles {
		if r.Profile == "" && strings.HasPrefix(r.Notes, label) {
			r.Profile = profile
		}
	}
	r.ID = slug(r.Model) + "-" + slug(strings.TrimSuffix(r.ConfigPath, path.Ext(r.ConfigPath)))
	return aggregated
}

// origins has, for each line that unflatten made, the line and column at which its key stood. It is nil for other text.
type origins [][2]int

// unflatten gives an index that was pasted without its line breaks, or with others, one line for each key.
func unflatten(text []byte) ([]byte, origins) {
	spaced := bytes.ReplaceAll(text, []byte("\u00a0"), []byte(" ")) // as a web page has them
	if !flatForm.Match(spaced) || !flatPair.Match(spaced) || bytes.Contains(spaced, []byte(versionKey)) {
		return text, nil
	}
	var out []byte
	var from origins
	line, column, done := 1, 1, 0
	keys := flatKey.FindAllSubmatchIndex(spaced, -1)
	for i, key := range keys {
		for _, c := range string(spaced[done:key[4]]) {
			column++
			if c == '\n' {
				line, column = line+1, 1
			}
		}
		done, from = key[4], append(from, [2]int{line, column})
		end, margin := len(spaced), "  "
		if i+1 < len(keys) {
			end = keys[i+1][0]
		}
		if spaced[key[2]] == '-' {
			margin = "- "
		}
		out = append(append(append(out, margin...), bytes.Join(bytes.Fields(spaced[key[4]:end]), []byte(" "))...), '\n')
	}
	return out, from
}

// of maps a position in the parsed text back to its position in the file.
func (o origins) of(line, column int) (int, int) {
	if line < 1 || line > len(o) {
		return line, column
	}
	return o[line-1][0], o[line-1][1] + max(0, column-1-len("- "))
}

func (o origins) restore(problems config.Errors) config.Errors {
	for i := range problems {
		if p := &problems[i]; o != nil {
			p.Line, p.Column = o.of(p.Line, p.Column)
			p.Source = ""
		}
	}
	return problems
}
