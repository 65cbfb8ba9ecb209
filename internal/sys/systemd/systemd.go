// Package systemd tells the service manager how the server is doing, as sd_notify(3) describes.
//
// It does not use go-systemd, which needs the variables to stay in the environment, where every worker would inherit them.
package systemd

import (
	"net"
	"os"
	"strconv"
	"strings"
	"time"
)

// Manager is the service manager that started this process. The zero value ignores all notifications.
type Manager struct {
	socket   string
	Watchdog time.Duration // the longest time allowed between two "WATCHDOG=1"; zero if there is no watchdog
}

// Find reads the manager's variables and removes them from the environment, so that no worker can send notifications.
func Find() Manager {
	take := func(name string) string {
		defer os.Unsetenv(name)
		return os.Getenv(name)
	}
	m := Manager{socket: take("NOTIFY_SOCKET")}
	micros, _ := strconv.ParseUint(take("WATCHDOG_USEC"), 10, 53) // anything else is off
	if pid := take("WATCHDOG_PID"); m.socket != "" && (pid == "" || pid == strconv.Itoa(os.Getpid())) {
		m.Watchdog = time.Duration(micros) * time.Microsecond
	}
	return m
}

// Notify sends lines such as "READY=1".
func (m Manager) Notify(lines ...string) error {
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
