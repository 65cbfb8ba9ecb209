package cli

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"drayman/internal/admin"
	"drayman/internal/admin/daemon"
	"drayman/internal/api"
	"drayman/internal/config"
	"drayman/internal/core/launch"
	"drayman/internal/core/reason"
	"drayman/internal/engine/builds"
	"drayman/internal/engine/llamacpp/install"
	"drayman/internal/serve/statedir"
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
	file, err := e.absoluteFile()
	if err != nil {
		return admin.Client{}, err
	}
	serve, err := e.serveCommand(file, stateDir)
	if err != nil {
		return admin.Client{}, err
	}
	folder := daemon.Folder{Dir: stateDir, Notes: e.stderr}
	server, err := folder.FindOrStart(ctx, serve)
	if err != nil {
		return admin.Client{}, err
	}
	if server.Started {
		e.announceServer(server.URL, folder.LogPath())
	} else {
		e.warnOfOtherFile(server)
	}
	return server.Client, nil
}

// absoluteFile returns the path of this command's configuration file, or "" if there is none.
func (e *env) absoluteFile() (string, error) {
	file, err := config.Find(e.file)
	if err != nil || file == "" {
		return "", err
	}
	return filepath.Abs(file)
}

// warnOfOtherFile tells the user, once, that a background server does not read this command's configuration file.
func (e *env) warnOfOtherFile(server daemon.Server) {
	file, err := e.absoluteFile()
	if err != nil || file == "" || file == server.Config || !server.Background || e.warnedOfFile {
		return
	}
	e.warnedOfFile = true
	e.warn([]string{fmt.Sprintf("the running server was not started with %s; to use that file, run `%s` and try again", file, e.stopCommand())})
}

// announceServer tells the user of a server that outlives the command.
func (e *env) announceServer(url, log string) {
	fmt.Fprintf(e.stderr, "Started a server in the background at %s; `%s` stops it.\n"+
		"It unloads a model after %.0f idle minutes, and logs to %s.\n", url, e.stopCommand(), daemon.IdleLimit.Minutes(), log)
	cfg, err := e.config()
	if err == nil && e.listen == "" && !cfg.Sets("listen") && !strings.HasSuffix(url, cfg.Listen[strings.LastIndexByte(cfg.Listen, ':'):]) {
		fmt.Fprintf(e.stderr, "Another program has the usual address, %s. If that is a drayman, you can use it with --server %[1]s.\n", cfg.Listen)
	}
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

// serveModel returns once requests may name the model. It pulls the model if need be, but does not load it.
func (e *env) serveModel(ctx context.Context, typed string) (served, error) {
	// A running server goes on when its file has become wrong, and so does this. ensureModel reports the errors otherwise.
	cfg, err := e.config()
	if err != nil {
		cfg, err = config.Load("")
	}
	if err != nil {
		return served{}, err
	}
	name, class := cfg.SplitClass(typed)
	server, name, err := e.provide(ctx, cfg, name)
	if err != nil {
		return served{}, err
	}
	if class != "" {
		name += "@" + class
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

// provide returns a server that has the model, and the name to ask it for. It pulls and installs before it starts a
// server, so that a wrong name leaves nothing running.
func (e *env) provide(ctx context.Context, cfg *config.Config, name string) (admin.Client, string, error) {
	if e.server != "" {
		server, err := e.connect()
		if err != nil {
			return server, "", err
		}
		// Pulling needs an admin key, and a model that the server has must be usable without one.
		_, err = server.Model(ctx, name)
		if err == nil || reason.Of(err, reason.Internal).Code != reason.UnknownModel {
			return server, name, err
		}
	}
	stateDir, err := e.stateFolder()
	if err != nil {
		return admin.Client{}, "", err
	}
	alone := e.server == "" && !statedir.Serving(stateDir)
	if e.server == "" {
		// The warning comes first, because it explains why the server may not know a model of the file.
		if running, ok := (daemon.Folder{Dir: stateDir}).Find(ctx); ok {
			e.warnOfOtherFile(running)
		}
	}
	var o install.Options
	stopReporting := e.reportInstall(&o)
	model, err := e.ensureModel(ctx, name, o.Progress)
	if err == nil && alone {
		err = builds.InstallFor(ctx, cfg, model, o)
	}
	stopReporting()
	if err != nil {
		return admin.Client{}, "", err
	}
	server, err := e.findOrStart(ctx)
	if err == nil && alone {
		_, err = server.Sync(ctx) // another command may have started it during the pull
	}
	// An alias is kept, because it may stand for parameters of its own.
	for _, alias := range model.Aliases {
		if config.Fold(alias) == config.Fold(name) {
			return server, alias, err
		}
	}
	return server, model.Name, err
}
