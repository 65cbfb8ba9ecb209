package campaign

import (
	"cmp"
	"maps"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"drayman/internal/config"
	"drayman/internal/text/size"
	"drayman/internal/tools/campaign/screen"
)

// Placeholders are the variables that a modelhub target's commands may use.
var Placeholders = []string{"${CONTEXT}", "${DTYPE}", "${FILE}", "${GPUS}"}

var placeholder = regexp.MustCompile(`\$\{[^}]*\}`)

// choose reads a word that must be a key of choices, in any letter case.
func choose[T any](v config.Value, what string, choices map[string]T) T {
	word := v.Text()
	choice, ok := choices[strings.ToLower(word)]
	if !ok && word != "" {
		v.Fail("unknown %s %.40q%s", what, word, v.Hint(word, slices.Sorted(maps.Keys(choices))))
	}
	return choice
}

func localTarget(name string) Settings {
	return Settings{
		Name: name, Kind: KindLocal, Framework: "llama.cpp", Context: screen.DefaultContext, MaxActive: 1,
		Local: Local{Disk: 20 * size.GiB, TimeLimit: 30 * time.Minute},
	}
}

// readKinds reads the short form, as in `targets: fleet`.
func readKinds(v config.Value) (targets []Settings) {
	for _, item := range v.Items() {
		kind := strings.ToLower(item.Text())
		if kind != KindLocal && kind != KindFleet {
			item.Fail("targets takes `fleet`, `local`, a list of those, or names with their keys, as in {here: {context: 2048}}")
		} else if !slices.ContainsFunc(targets, func(t Settings) bool { return t.Kind == kind }) {
			t := localTarget(kind)
			t.Kind = kind
			targets = append(targets, t)
		}
	}
	return targets
}

func (f *Fleet) readOnly(v config.Value) {
	for _, kind := range v.Texts() {
		f.Only = append(f.Only, strings.ToLower(kind))
	}
	if len(f.Only) == 0 {
		v.Fail("only takes kinds of hardware, which `drayman fleet list` shows; leave it out for all")
	}
}

func readTarget(v config.Value, tables *screen.Tables) Settings {
	t, kind := localTarget(v.Name()), KindLocal
	if given, _ := v.Get("kind"); v.Has("kind") {
		kind = choose(given, "kind", map[string]string{KindLocal: KindLocal, KindFleet: KindFleet, KindModelHub: KindModelHub})
	} else if v.Has("url") || strings.EqualFold(v.Name(), KindModelHub) {
		kind = KindModelHub
	} else if v.Has("only") || strings.EqualFold(v.Name(), KindFleet) {
		kind = KindFleet
	}
	known := keys{
		"kind":    func(config.Value) {},
		"gpus":    func(v config.Value) { t.GPUs = v.Number(1, 64) },
		"context": func(v config.Value) { t.Context = v.Number(16, 1<<24) },
		"round":   func(v config.Value) { t.Round = v.Number(0, maxCount) },
	}
	switch kind {
	case KindLocal, KindFleet:
		maps.Copy(known, keys{
			"disk":        func(v config.Value) { t.Local.Disk = v.Bytes(size.MiB) },
			"keep_passed": func(v config.Value) { t.Local.KeepPassed = v.Bool() },
			"time_limit":  func(v config.Value) { t.Local.TimeLimit = v.Duration() },
			"args":        func(v config.Value) { t.Local.Args = append([]string(nil), v.Words()...) },
		})
		t.Kind = kind
		if kind == KindFleet {
			known["only"] = t.Fleet.readOnly
		}
		v.Read(known, "in a "+kind+" target")
		// Check a fleet target's args now, or they would fail only on the nodes. A
		// local target is checked against its machine before a run.
		if kind == KindFleet && tables != nil {
			if err := tables.Check(screen.Target{Context: t.Context, Machine: &screen.Machine{Args: t.Local.Args}}); err != nil {
				v.Fail("target %q: %v", t.Name, err)
			}
		}
	case KindModelHub:
		t = Settings{Name: t.Name, Kind: kind, GPUs: 1, Context: t.Context, ModelHub: ModelHub{Timeout: 7 * time.Minute, Settle: 10 * time.Minute}}
		maps.Copy(known, t.modelHubKeys())
		v.Read(known, "in a modelhub target")
		t.checkModelHub(v, tables)
	}
	return t
}

