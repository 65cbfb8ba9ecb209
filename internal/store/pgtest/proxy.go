package pgtest

import (
	"net"
	"net/url"
	"sync"
)

// Proxy stands on loopback between a client and its database, and fails as a network does.
type Proxy struct {
	URL string // of the database, through the proxy

	listener net.Listener
	target   string
	pumps    sync.WaitGroup

	mu          sync.Mutex
	changed     *sync.Cond
	cut, silent bool
	conns       map[net.Conn]bool
}

// NewProxy returns a proxy that passes everything on. The caller closes it.
func NewProxy(database string) (*Proxy, error) {
	u, err := url.Parse(database)
	if err != nil {
		return nil, err
	}
	p := &Proxy{target: u.Host, conns: map[net.Conn]bool{}}
	p.changed = sync.NewCond(&p.mu)
	p.listener, err = net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	u.Host = p.listener.Addr().String()
	p.URL = u.String()
	p.pumps.Go(p.accept)
	return p, nil
}

// Cut closes every connection, and each new one at once.
func (p *Proxy) Cut() { p.set(true, false) }

// BlackHole holds back all bytes, and the news that one side has closed. Heal delivers them late.
func (p *Proxy) BlackHole() { p.set(false, true) }

// Heal passes everything on again.
func (p *Proxy) Heal() { p.set(false, false) }

// Close ends the proxy and its connections.
func (p *Proxy) Close() {
	p.listener.Close()
	p.Cut()
	p.pumps.Wait()
}

func (p *Proxy) set(cut, silent bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.cut, p.silent = cut, silent
	if cut {
		for conn := range p.conns {
			conn.Close()
		}
	}
	p.changed.Broadcast()
}

func (p *Proxy) accept() {
	for {
		client, err := p.listener.Accept()
		if err != nil {
			return
		}
		p.pumps.Go(func() {
			defer client.Close()
			if !p.passing() {
				return
			}
			server, err := net.Dial("tcp", p.target)
			if err != nil {
				return
			}
			p.pumps.Go(func() { p.pump(client, server) })
			p.pump(server, client)
		})
	}
}

// passing waits out a black hole, and reports whether the line is whole.
func (p *Proxy) passing() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.silent {
		p.changed.Wait()
	}
	return !p.cut
}

func (p *Proxy) pump(to, from net.Conn) {
	p.mu.Lock()
	p.conns[from] = true
	p.mu.Unlock()
	for buffer := make([]byte, 32<<10); p.passing(); {
		n, err := from.Read(buffer)
		if !p.passing() || err != nil {
			break
		}
		if _, err := to.Write(buffer[:n]); err != nil {
			break
		}
	}
	to.Close()
	from.Close()
	p.mu.Lock()
	delete(p.conns, from)
	p.mu.Unlock()
}
