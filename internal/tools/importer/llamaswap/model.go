package llamaswap

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"

	"drayman/internal/core/launch"
	"drayman/internal/tools/importer"
)

const (
	// usualLimit is how many requests llama-swap lets a model have at once.
	usualLimit = 10
	// peerSlots is the number of slots given to a peer, which has no limit in
	// llama-swap.
	peerSlots = 64
	maxSlots  = 4096
)

// model is one entry of the result.
type model struct {
	name     string
	comment  []string
	unlisted bool
	launch   importer.Map // how it is started
	params   importer.Map
	local    bool
	// getsAskedName says that llama-swap sends its worker whichever of the model's names the client used.
	getsAskedName bool

	aliases  []string
	variants importer.Map
	ttl      int
	preload  item
	pinned   bool
	leases   []string
}

func (m *model) finish() importer.Map {
	out := slices.Clone(m.launch)
	if len(m.aliases) > 0 {
		out.Add("aliases", m.aliases)
	}
	if m.ttl > 0 {
		out.Add("unload_after", importer.Seconds(m.ttl))
	}
	if m.pinned {
		out.Add("pinned", true)
	} else if m.preload.set() {
		out.Add("hot", true)
	}
	if m.unlisted {
		out.Add("unlisted", true)
	}
	if len(m.leases) > 0 {
		out.Add("leases", m.leases)
	}
	out = append(out, m.params...)
	if len(m.variants) > 0 {
		out.Add("variants", m.variants)
	}
	return out
}

// source is a model's entry in llama-swap's file.
type source struct {
	scope                                                        scope
	at, cmd, stop, proxy, env, ready, upstreamName, limit, stall item
	context, aliases, filters                                    item
	sleepMode, sleep, wake                                       item
	address                                                      string // where the server behind a wrapper listens
}

func (c *conversion) readModels(models item) {
	all := c.entries(models)
	if len(all) > maxModels {
		models.FailOnLine(models.line, fmt.Sprintf("there are more than %d models: import them in parts", maxModels))
		return
	}
	var sources []source
	for _, it := range all {
		m := &model{name: withEnv(it.Name()), local: true}
		if src := c.readModel(m, it); c.start(m, src) && c.claim(m, it, m.name) {
			c.models, sources = append(c.models, m), append(sources, src)
		}
	}
	for i, src := range sources { // after all the names, which win over aliases
		for _, it := range c.items(src.aliases) {
			c.alias(c.models[i], it, strings.TrimSpace(c.text(src.scope, it)))
		}
		c.filters(c.models[i], src.scope, src.filters)
		if c.models[i].getsAskedName {
			c.models[i].passNames()
		}
	}
}

func (c *conversion) readModel(m *model, at item) source {
	src := source{at: at}
	var macros, ttl, unlisted item
	var about []item
	const whyNotListed = "/v1/models lists a model's name, kind and context"
	describe := func(it item) {
		about = append(about, it)
		c.note(importer.Dropped, it, "kept only as a comment")
	}
	c.read(at, c.dropping(readers{
		"macros": into(&macros), "ttl": into(&ttl), "unlisted": into(&unlisted), "name": describe, "description": describe,
		"cmd": into(&src.cmd), "cmdStop": into(&src.stop), "proxy": into(&src.proxy), "env": into(&src.env), "checkEndpoint": into(&src.ready),
		"useModelName": into(&src.upstreamName), "concurrencyLimit": into(&src.limit), "aliases": into(&src.aliases), "filters": into(&src.filters),
		"sleepMode": into(&src.sleepMode), "sleepEndpoints": into(&src.sleep), "wakeEndpoints": into(&src.wake),
		"timeouts": func(it item) { src.stall = c.timeouts(it) },
		"capabilities": func(it item) {
			c.read(it, c.dropping(readers{"context": into(&src.context)},
				map[string]string{"in": whyNotListed, "out": whyNotListed, "tools": whyNotListed, "reranker": whyNotListed}))
		},
	}, map[string]string{
		"metadata": whyNotListed, "unloadTimeout": whyNoUnloadTimeout, "sendLoadingState": whyNoLoadingState,
		"compat":             "drayman passes on no WebSockets",
		"healthCheckTimeout": "llama-swap reads it only at the top level; drayman's is `load_timeout`",
	}))
	if m.name == "comfyui_auto" {
		c.note(importer.ToDo, at, "drayman has no /comfyui route, and passes on no WebSockets; run ComfyUI by itself")
	}
	src.scope = c.scope(append(scope{{name: "MODEL_ID", text: m.name}}, c.global...), macros)
	for _, it := range about {
		m.comment = append(m.comment, strings.TrimSpace(c.text(src.scope, it)))
	}
	m.unlisted = c.boolean(src.scope, unlisted, false)
	m.ttl = c.number(src.scope, ttl, c.ttl)
	return src
}

