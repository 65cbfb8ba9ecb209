package app

import (
	"cmp"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"drayman/internal/config"
	"drayman/internal/text/phrase"
)

func (s *server) notify(lines ...string) {
	if err := s.manager.Notify(lines...); err != nil {
		s.log.Warn("cannot notify the service manager", "error", err)
	}
}

func (s *server) notifyReady() {
	status := fmt.Sprintf("STATUS=Serving %s at %s", phrase.Count(len(s.config.Load().Offered()), "model"), s.tls.DisplayURL(s.url))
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

// feedWatchdog tells the service manager that drayman is alive for as long as the node's goroutine answers.
func (s *server) feedWatchdog() {
	if s.manager.Watchdog == 0 {
		return
	}
	for s.node.Ping() == nil {
		s.notify("WATCHDOG=1")
		select {
		case <-time.After(s.manager.Watchdog / 3):
		case <-s.node.Stopped():
		}
	}
}
