// Package inspect captures receipts: of a process, a container, a model's
// worker, or a launch that has not started.
//
// It only reads. It runs nothing in what it inspects, sends no inference
// request and wakes no model. A fact that it cannot read is recorded as
// unknown, with the reason, and does not stop the rest.
package inspect

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime"
	"strings"
	"time"

	"drayman/internal/core/launch"
	"drayman/internal/core/receipt"
	"drayman/internal/model/digest"
	"drayman/internal/sys/host"
	"drayman/internal/text/pyjson"
)

// Inspector captures receipts. It is safe for concurrent use.
type Inspector struct {
	Hasher   *digest.Hasher
	Hashing  digest.Options
	Host     *host.Host
	Profiles Profiles
	// StateDir is drayman's state folder. Its path is masked in receipts, since
	// moving it does not change a launch.
	StateDir string
}

// capture is one inspection under way.
type capture struct {
	Inspector
	receipt *receipt.Receipt
	launch  *launch.Launch // nil unless drayman starts it

	profile profile
	words   []string
	flags   []flag
	env     map[string]string
	view    view
	mapped  map[string]mapping // by path
	started time.Time          // zero if no process runs

	files        []*file
	byPath       map[string]int
	names        map[string]bool
	placeholders map[string]string // the receipt's replacement for each word that names an artifact
	template     string
	tokenize     func(text string) ([]int, error) // nil unless the engine may be asked
}

func (in Inspector) begin(subject receipt.Subject) *capture {
	return &capture{
		Inspector: in, profile: in.Profiles.named(""),
		receipt: &receipt.Receipt{Schema: receipt.Schema, CapturedAt: time.Now().UTC(), Subject: subject},
		mapped:  map[string]mapping{}, byPath: map[string]int{}, names: map[string]bool{}, placeholders: map[string]string{},
	}
}

// Found is a receipt, with the endpoint and the command, which receipts leave
// out.
type Found struct {
	*receipt.Receipt
	Endpoint launch.Endpoint // zero if it cannot be reached
	Command  []string
}

// Process inspects a process and its descendants.
func (in Inspector) Process(ctx context.Context, pid int) (Found, error) {
	tree, err := readTree(pid, nil)
	switch {
	case runtime.GOOS != "linux":
		return Found{}, errors.New("--pid needs Linux's /proc; name a served model instead")
	case errors.Is(err, fs.ErrNotExist):
		return Found{}, fmt.Errorf("there is no process %d; `drayman ps` and `pgrep -a` show pids", pid)
	case err != nil:
		return Found{}, fmt.Errorf("cannot read process %d: %s", pid, why(err))
	case tree[0].words == nil:
		return Found{}, fmt.Errorf("process %d has ended, or is the kernel's; name a server's pid", pid)
	}
	c := in.begin(receipt.Subject{Kind: receipt.OfProcess, PID: pid})
	engine, filesErr := c.attach(tree)
	at, err := c.ownEndpoint(tree)
	c.askIfAwake(ctx, at, err)
	c.readHost(ctx)
	c.findRunning(engine, tree, filesErr)
	c.noteParent(tree[0])
	c.finish(ctx, tree[0], engine)
	return Found{c.receipt, at, c.words}, ctx.Err()
}

// noteParent points the user to the engine if the process is only its helper,
// such as the one that nvidia-smi shows for vLLM. A helper has no flags that
// name the model, so its receipt would match that of any other model.
func (c *capture) noteParent(p process) {
	for levels := 3; c.profile.Name == "" && levels > 0; levels-- {
		var err error
		p, err = readProcess(p.parent)
		if err != nil {
			return
		}
		if name := c.Profiles.recognise(p.engineWords()); name != "" {
			c.addUnknown(receipt.Weights, receipt.Weights, fmt.Sprintf("this process is a part of %s; inspect the whole with --pid %d", name, p.pid))
			return
		}
	}
}

// attach finds the engine among the processes, and reads how it was started.
// filesErr is set if its files cannot be reached.
func (c *capture) attach(tree []process) (engine process, filesErr error) {
	engine, name := tree[0], ""
	for _, p := range tree {
		name = c.Profiles.recognise(p.engineWords())
		if name != "" {
			engine = p
			break
		}
	}
	if name == "" && c.launch != nil && c.launch.Engine == launch.LlamaCpp {
		name = launch.LlamaCpp // a build under another name
	}
	id := &c.receipt.Identity
	id.State = receipt.Running
	if engine.stopped() {
		id.State = receipt.Frozen
	}
	if started, err := engine.started(); err == nil {
		c.started, id.StartedAt = started, receipt.Known(started)
	}
	env, envErr := engine.environment()
	c.adopt(name, engine.words, env)
	if envErr != nil {
		c.receipt.Launch.Environment = receipt.Unknown[[]receipt.Setting](why(envErr))
	}
	if !engine.shares("root") || !engine.shares("ns/mnt") {
		c.view.root = engine.path("root")
		c.view.jail, _ = os.Readlink(c.view.root)
	}
	dir, filesErr := os.Readlink(engine.path("cwd"))
	c.view.dir = c.view.inner(dir)
	c.readContainment(engine, tree)
	return engine, filesErr
}

