// Package docker reads one container's record through the Engine API, which Docker and Podman both serve.
package docker

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"drayman/internal/core/client"
	"drayman/internal/core/launch"
	"drayman/internal/text/size"
)

const (
	timeout  = 20 * time.Second
	maxReply = 16 * size.MiB
)

// Client calls one container engine.
type Client struct {
	name     string
	endpoint launch.Endpoint
}

// Connect returns a client for a socket's path, or an address such as DOCKER_HOST takes. It sends nothing.
// Without an address it takes DOCKER_HOST, CONTAINER_HOST, or the first of the usual sockets that exists.
func Connect(address string) (Client, error) {
	address = cmp.Or(address, os.Getenv("DOCKER_HOST"), os.Getenv("CONTAINER_HOST"))
	if address == "" {
		address = usualSocket()
	}
	switch scheme, rest, hasScheme := strings.Cut(address, "://"); {
	case address == "":
		return Client{}, errors.New("no socket of Docker or Podman was found; start one (`podman system service`), or name it with --socket or DOCKER_HOST")
	case !hasScheme:
		return Client{address, launch.Endpoint{URL: "http://docker", Socket: address}}, nil
	case scheme == "unix":
		return Connect(cmp.Or(rest, "."))
	case (scheme == "tcp" || scheme == "http") && os.Getenv("DOCKER_TLS_VERIFY") == "":
		if u, err := url.Parse(address); err == nil && scheme == "tcp" && u.Port() == "" {
			rest = strings.TrimRight(rest, ":/") + ":2375" // as the docker command assumes
		}
		return Client{rest[strings.LastIndexByte(rest, '@')+1:], launch.Endpoint{URL: "http://" + strings.TrimRight(rest, "/")}}, nil
	default:
		return Client{}, fmt.Errorf("a container engine cannot be reached by %.20s:// or TLS; run drayman on its host, and name its socket with --socket", scheme)
	}
}

func usualSocket() string {
	sockets := []string{"/var/run/docker.sock", "/run/podman/podman.sock"}
	if dir := os.Getenv("XDG_RUNTIME_DIR"); dir != "" {
		sockets = append(sockets, filepath.Join(dir, "docker.sock"), filepath.Join(dir, "podman/podman.sock"))
	}
	for _, socket := range sockets {
		if _, err := os.Stat(socket); err == nil {
			return socket
		}
	}
	return ""
}

// Local reports whether the engine is reached by a socket of this machine.
func (c Client) Local() bool { return c.endpoint.Socket != "" }

// Container is the reply of GET /containers/{id}/json. What is hashed is kept as it came.
type Container struct {
	ID    string `json:"Id"`
	Name  string
	Image string
	Path  string
	Args  []string
	State struct {
		Status        string
		Running       bool
		OOMKilled     bool
		Pid, ExitCode int
		StartedAt     time.Time
		Health        struct{ Status string }
	}
	HostConfig struct{ Memory, MemorySwap int64 }
	Config     struct {
		Cmd, Entrypoint json.RawMessage
		Env             []string
		Labels          map[string]string
	}
	Mounts          json.RawMessage
	NetworkSettings struct {
		Ports map[string][]struct {
			HostIP   string `json:"HostIp"`
			HostPort string
		}
	}
}

var validName = regexp.MustCompile(`^[a-zA-Z0-9][\w.-]{0,255}$`)

// Inspect reads a container by its name or id. The path has no API version, so
// the engine uses its own.
func (c Client) Inspect(ctx context.Context, name string) (*Container, error) {
	name = strings.TrimPrefix(name, "/")
	if !validName.MatchString(name) {
		return nil, fmt.Errorf("%.80q is not a container's name or id; `docker ps` and `podman ps` list them", name)
	}
	var record Container
	status, err := c.get(ctx, "/containers/"+url.PathEscape(name)+"/json", &record)
	switch {
	case status == http.StatusNotFound:
		return nil, fmt.Errorf("there is no container %q at %s; `docker ps -a` and `podman ps -a` list them", name, c.name)
	case err != nil:
		return nil, err
	case record.ID == "":
		return nil, c.foreign("200 OK")
	}
	return &record, nil
}

// Publishing returns the id of the running container that publishes a TCP port of the host, or "".
func (c Client) Publishing(ctx context.Context, port int) (string, error) {
	var running []struct {
		ID    string `json:"Id"`
		Ports []struct {
			PublicPort int
			Type       string
		}
	}
	_, err := c.get(ctx, "/containers/json", &running)
	for _, container := range running {
		for _, p := range container.Ports {
			if port != 0 && p.PublicPort == port && p.Type == "tcp" {
				return container.ID, err
			}
		}
	}
	return "", err
}

// get decodes a successful reply into reply. status is zero unless the reply
// came from a container engine.
func (c Client) get(ctx context.Context, path string, reply any) (status int, err error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	engine := client.For(c.endpoint)
	defer engine.Close()
	req, err := engine.NewRequest(ctx, http.MethodGet, path, nil)
	if err != nil {
		return 0, fmt.Errorf("%s is not an address; check --socket or DOCKER_HOST", c.name)
	}
	resp, err := engine.Do(req)
	if errors.Is(err, fs.ErrPermission) {
		return 0, fmt.Errorf("this user may not use %s; run as root, or as a member of the socket's group", c.name)
	} else if err != nil {
		return 0, fmt.Errorf("cannot reach the container engine at %s: %w; start it, or name another with --socket", c.name, err)
	}
	defer resp.Body.Close()
	body := json.NewDecoder(io.LimitReader(resp.Body, maxReply))
	var refusal struct{ Message string }
	switch ok := resp.StatusCode == http.StatusOK; {
	case ok && body.Decode(reply) == nil:
		return resp.StatusCode, nil
	case !ok && body.Decode(&refusal) == nil && refusal.Message != "":
		return resp.StatusCode, fmt.Errorf("the container engine at %s answered %s: %.300q", c.name, resp.Status, refusal.Message)
	}
	return 0, c.foreign(resp.Status)
}

func (c Client) foreign(status string) error {
	return fmt.Errorf("%s answered %s, and not as Docker or Podman would; check --socket or DOCKER_HOST", c.name, status)
}

// Command returns the words that the container was started with.
func (c *Container) Command() []string {
	if c.Path != "" {
		return append([]string{c.Path}, c.Args...)
	}
	var entrypoint, command []string
	_, _ = json.Unmarshal(c.Config.Entrypoint, &entrypoint), json.Unmarshal(c.Config.Cmd, &command) // either may be absent
	return append(entrypoint, command...)
}
