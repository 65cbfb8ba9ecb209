package host

import (
	"strconv"
	"strings"
	"time"
)

// shortestLoad is the least time over which the kernel's ticks say anything.
const shortestLoad = time.Second / 4

// Load measures how busy the processors are. The zero value is ready; one goroutine at a time may use it.
type Load struct {
	at         time.Time
	idle, all  int64
	lastAnswer float64
}

// Busy returns the share of their time that they have worked since the last call, or since the machine
// started. It is zero where there is no /proc.
func (l *Load) Busy() float64 {
	if time.Since(l.at) < shortestLoad {
		return l.lastAnswer
	}
	const firstIdle, lastIdle, lastOwn = 4, 5, 8 // the columns after these count guests again
	var idle, all int64
	line, _, _ := strings.Cut(readText("/", "proc/stat"), "\n")
	for i, field := range strings.Fields(line) {
		ticks, _ := strconv.ParseInt(field, 10, 64) // the first is a name
		if i <= lastOwn {
			all += ticks
		}
		if i == firstIdle || i == lastIdle {
			idle += ticks
		}
	}
	if all > l.all {
		l.lastAnswer = min(max(1-float64(idle-l.idle)/float64(all-l.all), 0), 1)
	}
	l.at, l.idle, l.all = time.Now(), idle, all
	return l.lastAnswer
}
