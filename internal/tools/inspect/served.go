package inspect

import (
	"cmp"
	"context"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"drayman/internal/core/launch"
	"drayman/internal/core/receipt"
	"drayman/internal/sys/cgroup"
	"drayman/internal/sys/launcher"
)

// Worker is a live worker of a served model.
type Worker struct {
	Launch   *launch.Launch
	PID      int   // zero for a server that runs elsewhere
	PIDs     []int // all of its processes
	Endpoint launch.Endpoint
	// State is receipt.Running, Loading or Frozen. Only a running worker is sent
	// requests.
	State string
	// Running and Waiting are the scheduler's counts. They are complete, since
	// every request passes through the scheduler and waits there.
	Running, Waiting int
}

func (in Inspector) beginModel(model string, l *launch.Launch) *capture {
	c := in.begin(receipt.Subject{Kind: receipt.OfModel, Name: model, Fit: l.Fit})
	c.launch = l
	if l.URL == "" {
		c.receipt.Containment.Requested, c.receipt.Containment.RequestedTotal = receipt.Requested(l.MemoryLimit, l.MemoryLimit)
	}
	return c
}

// Worker inspects a model's worker.
func (in Inspector) Worker(ctx context.Context, model string, w Worker) *receipt.Receipt {
	c := in.beginModel(model, w.Launch)
	if w.Launch.URL != "" {
		c.remote(ctx, w.Endpoint)
		return c.receipt
	}
	c.receipt.Subject.PID = w.PID
	c.receipt.Resources.Running, c.receipt.Resources.Waiting = receipt.Known(w.Running), receipt.Known(w.Waiting)
	c.readHost(ctx)
	tree, err := readTree(w.PID, w.PIDs)
	if client := containerClient(w, tree); client != nil {
		c.workerContainer(ctx, w, client)
		return c.receipt
	}
	if err != nil || tree[0].words == nil {
		c.unseen(ctx, w)
		return c.receipt
	}
	engine, filesErr := c.attach(tree)
	if w.State != receipt.Running {
		c.receipt.Identity.State = w.State
	}
	if w.Launch.Engine != launch.Generic { // an unknown server's `ready` route might run the model
		c.profile.Health = cmp.Or(c.profile.Health, w.Launch.Ready)
	}
	c.askIfAwake(ctx, w.Endpoint, nil)

	command, program := w.Launch.Command, c.plannedView().lookPath(w.Launch.Command[0])
	wrapped := engine.pid != w.PID || len(c.words) != len(command) || path.Base(c.words[0]) != path.Base(command[0]) || c.plannedView().isScript(program)
	switch target, plain := c.behindLauncher(); {
	case plain:
		c.words = withPlaceholders(c.words, w.Endpoint)
		c.addLauncher(target)
	case wrapped:
		c.words = withPlaceholders(c.words, w.Endpoint)
		c.add(receipt.Launcher, receipt.Launcher, c.plannedView().view.abs(program))
		c.writeConfigured()
	default:
		c.words = command
	}
	c.findRunning(engine, tree, filesErr)
	c.finish(ctx, tree[0], engine)
	return c.receipt
}

// unseen inspects a worker by its launch alone, because /proc does not show it:
// the system has no /proc, or the command started another process and exited.
func (c *capture) unseen(ctx context.Context, w Worker) {
	c.receipt.Identity.State = w.State
	c.plan(ctx, nil)
	c.noteMemory(cgroup.Unknown("its process cannot be read"))
	c.askIfAwake(ctx, w.Endpoint, nil)
	if _, err := os.Stat("/proc/self"); err == nil {
		c.receipt.Unstable = "the worker's own process has ended"
	}
}

// withPlaceholders replaces the port or socket that drayman filled in with its
// placeholder, in a command that a wrapper has passed on.
func withPlaceholders(words []string, at launch.Endpoint) []string {
	filled, placeholder := at.Socket, launch.SocketVar
	if port := portOf(at); port != 0 && filled == "" {
		filled, placeholder = strconv.Itoa(port), launch.PortVar
	}
	words = slices.Clone(words)
	pattern := regexp.MustCompile(`(^|[=: ])` + regexp.QuoteMeta(filled) + `\b`)
	for i := 0; i < len(words) && filled != ""; i++ {
		words[i] = pattern.ReplaceAllString(words[i], "${1}$"+placeholder)
	}
	return words
}

// plannedView returns a capture with the working folder and the environment
// that the launch's command will have.
func (c *capture) plannedView() *capture {
	env := environment(os.Environ())
	if c.launch.Engine == launch.LlamaCpp { // the supervisor keeps these from it
		maps.DeleteFunc(env, func(name, _ string) bool { return strings.HasPrefix(name, "LLAMA_ARG_") })
	}
	maps.Copy(env, c.launch.Env)
	dir, _ := filepath.Abs(c.launch.Dir)
	return &capture{env: env, view: view{dir: dir}}
}

func (c *capture) isScript(program string) bool { return c.view.head(program, 2) == "#!" }

// behindLauncher returns the engine's own command, if the launch runs it
// through a dynamic loader or through scripts that only set variables. Such a
// launch can be inspected before it starts, like a direct one.
func (c *capture) behindLauncher() (launcher.Target, bool) {
	planned := c.plannedView()
	target, ok := launcher.Follow(c.launch.Command, planned.env, planned.view.dir)
	return target, ok && target.Launched() && target.Exact && c.Profiles.recognise(target.Command[:1]) != ""
}

// addLauncher lists the script as optional, since a receipt of the process alone cannot have it.
func (c *capture) addLauncher(target launcher.Target) {
	if len(target.Scripts) > 0 {
		c.add(receipt.Launcher, receipt.Launcher, target.Scripts[0]).OnDemand = true
	}
}

