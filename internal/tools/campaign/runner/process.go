package runner

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"time"

	"drayman/internal/config"
	"drayman/internal/store"
	"drayman/internal/tools/campaign"
	checks "drayman/internal/tools/campaign/fleet"
	"drayman/internal/tools/campaign/screen"
)

// stopTimeout is how long a check has to stop before it is killed.
const stopTimeout = 5 * time.Second

// checkInput is the first line of a check's standard input. Closing the input
// stops the check.
type checkInput struct {
	ConfigPath, StateDir string
	StoreURL, Password   string
	Machine              screen.Machine
	Settings             campaign.Settings
	Request              campaign.Request
}

// checkOutput is what a check writes to its standard output.
type checkOutput struct {
	Verdict *campaign.Verdict
	Error   string
}

// checkInProcess runs a check in a child process. There, reading and converting untrusted files cannot crash the server,
// and can run at a low priority without slowing the server's threads.
func (n *Node) checkInProcess(ctx context.Context, t campaign.Settings, r campaign.Request) (*campaign.Verdict, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	cfg := n.Config()
	var out, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, self, "engine", CheckCommand)
	input, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	cmd.Stdout, cmd.Stderr, cmd.Cancel, cmd.WaitDelay = &out, &stderr, input.Close, stopTimeout
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	machine := n.capacity.Load().machine
	// If this fails the process has ended, and Wait tells how.
	_ = json.NewEncoder(input).Encode(checkInput{n.ConfigPath, cfg.StateDir, cfg.Store.URL, cfg.Store.Password(), *machine, t, r})
	ended := cmd.Wait()
	var outcome checkOutput
	if json.Unmarshal(out.Bytes(), &outcome) != nil {
		said, _, _ := strings.Cut(stderr.String(), "\n")
		return nil, fmt.Errorf("%w (%v) %s", checks.ErrDied, ended, screen.OneLine(said)) //nolint:errorlint // ended may be nil
	} else if outcome.Verdict == nil {
		return nil, errors.New(outcome.Error)
	}
	return outcome.Verdict, nil
}

// CheckCommand is the word after `drayman engine` that runs RunCheck.
const CheckCommand = "campaign-check"

// RunCheck is the child process that a Node starts. It runs one check on the scheduler of that node.
func RunCheck(ctx context.Context, in io.Reader, out io.Writer, connect func(stateDir string) (Server, error)) error {
	var input checkInput
	if err := json.NewDecoder(in).Decode(&input); err != nil {
		return fmt.Errorf("only a node of a fleet runs this command: %w", err)
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	go func() {
		_, _ = io.Copy(io.Discard, in) // it ends when the node closes it, or dies
		stop()
	}()
	var outcome checkOutput
	var err error
	outcome.Verdict, err = input.run(ctx, connect)
	if err != nil {
		outcome = checkOutput{Error: err.Error()}
	}
	return json.NewEncoder(out).Encode(outcome)
}

func (o checkInput) run(ctx context.Context, connect func(stateDir string) (Server, error)) (*campaign.Verdict, error) {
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
	server, err := connect(o.StateDir)
	if err != nil {
		return nil, err
	}
	return localTarget(cfg, db, server, &o.Machine, o.Settings, nil).Follow(ctx, o.Request, o.Request.Intent)
}
