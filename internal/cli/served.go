package cli

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/spf13/cobra"

	"drayman/internal/api"
	"drayman/internal/api/admin"
	"drayman/internal/app"
	"drayman/internal/config"
	"drayman/internal/daemon"
	"drayman/internal/launch"
)

// How `run` and `launch` get a server, and a model on it.

// served is a model that a running server serves.
type served struct {
	Name    string // what to put in requests, with the @class that was typed
	Kind    launch.Kind
	Context int // zero if unknown
	// Server is how drayman's own commands reach the server, and Public how other programs do.
	Server admin.Client
	Public launch.Endpoint
}

// withServer gives a command the flags that findOrStart reads.
func (e *env) withServer(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().StringVar(&e.server, "server", "", "`URL` of the server, with its key in $"+api.KeyVar+" (default: the one using the state folder, started if need be)")
	cmd.Flags().StringVar(&e.listen, "listen", "", "`ADDRESS` for a server that has to be started (default: the file's listen, then 127.0.0.1:8090)")
	cmd.MarkFlagsMutuallyExclusive("server", "listen")
	return cmd
}

// findOrStart returns the server of --server, or else that of the state folder, which it starts if none is running.
func (e *env) findOrStart(ctx context.Context) (admin.Client, error) {
	if e.server != "" {
		return e.connect()
	}
	stateDir, err := e.stateFolder()
	if err != nil {
		return admin.Client{}, err
	}
	file, err := config.Find(e.file)
	if err == nil && file != "" {
		file, err = filepath.Abs(file)
	}
	if err != nil {
		return admin.Client{}, err
	}
	serve, err := e.serveCommand(file, stateDir)
	if err != nil {
		return admin.Client{}, err
	}
	folder := app.StateFolder(stateDir, e.stderr)
	server, err := folder.FindOrStart(ctx, serve)
	if err != nil {
		return admin.Client{}, err
	}
	if server.Started {
		fmt.Fprintf(e.stderr, "Started a server at %s. It stays in the background, and unloads idle models after %.0f minutes.\n"+
			"Its log is %s, and `%s` stops it.\n", server.URL, daemon.IdleLimit.Minutes(), folder.LogPath(), e.stopCommand())
	} else if server.Background && file != "" && file != server.Config && !e.warnedOfFile {
		e.warnedOfFile = true
		e.warn([]string{fmt.Sprintf("the running server was not started with %s; to use that file, run `%s` and try again", file, e.stopCommand())})
	}
	return server.Client, nil
}

// serveCommand returns the command line of a background server. It runs in another folder, so every path is absolute.
func (e *env) serveCommand(file, stateDir string) (*exec.Cmd, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, fmt.Errorf("find this program, to start a server: %w", err)
	}
	_, dataDir, err := e.dirs()
	if err != nil {
		return nil, err
	}
	if e.listen != "" {
		if _, err := config.ParseListen(e.listen); err != nil {
			return nil, wrongUse{err}
		}
	}
	serve := exec.Command(self, "serve", "--background", "--state-dir="+stateDir, "--file="+file, "--listen="+e.listen)
	serve.Env = append(os.Environ(), "DRAYMAN_DATA_DIR="+dataDir)
	return serve, nil
}

// stopCommand is the command line that stops this command's server.
func (e *env) stopCommand() string {
	if e.stateDir != "" {
		return "drayman stop --state-dir " + e.stateDir
	}
	if e.file != "" {
		return "drayman stop -f " + e.file
	}
	return "drayman stop"
}

// serveModel returns once requests may name the model. It does not load it.
func (e *env) serveModel(ctx context.Context, name string) (served, error) {
	server, err := e.findOrStart(ctx)
	if err != nil {
		return served{}, err
	}
	entry, err := server.Model(ctx, name)
	if err != nil {
		return served{}, err
	}
	m := served{Name: name, Kind: entry.Kind, Context: entry.Context, Server: server, Public: server.Endpoint}
	if e.server != "" {
		return m, nil
	}
	status, err := server.Front(ctx, 0)
	m.Public = launch.Endpoint{URL: status.Server.URL, Token: os.Getenv(api.KeyVar)}
	return m, err
}