// timeouts reads the block, and returns the only timeout that drayman has an
// equivalent for.
func (c *conversion) timeouts(block item) (responseHeader item) {
	const why = "drayman manages its own connections"
	c.read(block, c.dropping(readers{"responseHeader": into(&responseHeader)},
		map[string]string{"connect": why, "keepalive": why, "tlsHandshake": why, "expectContinue": why, "idleConn": why}))
	return responseHeader
}

// stallTimeout returns "never" unless the file sets a timeout, because a server
// sends nothing during a reply that it does not stream.
func (c *conversion) stallTimeout(s scope, it item) string {
	if n := c.number(s, it, 0); n > 0 {
		c.note(importer.Changed, it, "as `stall_timeout`, it bounds every silence in a reply")
		return importer.Seconds(n)
	}
	return "never"
}

// start fills in how a model is started. It reports false if the model cannot
// be imported.
func (c *conversion) start(m *model, src source) bool {
	words, stop, env := c.words(src.scope, src.cmd), c.words(src.scope, src.stop), c.env(src)
	if len(words) == 0 || words[0] == "" {
		c.note(importer.Dropped, src.at, "the model has no `cmd`")
		return false
	}
	sleep := c.sleepEndpoints(src)
	if w, ok := c.unwrapVLLM(src, words, stop); ok {
		words, stop, sleep = w.command, nil, w.sleep
		src.proxy, src.address = item{}, w.address
	}
	if isPlainKill(stop) {
		stop = nil
	}
	if program := words[0]; strings.Contains(program, "/") && !strings.Contains(program, "${") {
		if _, err := os.Stat(c.absolute(program)); err != nil {
			c.note(importer.ToDo, src.cmd, "%s is not there; install it, or correct its path", c.absolute(program))
		}
	}
	native, why := c.native(src, words, stop, env)
	if native != nil {
		m.launch = native
	} else {
		m.launch = c.command(src, words, stop, env)
		if m.launch == nil {
			return false
		} else if why != "" {
			m.launch[0].Comment = "Kept as a command, so without checkpoints: " + why + "."
		}
	}
	if native == nil {
		m.launch = append(m.launch, sleep...)
		m.getsAskedName = c.text(src.scope, src.upstreamName) == ""
	} else if sleep != nil {
		c.note(importer.Dropped, src.sleep, "drayman puts a llama-server that it starts to sleep by itself")
	}
	if c.health > 0 {
		m.launch.Add("load_timeout", importer.Seconds(c.health))
	}
	if c.number(src.scope, src.limit, 0) > 0 && slices.ContainsFunc(m.launch, func(e importer.Entry) bool { return e.Key == "slots" }) {
		c.note(importer.Changed, src.limit, "requests beyond the model's `slots` wait their turn, instead of getting 429")
	}
	return true
}

// isPlainKill reports whether a stop command does only what drayman does anyway.
func isPlainKill(stop []string) bool {
	text := strings.TrimPrefix(strings.TrimPrefix(strings.Join(stop, " "), "/usr"), "/bin/")
	return slices.ContainsFunc([]string{"", "-15 ", "-TERM ", "-SIGTERM ", "-s TERM "}, func(signal string) bool { return text == "kill "+signal+launch.PIDVar })
}

