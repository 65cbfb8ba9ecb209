package admin

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/url"
	"os"
	"strings"

	"drayman/internal/api"
	"drayman/internal/api/certs"
	"drayman/internal/core/client"
	"drayman/internal/core/launch"
	"drayman/internal/engine/worker"
	"drayman/internal/serve/node"
	"drayman/internal/serve/statedir"
)

// ConnectLocal returns a client for the server that holds the state folder.
func ConnectLocal(stateDir string) (Client, error) {
	socket, err := worker.SocketPath(stateDir, statedir.ControlSocket)
	return Client{
		Endpoint: launch.Endpoint{URL: "http://drayman", Socket: socket},
		Absent: func(cause error) error {
			if !NotRunning(cause) {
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

// ConnectURL returns a client for the server at an address.
func ConnectURL(address string) (Client, error) {
	if !strings.Contains(address, "://") {
		address = "http://" + address
	}
	if u, err := url.Parse(address); err != nil || u.Host == "" || (u.Scheme != "http" && u.Scheme != "https") {
		return Client{}, fmt.Errorf("--server takes a URL such as http://127.0.0.1:8090, not %q", address)
	}
	authorities, err := certs.ReadAuthorities(os.Getenv(certs.CAVar))
	if err != nil {
		return Client{}, fmt.Errorf("$%s: %w", certs.CAVar, err)
	}
	client.Trust(authorities)
	address = strings.TrimSuffix(strings.TrimRight(address, "/"), "/v1")
	return Client{
		Endpoint: launch.Endpoint{URL: address, Token: os.Getenv(api.KeyVar)},
		Absent: func(cause error) error {
			return fmt.Errorf("cannot reach %s: %w; %s", address, cause, connectAdvice(cause))
		},
	}, nil
}

// connectAdvice says what to try when a command cannot connect to --server.
func connectAdvice(cause error) string {
	if _, unknown := errors.AsType[x509.UnknownAuthorityError](cause); unknown {
		return "name the certificate of its authority in $" + certs.CAVar
	} else if _, refused := errors.AsType[*tls.CertificateVerificationError](cause); refused {
		return "use a name that its certificate is for, and check the certificate's dates"
	} else if _, plain := errors.AsType[tls.RecordHeaderError](cause); plain {
		return "it does not speak TLS, so write http://"
	}
	return "check --server, and that drayman is serving there"
}

// LocalStatus returns the status of the state folder's server. It is empty if no server answers.
func LocalStatus(ctx context.Context, stateDir string) node.Status {
	server, err := ConnectLocal(stateDir)
	if err != nil {
		return node.Status{}
	}
	status, _ := server.Status(ctx)
	return status.Status
}
