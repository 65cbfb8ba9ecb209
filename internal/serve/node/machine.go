package node

import (
	"context"
	"time"

	"drayman/internal/core/launch"
	"drayman/internal/engine/worker"
	"drayman/internal/sys/host"
)

// Process is what a node needs of a worker's processes. The methods are those of worker.Process.
type Process interface {
	PID() int
	PIDs() []int
	Endpoint() launch.Endpoint
	WaitReady(context.Context) error
	Freeze() error
	Thaw() error
	Sleep(context.Context) error
	Wake(context.Context) error
	Stop(grace time.Duration)
	Kill()
	Done() <-chan struct{}
	Exit() worker.Exit
}

// Starter starts a worker, and does not wait for it to be ready.
type Starter func(*launch.Launch, *worker.Log) (Process, error)

// Supervised starts real processes.
func Supervised(s *worker.Supervisor) Starter {
	return func(l *launch.Launch, log *worker.Log) (Process, error) {
		p, err := s.Start(l, log)
		if err != nil {
			return nil, err
		}
		return p, nil
	}
}

// Host is what a node reads of the machine. The methods are those of host.Host.
type Host interface {
	RAM() (host.Pool, error)
	UnusedRAM() int64
	Memory(context.Context) (map[string]host.Pool, error)
	Usage(ctx context.Context, pids []int) host.Usage
}
