package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"
)

const startLimit = time.Minute

// isolate writes a configuration of the demo's own, so that no other is read. Engines and models still
// go to the usual data folder, where a later `drayman serve` finds them.
func (d *demo) isolate(context.Context) error {
	return os.WriteFile(d.configPath(), []byte("listen: 127.0.0.1:0\nstate_dir: ./state\nmodels: {}\n"), 0o600)
}

func (d *demo) configPath() string { return filepath.Join(d.dir, "drayman.yaml") }

// command prepares a drayman that is asked to stop when ctx ends.
func (d *demo) command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, program, append(args, "-f", d.configPath())...)
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.WaitDelay = 30 * time.Second
	return cmd
}

// show runs a command on the demo's terminal.
func (d *demo) show(ctx context.Context, args ...string) error {
	cmd := d.command(ctx, args...)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("`drayman %s` failed (%w)", args[0], err)
	}
	return nil
}

func (d *demo) installEngine(ctx context.Context) error {
	heading("Getting llama.cpp")
	return d.show(ctx, "engine", "install", "llama.cpp")
}

func (d *demo) pull(ctx context.Context) error {
	if filepath.IsAbs(d.sources[0]) {
		heading("Reading the model")
		return d.show(ctx, append([]string{"pull"}, d.sources...)...)
	}
	heading("Getting a chat model and an embedder")
	if err := d.show(ctx, append([]string{"pull"}, d.sources...)...); err != nil {
		return errors.New("the models could not be had from the hub, for the reason above.\n" +
			"With no hub in reach, use any GGUF file that you have:\n\n  make demo MODEL=path.gguf")
	}
	return nil
}

// serve runs the steps against a server, and stops that however they end.
func (d *demo) serve(ctx context.Context, steps ...step) error {
	heading("Starting the server")
	log, err := os.Create(filepath.Join(d.dir, "serve.log"))
	if err != nil {
		return err
	}
	defer log.Close()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	cmd := d.command(ctx, append([]string{"serve"}, d.sources...)...)
	cmd.Stdout, cmd.Stderr = log, log
	// In a group of its own it gets one signal from Ctrl-C, the demo's, and so stops in good order.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := cmd.Start(); err != nil {
		return err
	}
	exited := make(chan struct{})
	go func() {
		_ = cmd.Wait() // its log tells
		stop()
		close(exited)
	}()

	err = each(ctx, append([]step{d.awaitServer}, steps...)...)
	stop()
	<-exited
	if err != nil {
		text, _ := os.ReadFile(log.Name())
		return fmt.Errorf("%w\n\nThe server's log:\n%s", err, text)
	}
	return nil
}

// awaitServer learns which port the server got.
func (d *demo) awaitServer(ctx context.Context) error {
	for began := time.Now(); ctx.Err() == nil && time.Since(began) < startLimit; time.Sleep(50 * time.Millisecond) {
		var status struct{ Server struct{ URL string } }
		if out, err := d.command(ctx, "ps", "--json").Output(); err == nil && json.Unmarshal(out, &status) == nil {
			d.url = status.Server.URL
			fmt.Println("Listening on", d.url)
			return nil
		}
	}
	return errors.New("the server did not start")
}

func (d *demo) showStatus(ctx context.Context) error {
	heading("drayman ps")
	return d.show(ctx, "ps")
}
