package pgtest

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"drayman/internal/store"
)

// Options say what kind of server to start.
type Options struct {
	Durable  bool     // commits wait for the disk, as in production
	Settings []string // more of them, such as "max_connections=20"
}

// Server is one PostgreSQL. Databases may be made from several goroutines; stopping and starting are for one.
type Server struct {
	Options
	bin, dir, password string
	port               int
	databases          atomic.Int64

	janitor  *exec.Cmd
	lifeline io.WriteCloser
	process  *os.Process // nil while it is stopped
	exited   chan struct{}
}

// janitor reads the server's process id, or a blank line when there is none, and clears up when its
// input ends: at Close, or with the process that started it.
const janitor = `while read -r line; do pid=$line; done
if [ -n "$pid" ] && kill -QUIT "$pid"; then
	n=0; while [ -e "$1/data/postmaster.pid" ] && [ $((n += 1)) -lt 100 ]; do sleep 0.05; done
fi
rm -rf "$1"`

// Start makes a server, which the caller closes.
func Start(o Options) (_ *Server, err error) {
	s := &Server{Options: o, password: rand.Text()}
	s.bin, err = programs()
	if err != nil {
		return nil, err
	}
	parent := os.TempDir()
	if !reachable(parent) {
		parent = "/tmp"
	}
	s.dir, err = os.MkdirTemp(parent, "drayman-pg-")
	if err != nil {
		return nil, err
	}
	s.janitor = exec.Command("/bin/sh", "-c", janitor, "pgtest", s.dir)
	s.janitor.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // an interrupt is not for it
	s.lifeline, err = s.janitor.StdinPipe()
	if err == nil {
		err = s.janitor.Start()
	}
	if err != nil {
		return nil, errors.Join(err, os.Remove(s.dir))
	}
	for _, step := range []func() error{s.initialize, s.findPort, s.makeTemplate} {
		if err := step(); err != nil {
			s.Close()
			return nil, err
		}
	}
	return s, nil
}

func (s *Server) initialize() error {
	secret := filepath.Join(s.dir, "password")
	if err := cmp.Or(os.WriteFile(secret, []byte(s.password), 0o600), handOver(secret), handOver(s.dir)); err != nil {
		return err
	}
	out, err := s.command("initdb", "--pgdata=data", "--username=drayman", "--pwfile=password", "--auth=scram-sha-256", "--encoding=UTF8", "--no-locale", "--no-sync").CombinedOutput()
	if err != nil {
		return fmt.Errorf("initdb: %w: %s", err, out)
	}
	return nil
}

// findPort starts the server below the ports that the kernel hands out, so that none of those takes its
// place while it is stopped.
func (s *Server) findPort() (err error) {
	for range 5 {
		var n [2]byte
		rand.Read(n[:])
		s.port = 12000 + (int(n[0])<<8|int(n[1]))%20000
		err = s.Resume()
		if err == nil {
			break
		}
	}
	return err
}

// makeTemplate sorts text as people do, like most servers, so that a query that relies on byte order fails.
func (s *Server) makeTemplate() error {
	if s.exec("CREATE DATABASE migrated TEMPLATE template0 LOCALE_PROVIDER icu ICU_LOCALE 'en-US'") != nil {
		if err := s.exec("CREATE DATABASE migrated"); err != nil {
			return err
		}
	}
	db, err := store.Connect(s.url("migrated")+"&connect_timeout=60", "")
	if err != nil {
		return err
	}
	defer db.Close()
	return db.PingContext(store.WithTimeout(context.Background(), time.Minute))
}

func (s *Server) url(database string) string {
	return fmt.Sprintf("postgres://drayman:%s@%s/%s?sslmode=disable", s.password, net.JoinHostPort("127.0.0.1", strconv.Itoa(s.port)), database)
}

func (s *Server) exec(statement string) error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	conn, err := pgconn.Connect(ctx, s.url("postgres"))
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	return conn.Exec(ctx, statement).Close()
}

// NewDatabase returns the URL of a fresh database in the current format.
func (s *Server) NewDatabase() (string, error) { return s.copyOf("migrated") }

// NewEmptyDatabase returns the URL of one without tables.
func (s *Server) NewEmptyDatabase() (string, error) { return s.copyOf("template0") }

func (s *Server) copyOf(template string) (string, error) {
	name := fmt.Sprint("test", s.databases.Add(1))
	return s.url(name), s.exec("CREATE DATABASE " + name + " TEMPLATE " + template)
}

func (s *Server) drop(url string) {
	if cfg, err := pgconn.ParseConfig(url); err == nil {
		_ = s.exec("DROP DATABASE " + cfg.Database + " WITH (FORCE)") // it only frees the disk early
	}
}

// Resume starts a server that was stopped, at the same address, and waits until it answers.
func (s *Server) Resume() error {
	if s.process != nil {
		return nil
	}
	settings := []string{"listen_addresses=127.0.0.1", "unix_socket_directories=", "port=" + strconv.Itoa(s.port), "max_connections=200"}
	if !s.Durable {
		settings = append(settings, "fsync=off", "full_page_writes=off", "shared_buffers=32MB", "wal_level=minimal", "max_wal_senders=0", "wal_init_zero=off")
	}
	args := []string{"-D", "data"}
	for _, setting := range append(settings, s.Settings...) {
		args = append(args, "-c", setting)
	}
	log, err := os.OpenFile(filepath.Join(s.dir, "log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd, exited := s.command("postgres", args...), make(chan struct{})
	cmd.Stderr = log
	if err := cmd.Start(); err != nil {
		return err
	}
	fmt.Fprintln(s.lifeline, cmd.Process.Pid)
	s.process, s.exited = cmd.Process, exited
	go func() { _ = cmd.Wait(); close(exited) }()
	for limit := time.After(2 * time.Minute); !s.ready(); {
		select {
		case <-time.After(5 * time.Millisecond):
			continue
		case <-exited:
		case <-limit:
		}
		s.Crash()
		return fmt.Errorf("postgres did not start: %s", s.Log())
	}
	return nil
}

// ready reads the server's own word for it, so that no other program on the port is spoken to.
func (s *Server) ready() bool {
	text, _ := os.ReadFile(filepath.Join(s.dir, "data", "postmaster.pid"))
	return len(text) > 9 && string(text[len(text)-9:]) == "ready   \n"
}

// Stop shuts the server down in good order, ending its sessions.
func (s *Server) Stop() { s.signal(syscall.SIGINT) }

// Crash ends the server without a checkpoint, so that it has to recover from its log.
func (s *Server) Crash() { s.signal(syscall.SIGQUIT) }

// Restart is Crash and Resume.
func (s *Server) Restart() error { s.Crash(); return s.Resume() }

func (s *Server) signal(signal syscall.Signal) {
	if s.process != nil {
		_ = s.process.Signal(signal) // it may have ended by itself
		<-s.exited
		fmt.Fprintln(s.lifeline)
		s.process = nil
	}
}

// Log returns what the server has written.
func (s *Server) Log() string {
	text, _ := os.ReadFile(filepath.Join(s.dir, "log"))
	return string(text)
}

// Close ends the server and removes its files.
func (s *Server) Close() {
	s.Crash()
	s.lifeline.Close()
	_ = s.janitor.Wait()
}
