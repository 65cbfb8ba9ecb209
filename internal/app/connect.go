package app

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"strings"

	"drayman/internal/admin"
	"drayman/internal/api"
	"drayman/internal/core/client"
	"drayman/internal/core/launch"
	"drayman/internal/engine/worker"
)

// ConnectLocal returns a client for the server that holds the state folder.
func ConnectLocal(stateDir string) (admin.Client, error) {
	socket, err := worker.SocketPath(stateDir, controlSocket)
	return admin.Client{
		Endpoint: launch.Endpoint{URL: "http://drayman", Socket: socket},
		Absent: func(cause error) error {
			if !admin.NotRunning(cause) {
				return fmt.Errorf("cannot reach the server of %s: %w", stateDir, cause)
			}
			return noServer{stateDir, cause}
		},
	}, err
}

// noServer says that nothing listens at a state folder's control socket.
type noServer struct {
	stateDir string
	cause    error
}

func (e noServer) Unwrap() error { return e.cause }

func (e noServer) Error() string {
	return fmt.Sprintf("no server is running from %s; start one with `drayman serve`, or name another with -f, --state-dir or --server", e.stateDir)
}

// knock returns nil if a server listens at a client's control socket.
func knock(server admin.Client) error {
	conn, err := net.Dial("unix", server.Endpoint.Socket)
	if err == nil {
		conn.Close()
	}
	return err
}

// ConnectURL returns a client for the server at an address.
func ConnectURL(address string) (admin.Client, error) {
	if !strings.Contains(address, "://") {
		address = "http://" + address
	}
	if u, err := url.Parse(address); err != nil || u.Host == "" || (u.Scheme != "http" && u.Scheme != "https") {
		return admin.Client{}, fmt.Errorf("--server takes a URL such as http://127.0.0.1:8090, not %q", address)
	}
	authorities, err := readAuthorities(os.Getenv(CAVar))
	if err != nil {
		return admin.Client{}, fmt.Errorf("$%s: %w", CAVar, err)
	}
	client.Trust(authorities)
	address = strings.TrimSuffix(strings.TrimRight(address, "/"), "/v1")
	return admin.Client{
		Endpoint: launch.Endpoint{URL: address, Token: os.Getenv(api.KeyVar)},
		Absent: func(cause error) error {
			return fmt.Errorf("cannot reach %s: %w; %s", address, cause, unreachable(cause))
		},
	}, nil
}

// unreachable says what to try when a command cannot connect to --server.
func unreachable(cause error) string {
	if _, unknown := errors.AsType[x509.UnknownAuthorityError](cause); unknown {
		return "name the certificate of its authority in $" + CAVar
	} else if _, refused := errors.AsType[*tls.CertificateVerificationError](cause); refused {
		return "use a name that its certificate is for, and check the certificate's dates"
	} else if _, plain := errors.AsType[tls.RecordHeaderError](cause); plain {
		return "it does not speak TLS, so write http://"
	}
	return "check --server, and that drayman is serving there"
}
