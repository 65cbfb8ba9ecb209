// Package llamaswap converts llama-swap's configuration to drayman's. It runs
// nothing that the file names.
//
// Every key of the file either has a reader or gets a note, so that nothing is
// dropped silently.
package llamaswap

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"drayman/internal/config"
	"drayman/internal/text/phrase"
	"drayman/internal/text/suggest"
	"drayman/internal/tools/importer"
)

const (
	// DefaultListen is llama-swap's port, so that clients need no change.
	DefaultListen = "127.0.0.1:8080"
	maxModels     = 1000
)

// Options say how a file is converted.
type Options struct {
	Output   string // the path of the result, where its relative paths will start
	Listen   string
	Verbatim bool // keeps every command, even llama-server's
	Cards    int  // the number of NVIDIA or AMD GPUs in the machine
}

// item is a value of the file, and where it is.
type item struct {
	config.Value
	path string // the keys that lead to it; empty if it is not there
	line int
}

func (it item) set() bool { return it.path != "" }

type readers map[string]func(item)

// conversion is the state of converting one file.
type conversion struct {
	Options
	dir, outDir string
	global      scope
	budget      int // of bytes that macros may still read and write
	notes       []importer.Note
	private     bool

	models      []*model
	names       map[string]*model // aliases too
	ttl, health int               // seconds
	sleepLimit  int               // seconds
	leases      importer.Map
	hasKeys     bool
	secrets     int // how many variables have been generated for keys
}

// Convert reads the file at path. What is wrong with its content comes back as config.Errors.
func Convert(path string, o Options) (importer.Result, error) {
	root, err := config.ReadDocument(path)
	if err != nil {
		return importer.Result{}, err
	}
	source, err := os.Stat(path)
	if err != nil {
		return importer.Result{}, err
	}
	if output, err := os.Stat(o.Output); err == nil && os.SameFile(source, output) {
		return importer.Result{}, fmt.Errorf("%s is the file to import; name another to write with -o", o.Output)
	}
	c := &conversion{Options: o, budget: maxMacroWork, names: map[string]*model{}, private: source.Mode().Perm()&0o004 == 0}
	c.dir, err = filepath.Abs(filepath.Dir(path))
	if err != nil {
		return importer.Result{}, err
	}
	c.outDir, _ = filepath.Abs(filepath.Dir(o.Output)) // there is a current folder
	file := c.file(item{Value: root, line: 1})
	if err := root.Err(); err != nil {
		return importer.Result{}, err
	}
	header := fmt.Sprintf("Imported from llama-swap's %s. `drayman check` shows how each model will be started.", filepath.Base(path))
	return importer.Result{Header: header, File: file, Notes: c.notes, Private: c.private}, nil
}

// into returns a reader that saves its item for later.
func into(it *item) func(item) { return func(found item) { *it = found } }

