package client

import (
	"context"
	"net"
	"slices"
	"sync"
	"time"
)

// pool keeps the idle connections to one address. They have no goroutine.
type pool struct {
	network, address string

	mu    sync.Mutex
	idle  []*conn     // the oldest first
	sweep *time.Timer // nil while none is due
	shut  bool        // until the next get, a connection that comes back is closed
}

// get returns the connection that was used last, or else a new one.
func (p *pool) get(ctx context.Context) (*conn, error) {
	for c := p.pop(); c != nil; c = p.pop() {
		if c.quiet() {
			return c, nil
		}
		c.Close()
	}
	return p.dial(ctx)
}

func (p *pool) dial(ctx context.Context) (*conn, error) {
	socket, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, p.network, p.address)
	if err != nil {
		return nil, err
	}
	return newConn(socket, p), nil
}

func (p *pool) pop() (c *conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.shut = false
	if last := len(p.idle) - 1; last >= 0 {
		c = p.idle[last]
		p.idle = slices.Delete(p.idle, last, last+1)
	}
	return c
}

func (p *pool) put(c *conn) {
	c.rested = time.Now()
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.shut || len(p.idle) == maxIdle {
		c.Close()
		return
	}
	p.idle = append(p.idle, c)
	if p.sweep == nil {
		p.sweep = time.AfterFunc(idleTimeout, func() { p.drop(idleTimeout) })
	}
}

// drop closes the connections that have been idle for that long. With no age, those in use follow as they end.
func (p *pool) drop(age time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.shut = p.shut || age == 0
	for len(p.idle) > 0 && time.Since(p.idle[0].rested) >= age {
		p.idle[0].Close()
		p.idle = slices.Delete(p.idle, 0, 1)
	}
	if len(p.idle) > 0 {
		p.sweep.Reset(idleTimeout - time.Since(p.idle[0].rested))
	} else if p.sweep != nil {
		p.sweep.Stop()
		p.sweep = nil
	}
}