// command returns the keys of a model that is started by its own command. If it
// returns nil, it has added a note.
func (c *conversion) command(src source, words, stop []string, env importer.Map) (out importer.Map) {
	address, ok := c.address(src, words)
	if !ok {
		return nil
	}
	out.Add("cmd", c.program(words))
	if address != "" {
		out.Add("address", address)
	}
	if len(stop) > 0 {
		out.Add("stop", c.program(stop))
	}
	if len(env) > 0 {
		out.Add("env", env)
	}
	if ready := strings.TrimSpace(c.text(src.scope, src.ready)); ready == launch.AnyAnswer {
		out.Add("ready", ready)
	} else {
		ready = "/" + strings.TrimPrefix(ready, "/")
		if ready != "/health" && src.ready.set() && c.settled(src.ready, ready) {
			out.Add("ready", ready)
		}
	}
	if name := c.text(src.scope, src.upstreamName); name != "" && c.settled(src.upstreamName, name) {
		out.Add("upstream_name", name)
	}
	if key := serverKey(words, env); key != "" {
		out.Add("api_key_env", c.variable(src.cmd, key))
		c.note(importer.Changed, src.cmd, "drayman sends the server's API key to it, for any caller; to keep callers out, add `keys`")
	} else if flagValue(words, "--api-key-file") != "" {
		c.note(importer.ToDo, src.cmd, "a caller's key never reaches the server; name a variable with a key of its --api-key-file in `api_key_env`")
	}
	if n := c.number(src.scope, src.context, 0); n > 0 {
		out.Add("context", n)
	}
	limit := cmp.Or(c.number(src.scope, src.limit, 0), usualLimit)
	if parallel := count(flagValue(words, "-np", "--parallel")); parallel > 0 {
		limit = min(limit, parallel)
	}
	out.Add("slots", min(limit, maxSlots))
	out.Add("stall_timeout", c.stallTimeout(src.scope, src.stall))
	return out
}

// serverKey returns the API key that a server's command requires, or "". With
// llama-swap, the client sends that key itself.
func serverKey(words []string, env importer.Map) string {
	key := flagValue(words, "--api-key")
	for _, e := range env {
		if e.Key == "LLAMA_API_KEY" || e.Key == "VLLM_API_KEY" {
			key = cmp.Or(key, fmt.Sprint(e.Value))
		}
	}
	return key
}

func (c *conversion) env(src source) (env importer.Map) {
	for _, it := range c.items(src.env) {
		if it.IsMapping() {
			it.Fail("env takes a list of NAME=value")
			continue
		}
		text, _ := c.expand(src.scope, it, it.Block())
		name, value, ok := strings.Cut(text, "=")
		if !ok || name == "" || strings.ContainsAny(name, " $") {
			c.note(importer.Dropped, it, "it is not NAME=value")
			continue
		}
		if secretish.MatchString(name) {
			c.private = c.private || !launch.EnvVar.MatchString(value)
		} else {
			value = withEnv(value)
		}
		c.needs(it, value)
		env = slices.DeleteFunc(env, func(e importer.Entry) bool { return e.Key == name }) // the last one counts
		env.Add(name, value)
	}
	return env
}

func (c *conversion) readPeers(peers item) {
	providers := map[string][]*model{}
	var order []string
	for _, peer := range c.entries(peers) {
		var proxy, key, models, filters, stall item
		c.read(peer, c.dropping(readers{
			"proxy": into(&proxy), "apiKey": into(&key), "models": into(&models), "filters": into(&filters),
			"timeouts": func(it item) { stall = c.timeouts(it) },
		}, map[string]string{"tailcatKey": "drayman reaches peers only over HTTP"}))
		address := strings.TrimSpace(c.text(c.global, proxy))
		if !c.checkURL(peer, address) {
			continue
		}
		shared := importer.Map{{Key: "url", Value: address}}
		if key.set() && key.Block() != "" {
			text, _ := c.expand(c.global, key, key.Block())
			shared.Add("api_key_env", c.variable(key, text))
			c.note(importer.Changed, key, "the peer gets its key as Bearer, and not also as X-Api-Key")
		} else if !c.hasKeys {
			c.note(importer.Changed, peer, "a caller's key never reaches the peer; if it needs one, name its variable in `api_key_env`")
		}
		shared.Add("ready", launch.AnyAnswer)
		shared.Add("slots", peerSlots)
		shared.Add("stall_timeout", c.stallTimeout(c.global, stall))
		var filtered model
		c.filters(&filtered, c.global, filters)
		if len(c.items(models)) == 0 {
			c.note(importer.Dropped, peer, "the peer has no `models`")
		}
		for _, it := range c.items(models) {
			name := strings.TrimSpace(c.text(c.global, it))
			m := &model{name: peer.Name() + "/" + name, params: filtered.params, launch: slices.Insert(slices.Clone(shared), 1, importer.Entry{Key: "upstream_name", Value: name})}
			if c.claim(m, it, m.name) {
				c.models, providers[name], order = append(c.models, m), append(providers[name], m), append(order, name)
			}
		}
	}
	for _, name := range order { // add the short name as an alias if it is not ambiguous
		if len(providers[name]) == 1 && c.names[name] == nil {
			c.alias(providers[name][0], peers, name)
		}
	}
}
