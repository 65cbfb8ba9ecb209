package app

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"time"

	"drayman/internal/admin"
	"drayman/internal/config"
	"drayman/internal/fleet"
	"drayman/internal/store"
	"drayman/internal/text/size"
	"drayman/internal/tools/campaign"
	checks "drayman/internal/tools/campaign/fleet"
	"drayman/internal/tools/campaign/screen"
	"drayman/internal/tools/rig/lend"
)

const (
	// engineLook is how often a node without an engine looks for one.
	engineLook = 5 * time.Second
	// checkStop is how long a check has to close its rig.
	checkStop = 5 * time.Second
)

// means is what a node has to check models with, as of one configuration.
type means struct {
	cfg     *config.Config
	at      time.Time
	machine *screen.Machine
	problem string
}

// kind is the node's kind of hardware.
func (s *server) kind() string {
	memory := s.machine.Pools()[size.RAM].Total
	if len(s.machine.gpus) > 0 {
		memory = cmp.Or(s.machine.Pools()[size.GPU(s.machine.gpus[0].Index)].Total, memory)
	}
	_, hardware := s.machine.ids()
	return cmp.Or(s.config.Load().Fleet.Kind, fleet.KindName(hardware, memory))
}

func (s *server) room() fleet.Room {
	e := s.member.means.Load()
	return fleet.Room{Budget: e.machine.Budget, GPUs: e.machine.GPUs, Unified: e.machine.Unified, Problem: e.problem}
}

// canCheck looks at the engine anew after a reload, and now and then while there is none.
func (s *server) canCheck(ctx context.Context) bool {
	cfg, e := s.config.Load(), s.member.means.Load()
	if e.cfg != cfg || e.problem != "" && time.Since(e.at) > engineLook {
		e = &means{cfg: cfg, at: time.Now(), machine: s.machine.forScreening(cfg, s.machine.campaignDevices(ctx, cfg))}
		if _, _, err := campaignEngine(cfg); err != nil {
			e.problem = "it has no llama-server; run `drayman engine install` there"
		}
		s.member.means.Store(e)
	}
	return e.problem == ""
}

// runChecks takes part in the campaigns that target the fleet, until ctx ends.
func (s *server) runChecks(ctx context.Context, kind string) {
	settings := s.member.fleet.Options
	checks.Worker{
		Checker: campaign.Checker{Node: settings.Name, Kind: kind, Lease: settings.Lease},
		Store:   campaign.Store{DB: s.shared}, Log: s.log, Draining: s.draining, Able: s.canCheck, Check: s.checkApart,
	}.Run(ctx)
}

// checkOrder is the first line of a check's standard input. The input's end tells it to stop.
type checkOrder struct {
	ConfigPath, StateDir string
	StoreURL, Password   string
	Machine              screen.Machine
	Settings             campaign.Settings
	Request              campaign.Request
}

// checkOutcome is its standard output.
type checkOutcome struct {
	Verdict *campaign.Verdict
	Error   string
}

// checkApart runs a check in a process of its own. Reading and converting a stranger's files there cannot take the
// server down, and can be done at a priority that would hold up the server's own threads.
func (s *server) checkApart(ctx context.Context, t campaign.Settings, r campaign.Request) (*campaign.Verdict, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	cfg := s.config.Load()
	var out, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, self, "engine", CheckCommand)
	input, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	cmd.Stdout, cmd.Stderr, cmd.Cancel, cmd.WaitDelay = &out, &stderr, input.Close, checkStop
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	machine := s.member.means.Load().machine
	// If this fails the process has ended, and Wait tells how.
	_ = json.NewEncoder(input).Encode(checkOrder{s.ConfigPath, cfg.StateDir, cfg.Store.URL, cfg.Store.Password(), *machine, t, r})
	ended := cmd.Wait()
	var outcome checkOutcome
	if json.Unmarshal(out.Bytes(), &outcome) != nil {
		said, _, _ := strings.Cut(stderr.String(), "\n")
		return nil, fmt.Errorf("%w (%v) %s", checks.ErrDied, ended, screen.OneLine(said)) //nolint:errorlint // ended may be nil
	} else if outcome.Verdict == nil {
		return nil, errors.New(outcome.Error)
	}
	return outcome.Verdict, nil
}

// CheckCommand is the word after `drayman engine` that runs CheckForNode.
const CheckCommand = "campaign-check"

// CheckForNode is the process that checkApart starts. It is a local target that borrows its node's scheduler.
func CheckForNode(ctx context.Context, in io.Reader, out io.Writer) error {
	var order checkOrder
	if err := json.NewDecoder(in).Decode(&order); err != nil {
		return fmt.Errorf("only a node of a fleet runs this command: %w", err)
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	go func() {
		_, _ = io.Copy(io.Discard, in) // it ends when the node closes it, or dies
		stop()
	}()
	var outcome checkOutcome
	var err error
	outcome.Verdict, err = order.carryOut(ctx)
	if err != nil {
		outcome = checkOutcome{Error: err.Error()}
	}
	return json.NewEncoder(out).Encode(outcome)
}

func (o checkOrder) carryOut(ctx context.Context) (*campaign.Verdict, error) {
	cfg, err := config.LoadWithoutSecrets(o.ConfigPath)
	if err != nil {
		return nil, err
	}
	if v := checks.Untrusted(cfg.Fleet.Trust, o.Settings, o.Request); v != nil {
		return v, nil
	}
	if v, err := checks.Missing(ctx, o.Request); v != nil || err != nil {
		return v, err
	}
	cfg.StateDir = o.StateDir
	db, err := store.Connect(o.StoreURL, o.Password)
	if err != nil {
		return nil, err
	}
	defer db.Close()
	node, err := admin.ConnectLocal(o.StateDir)
	if err != nil {
		return nil, err
	}
	return localTarget(cfg, db, lend.Client(node), &o.Machine, o.Settings, nil).Follow(ctx, o.Request, o.Request.Intent)
}
