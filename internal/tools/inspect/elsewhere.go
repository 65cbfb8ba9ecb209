package inspect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"net/url"
	"os"
	"path"
	"slices"
	"strconv"

	"github.com/tidwall/gjson"

	"drayman/internal/core/launch"
	"drayman/internal/core/receipt"
	"drayman/internal/sys/cgroup"
	"drayman/internal/tools/inspect/docker"
)

// This file handles models whose engine is not a child process of drayman: it
// is in a container, or at a URL.

func portOf(at launch.Endpoint) int {
	u, err := url.Parse(at.URL)
	if err != nil {
		return 0
	}
	port, _ := strconv.Atoi(u.Port())
	return port
}

// containerClient returns the command that started a container for the worker,
// or nil. A script may have run that command. But if the worker's own processes
// listen on its port, the container is only a helper and is ignored.
func containerClient(w Worker, tree []process) []string {
	l := w.Launch
	for i, p := range slices.Backward(tree) {
		if launch.ContainerClient(p.words) == "" {
			continue
		}
		if i == 0 {
			return p.words
		} else if _, serves := listens(tree[:i], portOf(w.Endpoint)); !serves {
			return p.words
		}
	}
	if launch.ContainerClient(l.Command) != "" {
		return l.Command
	}
	return nil
}

// workerContainer inspects the container that a worker's command has started, rather than the client that waits for it.
func (c *capture) workerContainer(ctx context.Context, w Worker, client []string) {
	c.writeConfigured()
	api, record, err := c.findContainer(ctx, w, client)
	if err != nil {
		reason := fmt.Sprintf("the model runs in a container, which was not found (%v); inspect it with --container", err)
		c.receipt.Identity.State = w.State
		c.noteMemory(cgroup.Unknown(reason))
		c.findNothing(reason)
		c.askIfAwake(ctx, w.Endpoint, nil)
		c.finish(ctx)
		return
	}
	c.container(ctx, api, record, &w)
}

// findContainer finds the container that publishes the worker's port. On the
// host's network none does, so it then uses the command's --name.
func (c *capture) findContainer(ctx context.Context, w Worker, client []string) (docker.Client, *docker.Container, error) {
	api, err := docker.Connect(cmp.Or(w.Launch.Env["DOCKER_HOST"], w.Launch.Env["CONTAINER_HOST"]))
	if err != nil {
		return api, nil, err
	}
	name, err := api.Publishing(ctx, portOf(w.Endpoint))
	for _, f := range parseFlags(client, profile{}) {
		if name == "" && f.name == "--name" && len(f.values) > 0 {
			name = f.values[0]
		}
	}
	if err != nil || name == "" {
		return api, nil, cmp.Or(err, errors.New("none publishes the worker's port, and the command has no --name"))
	}
	record, err := api.Inspect(ctx, name)
	return api, record, err
}

// remote inspects a `url` model: as a process if it is an engine on this
// machine, and otherwise through its HTTP routes.
func (c *capture) remote(ctx context.Context, at launch.Endpoint) {
	if tree := c.engineAt(at); tree != nil {
		c.receipt.Subject.PID = tree[0].pid
		engine, filesErr := c.attach(tree)
		c.askIfAwake(ctx, at, nil)
		c.readHost(ctx)
		c.findRunning(engine, tree, filesErr)
		c.finish(ctx, engine)
		return
	}
	const elsewhere = "no known engine of this machine is seen to listen at the model's `url`; where it runs, inspect it with --pid or --container"
	c.receipt.Identity.State = receipt.Remote
	c.noteMemory(cgroup.Unknown(elsewhere))
	c.findNothing(elsewhere)
	c.askRemote(ctx, at)
	c.finish(ctx)
}

// engineAt returns the engine process that listens at a loopback address, with
// its descendants, or nil. Any other listener may be a tunnel or a proxy, whose
// files say nothing about the model.
func (c *capture) engineAt(at launch.Endpoint) []process {
	u, err := url.Parse(at.URL)
	if err != nil || u.Path != "" { // a path may select one model behind a router
		return nil
	}
	wanted, _ := netip.ParseAddr(u.Hostname())
	if !wanted.IsLoopback() && u.Hostname() != "localhost" {
		return nil
	}
	var oldest process
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, _ := strconv.Atoi(entry.Name())
		p, err := readProcess(pid)
		if err != nil || oldest.pid != 0 && oldest.ticks <= p.ticks || c.Profiles.recognise(p.engineWords()) == "" || !p.shares("ns/net") {
			continue
		}
		if address, ok := listens([]process{p}, portOf(at)); ok && (address == wanted || !wanted.IsValid() && address.IsLoopback()) {
			oldest = p
		}
	}
	tree, _ := readTree(oldest.pid, nil) // there is no process 0
	return tree
}

// askRemote inspects a server that is known only by its address. It recognises
// llama-server by /props, and other engines by their metrics.
func (c *capture) askRemote(ctx context.Context, at launch.Endpoint) {
	props, err := fetch(ctx, at, "/props", nil)
	if _, answered := errors.AsType[statusError](err); err != nil && !answered {
		c.markNotAsked(err.Error())
		c.receipt.Launch.Reported = receipt.Unknown[[]receipt.Setting](err.Error())
		return
	}
	said := map[string]string{}
	if template := gjson.Get(props, "chat_template"); template.Exists() {
		c.profile = c.Profiles.named(launch.LlamaCpp)
		c.addTemplate(template.String())
		said["model"], said["slots"] = gjson.Get(props, "model_path").Str, gjson.Get(props, "total_slots").Raw
		said["context"] = gjson.Get(props, "default_generation_settings.n_ctx").Raw
	} else {
		metrics, _ := fetch(ctx, at, "/metrics", nil)
		for name, p := range builtIn() {
			if name != launch.LlamaCpp && p.Running != "" && gauge(metrics, nil, p.Running).Reason() == "" {
				c.profile = c.Profiles.named(name)
			}
		}
	}
	if c.profile.Name != "" && c.profile.Name != launch.LlamaCpp {
		models, _ := fetch(ctx, at, "/v1/models", nil)
		said["model"], said["context"] = gjson.Get(models, "data.0.root").Str, gjson.Get(models, "data.0.max_model_len").Raw
		if reply, _ := fetch(ctx, at, "/version", nil); shortWord.MatchString(gjson.Get(reply, "version").Str) {
			c.receipt.Identity.Version = receipt.Known(gjson.Get(reply, "version").Str)
		}
	}
	var settings []receipt.Setting
	for _, name := range slices.Sorted(maps.Keys(said)) {
		if value := said[name]; value != "" {
			settings = append(settings, receipt.Setting{Name: name, Value: c.profile.written(name, path.Base(value))})
		}
	}
	if settings != nil {
		c.receipt.Launch.Reported = receipt.Known(settings)
	}
	c.receipt.Identity.Engine = c.profile.Name
	c.ask(ctx, at)
}
