// Package daemon starts a server in the background for the commands that need one, and stops it again.
package daemon

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/gofrs/flock"

	"drayman/internal/admin"
	"drayman/internal/serve/statedir"
	"drayman/internal/sys/sleep"
)

// IdleLimit is how long a background server keeps an unused model in memory, unless the file says otherwise.
const IdleLimit = 5 * time.Minute

const (
	poll = 25 * time.Millisecond
	// quietWait is how long a command waits before it says why.
	quietWait = 2 * time.Second
)

// Folder is a state folder, which one server at a time uses.
type Folder struct {
	Dir string
	// Notes gets a line when a wait becomes long.
	Notes io.Writer
}

// Server is a server that takes requests.
type Server struct {
	admin.Server
	Client admin.Client
	// Started says that this call started it.
	Started bool
}

// LogPath is the log of the folder's background server.
func (f Folder) LogPath() string { return filepath.Join(f.Dir, "server.log") }

// Find returns the folder's server, if one answers and is not stopping.
func (f Folder) Find(ctx context.Context) (Server, bool) {
	client, err := admin.ConnectLocal(f.Dir)
	if err != nil {
		return Server{}, false
	}
	status, err := client.Front(ctx, 0)
	return Server{Server: status.Server, Client: client}, err == nil && !status.Server.Stopping
}

// FindOrStart returns the folder's server. If there is none, it runs the command, which must be a `drayman serve`
// for this folder, and leaves it running. Of several callers at once, only one starts a server.
func (f Folder) FindOrStart(ctx context.Context, serve *exec.Cmd) (Server, error) {
	if server, ok := f.Find(ctx); ok {
		return server, nil
	}
	// This also creates the folder, or says why that is not possible.
	if _, err := statedir.Locked(f.Dir); err != nil {
		return Server{}, err
	}
	turn := flock.New(filepath.Join(f.Dir, "start.lock"))
	defer turn.Close()
	note := f.lateNote("waiting for another drayman, which is starting, stopping or measuring in " + f.Dir)
	for {
		if server, ok := f.Find(ctx); ok {
			return server, nil
		}
		busy, err := f.busy(turn)
		if err != nil {
			return Server{}, err
		}
		if !busy {
			return f.start(ctx, serve)
		}
		note()
		if !sleep.For(ctx, poll) {
			return Server{}, ctx.Err()
		}
	}
}

// busy reports whether another command is starting a server, or something holds the folder. Testing the folder's
// lock takes it for a moment, which could make a starting server fail, so only the caller whose turn it is does that.
func (f Folder) busy(turn *flock.Flock) (bool, error) {
	mine, err := turn.TryLock()
	if err != nil {
		return false, fmt.Errorf("lock the state folder: %w; choose another with --state-dir", err)
	}
	if !mine {
		return true, nil
	}
	return statedir.Locked(f.Dir)
}

// lateNote returns a function that writes the text once, at its first call after quietWait.
func (f Folder) lateNote(text string) func() {
	began, said := time.Now(), false
	return func() {
		if !said && time.Since(began) > quietWait {
			said = true
			fmt.Fprintln(f.Notes, text)
		}
	}
}

// start runs the server in a session of its own, so that neither Ctrl-C nor closing the terminal reaches it.
func (f Folder) start(ctx context.Context, serve *exec.Cmd) (Server, error) {
	log, err := f.newLog()
	if err != nil {
		return Server{}, fmt.Errorf("open the server's log: %w", err)
	}
	defer log.Close()
	serve.Stdout, serve.Stderr = log, log
	serve.Dir = "/" // any other folder could not be unmounted while the server runs
	serve.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	withholdDescriptors()
	if err := serve.Start(); err != nil {
		return Server{}, fmt.Errorf("start a server: %w", err)
	}
	exited := make(chan struct{})
	go func() {
		_ = serve.Wait() // ProcessState tells how it ended
		close(exited)
	}()

	note := f.lateNote("waiting for the server to start; its log is " + f.LogPath())
	for {
		if server, ok := f.Find(ctx); ok {
			server.Started = server.PID == serve.Process.Pid
			return server, nil
		}
		note()
		select {
		case <-exited:
			return Server{}, f.startFailure(serve.ProcessState)
		case <-ctx.Done():
			// The user has not been told of this server, so it must not stay. An error means that it has exited.
			_ = serve.Process.Signal(syscall.SIGTERM)
			return Server{}, ctx.Err()
		case <-time.After(poll):
		}
	}
}

// newLog begins an empty log, and keeps that of the previous server beside it.
func (f Folder) newLog() (*os.File, error) {
	err := os.Rename(f.LogPath(), filepath.Join(f.Dir, "server.1.log"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return os.OpenFile(f.LogPath(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
}

// startFailure returns the error that the server printed last, or else how it exited.
func (f Folder) startFailure(exit *os.ProcessState) error {
	log, _ := os.ReadFile(f.LogPath()) // without it, the exit status has to do
	_, message, found := strings.Cut("\n"+string(log), "\ndrayman: ")
	if !found {
		return fmt.Errorf("the server exited as it started (%v); see %s", exit, f.LogPath())
	}
	return fmt.Errorf("the server did not start: %s", strings.TrimSpace(message))
}

// withholdDescriptors keeps the files that this process inherited from its children. The server would otherwise
// hold a script's pipe or lock open long after the command had ended.
func withholdDescriptors() {
	entries, _ := os.ReadDir("/dev/fd") // where there is no such list, they are inherited
	for _, entry := range entries {
		fd, err := strconv.Atoi(entry.Name())
		if err == nil && fd > syscall.Stderr {
			syscall.CloseOnExec(fd)
		}
	}
}