// isEntryPoint reports whether a script is a Python engine's own entry point,
// so that its flags can be trusted. Its model is then resolved again, since a
// hub name may now lead to another revision.
func (c *capture) isEntryPoint(script string) bool {
	shebang, _, _ := strings.Cut(c.view.head(script, 256), "\n")
	return strings.Contains(shebang, "python") && len(c.profile.Packages) > 0 && matches(c.profile.Match, path.Base(script))
}

// writeConfigured records the configured command of a wrapper, since the flags
// that it gives the engine are unknown until it runs.
func (c *capture) writeConfigured() {
	var words []string
	for _, word := range c.launch.Command[1:] {
		words = append(words, c.withoutStateDir(word))
	}
	env := map[string]string{}
	for name, value := range c.launch.Env {
		env["$"+name] = c.withoutStateDir(value)
	}
	p := c.Profiles.named(c.Profiles.recognise(c.launch.Command[:1])) // use only what is known before the start
	if c.launch.Engine == launch.LlamaCpp {
		p = c.Profiles.named(launch.LlamaCpp)
	}
	settings := p.settings(parseFlags(words, p), nil)
	c.receipt.Launch.Configured = receipt.Known(append(settings, p.variables(env, func(string) bool { return true })...))
}

// Planned returns the receipt of a launch that has not started. It starts nothing but the system's loader.
func (in Inspector) Planned(ctx context.Context, model string, l *launch.Launch) *receipt.Receipt {
	if l.URL != "" {
		address := strings.TrimSuffix(strings.TrimRight(l.URL, "/"), "/v1")
		return in.Worker(ctx, model, Worker{Launch: l, Endpoint: launch.Endpoint{URL: address, Token: l.Token}})
	}
	c := in.beginModel(model, l)
	c.receipt.Identity.State = receipt.NotLoaded
	c.plan(ctx, nil)
	c.readHost(ctx)
	return c.receipt
}

// Check compares a launch that has not started with its expected receipt: the
// program, libraries, weights, template, flags, environment and memory limit.
// It returns the differences; with none, the launch may start. Files that only
// a running process would reveal are hashed at the paths in the receipt. If ctx
// ends, the files are unverified.
func (in Inspector) Check(ctx context.Context, expected *receipt.Receipt, l *launch.Launch) []receipt.Change {
	c := in.beginModel("", l)
	c.receipt.Identity.State = receipt.NotLoaded
	c.plan(ctx, expected)
	return receipt.Drift(receipt.Diff(expected, c.receipt))
}

// plan fills in what follows from the launch alone. expected may be nil.
func (c *capture) plan(ctx context.Context, expected *receipt.Receipt) {
	l, planned := c.launch, c.plannedView()
	c.view = planned.view
	command, wasWrapped := l.Command, expected != nil && !expected.Launch.Configured.IsZero()
	target, plain := c.behindLauncher()
	if plain && !wasWrapped {
		command = target.Command
		maps.Copy(planned.env, target.Env)
		c.addLauncher(target)
	}
	program := c.view.abs(planned.lookPath(command[0]))
	wrapped := c.isScript(program) || wasWrapped
	engine := c.Profiles.recognise(leading(command))
	if engine == "" && l.Engine == launch.LlamaCpp {
		engine = launch.LlamaCpp
	} else if engine == "" && wrapped && expected != nil {
		engine = expected.Identity.Engine
	}
	c.adopt(engine, command, planned.env)
	if launch.ContainerClient(l.Command) != "" {
		c.writeConfigured()
		c.words = nil // these are the container client's, not the engine's
		c.findNothing("the model runs in a container, which can be read only while it is loaded")
		c.finish(ctx)
		return
	}
	var binary *file
	if wrapped {
		c.add(receipt.Launcher, receipt.Launcher, program)
		c.writeConfigured()
	} else {
		if real, err := filepath.EvalSymlinks(program); err == nil {
			program = real
		}
		binary = c.add(receipt.Program, receipt.Program, program)
	}
	if !wrapped || expected == nil || c.isEntryPoint(program) {
		c.findModel()
		c.findMarkers()
		c.findPackages(program)
	}
	if binary != nil {
		c.findLinked(ctx, binary, target.Loader)
		c.findVector()
	}
	if expected != nil {
		c.carry(expected, wrapped)
	}
	if wrapped {
		c.words = nil // the wrapper chooses the engine's flags and environment
	}
	c.finish(ctx)
}

// carry lists the expected files that only a running process would reveal:
// those that it loads itself or, behind a wrapper, all of them. If the program
// has moved, the files that were beside it are looked for in its new place.
func (c *capture) carry(expected *receipt.Receipt, wrapped bool) {
	var from, to string
	if was, ok := expected.Artifact(receipt.Program); ok && was.Path != "" && !wrapped {
		from, to = path.Dir(was.Path)+"/", path.Dir(c.first(receipt.Program).Path)+"/"
		if path.Base(from) == "bin" {
			from, to = path.Dir(path.Dir(from))+"/", path.Dir(path.Dir(to))+"/"
		}
	}
	for _, a := range expected.Artifacts {
		loads := slices.Contains([]string{receipt.Library, receipt.Source, receipt.Program}, a.Role)
		switch {
		case c.names[a.Name], !loads && !wrapped:
		case a.Path == "" && a.Role == receipt.Template: // it is part of the weights or of the command
			c.list(&file{Artifact: a})
		case a.Path != "":
			at := a.Path
			if below, ok := strings.CutPrefix(at, from); ok && from != "" && (c.view.isFile(to+below) || !strings.HasPrefix(from, "/usr/")) {
				at = to + below
			}
			c.add(a.Role, a.Name, at)
		}
	}
}
