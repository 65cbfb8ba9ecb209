package config

import (
	"cmp"
	"encoding/json"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"drayman/internal/core/launch"
)

var stepMethods = []string{"GET", "POST", "PUT", "PATCH", "DELETE"}

func (d *decoder) sleepFields(m *Model) fields {
	return fields{
		"sleep": func(f field) {
			text := strings.ToLower(f.text)
			_, notATime := ParseDuration(text)
			switch {
			case slices.Contains([]string{"never", "off", "false", "no"}, text):
				m.NeverSleeps = true
			case slices.Contains([]string{"true", "on", "yes", "auto"}, text):
				d.fail(f.position, "sleep takes a request, a command or never, not %s: a model that can sleep by itself needs no key", text)
			case notATime == nil:
				d.fail(f.position, "sleep says how a model sleeps, and drayman decides when: to free an idle model, set unload_after")
			default:
				m.Sleep.Steps = d.steps(f)
			}
		},
		"wake":                 func(f field) { m.Sleep.Wake = d.steps(f) },
		"sleep_keeps_requests": func(f field) { m.Sleep.KeepsRequests = d.boolean(f) },
		"sleep_memory":         func(f field) { m.Sleep.Memory = d.pools(f, 0) },
		"sleep_timeout":        func(f field) { m.Sleep.Timeout = d.duration(f, "") },
	}
}

// steps reads one step, or a list of them.
func (d *decoder) steps(f field) []launch.Step {
	all := items(f)
	if len(all) == 0 {
		d.fail(f.position, "%s lists no steps: give it a request, such as POST /sleep, or a command", f.name)
	}
	var steps []launch.Step
	for _, item := range all {
		if len(all) > 1 && item.shape == scalar && len(strings.Fields(item.text)) == 1 {
			// The same list under `cmd` or `stop` would be one command.
			d.fail(item.position, "each item of %s is a whole step: write a command as one string, or as a list of its own inside this one", f.name)
			return nil
		}
		steps = append(steps, d.step(item))
	}
	return steps
}

// step reads `METHOD /path`, which JSON may follow, or else a command.
func (d *decoder) step(f field) launch.Step {
	words := strings.Fields(f.text)
	switch {
	case f.shape == mapping:
		d.fail(f.position, `%s takes a request or a command: put single quotes around one with JSON, as in 'POST /pause {"mode": "keep"}'`, f.name)
		return launch.Step{}
	case len(words) == 0 || !slices.Contains(stepMethods, strings.ToUpper(words[0])):
		if len(words) == 1 && strings.HasPrefix(words[0], "/") && (strings.Count(words[0], "/") == 1 || strings.Contains(words[0], "?")) {
			d.fail(f.position, "%s needs a method before its path, as in POST /sleep", f.name)
		}
		return launch.Step{Command: d.command(f)}
	case len(words) == 1 || !strings.HasPrefix(words[1], "/"):
		d.fail(f.position, "%s needs a path on the worker after the method, as in POST /sleep; to call another server, use a command such as curl", f.name)
		return launch.Step{}
	}
	_, body, _ := strings.Cut(f.text, words[1])
	step := launch.Step{Method: strings.ToUpper(words[0]), Path: words[1], Body: strings.TrimSpace(body)}
	if _, err := url.ParseRequestURI(step.Path); err != nil {
		d.fail(f.position, "%s has a path that cannot be sent: write %% as %%25, and leave out control characters", f.name)
	}
	if step.Body != "" && !json.Valid([]byte(step.Body)) {
		d.fail(f.position, `%s takes only JSON after its path, as in 'POST /pause {"mode": "keep"}'`, f.name)
	}
	if strings.Contains(step.Path+step.Body, "${") {
		d.fail(f.position, "%s is a request, in which no ${...} is filled in: write the value, or use a command", f.name)
	}
	return step
}

// checkSleep validates the combination of a model's sleep settings.
func (d *decoder) checkSleep(m *Model, e entry) {
	has := func(key string) bool {
		found := e.value.find(key)
		return found.key != nil && found.value.shape != null
	}
	if !has("sleep") || m.NeverSleeps {
		for _, key := range []string{"wake", "sleep_keeps_requests", "sleep_memory"} {
			if has(key) {
				d.fail(e.value.place(key), "%s needs a `sleep` with a request or a command: add one, or remove %[1]s", key)
			}
		}
		return
	}
	at := e.value.place("sleep")
	switch {
	case len(m.Cmd) == 0 && m.URL == "":
		d.fail(at, "drayman knows how the engines that it starts sleep: without cmd or url, sleep can only be never")
	case !has("wake"):
		d.fail(at, "sleep needs a `wake`, such as POST /wake_up")
	case launch.ContainerClient(m.Cmd) != "" && m.Memory != nil && m.Sleep.Memory == nil:
		d.fail(at, "drayman cannot measure a container: add sleep_memory, with what the model holds asleep")
	}
	var words []string
	for _, step := range slices.Concat(m.Sleep.Steps, m.Sleep.Wake) {
		words = append(words, step.Command...)
	}
	d.checkVariables(m, e, words)
	for _, placeholder := range []string{launch.PIDVar, launch.PortVar, launch.SocketVar} {
		if m.URL != "" && strings.Contains(strings.Join(words, " "), placeholder) {
			d.fail(at, "a model with url has no %s: write the value in its sleep and wake", placeholder)
		}
	}
}

// keepSharedAddressesFree turns sleep off for models that share a fixed address. A sleeping worker would keep listening
// there, and the next one could not start.
func (d *decoder) keepSharedAddressesFree(c *Config, entries []entry) {
	users := map[string]int{}
	for _, m := range c.Models {
		users[listener(m.Address)]++
	}
	for _, e := range entries {
		m := c.Models[e.key.text]
		if m.Address == "" || strings.Contains(m.Address, launch.PortVar) || users[listener(m.Address)] == 1 {
			continue
		}
		if len(m.Sleep.Steps) > 0 {
			d.fail(e.value.place("sleep"), "a sleeper keeps its address, and another model has the same: put ${PORT} in cmd instead, or remove sleep")
		}
		m.NeverSleeps = true
		c.Models[m.Name] = m
	}
}

// listener returns the host and port of a base URL, with one name for this machine.
func listener(address string) string {
	u, err := url.Parse(address)
	if err != nil {
		return address
	}
	host := strings.ToLower(u.Hostname())
	if ip, _ := netip.ParseAddr(host); ip.IsLoopback() || ip.IsUnspecified() {
		host = "localhost"
	}
	return host + " " + cmp.Or(u.Port(), u.Scheme)
}