// adopt records the engine's profile, command and environment.
func (c *capture) adopt(engine string, words []string, env map[string]string) {
	c.profile, c.receipt.Identity.Engine, c.words, c.env = c.Profiles.named(engine), engine, words, env
	if len(words) > 0 {
		c.flags = parseFlags(words[1:], c.profile)
	}
	c.readSettings()
	c.receipt.Patch = c.profile.Patch
}

func (c *capture) askIfAwake(ctx context.Context, at launch.Endpoint, unreachable error) {
	switch state := c.receipt.Identity.State; {
	case state != receipt.Running:
		c.markNotAsked("it is " + state)
	case unreachable != nil:
		c.markNotAsked(why(unreachable))
	default:
		c.ask(ctx, at)
	}
}

// findRunning lists the files of live processes.
func (c *capture) findRunning(engine process, tree []process, filesErr error) {
	exe, open, err := engine.program()
	err = errors.Join(filesErr, err)
	if err != nil {
		c.findNothing(why(err))
		return
	}
	var others []process
	for _, p := range tree {
		mappings, err := p.mappings()
		if p.pid != engine.pid {
			others = append(others, p)
		} else if err != nil {
			c.addUnknown(receipt.Library, "libraries", why(err))
		}
		for _, m := range mappings {
			m.path = c.view.inner(m.path)
			if _, seen := c.mapped[m.path]; !seen || p.pid == engine.pid {
				c.mapped[m.path] = m
			}
		}
	}
	exe = c.view.inner(exe)
	program := c.add(receipt.Program, receipt.Program, exe)
	program.real, program.Unknown = open, ""
	c.findModel()
	c.findMarkers()
	c.findPackages(exe)
	c.findLoaded(program, others)
	c.findVector()
}

// findNothing records that the subject's files cannot be read.
func (c *capture) findNothing(reason string) {
	c.addUnknown(receipt.Program, receipt.AllFiles, reason)
	c.receipt.Markers = receipt.Unknown[receipt.Markers]("the model's files cannot be read")
	for _, role := range flagRoles {
		for _, value := range c.values(role) {
			c.placeholders[value] = "<" + role + ">"
		}
	}
}

// finish hashes the files, writes the settings, and makes sure that the processes are still the same.
func (c *capture) finish(ctx context.Context, watched ...process) {
	c.hash(ctx)
	c.writeSettings()
	if c.first(receipt.Source) != nil {
		c.receipt.Parity = receipt.Unknown[receipt.Parity](receipt.NotPinned)
	}
	for _, p := range watched {
		if news := p.since(); news != "" {
			c.receipt.Unstable = news
		}
	}
}

func (c *capture) writeSettings() {
	if len(c.words) == 0 {
		return
	}
	l := &c.receipt.Launch
	if l.Command.IsZero() { // for a container these come from its record
		l.Entrypoint, l.Command = receipt.From(pyjson.SHA256(c.words[:1])), receipt.From(pyjson.SHA256(c.profile.masked(c.words[1:])))
	}
	l.Flags = receipt.Known(c.profile.settings(parseFlags(c.wordsWithoutStateDir(c.words[1:]), c.profile), c.placeholders))
	if !l.Environment.IsZero() {
		return
	}
	env := map[string]string{}
	for name, value := range c.env {
		if configured, ok := c.configured(name); ok {
			value = configured // with its placeholders
		}
		env[name] = c.withoutStateDir(value)
	}
	l.Environment = receipt.Known(c.profile.variables(env, func(name string) bool {
		_, configured := c.configured(name)
		return configured || matches(c.profile.Environment, name)
	}))
}

func (c *capture) configured(variable string) (value string, ok bool) {
	if c.launch != nil {
		value, ok = c.launch.Env[variable]
	}
	return value, ok
}

// wordsWithoutStateDir masks the state folder's path in the words that do not
// name artifacts.
func (c *capture) wordsWithoutStateDir(words []string) []string {
	out := make([]string, len(words))
	for i, word := range words {
		_, value, _ := strings.Cut(word, "=")
		out[i] = word
		if c.placeholders[word] == "" && c.placeholders[value] == "" {
			out[i] = c.withoutStateDir(word)
		}
	}
	return out
}

func (c *capture) withoutStateDir(text string) string {
	if c.StateDir == "" {
		return text
	}
	return strings.ReplaceAll(text, c.StateDir, "<state>")
}
