package peer

import (
	"bufio"
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"math/big"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"drayman/internal/api"
	"drayman/internal/core/reason"
	"drayman/internal/fleet"
	"drayman/internal/text/size"
)

// greetingLimit is how long a caller has to prove that it is a node.
const greetingLimit = 10 * time.Second

// Identity is a node's key for one run. Its private half never leaves the process.
type Identity struct {
	Key         []byte // public
	certificate tls.Certificate
}

// NewIdentity makes a key. The certificate only carries it: its names and dates are never looked at.
func NewIdentity() (Identity, error) {
	public, private, err := ed25519.GenerateKey(rand.Reader)
	if err != nil {
		return Identity{}, err
	}
	blank := &x509.Certificate{SerialNumber: big.NewInt(1)}
	der, err := x509.CreateCertificate(rand.Reader, blank, blank, public, private)
	return Identity{Key: public, certificate: tls.Certificate{Certificate: [][]byte{der}, PrivateKey: private}}, err
}

var errStranger = errors.New("its key is not the one in the fleet's table")

// secure returns the TLS settings for either end of a link. trusted decides whether the other side's public key is
// accepted, and the handshake itself proves that it holds the private key.
func (id Identity) secure(trusted func(key []byte) bool) *tls.Config {
	return &tls.Config{
		Certificates: []tls.Certificate{id.certificate}, ClientAuth: tls.RequireAnyClientCert,
		MinVersion: tls.VersionTLS13, SessionTicketsDisabled: true,
		InsecureSkipVerify: true, // no authority signs a node's key; it is checked below
		VerifyConnection: func(state tls.ConnectionState) error {
			if len(state.PeerCertificates) > 0 {
				if key, ok := state.PeerCertificates[0].PublicKey.(ed25519.PublicKey); ok && trusted(key) {
					return nil
				}
			}
			return errStranger
		},
	}
}

// link is a connection on which both nodes have proved their keys.
type link struct {
	net.Conn
	raw net.Conn // below every layer of TLS
}

// Close skips TLS's closing message, which could block on a node that has stopped reading.
func (l link) Close() error { return l.raw.Close() }

// dial opens a link, never through a proxy.
func (id Identity) dial(ctx context.Context, to fleet.Peer) (_ net.Conn, err error) {
	address, err := url.Parse(to.Address)
	if err != nil {
		return nil, err
	}
	raw, err := new(net.Dialer).DialContext(ctx, "tcp", address.Host)
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { raw.Close() })
	defer func() {
		if !stop() {
			err = fmt.Errorf("it did not answer in time: %w", ctx.Err())
		}
		if err != nil {
			raw.Close()
		}
	}()
	conn := raw
	if address.Scheme == "https" {
		// The port's own certificate is for clients, and may name any host. It need not be verified, because the inner
		// TLS session authenticates the node.
		conn = tls.Client(raw, &tls.Config{ServerName: address.Hostname(), InsecureSkipVerify: true})
	}
	if err := upgrade(conn); err != nil {
		return nil, err
	}
	inner := tls.Client(conn, id.secure(func(key []byte) bool { return string(key) == to.Key }))
	if err := inner.HandshakeContext(ctx); err != nil {
		return nil, err
	}
	return link{inner, raw}, nil
}

// upgrade switches an HTTP connection to the peer protocol. It sends localhost as the Host, which every node accepts,
// since the node may not recognise the dialled address as its own.
func upgrade(conn net.Conn) error {
	if _, err := io.WriteString(conn, "GET "+path+" HTTP/1.1\r\nHost: localhost\r\nConnection: Upgrade\r\nUpgrade: "+protocol+"\r\n\r\n"); err != nil {
		return err
	}
	// The other side says no more until TLS has begun, so nothing is left in this buffer.
	resp, err := http.ReadResponse(bufio.NewReader(io.LimitReader(conn, 64*size.KiB)), nil)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusSwitchingProtocols {
		return api.ReadRefusal("it", resp)
	}
	return nil
}

// accept takes a connection from the HTTP server. It returns no link, and no error, for a caller that
// fails the handshake, since that one can no longer be answered.
func (s *Service) accept(x *api.Exchange) (net.Conn, error) {
	asked := x.R.Header.Get("Upgrade")
	if x.Path != path || !strings.HasPrefix(asked, "drayman-peer/") {
		return nil, reason.New(reason.Forbidden, "this route is for the nodes of this fleet, and no API key opens it")
	} else if asked != protocol {
		return nil, reason.New(reason.BadRequest, "node %s speaks %s, not %.40q; give both nodes the same version of drayman", s.Member.Name, protocol, asked)
	}
	conn, _, err := http.NewResponseController(x.W).Hijack()
	if err != nil {
		return nil, reason.New(reason.BadRequest, "nodes must reach each other directly, over HTTP/1.1: %v", err)
	}
	raw := conn
	if outer, ok := conn.(*tls.Conn); ok {
		raw = outer.NetConn()
	}
	ctx, cancel := context.WithTimeout(x.R.Context(), greetingLimit)
	defer cancel()
	inner := tls.Server(conn, s.Identity.secure(func(key []byte) bool {
		if !s.Member.Knows(key) {
			s.Member.Refresh(ctx) // it may have joined a moment ago
		}
		return s.Member.Knows(key)
	}))
	_ = conn.SetDeadline(time.Now().Add(greetingLimit))
	_, err = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: "+protocol+"\r\n\r\n")
	if err == nil {
		err = inner.HandshakeContext(ctx)
	}
	if err != nil {
		raw.Close()
		s.Member.Log.Debug("a caller did not prove that it is a node", "from", x.R.RemoteAddr, "error", err)
		return nil, nil
	}
	_ = conn.SetDeadline(time.Time{}) // if the connection is gone, the first read says so
	return link{inner, raw}, nil
}
