// Package capture is `drayman inspect`. It gets a receipt from a server, a process, a container or the configuration,
// and adds the source parity and the probe if they are asked for.
package capture

import (
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"drayman/internal/config"
	"drayman/internal/core/receipt"
	"drayman/internal/model/digest"
	"drayman/internal/model/library"
	"drayman/internal/serve/datadir"
	"drayman/internal/serve/hardware"
	"drayman/internal/serve/resolve"
	"drayman/internal/serve/statedir"
	"drayman/internal/sys/host"
	"drayman/internal/text/progress"
	"drayman/internal/text/suggest"
	"drayman/internal/tools/inspect"
	"drayman/internal/tools/inspect/docker"
	"drayman/internal/tools/inspect/probe"
	"drayman/internal/tools/rig"
)

const (
	// slowReceipt is how long to wait for a server's receipt before explaining
	// the delay.
	slowReceipt = 3 * time.Second
	probeTime   = 30 * time.Second
)

// Server is a running drayman.
type Server interface {
	Receipt(ctx context.Context, model string, rehash bool) (*receipt.Receipt, error)
}

// Options are the command line of `drayman inspect`. One of Model, PID, Container and From is set.
type Options struct {
	Model     string
	PID       int
	Container string
	From      *receipt.Receipt

	Server   Server // the one that serves Model; nil if none is running
	Socket   string // Docker's socket, for Container
	Profiles string // replaces the file beside the configuration
	Source   string // a manifest or a source tree
	Rehash   bool
	// Probe sends inference requests. For Model it needs Lender.
	Probe  bool
	Lender rig.Lender

	ConfigPath, StateDir string
	Stderr               io.Writer
}

// Result is a receipt, and what the probe found. Its JSON form can be read as a receipt.
type Result struct {
	*receipt.Receipt
	Probe receipt.Fact[probe.Result] `json:"probe,omitzero"`
}

// Run captures or takes a receipt, and adds the parity and the probe that were asked for.
func Run(ctx context.Context, o Options) (done Result, err error) {
	reporter, stopReporting := progress.New(o.Stderr)
	defer stopReporting()
	in := inspect.Inspector{Hasher: &digest.Hasher{}, Hashing: digest.Options{Again: o.Rehash, Progress: reporter}, Host: host.New(), StateDir: o.StateDir}
	switch {
	case o.From != nil:
		done.Receipt = o.From
	case o.Model != "" && o.Probe:
		done, err = o.probeModel(ctx)
	case o.Model != "" && o.Server != nil:
		done.Receipt, err = o.askServer(ctx)
	default:
		done, err = o.capture(ctx, in)
	}
	if err != nil || o.Source == "" {
		return done, err
	}
	parity, err := in.Parity(ctx, done.Receipt, o.Source)
	done.Parity = receipt.Known(parity)
	return done, err
}

// capture inspects in this process, and remembers digests in the state folder if it can.
func (o Options) capture(ctx context.Context, in inspect.Inspector) (done Result, err error) {
	in.Profiles, err = inspect.ProfilesBeside(o.ConfigPath)
	if o.Profiles != "" {
		in.Profiles, err = inspect.ReadProfiles(o.Profiles)
	}
	if err != nil {
		return done, err
	}
	var known *resolve.Digests
	db, err := statedir.OpenDB(ctx, o.StateDir)
	if err == nil {
		defer db.Close()
		known, err = resolve.LoadDigests(ctx, db)
	}
	if err == nil {
		in.Hasher = known.Hasher
	} else {
		fmt.Fprintln(o.Stderr, "warning: digests will not be remembered:", err)
	}

	var found inspect.Found
	switch {
	case o.Model != "":
		found.Receipt, err = o.fromConfig(ctx, in, known)
	case o.Container != "":
		var api docker.Client
		api, err = docker.Connect(o.Socket)
		if err == nil {
			found, err = in.Container(ctx, api, o.Container)
		}
	default:
		found, err = in.Process(ctx, o.PID)
	}
	done.Receipt = found.Receipt
	if err == nil && o.Probe {
		done.probe(ctx, probe.Target{Endpoint: found.Endpoint, Command: found.Command})
	}
	return done, err
}

// fromConfig returns the receipt of what `serve` would run.
func (o Options) fromConfig(ctx context.Context, in inspect.Inspector, known *resolve.Digests) (*receipt.Receipt, error) {
	cfg, err := config.LoadOptionalSecrets(o.ConfigPath)
	if err == nil {
		cfg, err = datadir.WithPulled(cfg)
	}
	if err != nil {
		return nil, err
	}
	m, _, found := cfg.Resolve(o.Model)
	if !found && o.ConfigPath == "" {
		return nil, fmt.Errorf("no server is running from %s, and there is no drayman.yaml to look %.100q up in; name one with -f, --state-dir or --server", o.StateDir, o.Model)
	} else if !found {
		return nil, fmt.Errorf("no model is named %.100q%s; `drayman check` lists the configured ones", o.Model, suggest.Hint(o.Model, slices.Sorted(maps.Keys(cfg.Models))))
	}
	machine, err := hardware.Read(ctx)
	if err != nil {
		return nil, err
	}
	cfg.StateDir, cfg.Models = o.StateDir, map[string]config.Model{m.Name: m}
	env := resolve.Env{Machine: machine, Library: library.New(cfg.DataDir, progress.Discard), Digests: known}
	return Planned(ctx, in, env.Resolve(ctx, cfg).Resolvers[m.Name])
}

// probeModel probes a model through the scheduler, which loads it if necessary.
func (o Options) probeModel(ctx context.Context) (done Result, err error) {
	lent, err := o.Lender.Open(ctx, rig.Spec{Model: o.Model})
	if err != nil {
		return done, err
	}
	defer lent.Close()
	err = lent.Hold(ctx, probeTime, func(ctx context.Context, w rig.Worker) error {
		text, err := lent.Receipt(ctx)
		if err == nil {
			done.Receipt, err = receipt.Parse("the server's receipt", text)
		}
		if err != nil {
			return err
		}
		done.Resources.Running = receipt.Known(0) // the one request was this step
		done.probe(ctx, probe.Target{Endpoint: w.Endpoint, Model: w.Name, Command: lent.About().Command})
		return ctx.Err()
	})
	return done, err
}

func (i *Result) probe(ctx context.Context, t probe.Target) {
	markers, known := i.Markers.Get()
	switch state := i.Identity.State; {
	case !known:
		i.Probe = receipt.Unknown[probe.Result]("no reasoning markers are known for this model")
	case state != receipt.Running:
		i.Probe = receipt.Unknown[probe.Result]("it is " + state)
	case t.Endpoint.URL == "" && t.Endpoint.Socket == "":
		i.Probe = receipt.Unknown[probe.Result]("where it listens is not known")
	default:
		t.Engine, t.Markers = i.Identity.Engine, probe.Markers{Start: markers.Start, End: markers.End}
		result, err := probe.Run(ctx, t)
		i.Probe, i.InferenceRequests = receipt.From(result, err), result.Requests
	}
}

func (o Options) askServer(ctx context.Context) (*receipt.Receipt, error) {
	defer time.AfterFunc(slowReceipt, func() {
		fmt.Fprintln(o.Stderr, "the server is hashing the model's files; it remembers them for as long as they stay the same")
	}).Stop()
	return o.Server.Receipt(ctx, o.Model, o.Rehash)
}
