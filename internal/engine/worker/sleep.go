package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"strings"
	"time"

	"drayman/internal/core/client"
	"drayman/internal/core/launch"
	"drayman/internal/sys/host"
	"drayman/internal/text/size"
)

// sleepTimeout is the least time that a worker gets to fall asleep or to wake, unless its launch sets one.
const sleepTimeout = 30 * time.Second

// programBytes is about what a worker maps of its program and libraries. One that maps no more than this has no mapped
// weights that the kernel could reclaim.
const programBytes = 48 * size.MiB

// ErrCannotSleep is the answer of Sleep and Wake for a launch that has no way to sleep.
var ErrCannotSleep = errors.New("the worker has no way to sleep")

var errNoRoute = errors.New("answers 404: correct the path, or start the server with its sleep routes turned on")

// Sleep returns once the worker is asleep. It may be frozen beforehand. Calls of Sleep, Wake, Freeze and Thaw
// must not overlap. After an error the worker's state is unknown, and the caller must stop it.
func (p *Process) Sleep(ctx context.Context) error {
	return p.changeState(ctx, "asleep", func(ctx context.Context) error {
		if p.launch.Sleep.Freezes() {
			// Its mapped files stay in RAM until the kernel needs the room, so waking may read nothing.
			return p.Freeze()
		}
		if err := p.undoFreeze(); err != nil {
			return err
		}
		if err := p.asleepMark.set(); err != nil {
			return err
		}
		err := p.runSteps(ctx, p.launch.Sleep.Steps[:1])
		if errors.Is(err, errNoRoute) || notListening(err) {
			p.asleepMark.clear() // nothing has changed, and waking would fail in the same way
		}
		if err != nil {
			return err
		}
		return p.runSteps(ctx, p.launch.Sleep.Steps[1:])
	})
}

// Wake returns once a sleeping worker can serve. After an error the caller must stop it.
func (p *Process) Wake(ctx context.Context) error {
	return p.changeState(ctx, "awake", func(ctx context.Context) error {
		if err := p.undoFreeze(); err != nil {
			return err
		}
		if err := p.runSteps(ctx, p.launch.Sleep.Wake); err != nil {
			return err
		}
		p.asleepMark.clear()
		return nil
	})
}

// changeState runs change within the time limit, cuts it short if the worker ends, and logs the outcome.
func (p *Process) changeState(ctx context.Context, state string, change func(context.Context) error) error {
	if p.launch.Sleep == nil {
		return ErrCannotSleep
	}
	began := time.Now()
	limit := cmp.Or(p.launch.Sleep.Timeout, max(sleepTimeout, time.Duration(p.loadTime.Load()).Round(time.Second)))
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("not done after %v; raise the model's `sleep_timeout` if it needs longer", limit))
	defer cancel()
	defer context.AfterFunc(p.stopping, cancel)()

	err := change(ctx)
	if p.stopping.Err() != nil {
		err = errors.New("it has ended")
	}
	if err != nil {
		err = fmt.Errorf("the worker is not %s: %w", state, err)
		p.log.Note("%v", err)
		return err
	}
	p.log.Note("%s after %v", state, time.Since(began).Round(time.Millisecond))
	return nil
}

func (p *Process) runSteps(ctx context.Context, steps []launch.Step) error {
	for _, step := range steps {
		var err error
		if len(step.Command) > 0 {
			c := p.newCommand(step.Command)
			if p.tree != nil {
				c.Env[markVar] = p.tree.Mark // so that it ends with the worker, even if drayman is killed
			}
			err = p.runBeside(ctx, *c)
		} else {
			err = p.request(ctx, step)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", step, cmp.Or(context.Cause(ctx), err))
		}
	}
	return nil
}

// request reads the whole answer, since a server may send its headers before it has done the work.
func (p *Process) request(ctx context.Context, step launch.Step) error {
	c := client.For(p.endpoint)
	req, err := c.NewRequest(ctx, step.Method, step.Path, strings.NewReader(step.Body))
	if err != nil {
		return err
	}
	if step.Body != "" {
		req.Header.Set("Content-Type", "application/json")
	}
	resp, err := c.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode/100 == 2 {
		_, err = io.Copy(io.Discard, resp.Body)
		return err
	}
	if resp.StatusCode == http.StatusNotFound {
		return errNoRoute
	}
	text, _ := io.ReadAll(io.LimitReader(resp.Body, maxRawLine))
	said := cut(masker(nil, p.endpoint.Token).Replace(plain(string(text))), maxCause)
	return fmt.Errorf("answers %d: %s", resp.StatusCode, said)
}

// HoldsAsleep returns the memory that a worker of the launch holds while asleep, given the usage of its processes. For
// one that sleeps by freezing, the usage may be measured while it is awake. Where nothing can be measured, as for a
// container, a `url` server or a card that lists no processes, the launch's estimate is used.
func HoldsAsleep(l *launch.Launch, u host.Usage) size.Pools {
	held := size.Pools{}
	maps.Copy(held, l.Sleep.Memory)
	if u.Resident == 0 || launch.ContainerClient(l.Command) != "" {
		return held
	}
	maps.Copy(held, u.Peak)
	held[size.RAM] = u.Resident
	if !l.Sleep.Freezes() {
		return held
	}
	if l.Sleep.Memory == nil {
		// A declared size may stand for memory that cannot be seen, and freezing frees only the mapped files.
		held = held.Max(l.Memory)
	}
	if u.Reclaimable > programBytes {
		held[size.RAM] -= u.Reclaimable
	}
	return held
}
