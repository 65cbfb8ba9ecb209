package inspect

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"drayman/internal/core/launch"
	"drayman/internal/core/receipt"
	"drayman/internal/sys/cgroup"
	"drayman/internal/text/pyjson"
	"drayman/internal/tools/inspect/docker"
)

// Container inspects a container: its record through the engine's API, and the rest through its processes.
func (in Inspector) Container(ctx context.Context, api docker.Client, name string) (Found, error) {
	record, err := api.Inspect(ctx, name)
	if err != nil {
		return Found{}, err
	}
	c := in.begin(receipt.Subject{Kind: receipt.OfContainer, Name: strings.TrimPrefix(record.Name, "/")})
	at := c.container(ctx, api, record, nil)
	return Found{c.receipt, at, c.words}, ctx.Err()
}

// container returns where the engine listens, if that is known. w is the worker that started it, or nil.
func (c *capture) container(ctx context.Context, api docker.Client, record *docker.Container, w *Worker) launch.Endpoint {
	c.receipt.Subject.ContainerID, c.receipt.Subject.PID = record.ID, record.State.Pid
	var at launch.Endpoint
	var watched []process
	if tree, err := c.processesOf(record); err != nil {
		words := record.Command()
		c.adopt(c.Profiles.recognise(leading(words)), words, environment(record.Config.Env))
		c.readRecord(record)
		c.noteMemory(cgroup.Unknown(err.Error()))
		c.markNotAsked(err.Error())
		c.findNothing(err.Error())
		if api.Local() {
			c.readHost(ctx)
		}
	} else {
		engine, filesErr := c.attach(tree)
		c.readRecord(record)
		if w != nil {
			at = w.Endpoint
			if w.State == receipt.Loading {
				c.receipt.Identity.State = w.State
			}
		} else {
			at, err = c.ownEndpoint(tree)
			if err != nil {
				at, err = published(record, c.port(func(port int) bool { _, err := published(record, port); return err == nil }))
			}
		}
		c.askIfAwake(ctx, at, err)
		c.readHost(ctx)
		c.findRunning(engine, tree, filesErr)
		watched = []process{tree[0], engine}
	}
	if w != nil {
		c.words = withPlaceholders(c.words, w.Endpoint)
	}
	c.finish(ctx, watched...)

	switch now, err := api.Inspect(ctx, record.ID); {
	case err != nil:
		c.receipt.Unstable = "the container could not be read again after the capture"
	case now.State.Pid != record.State.Pid || !now.State.StartedAt.Equal(record.State.StartedAt) || now.State.Running != record.State.Running:
		c.receipt.Unstable = "the container stopped or restarted during the capture"
	}
	return at
}

// processesOf returns a container's processes. It checks that the pid belongs
// to the container on this machine, because the container engine may run on
// another machine or in a VM.
func (c *capture) processesOf(record *docker.Container) ([]process, error) {
	if !record.State.Running || record.State.Pid <= 0 {
		return nil, errors.New("the container is not running")
	}
	tree, err := readTree(record.State.Pid, nil)
	if err == nil {
		groups, _ := os.ReadFile(filepath.Join(c.Host.Root(), tree[0].path("cgroup")))
		mounts, _ := os.ReadFile(tree[0].path("mountinfo"))
		if strings.Contains(string(groups), record.ID) || !tree[0].shares("ns/mnt") && strings.Contains(string(mounts), record.ID+"/") ||
			len(tree[0].words) > 0 && slices.Equal(tree[0].words, record.Command()) {
			return tree, nil
		}
	}
	return nil, errors.New("the container's processes cannot be seen from here; run drayman on the host that runs it")
}

// readRecord fills in the receipt from the container's record, which takes
// precedence over what its processes showed.
func (c *capture) readRecord(record *docker.Container) {
	id, state, labels := &c.receipt.Identity, record.State, record.Config.Labels
	if state.Status != receipt.Running || id.State == "" {
		id.State = cmp.Or(state.Status, "unknown")
	}
	id.Image, id.ExitCode = receipt.Known(imageID(record.Image)), receipt.Known(state.ExitCode)
	if !state.StartedAt.IsZero() {
		id.StartedAt = receipt.Known(state.StartedAt)
	}
	if health := state.Health.Status; health != "" && health != "none" {
		id.Health = receipt.Known(health)
	}
	if revision := labels["io.anvil-serving.recipe.revision"]; revision != "" {
		id.Revision = receipt.Known(revision)
	}
	to := &c.receipt.Containment
	if _, ofModel := to.Requested.Get(); !ofModel { // a model's own `memory_limit` takes precedence
		to.Requested, to.RequestedTotal = receipt.Requested(record.HostConfig.Memory, record.HostConfig.MemorySwap)
	}
	to.OOMKilled = receipt.Known(state.OOMKilled)

	l, command := &c.receipt.Launch, record.Config.Cmd
	if command == nil || string(command) == "null" {
		command = json.RawMessage("[]") // as the other tool hashes it; a missing entrypoint stays null
	}
	l.Command, l.Entrypoint = receipt.From(pyjson.SHA256(command)), receipt.From(pyjson.SHA256(record.Config.Entrypoint))
	l.Mounts, l.MountSet = receipt.From(pyjson.SHA256(record.Mounts)), receipt.From(mountSet(record.Mounts))
	c.receipt.Patch = labelledPatch(labels, c.receipt.Patch)
}

// imageID adds the prefix that some versions of Podman leave out.
func imageID(id string) string {
	if sum, ok := receipt.Hex(id); ok {
		return "sha256:" + sum
	}
	return id
}

func mountSet(raw json.RawMessage) (string, error) {
	var mounts []json.RawMessage
	if err := json.Unmarshal(raw, &mounts); err != nil && raw != nil {
		return "", err
	}
	sums := []string{}
	for _, mount := range mounts {
		sum, err := pyjson.SHA256(mount)
		if err != nil {
			return "", err
		}
		sums = append(sums, sum)
	}
	slices.Sort(sums)
	return pyjson.SHA256(sums)
}

// labelledPatch fills in from the image's labels what the profile does not declare.
func labelledPatch(labels map[string]string, declared *receipt.Patch) *receipt.Patch {
	const prefix = "io.anvil-serving.patch."
	p := *cmp.Or(declared, &receipt.Patch{})
	sum, _ := receipt.Hex(labels[prefix+"source-sha256"])
	p.SHA256, p.Upstream = cmp.Or(p.SHA256, sum), cmp.Or(p.Upstream, labels[prefix+"upstream"])
	p.BaseImage = imageID(cmp.Or(p.BaseImage, labels[prefix+"base-image"]))
	if p == (receipt.Patch{}) {
		return nil
	}
	return &p
}

// published returns the host endpoint at which a container's port is published.
func published(record *docker.Container, port int) (launch.Endpoint, error) {
	for _, binding := range record.NetworkSettings.Ports[strconv.Itoa(port)+"/tcp"] {
		address, err := netip.ParseAddr(cmp.Or(binding.HostIP, "127.0.0.1"))
		if outside, portErr := strconv.Atoi(binding.HostPort); err == nil && portErr == nil {
			return endpointAt(reachable(address), outside), nil
		}
	}
	if port == 0 {
		return launch.Endpoint{}, errors.New("it has no health check, and no profile says where this engine listens")
	}
	return launch.Endpoint{}, fmt.Errorf("its port %d is not published", port)
}
