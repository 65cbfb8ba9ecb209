package app

import (
	"cmp"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"drayman/internal/config"
	"drayman/internal/text/phrase"
)

// manager is the service manager that started drayman, as sd_notify(3) describes it. The zero value is none.
// go-systemd would need the variables to stay in the environment, where every child would inherit them.
type manager struct {
	socket   string
	watchdog time.Duration // zero is off
}

// findManager takes the manager's variables out of the environment, so that no worker speaks in drayman's name.
func findManager() manager {
	take := func(name string) string {
		defer os.Unsetenv(name)
		return os.Getenv(name)
	}
	m := manager{socket: take("NOTIFY_SOCKET")}
	micros, _ := strconv.ParseUint(take("WATCHDOG_USEC"), 10, 53) // anything else is off
	if pid := take("WATCHDOG_PID"); m.socket != "" && (pid == "" || pid == strconv.Itoa(os.Getpid())) {
		m.watchdog = time.Duration(micros) * time.Microsecond
	}
	return m
}

func (m manager) send(lines ...string) error {
	if m.socket == "" {
		return nil
	}
	conn, err := net.Dial("unixgram", m.socket)
	if err != nil {
		return err
	}
	defer conn.Close()
	_ = conn.SetWriteDeadline(time.Now().Add(time.Second)) // if it fails, so does the write
	_, err = conn.Write([]byte(strings.Join(lines, "\n") + "\n"))
	return err
}

func (s *server) notify(lines ...string) {
	if err := s.manager.send(lines...); err != nil {
		s.log.Warn("cannot notify the service manager", "error", err)
	}
}

func (s *server) notifyReady() {
	status := fmt.Sprintf("STATUS=Serving %s at %s", phrase.Count(len(s.config.Load().Offered()), "model"), s.shownURL())
	if s.configError.Load() != nil {
		status += "; the changed configuration was refused, and `drayman check` says why"
	}
	s.notify("READY=1", status)
}

func (s *server) notifyReloading() {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) // every system has this clock
	s.notify("RELOADING=1", fmt.Sprint("MONOTONIC_USEC=", now.Nano()/1000))
}

// notifyStopping also asks for the time that the drain may take, so that the unit need not repeat `drain_limit`.
func (s *server) notifyStopping(cfg *config.Config) {
	const afterDrain = 30 * time.Second // for workers' stop commands
	limit := cmp.Or(cfg.DrainLimit, 24*time.Hour)
	s.notify("STOPPING=1", "STATUS=Stopping once running requests end", fmt.Sprint("EXTEND_TIMEOUT_USEC=", (limit+afterDrain).Microseconds()))
}

// feedWatchdog vouches for drayman each time that the node's goroutine answers, until the node has stopped.
func (s *server) feedWatchdog() {
	if s.manager.watchdog == 0 {
		return
	}
	for s.node.Ping() == nil {
		s.notify("WATCHDOG=1")
		select {
		case <-time.After(s.manager.watchdog / 3):
		case <-s.node.Stopped():
		}
	}
}
