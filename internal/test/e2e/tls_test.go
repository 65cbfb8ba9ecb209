package e2e

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"math/big"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"drayman/internal/test/testkit/scripted"
)

// selfSigned returns a certificate and its key.
func (s *server) selfSigned(serial int64, left time.Duration) (cert, key string) {
	s.Helper()
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	s.must(err)
	template := &x509.Certificate{
		SerialNumber: big.NewInt(serial), NotBefore: time.Now().AddDate(0, -3, 0), NotAfter: time.Now().Add(left),
		DNSNames: []string{"box.example"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, private.Public(), private)
	s.must(err)
	secret, err := x509.MarshalPKCS8PrivateKey(private)
	s.must(err)
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})), string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: secret}))
}

var tlsFiles = object{"tls": object{"cert": "cert.pem", "key": "key.pem"}}

func TestTLS(t *testing.T) {
	s := newServer(t)
	cert, key := s.selfSigned(1, 1000*time.Hour)
	nextCert, nextKey := s.selfSigned(2, 1000*time.Hour)
	s.write("cert.pem", cert)
	s.write("key.pem", key)
	s.serve(s.models(script{}, nil, "a"), tlsFiles)
	address, secure := strings.CutPrefix(s.url, "https://")
	s.equal("the printed URL is https", secure, true)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(cert + nextCert))
	serial := func(version uint16) int64 {
		conn, err := tls.Dial("tcp", address, &tls.Config{RootCAs: roots, MinVersion: version, MaxVersion: version})
		if err != nil {
			return 0
		}
		defer conn.Close()
		return conn.ConnectionState().PeerCertificates[0].SerialNumber.Int64()
	}
	s.equal("TLS 1.1", serial(tls.VersionTLS11), int64(0))
	s.equal("TLS 1.2", serial(tls.VersionTLS12), int64(1))

	plain := s.request(http.MethodGet, "http://"+address+"/health", nil, nil).wait()
	s.equal("plain HTTP", plain.status, http.StatusBadRequest)
	s.contains(plain.body, "HTTPS")
	_, output := s.run("ps", "--server", address)
	s.contains(output, "write https://")
	_, output = s.run("ps", "--server", s.url)
	s.contains(output, "DRAYMAN_CA_FILE")

	// A second drayman streams from the first, which it trusts through `tls.ca`.
	front := &server{T: t, dir: t.TempDir(), env: s.env}
	front.serve(object{"a": object{"url": s.url}}, object{"tls": object{"ca": s.path("cert.pem")}, "state_dir": "state"})
	held := front.send(traced(ask{model: "a", user: scripted.Held, stream: true}))
	<-held.speaking

	s.env = append(s.env, "DRAYMAN_CA_FILE="+s.path("cert.pem"))
	_, output = s.run("ps", "--json", "--server", s.url)
	s.contains(output, sentTrace)
	for host, want := range map[string]int{"box.example": http.StatusOK, "other.example": http.StatusForbidden} {
		req, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, s.url+"/health", nil)
		req.Host = host
		resp, err := (&http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true}).RoundTrip(req)
		s.must(err)
		resp.Body.Close()
		s.equal("Host "+host, resp.StatusCode, want)
	}

	if !testing.Short() {
		s.write("cert.pem", nextCert)
		s.until("half a renewal is reported", regexpIn(s, "TLS files were not taken up"))
		s.equal("the certificate in force", serial(tls.VersionTLS13), int64(1))
		s.write("key.pem", nextKey)
		s.until("the renewal is served", func() bool { return serial(tls.VersionTLS13) == 2 })
	}
	s.release()
	s.answered(held.wait(), "a")
}

func TestCheckReadsTheTLSFiles(t *testing.T) {
	s := newServer(t)
	s.configure(s.models(script{}, nil, "a"), tlsFiles)
	status, output := s.run("serve")
	s.equal("exit status", status, 1)
	s.contains(output, "cannot read the TLS certificate", "cert.pem")

	cert, key := s.selfSigned(1, 1000*time.Hour)
	soon, soonKey := s.selfSigned(2, time.Hour)
	old, oldKey := s.selfSigned(3, -time.Hour)
	windows := func(text string) string { return "\uFEFF" + strings.ReplaceAll(text, "\n", "\r\n") }
	for _, c := range []struct {
		cert, key, want string
		status          int
	}{
		{windows(cert), windows(key), "is OK", 0},
		{key + cert, key + cert, "is OK", 0},
		{soon, soonKey, "expires at", 0},
		{old, oldKey, "expired at", 3},
		{cert, oldKey, "does not match", 3},
		{key, cert, "switched", 3},
		{"\x30\x82", key, "not a PEM file", 3},
		{cert, strings.ReplaceAll(key, "PRIVATE", "ENCRYPTED PRIVATE")[:60], "passphrase", 3},
	} {
		s.write("cert.pem", c.cert)
		s.write("key.pem", c.key)
		if status, output := s.run("check"); status != c.status || !strings.Contains(output, c.want) {
			t.Errorf("want %d and %q, got %d: %s", c.status, c.want, status, output)
		}
	}
}
