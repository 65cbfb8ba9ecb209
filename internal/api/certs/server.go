package certs

import (
	"bytes"
	"context"
	"crypto/tls"
	"log/slog"
	"net"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"drayman/internal/config"
	"drayman/internal/core/client"
	"drayman/internal/sys/sleep"
)

// Server holds the certificate that a server presents. The zero value has none.
type Server struct {
	certificate atomic.Pointer[tls.Certificate]
}

// Expires returns the end of the certificate's validity, or zero if there is no certificate.
func (s *Server) Expires() time.Time {
	if pair := s.certificate.Load(); pair != nil {
		return pair.Leaf.NotAfter
	}
	return time.Time{}
}

// Load reads the files and starts to use them. If it fails, nothing changes. Calls must not overlap.
func (s *Server) Load(files config.TLS, log *slog.Logger) error {
	pair, err := readPair(files)
	if err != nil {
		return err
	}
	authorities, err := ReadAuthorities(files.CA)
	if err != nil {
		return err
	}
	client.Trust(authorities)
	if old := s.certificate.Load(); pair == nil || (old != nil && slices.EqualFunc(old.Certificate, pair.Certificate, bytes.Equal)) {
		return nil
	}
	s.certificate.Store(pair)
	log.Info("serving a TLS certificate", "file", files.Cert, "expires", pair.Leaf.NotAfter)
	if warning, err := validity(pair.Leaf); err != nil {
		log.Error(err.Error())
	} else if warning != "" {
		log.Warn(warning)
	}
	return nil
}

// Listener adds TLS to a listener and to its URL, if there is a certificate.
func (s *Server) Listener(listener net.Listener, address string) (net.Listener, string) {
	if s.certificate.Load() == nil {
		return listener, address
	}
	return tls.NewListener(listener, &tls.Config{
		MinVersion: tls.VersionTLS12,
		// HTTP/2 is off because there a write deadline also ends a stream that is
		// only idle, and replies rely on write deadlines to detect stalled clients.
		NextProtos:     []string{"http/1.1"},
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return s.certificate.Load(), nil },
	}), "https" + strings.TrimPrefix(address, "http")
}

// DisplayURL returns the URL with a host that the certificate is valid for. It is for people only: the nodes of a fleet
// need each other's real addresses, since they may all have the same certificate.
func (s *Server) DisplayURL(address string) string {
	pair := s.certificate.Load()
	u, err := url.Parse(address)
	if pair == nil || err != nil {
		return address
	}
	names := slices.Clone(pair.Leaf.DNSNames)
	for _, ip := range pair.Leaf.IPAddresses {
		names = append(names, ip.String())
	}
	if i := slices.IndexFunc(names, func(name string) bool { return !strings.HasPrefix(name, "*") }); i >= 0 && !s.Covers(u.Hostname()) {
		u.Host = net.JoinHostPort(names[i], u.Port())
	}
	return u.String()
}

// Covers reports whether the certificate names the host.
func (s *Server) Covers(host string) bool {
	pair := s.certificate.Load()
	return pair != nil && pair.Leaf.VerifyHostname(host) == nil
}

// Watch calls load whenever the files change, until ctx ends. It compares their content, so it also notices a symbolic
// link that was pointed elsewhere.
func Watch(ctx context.Context, current func() config.TLS, load func() error, log *slog.Logger) {
	var seen []byte
	var failure error
	for sleep.For(ctx, renewEvery) {
		var now []byte
		files := current()
		for _, path := range []string{files.Cert, files.Key, files.CA} {
			if path != "" {
				text, _ := readPEM("file", path) // load reports what is wrong
				now = append(now, text...)
			}
		}
		if !bytes.Equal(now, seen) {
			seen, failure = now, load()
		} else if failure != nil { // logged one round later, because a renewal writes one file after the other
			log.Error("the changed TLS files were not taken up; the last good ones stay in force", "error", failure)
			failure = nil
		}
	}
}