func (c *conversion) file(root item) (file importer.Map) {
	var macros, models, peers, selectors, keys, hooks, ttl, health, listAliases, logLevel, logRequests, sleepLimit, wakeLimit item
	var profiles, security, limit item
	var r routing
	top := readers{
		"macros": into(&macros), "models": into(&models), "peers": into(&peers), "selectors": into(&selectors), "apiKeys": into(&keys),
		"hooks": into(&hooks), "globalTTL": into(&ttl), "healthCheckTimeout": into(&health), "includeAliasesInList": into(&listAliases),
		"groups": into(&r.groups), "matrix": into(&r.matrix), "routing": into(&r.block), "logLevel": into(&logLevel), "logRequests": into(&logRequests),
		"sleepRequestTimeout": into(&sleepLimit), "wakeRequestTimeout": into(&wakeLimit),
		"profiles": into(&profiles), "security": into(&security), "globalConcurrencyLimit": into(&limit),
	}
	c.read(root, c.dropping(top, map[string]string{
		"logTimeFormat":      "drayman's log has one format of time",
		"logToStdout":        "`drayman logs` shows the workers' output",
		"metricsMaxInMemory": "figures are at /metrics and /ui/",
		"performance":        "figures are at /metrics and /ui/",
		"captureBuffer":      "drayman keeps no copies of live requests or replies",
		"store":              "drayman keeps its own database in `state_dir`",
		"ui":                 "drayman's dashboard has no settings",
		"startPort":          "${PORT} is any free port",
		"unloadTimeout":      whyNoUnloadTimeout,
		"sendLoadingState":   whyNoLoadingState,
		"upstream":           "every call to /upstream/ loads its model",
		"tailcat":            "drayman has no Tailcat listener; let other machines in with `listen` and `keys`",
	}))
	c.global = c.scope(nil, macros)
	c.ttl = c.number(c.global, ttl, 0)
	c.hasKeys = len(c.items(keys)) > 0
	c.sleepLimit = max(c.number(c.global, sleepLimit, 0), c.number(c.global, wakeLimit, 0))
	if health.set() {
		c.health = max(c.number(c.global, health, 0), 15) // llama-swap's minimum
	}
	c.readModels(models)
	c.readPeers(peers)
	if len(c.entries(models))+len(c.entries(peers)) == 0 {
		root.Fail("there are no `models` or `peers` here: is this llama-swap's configuration?")
	}
	profile := c.readHooks(hooks)
	c.readRouting(r)
	c.limitRequests(limit)
	c.readSelectors(selectors) // after hooks and groups, which cannot name one
	c.readProfiles(profiles, profile)
	c.noteUnstated(listAliases)

	apiKeys := c.keys(keys)
	listen, narrowed := importer.Listen(cmp.Or(c.Listen, DefaultListen), len(apiKeys) > 0)
	c.notes = append(c.notes, narrowed...)
	file.Add("listen", listen, "llama-swap takes this as a flag. To listen wider than loopback, add `keys` or `trusted_networks`.\n"+
		"llama-swap lets any web page call, and drayman only those of `allowed_origins`.")
	if origins := c.origins(security); len(origins) > 0 {
		file.Add("allowed_origins", origins)
	}
	if log := c.log(logLevel, logRequests); len(log) > 0 {
		file.Add("log", log)
	}
	if len(apiKeys) > 0 {
		c.note(importer.Changed, keys, "clients must send a key as Bearer or X-Api-Key; Basic authentication is not taken")
		file.Add("keys", apiKeys, "As in llama-swap, each key may also unload models and read logs. Remove its `scope` to stop that.")
	}
	if len(c.leases) > 0 {
		file.Add("leases", c.leases, "Models that share an exclusive lease are never loaded together, as in llama-swap. Remove it, and drayman\n"+
			"keeps as many loaded as fit. First give each `cmd` model its `memory`, or it counts as nothing\nuntil it has been measured.")
	}
	written := importer.Map{}
	for _, m := range c.models {
		written.Add(m.name, m.finish(), m.comment...)
	}
	file.Add("models", written)
	return file
}

// noteUnstated adds notes on the differences between the two servers' defaults.
func (c *conversion) noteUnstated(listAliases item) {
	var native []string
	aliased := false
	for _, m := range c.models {
		aliased = aliased || (m.local && !m.unlisted && len(m.aliases)+len(m.variants) > 0)
		if m.launch[0].Key == "source" {
			native = append(native, m.name)
		}
	}
	if !c.boolean(c.global, listAliases, false) && aliased {
		c.note(importer.Changed, cmp.Or(listAliases, item{path: "includeAliasesInList"}), "/v1/models always lists aliases")
	}
	if len(native) > 0 {
		c.note(importer.Changed, item{path: phrase.Some(native, 5)}, "drayman starts llama-server itself, without its web page, and chooses "+
			"the slots, GPU layers and drafts that the command leaves open; --verbatim keeps the command")
	}
}

// limitRequests bounds the running requests of all models together, with a counted lease that each of them takes.
func (c *conversion) limitRequests(limit item) {
	n := c.number(c.global, limit, 0)
	if n == 0 {
		return
	}
	name := c.freeLeaseName("requests")
	c.leases = append(c.leases, importer.Entry{Key: name, Value: min(n, maxSlots), Comment: "So many requests run at once, on all models together."})
	for _, m := range c.models {
		m.leases = append(m.leases, name)
	}
	c.note(importer.Changed, limit, "requests beyond the lease %q wait their turn, instead of getting 429", name)
}

