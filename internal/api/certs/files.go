// Package certs reads TLS certificates, keys and certificate authorities from
// PEM files, and reloads a server's when the files change.
package certs

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"drayman/internal/config"
	"drayman/internal/text/textfile"
)

const (
	// CAVar is the environment variable that names a file of certificate
	// authorities, for commands that take --server.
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

// readPair loads the certificate and its key. It returns nil if TLS is not
// configured.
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

// ReadAuthorities reads a PEM file of certificate authorities. It returns nil for an empty path.
func ReadAuthorities(path string) ([]byte, error) {
	if path == "" {
		return nil, nil
	}
	text, err := readPEM("authority", path)
	if err == nil && !x509.NewCertPool().AppendCertsFromPEM(text) {
		return nil, fmt.Errorf("the TLS authority %s holds no certificate; name the authority's certificate, not its key", path)
	}
	return text, err
}

// validity checks a certificate's dates. It returns an error if clients will
// refuse it now, and a warning if it expires soon.
func validity(leaf *x509.Certificate) (warning string, err error) {
	switch left := time.Until(leaf.NotAfter); {
	case left < 0:
		return "", fmt.Errorf("the TLS certificate expired at %s; renew it", leaf.NotAfter.Format(time.RFC3339))
	case time.Now().Before(leaf.NotBefore):
		return "", fmt.Errorf("the TLS certificate is not valid before %s; check this machine's clock", leaf.NotBefore.Format(time.RFC3339))
	case left < min(expiresSoon, leaf.NotAfter.Sub(leaf.NotBefore)/4): // a short-lived certificate warns only in its last quarter
		return fmt.Sprintf("the TLS certificate expires at %s; renew it", leaf.NotAfter.Format(time.RFC3339)), nil
	}
	return "", nil
}

// Check reads the certificate and its key. It returns an error if they cannot be served or clients would refuse
// their dates, and a warning if the certificate expires soon.
func Check(files config.TLS) (warning string, err error) {
	pair, err := readPair(files)
	if pair == nil {
		return "", err
	}
	return validity(pair.Leaf)
}
