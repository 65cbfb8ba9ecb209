package peer

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"drayman/internal/fleet"
)

const (
	maxIdle = 64 // links to one node
	// keepIdle is how long the side that dialled keeps an unused link.
	keepIdle = time.Minute
)

// pool keeps the links that are not in use, the newest last.
type pool struct {
	mu   sync.Mutex
	idle map[fleet.Peer][]*link
}

func (p *pool) take(to fleet.Peer) *link {
	p.mu.Lock()
	defer p.mu.Unlock()
	links := p.idle[to]
	if len(links) == 0 {
		return nil
	}
	l := links[len(links)-1]
	p.idle[to] = slices.Delete(links, len(links)-1, len(links))
	return l
}

func (p *pool) keep(l *link) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.idle[l.to]) >= maxIdle {
		l.close()
		return
	}
	if p.idle == nil {
		p.idle = map[fleet.Peer][]*link{}
	}
	l.idleSince = time.Now()
	p.idle[l.to] = append(p.idle[l.to], l)
}

// drop closes the idle links of which a test is true.
func (p *pool) drop(test func(*link) bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for to, links := range p.idle {
		p.idle[to] = slices.DeleteFunc(links, func(l *link) bool {
			if !test(l) {
				return false
			}
			l.close()
			return true
		})
		if len(p.idle[to]) == 0 {
			delete(p.idle, to)
		}
	}
}

// exchange sends a request over a link, and has read take the reply. The link is closed as soon as ctx ends, and
// after any error. A kept link that turns out to be closed never fails an exchange.
func (s *Service) exchange(ctx context.Context, to fleet.Peer, send, read func(*link) error) error {
	if l := s.pool.take(to); l != nil {
		answered, err := s.use(ctx, l, send, read)
		if answered || ctx.Err() != nil || errors.Is(err, os.ErrDeadlineExceeded) {
			return err
		}
		s.pool.drop(func(l *link) bool { return l.to == to }) // the others are at least as old
	}
	dialling, cancel := context.WithTimeout(ctx, s.patience())
	defer cancel()
	l, err := s.Identity.dial(dialling, to)
	if err != nil {
		return err
	}
	_, err = s.use(ctx, l, send, read)
	return err
}

func (s *Service) use(ctx context.Context, l *link, send, read func(*link) error) (answered bool, err error) {
	stop := context.AfterFunc(ctx, l.close)
	l.readLimit, l.writeLimit = s.patience(), s.patience()
	if err = send(l); err == nil {
		_, err = l.in.Peek(1)
	}
	if answered = err == nil; answered {
		err = read(l)
	}
	if stop() && err == nil {
		s.pool.keep(l)
	} else {
		l.close()
	}
	return answered, err
}

// call is an exchange of one frame each way.
func (s *Service) call(ctx context.Context, to fleet.Peer, k kind, question, into any) error {
	return s.exchange(ctx, to, func(l *link) error {
		if err := l.putJSON(k, question); err != nil {
			return err
		}
		return l.flush()
	}, func(l *link) error {
		got, content, err := l.next()
		if err != nil {
			return err
		} else if got != answer {
			return fmt.Errorf("%w with a frame of kind %q", errProtocol, got)
		}
		return json.Unmarshal(content, into)
	})
}
