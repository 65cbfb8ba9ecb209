package app

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"slices"
	"time"

	"drayman/internal/admin"
	"drayman/internal/config"
	"drayman/internal/core/receipt"
	"drayman/internal/model/digest"
	"drayman/internal/model/library"
	"drayman/internal/serve/datadir"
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
	// slowReceipt is how long a caller waits for a server before it is told why.
	slowReceipt = 3 * time.Second
	probeTime   = 30 * time.Second
)

// InspectOptions are the command line of `drayman inspect`. One of Model, PID, Container and From is set.
type InspectOptions struct {
	Model     string
	PID       int
	Container string
	From      *receipt.Receipt

	Server   string // of Model; empty is the state folder's
	Socket   string // of Container
	Profiles string // replaces the file beside the configuration
	Source   string // a manifest or a source tree
	Rehash   bool
	// Probe sends inference requests. For Model it needs Lender.
	Probe  bool
	Lender rig.Lender

	ConfigPath, StateDir string
	Stderr               io.Writer
}

// Inspection is a receipt, and what the probe found. Its JSON form can be read as a receipt.
type Inspection struct {
	*receipt.Receipt
	Probe receipt.Fact[probe.Result] `json:"probe,omitzero"`
}

// Inspect captures or takes a receipt, and adds the parity and the probe that were asked for.
func Inspect(ctx context.Context, o InspectOptions) (done Inspection, err error) {
	reporter, stopReporting := progress.New(o.Stderr)
	defer stopReporting()
	in := inspect.Inspector{Hasher: &digest.Hasher{}, Hashing: digest.Options{Again: o.Rehash, Progress: reporter}, Host: host.New(), StateDir: o.StateDir}
	switch {
	case o.From != nil:
		done.Receipt = o.From
	case o.Model != "" && o.Probe:
		done, err = o.probeModel(ctx)
	case o.Model != "" && (o.Server != "" || statedir.Serving(o.StateDir)):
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

func (o InspectOptions) askServer(ctx context.Context) (_ *receipt.Receipt, err error) {
	var server admin.Client
	if o.Server != "" {
		server, err = admin.ConnectURL(o.Server)
	} else {
		server, err = admin.ConnectLocal(o.StateDir)
	}
	if err != nil {
		return nil, err
	}
	defer time.AfterFunc(slowReceipt, func() {
		fmt.Fprintln(o.Stderr, "the server is hashing the model's files; it remembers them for as long as they stay the same")
	}).Stop()
	return server.Receipt(ctx, o.Model, o.Rehash)
}

// capture inspects in this process, and remembers digests in the state folder if it can.
func (o InspectOptions) capture(ctx context.Context, in inspect.Inspector) (done Inspection, err error) {
	in.Profiles, err = readProfiles(o.ConfigPath)
	if o.Profiles != "" {
		in.Profiles, err = inspect.ReadProfiles(o.Profiles)
	}
	if err != nil {
		return done, err
	}
	var known *digests
	db, err := statedir.OpenDB(ctx, o.StateDir)
	if err == nil {
		defer db.Close()
		known, err = loadDigests(ctx, db, slog.New(slog.DiscardHandler))
	}
	if err == nil {
		in.Hasher = known.hasher
	} else {
		fmt.Fprintln(o.Stderr, "warning: digests will not be remembered:", err)
	}

	var found inspect.Found
	switch {
	case o.Model != "":
		found.Receipt, err = o.unserved(ctx, in, known)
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

// unserved is the receipt of what `serve` would run.
func (o InspectOptions) unserved(ctx context.Context, in inspect.Inspector, known *digests) (*receipt.Receipt, error) {
	cfg, err := loadForTool(o.ConfigPath)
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
	machine, err := readMachine(ctx)
	if err != nil {
		return nil, err
	}
	cfg.StateDir, cfg.Models = o.StateDir, map[string]config.Model{m.Name: m}
	machine.discountServer(ctx, cfg)
	return newSetup(ctx, cfg, machine, library.New(cfg.DataDir, progress.Discard), known).resolvers[m.Name].receipt(ctx, in, m.Name)
}

// probeModel takes its turn with the scheduler, and loads the model if it must.
func (o InspectOptions) probeModel(ctx context.Context) (done Inspection, err error) {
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

func (i *Inspection) probe(ctx context.Context, t probe.Target) {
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
