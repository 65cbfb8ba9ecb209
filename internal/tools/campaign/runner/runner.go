// Package runner connects a campaign to its targets: this machine, a model hub, or the nodes of a fleet.
package runner

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"slices"
	"time"

	"drayman/internal/config"
	"drayman/internal/serve/hardware"
	"drayman/internal/text/progress"
	"drayman/internal/tools/campaign"
	"drayman/internal/tools/campaign/modelhub"
	"drayman/internal/tools/rig"
)

// Campaign is what planning or running a campaign file needs.
type Campaign struct {
	File     *campaign.File
	Config   *config.Config
	DB       *sql.DB
	Progress progress.Reporter
	Say      func(line string)
}

// Server is the scheduler that runs the checks on this machine.
type Server struct {
	Lender rig.Lender
	Status hardware.StatusFunc
}

// Options says how to run a campaign.
type Options struct {
	Mode     campaign.Mode
	Server   Server
	Health   string // an address to serve /health on, or empty
	RetryNow bool   // ends every back-off first
}

// agent returns an agent without targets, which can plan but not submit.
func (c Campaign) agent(ctx context.Context) (_ *campaign.Agent, hubs campaign.Hubs, err error) {
	hubs = campaign.Hubs{File: c.File, Progress: c.Progress}
	if slices.ContainsFunc(c.File.Targets, func(t campaign.Settings) bool { return t.Kind == campaign.KindLocal }) {
		hubs.Machine, err = thisMachine(ctx, c.Config)
		if err == nil {
			err = hubs.Check()
		}
	}
	return &campaign.Agent{
		File: c.File, Store: campaign.Store{DB: c.DB}, Scout: hubs, Targets: map[string]campaign.Target{},
		Lock: campaign.Locks(c.DB, c.Config.StateDir), Clock: campaign.WallClock{}, Chance: rand.Float64, Say: c.Say,
	}, hubs, err
}

// Plan shows what the campaign would submit. It needs no token and no engine.
func (c Campaign) Plan(ctx context.Context, show func(campaign.Forecast) error) error {
	agent, _, err := c.agent(ctx)
	if err != nil {
		return err
	}
	return agent.Plan(ctx, show)
}

// Run runs the campaign. It checks every target's settings before it does anything.
func (c Campaign) Run(ctx context.Context, o Options) error {
	agent, hubs, err := c.agent(ctx)
	for _, t := range c.File.Targets {
		switch {
		case err != nil, t.Kind == campaign.KindFleet: // a fleet's nodes take their work from the store
		case t.Kind == campaign.KindLocal:
			agent.Targets[t.Name] = localTarget(c.Config, c.DB, o.Server, hubs.Machine, t, c.Progress)
		default:
			agent.Targets[t.Name], err = modelhub.New(t, nil)
		}
	}
	if err == nil && o.RetryNow {
		err = agent.Store.Release(ctx, c.File)
	}
	if err != nil {
		return err
	}
	if o.Health != "" {
		listener, err := net.Listen("tcp", o.Health)
		if err != nil {
			return fmt.Errorf("serving /health: %w; name another address after --health", err)
		}
		server := &http.Server{Handler: healthHandler(agent), ReadHeaderTimeout: 10 * time.Second, IdleTimeout: time.Minute}
		defer server.Close()
		go func() {
			if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
				c.Say(fmt.Sprint("serving /health: ", err))
			}
		}()
		c.Say(fmt.Sprintf("serving http://%s/health", listener.Addr()))
	}
	return agent.Run(ctx, o.Mode)
}

// healthHandler serves /health, without a key. It answers 200 even when degraded, since a restart would not fix a hub or
// a target.
func healthHandler(agent *campaign.Agent) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /health", func(w http.ResponseWriter, _ *http.Request) {
		status := "ok"
		if agent.Troubled() {
			status = "degraded"
		}
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, "{\"status\":%q}\n", status)
	})
	return mux
}