// origins returns the CORS origins that the file allows.
func (c *conversion) origins(security item) (origins []string) {
	const why = "drayman answers the origins that it allows with CORS headers of its own"
	var list item
	c.read(security, readers{"cors": func(it item) {
		c.read(it, c.dropping(readers{"allowedOrigins": into(&list)},
			map[string]string{"allowCredentials": why, "allowedMethods": why, "allowedHeaders": why, "exposedHeaders": why, "maxAge": why}))
	}})
	for _, it := range c.items(list) {
		origin := strings.TrimSpace(c.text(c.global, it))
		if origin == "*" && !c.hasKeys {
			c.note(importer.ToDo, it, "without keys, \"*\" lets every web page that you visit use the models; list your own pages in `allowed_origins`")
		} else if c.settled(it, origin) {
			origins = append(origins, origin)
		}
	}
	return origins
}

const (
	whyNoUnloadTimeout = "a stop command has 20 s, and drayman then ends what is left"
	whyNoLoadingState  = "a waiting stream gets heartbeats, and its ETA in X-Drayman-Eta-Ms; nothing is put in the reply's text"
)

func (c *conversion) note(kind importer.Kind, at item, format string, args ...any) {
	c.notes = append(c.notes, importer.Note{Kind: kind, Line: at.line, What: at.path, Reason: fmt.Sprintf(format, args...)})
}

// dropping adds readers for the keys that cannot be carried over, with the reason for each.
func (c *conversion) dropping(known readers, reasons map[string]string) readers {
	for key, why := range reasons {
		known[key] = func(it item) { c.note(importer.Dropped, it, "%s", why) }
	}
	return known
}

// entries returns a mapping's values, the empty ones too.
func (c *conversion) entries(it item) (out []item) {
	if it.line == 0 {
		return nil
	}
	for _, v := range it.Entries() {
		out = append(out, item{v, strings.TrimPrefix(it.path+"."+v.Name(), "."), it.KeyLine(v.Name())})
	}
	return out
}

func (c *conversion) items(it item) (out []item) {
	if !it.set() {
		return nil
	}
	for _, v := range it.Items() {
		out = append(out, item{v, it.path, v.Line()})
	}
	return out
}

// read hands each value to its reader. An empty one counts as not set.
func (c *conversion) read(it item, known readers) {
	for _, e := range c.entries(it) {
		if read, ok := known[e.Name()]; !ok {
			c.note(importer.Dropped, e, "not a key that the importer knows%s", suggest.Hint(e.Name(), slices.Sorted(maps.Keys(known))))
		} else if !e.IsEmpty() {
			read(e)
		}
	}
}

func (c *conversion) log(level, requests item) (log importer.Map) {
	switch name := strings.ToLower(c.text(c.global, level)); name {
	case "", "info":
	case "debug", "warn", "error":
		log.Add("level", name)
	default:
		c.note(importer.Dropped, level, "the levels are debug, info, warn and error")
	}
	if c.boolean(c.global, requests, false) {
		log.Add("requests", true)
	}
	return log
}

func (c *conversion) keys(list item) (keys importer.Map) {
	seen := map[string]bool{}
	for _, it := range c.items(list) {
		text, _ := c.expand(c.global, it, it.Block())
		if text == "" {
			it.Fail("an API key cannot be empty")
		} else if !seen[text] {
			seen[text] = true
			keys.Add(fmt.Sprint("key-", len(seen)), importer.Map{{Key: "env", Value: c.variable(it, text)}, {Key: "scope", Value: "admin"}})
		}
	}
	return keys
}

// readHooks marks the models that are loaded at start, and returns the name of the profile that is active then.
func (c *conversion) readHooks(hooks item) (profile item) {
	c.read(hooks, readers{"on_startup": func(it item) {
		c.read(it, readers{"profile": into(&profile), "preload": func(list item) {
			for _, it := range c.items(list) {
				if m := c.named(it); m != nil {
					m.preload = it
				}
			}
		}})
	}})
	return profile
}

// named returns the model that an item names. If there is none, it adds a note
// and returns nil.
func (c *conversion) named(it item) *model {
	name := strings.TrimSpace(c.text(c.global, it))
	if c.names[name] == nil {
		c.note(importer.Dropped, it, "there is no model %.200q", name)
	}
	return c.names[name]
}