func (t *Settings) modelHubKeys() keys {
	m := &t.ModelHub
	return keys{
		"card":      func(v config.Value) { t.Card = v.Text() },
		"framework": func(v config.Value) { t.Framework = v.Text() },
		"dtype": func(v config.Value) {
			t.DType = choose(v, "dtype", map[string]string{"auto": "", "float16": "float16", "bfloat16": "bfloat16", "float32": "float32"})
		},
		"max_active": func(v config.Value) { t.MaxActive = v.Number(1, 10_000) },
		"url":        func(v config.Value) { m.URL = readURL(v) },
		"token_env":  func(v config.Value) { m.TokenEnv = v.Variable() },
		"token_file": func(v config.Value) { m.TokenFile = v.Path() },
		"token": func(v config.Value) {
			v.Fail("the token does not belong in this file: name its variable in token_env, or its file in token_file")
		},
		"strategy":    func(v config.Value) { m.Strategy = v.Text() },
		"timeout":     func(v config.Value) { m.Timeout = v.Duration() },
		"settle":      func(v config.Value) { m.Settle = v.Duration() },
		"command":     func(v config.Value) { m.Command = readCommand(v) },
		"ref_command": func(v config.Value) { m.RefCommand = readCommand(v) },
		"uniqueness": func(v config.Value) {
			m.UniquePerCard = choose(v, "scope", map[string]bool{"model": false, "card": true})
		},
		"params": m.readParams,
		"refusals": func(v config.Value) {
			for _, item := range v.Items() {
				m.Refusals = append(m.Refusals, readRefusal(item))
			}
		},
	}
}

func (t *Settings) checkModelHub(v config.Value, tables *screen.Tables) {
	m := t.ModelHub
	for _, key := range []string{"url", "card", "framework"} {
		if !v.Has(key) {
			v.Fail("target %q needs `%s`", t.Name, key)
		}
	}
	if m.TokenEnv != "" && m.TokenFile != "" {
		v.Fail("target %q has both token_env and token_file: keep one", t.Name)
	}
	if t.Card == "" || t.Framework == "" || tables == nil {
		return
	}
	if err := tables.Check(t.screening(nil)); err != nil {
		v.Fail("target %q: %v", t.Name, err)
	}
	t.Card, t.Framework = tables.Spelled(t.Card, t.Framework) // as the service wants them
}

// readURL validates a service's URL. Its errors never quote the text, which may
// contain a secret.
func readURL(v config.Value) string {
	u, err := url.Parse(v.Text())
	if err != nil || u.Hostname() == "" || u.Scheme != "http" && u.Scheme != "https" || u.User != nil || u.RawQuery != "" || u.Fragment != "" {
		v.Fail("url takes the service's address, such as https://HOST, without a password or a query")
		return ""
	}
	if ip, _ := netip.ParseAddr(u.Hostname()); u.Scheme == "http" && !ip.IsLoopback() && !ip.IsPrivate() && strings.Contains(u.Hostname(), ".") {
		v.Fail("with http://, the token would cross the network in the clear: write https://")
	}
	return u.Scheme + "://" + strings.ToLower(u.Host) + strings.TrimRight(u.EscapedPath(), "/")
}

func readCommand(v config.Value) []string {
	words := append([]string(nil), v.Words()...)
	for _, name := range placeholder.FindAllString(strings.Join(words, " "), -1) {
		if !slices.Contains(Placeholders, name) {
			v.Fail("unknown placeholder %.40s%s", name, v.Hint(name, Placeholders))
		}
	}
	return words
}

func (m *ModelHub) readParams(v config.Value) {
	for _, param := range v.Entries() {
		if slices.Contains([]string{"framework", "max_model_len", "sut_config", "ref_config"}, param.Name()) {
			param.Fail("%s comes from the target's framework, context, gpus and commands: set those", param.Name())
		}
		if m.Params == nil {
			m.Params = map[string]string{}
		}
		m.Params[param.Name()] = param.Text()
	}
}

func readRefusal(v config.Value) (r Refusal) {
	v.Read(keys{
		"means": func(v config.Value) {
			r.Status = choose(v, "meaning", map[string]Status{
				"capacity": CapacityDeferred, "duplicate": Duplicate, "uniqueness": UniquenessRejected, "rejected": Rejected,
			})
		},
		"http":    func(v config.Value) { r.HTTP = v.Number(200, 599) },
		"code":    func(v config.Value) { r.Code = v.Number(-1<<30, 1<<30) },
		"message": func(v config.Value) { r.Message = v.Text() },
	}, "in a refusal")
	if !v.Has("means") || cmp.Or(r.HTTP, r.Code, len(r.Message)) == 0 {
		v.Fail("a refusal needs `means`, and one or more of `message`, `code` and `http`, as in {means: capacity, message: no free slot}")
	}
	return r
}
