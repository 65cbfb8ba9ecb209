package client

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"strings"
	"sync/atomic"
)

var authorities atomic.Pointer[[]byte]

// Trust has later calls accept the authorities of a PEM text beside the system's. It replaces the earlier text.
func Trust(pem []byte) {
	var before []byte
	if p := authorities.Swap(&pem); p != nil {
		before = *p
	}
	if !bytes.Equal(before, pem) {
		clients.Clear() // their idle connections time out
	}
}

// tlsConfig reads the system's authorities only for an endpoint that needs them: they take megabytes.
func tlsConfig(url string) *tls.Config {
	pem := authorities.Load()
	if pem == nil || len(*pem) == 0 || !strings.HasPrefix(url, "https:") {
		return nil
	}
	roots, err := x509.SystemCertPool()
	if err != nil {
		roots = x509.NewCertPool()
	}
	roots.AppendCertsFromPEM(*pem)
	return &tls.Config{RootCAs: roots}
}
