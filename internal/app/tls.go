package app

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"drayman/internal/config"
	"drayman/internal/core/client"
	"drayman/internal/sys/sleep"
	"drayman/internal/text/textfile"
)

const (
	// CAVar names a file of authorities for commands that take --server.
	CAVar = "DRAYMAN_CA_FILE"

	maxPEM      = 1 << 20
	renewEvery  = time.Second
	expiresSoon = 14 * 24 * time.Hour
)

func readPEM(what, path string) ([]byte, error) {
	// Opening a pipe could block for ever.
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("the TLS %s %s is not a regular file", what, path)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read the TLS %s: %w", what, err)
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, maxPEM+1))
	text = textfile.Plain(text)
	switch {
	case err != nil:
		return nil, fmt.Errorf("cannot read the TLS %s: %w", what, err)
	case len(text) > maxPEM || !bytes.Contains(text, []byte("-----BEGIN ")):
		return nil, fmt.Errorf("the TLS %s %s is not a PEM file of at most 1 MiB; `openssl x509` and `openssl pkey` convert other forms", what, path)
	}
	return text, nil
}

// readPair returns nil if there is to be no TLS.
func readPair(files config.TLS) (*tls.Certificate, error) {
	if files.Cert == "" {
		return nil, nil
	}
	cert, err := readPEM("certificate", files.Cert)
	if err != nil {
		return nil, err
	}
	key, err := readPEM("key", files.Key)
	if err != nil {
		return nil, err
	}
	pair, err := tls.X509KeyPair(cert, key)
	if err == nil {
		return &pair, nil
	} else if bytes.Contains(key, []byte("ENCRYPTED")) {
		return nil, fmt.Errorf("the TLS key %s has a passphrase; write a copy without one with `openssl pkey -in KEY -out COPY`", files.Key)
	}
	return nil, fmt.Errorf("cannot serve TLS with the certificate %s and the key %s: %s; `cert` is the server's certificate and then its chain, and `key` its private key",
		files.Cert, files.Key, strings.TrimPrefix(err.Error(), "tls: "))
}

// readAuthorities returns nil for an empty path.
func readAuthorities(path string) ([]byte, error) {
	if path == "" {
		return nil, nil
	}
	text, err := readPEM("authority", path)
	if err == nil && !x509.NewCertPool().AppendCertsFromPEM(text) {
		return nil, fmt.Errorf("the TLS authority %s holds no certificate; name the authority's certificate, not its key", path)
	}
	return text, err
}

// validity is an error if clients will refuse the certificate for its dates, and a warning if they soon will.
func validity(leaf *x509.Certificate) (warning string, err error) {
	switch left := time.Until(leaf.NotAfter); {
	case left < 0:
		return "", fmt.Errorf("the TLS certificate expired at %s; renew it", leaf.NotAfter.Format(time.RFC3339))
	case time.Now().Before(leaf.NotBefore):
		return "", fmt.Errorf("the TLS certificate is not valid before %s; check this machine's clock", leaf.NotBefore.Format(time.RFC3339))
	case left < min(expiresSoon, leaf.NotAfter.Sub(leaf.NotBefore)/4): // some are meant to live for days
		return fmt.Sprintf("the TLS certificate expires at %s; renew it", leaf.NotAfter.Format(time.RFC3339)), nil
	}
	return "", nil
}

// checkTLS adds what is wrong with the files to a report.
func checkTLS(cfg *config.Config, report *Report) {
	pair, err := readPair(cfg.TLS)
	if pair != nil {
		var warning string
		warning, err = validity(pair.Leaf)
		if warning != "" {
			report.Warnings = append(report.Warnings, warning)
		}
	}
	if err != nil {
		report.Problems = append(report.Problems, cfg.ProblemAt(err.Error(), "tls", "cert"))
	}
	if _, err := readAuthorities(cfg.TLS.CA); err != nil {
		report.Problems = append(report.Problems, cfg.ProblemAt(err.Error(), "tls", "ca"))
	}
}

// loadTLS puts the files into force, or changes nothing. Calls do not overlap.
func (s *server) loadTLS(files config.TLS) error {
	pair, err := readPair(files)
	if err != nil {
		return err
	}
	authorities, err := readAuthorities(files.CA)
	if err != nil {
		return err
	}
	client.Trust(authorities)
	if old := s.certificate.Load(); pair == nil || (old != nil && slices.EqualFunc(old.Certificate, pair.Certificate, bytes.Equal)) {
		return nil
	}
	s.certificate.Store(pair)
	s.log.Info("serving a TLS certificate", "file", files.Cert, "expires", pair.Leaf.NotAfter)
	if warning, err := validity(pair.Leaf); err != nil {
		s.log.Error(err.Error())
	} else if warning != "" {
		s.log.Warn(warning)
	}
	return nil
}

// renewTLS takes up renewed files until ctx ends. It compares their content, which sees through swapped links.
func (s *server) renewTLS(ctx context.Context) {
	var seen []byte
	var failure error
	for sleep.For(ctx, renewEvery) {
		var now []byte
		files := s.config.Load().TLS
		for _, path := range []string{files.Cert, files.Key, files.CA} {
			if path != "" {
				text, _ := readPEM("file", path) // loadTLS says what is wrong
				now = append(now, text...)
			}
		}
		if !bytes.Equal(now, seen) {
			s.applying.Lock()
			seen, failure = now, s.loadTLS(s.config.Load().TLS)
			s.applying.Unlock()
		} else if failure != nil { // not at once: a renewal writes one file after the other
			s.log.Error("the changed TLS files were not taken up; the last good ones stay in force", "error", failure)
			failure = nil
		}
	}
}

// secure puts TLS on the port if there is a certificate, and returns its URL.
func (s *server) secure(listener net.Listener, address string) (net.Listener, string) {
	if s.certificate.Load() == nil {
		return listener, address
	}
	return tls.NewListener(listener, &tls.Config{
		MinVersion: tls.VersionTLS12,
		// In HTTP/2 a write deadline ends a stream that is merely silent, and replies rely on those deadlines.
		NextProtos:     []string{"http/1.1"},
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return s.certificate.Load(), nil },
	}), "https" + strings.TrimPrefix(address, "http")
}

// shownURL is for people: it has a host that the certificate is good for. Nodes of a fleet need s.url,
// since they may all have the same certificate.
func (s *server) shownURL() string {
	pair := s.certificate.Load()
	u, err := url.Parse(s.url)
	if pair == nil || err != nil {
		return s.url
	}
	names := slices.Clone(pair.Leaf.DNSNames)
	for _, ip := range pair.Leaf.IPAddresses {
		names = append(names, ip.String())
	}
	if i := slices.IndexFunc(names, func(name string) bool { return !strings.HasPrefix(name, "*") }); i >= 0 && !s.certified(u.Hostname()) {
		u.Host = net.JoinHostPort(names[i], u.Port())
	}
	return u.String()
}

// certified reports whether the certificate names the host.
func (s *server) certified(host string) bool {
	pair := s.certificate.Load()
	return pair != nil && pair.Leaf.VerifyHostname(host) == nil
}
