package llamaswap

import (
	"testing"

	"drayman/internal/config"
	"drayman/internal/model/gguf/gguftest"
)

// reaches returns the model that a name leads to, and the name that its worker then gets.
func reaches(cfg *config.Config, name string) string {
	m, _, ok := cfg.Resolve(name)
	if !ok {
		return "nothing"
	}
	if p := cfg.ParamsFor(&m, name); p != nil && p.UpstreamName != "" {
		return m.Name + " as " + p.UpstreamName
	} else if m.UpstreamName != "" {
		return m.Name + " as " + m.UpstreamName
	}
	return m.Name + " as " + m.Name
}

func TestEachNameReachesTheWorkerAsInLlamaSwap(t *testing.T) {
	cfg, text := imported(t, `models:
  hub: {cmd: 'x ${PORT}', aliases: [small, left, right, retired], filters: {setParamsByID: {cold: {temperature: 0}}}}
  named: {cmd: 'x ${PORT}', aliases: [other, moved], useModelName: org/real}
  hidden: {cmd: 'x ${PORT}'}
selectors:
  best: {strategy: pin, targets: [small]}
profiles:
  day:
    pins: {helper: hub, chosen: best, icy: cold, moved: hub, left: right, right: left, retired: ~, hidden: hub, stray: gone}
  night:
    pins: {owl: hub}
hooks: {on_startup: {profile: day}}
`, Options{})
	for name, want := range map[string]string{
		"hub": "hub as hub", "small": "hub as small", "cold": "hub as cold", "other": "named as org/real", "best": "hub as small",
		"helper": "hub as hub", "chosen": "hub as small", "icy": "hub as cold", "moved": "hub as hub",
		"left": "hub as right", "right": "hub as left", "retired": "nothing", "owl": "nothing",
	} {
		equal(t, name, reaches(cfg, name), want)
	}
	hub := cfg.Models["hub"]
	equal(t, "a pin of a variant", cfg.ParamsFor(&hub, "icy").Overrides, []config.Param{{Key: "temperature", Value: "0"}})
	contains(t, text, "To do before serving:\n# - line 9, profiles.day.pins.hidden: the pin hides the model", "pins.stray: the name is lost", "profiles.night: only the profile")
}

func TestProxy(t *testing.T) {
	for keys, want := range map[string]struct{ address, note string }{
		`cmd: 'x ${PORT}'`: {},
		`cmd: 'x ${PORT}', proxy: 'http://127.0.0.1:${PORT}/'`:    {},
		`cmd: 'x ${PORT}', proxy: 'http://127.0.0.2:${PORT}'`:     {address: "http://127.0.0.2:${PORT}"},
		`cmd: 'x ${PORT}', proxy: 'http://[::1]:${PORT}'`:         {address: "http://[::1]:${PORT}"},
		`cmd: 'x ${PORT}', proxy: 'http://localhost:${PORT}/api'`: {address: "http://localhost:${PORT}/api"},
		`cmd: 'x --host ::1 ${PORT}'`:                             {address: "http://localhost:${PORT}"},
		`cmd: 'x ${PORT}', proxy: 'http://127.0.0.1:9'`:           {note: "To do before serving:\n# - line 1, models.m.proxy: the command has ${PORT}"},
		`cmd: 'sleep 999', proxy: 'http://127.0.0.1:9'`:           {"http://127.0.0.1:9", "replace `cmd` and `address` with `url`"},
	} {
		cfg, text := imported(t, "models: {m: {"+keys+"}}", Options{})
		equal(t, keys, cfg.Models["m"].Address, want.address)
		contains(t, text, want.note)
	}
}

func TestParametersThatAreSetOnlyIfMissing(t *testing.T) {
	cfg, _ := imported(t, `models:
  m:
    cmd: x ${PORT}
    filters:
      setParams:
        kw.inner: 1
        kw: {outer: 2}
        max_tokens?: 100
      setParamsByID:
        long:
          max_tokens?: 900
          top_k?: 5
`, Options{})
	m := cfg.Models["m"]
	p := cfg.ParamsFor(&m, "long")
	equal(t, "defaults", p.Defaults, []config.Param{{Key: "max_tokens", Value: "100"}, {Key: "top_k", Value: "5"}})
	equal(t, "overrides", p.Overrides, []config.Param{{Key: "kw", Inner: []config.Param{{Key: "outer", Value: "2"}, {Key: "inner", Value: "1"}}}})
}

func TestWhoMayCallAndHowMany(t *testing.T) {
	t.Setenv("SERVER_KEY", "hush")
	cfg, text := imported(t, `globalConcurrencyLimit: 3
security: {cors: {allowedOrigins: ["https://chat.example.org", "*"]}}
models:
  m: {cmd: 'x ${PORT}', env: ['VLLM_API_KEY=${env.SERVER_KEY}']}
`, Options{})
	equal(t, "the limit", []int{cfg.Leases["requests"].Count, cfg.Models["m"].Leases["requests"]}, []int{3, 1})
	equal(t, "origins", cfg.AllowedOrigins, []string{"https://chat.example.org"})
	contains(t, text, "api_key_env: SERVER_KEY", "lets every web page")
}

func TestLlamaServerGainsNothingUnasked(t *testing.T) {
	local := "--port ${PORT} -m " + gguftest.Chat(t)
	model := func(args, more string) (config.Model, string) {
		cfg, text := imported(t, "models:\n  m:\n    cmd: /opt/llama-server "+args+"\n    "+more, Options{})
		return cfg.Models["m"], text
	}
	for args, none := range map[string]bool{local: true, "--port ${PORT} -hf org/repo": false, "--port ${PORT} -hf org/repo --no-mmproj": true} {
		m, _ := model(args, "")
		equal(t, args, []bool{m.Source != "", m.NoProjector, m.SlotsSet}, []bool{true, none, false})
	}
	m, _ := model(local+" -c 4096 -np 4", "concurrencyLimit: 2")
	equal(t, "a limit below -np", []int{m.Slots, m.Context}, []int{2, 1024})
	m, _ = model("--port 9001 -m "+gguftest.Chat(t), "proxy: http://127.0.0.1:9002")
	equal(t, "behind another program", m.Address, "http://127.0.0.1:9002")
	_, text := model("--port 9001 -a x -m "+gguftest.Chat(t), "proxy: http://127.0.0.1:9001")
	contains(t, text, "no longer listens on port 9001", `not its --alias "x"`)
}
