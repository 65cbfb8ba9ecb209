package app

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"

	"drayman/internal/admin"
	"drayman/internal/admin/daemon"
	"drayman/internal/config"
	"drayman/internal/core/launch"
	"drayman/internal/core/models"
	"drayman/internal/engine/llamacpp/install"
)

// StateFolder returns the means to find, start and stop the server of a state folder.
func StateFolder(dir string, notes io.Writer) daemon.Folder {
	return daemon.Folder{
		Dir: dir, Notes: notes,
		Connect: func() (admin.Client, error) { return ConnectLocal(dir) },
		Locked: func() (bool, error) {
			lock, err := lockState(dir)
			if errors.Is(err, errLocked) {
				return true, nil
			}
			if err != nil {
				return false, err
			}
			return false, lock.Close()
		},
	}
}

// InstallEngineFor installs a chat model's engine if that is missing. A server would do so at the model's first load,
// but could show the progress only in its log.
func InstallEngineFor(ctx context.Context, cfg *config.Config, m models.Model, o install.Options) error {
	engine := install.Llama
	if configured, ok := cfg.Models[m.Name]; ok {
		engine = installedFor(configured)
	}
	if engine == nil || m.Kind != launch.Chat {
		return nil
	}
	if _, missing := engine.Find(cfg.DataDir, ""); missing == nil {
		return nil
	}
	o.DataDir = cfg.DataDir
	_, err := engine.Install(ctx, o)
	return err
}

// replaceBackground has an idle background server make way for one that the user starts.
func (s *server) replaceBackground(ctx context.Context, cfg *config.Config) error {
	if s.Background {
		return nil
	}
	stopped, err := StateFolder(cfg.StateDir, s.Stderr).MakeWay(ctx)
	if stopped && !cfg.Log.JSON {
		fmt.Fprintln(s.Stderr, "Stopped the idle background server; this one takes its place.")
	}
	return err
}

// listen opens the API's port. If nobody chose the address and it is taken, a background server takes any free port,
// since the command that started it is told which.
func (s *server) listen(cfg *config.Config) (net.Listener, string, error) {
	listener, url, err := listenPublic(cfg.Listen)
	if !errors.Is(err, errPortTaken) || !s.Background || s.Listen != "" || cfg.Sets("listen") {
		return listener, url, err
	}
	s.log.Warn("the usual port is taken by another program, so a free one is used", "taken", cfg.Listen)
	return listenPublic("127.0.0.1:0")
}
