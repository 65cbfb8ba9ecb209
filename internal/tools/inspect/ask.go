package inspect

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"drayman/internal/core/client"
	"drayman/internal/core/launch"
	"drayman/internal/core/receipt"
	"drayman/internal/text/size"
)

const (
	askTimeout = 3 * time.Second
	maxReply   = 8 * size.MiB
)

// port returns the port that the flags name, or else the first of the engine's
// usual ports that is open.
func (c *capture) port(open func(int) bool) int {
	if port, err := strconv.Atoi(c.value("port")); err == nil {
		return port
	}
	if i := slices.IndexFunc(c.profile.Ports, open); i >= 0 {
		return c.profile.Ports[i]
	}
	return cmp.Or(c.profile.Ports...)
}

// ownEndpoint finds where the processes listen. It never returns a port that
// they do not hold themselves, since that could be another server's.
func (c *capture) ownEndpoint(tree []process) (launch.Endpoint, error) {
	if host := c.value("host"); strings.HasSuffix(host, ".sock") || strings.HasPrefix(host, "/") {
		socket, err := c.view.reach(host)
		return launch.Endpoint{URL: "http://localhost", Socket: socket}, err
	}
	port := c.port(func(port int) bool { _, ok := listens(tree, port); return ok })
	if port == 0 {
		return launch.Endpoint{}, errors.New("no profile says where this engine listens")
	}
	if address, ok := listens(tree, port); ok && tree[0].shares("ns/net") {
		return endpointAt(address, port), nil
	}
	return launch.Endpoint{}, fmt.Errorf("it is not seen to listen on port %d of this machine", port)
}

func endpointAt(address netip.Addr, port int) launch.Endpoint {
	return launch.Endpoint{URL: "http://" + netip.AddrPortFrom(address, uint16(port)).String()}
}

// markNotAsked marks the facts that only the engine could have given as
// unknown, with the reason.
func (c *capture) markNotAsked(reason string) {
	id, res := &c.receipt.Identity, &c.receipt.Resources
	if id.Health.IsZero() {
		id.Health = receipt.Unknown[string](reason)
	}
	if res.Running.IsZero() {
		res.Running, res.Waiting = receipt.Unknown[int](reason), receipt.Unknown[int](reason)
	}
}

// ask queries the engine, using only GET requests that neither run the model
// nor wake it. It keeps the facts that are already known.
func (c *capture) ask(ctx context.Context, at launch.Endpoint) {
	id, res := &c.receipt.Identity, &c.receipt.Resources
	get := func(path string) (string, error) { return fetch(ctx, at, path, nil) }
	if id.Health.IsZero() && c.profile.Health != "" {
		id.Health = health(get(c.profile.Health))
	}
	if c.profile.Name == launch.LlamaCpp && !c.askLlama(get) {
		return
	}
	if _, known := builtIn()[c.profile.Name]; known {
		c.tokenize = func(text string) ([]int, error) { return tokenize(ctx, at, c.profile.Name, text) }
	}
	if res.Running.IsZero() && c.profile.Running != "" {
		text, err := get("/metrics")
		res.Running, res.Waiting = gauge(text, err, c.profile.Running), gauge(text, err, c.profile.Waiting)
		// llama-server serves /metrics only with a flag, but /slots by default.
		if errors.Is(err, statusError(http.StatusNotImplemented)) && c.profile.Name == launch.LlamaCpp {
			if slots, err := get("/slots"); err == nil && gjson.Parse(slots).IsArray() {
				res.Running = receipt.Known(len(gjson.Get(slots, "#(is_processing==true)#").Array()))
			}
		}
	}
	c.markNotAsked("its profile has no route that tells without running the model")
}

// askLlama reads /props, and reports whether /metrics and /slots may be
// requested. Those would wake a sleeping server, or keep an idle one awake.
func (c *capture) askLlama(get func(string) (string, error)) bool {
	props, err := get("/props")
	if build := gjson.Get(props, "build_info").String(); shortWord.MatchString(build) {
		c.receipt.Identity.Version = receipt.Known(build)
	}
	after, _ := strconv.Atoi(c.value("sleep"))
	switch {
	case gjson.Get(props, "is_sleeping").Bool():
		c.markNotAsked("it sleeps, and asking would wake it")
	case err != nil:
		c.markNotAsked(err.Error())
	case after > 0:
		c.markNotAsked("it sleeps when idle, and asking would keep it awake")
	default:
		return true
	}
	return false
}

// tokenize asks for the ids of a text, which does not run the model.
func tokenize(ctx context.Context, at launch.Endpoint, engine, text string) ([]int, error) {
	request := map[string]any{"prompt": text, "add_special_tokens": false}
	if engine == launch.LlamaCpp {
		request = map[string]any{"content": text}
	}
	body, _ := json.Marshal(request) // a string always encodes
	answer, err := fetch(ctx, at, "/tokenize", body)
	var reply struct{ Tokens []int }
	if err == nil && (json.Unmarshal([]byte(answer), &reply) != nil || len(reply.Tokens) == 0) {
		err = errors.New("its /tokenize gave no ids")
	}
	return reply.Tokens, err
}

type statusError int

func (e statusError) Error() string {
	if e == http.StatusUnauthorized || e == http.StatusForbidden {
		return "the engine wants a key"
	}
	return fmt.Sprintf("the engine answered %d %s", int(e), http.StatusText(int(e)))
}

// fetch sends a GET, or a POST if there is a body. Its errors leave out the
// address, which may contain a password.
func fetch(ctx context.Context, at launch.Endpoint, path string, body []byte) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	server := client.For(at)
	method := http.MethodGet
	if body != nil {
		method = http.MethodPost
	}
	req, err := server.NewRequest(ctx, method, path, bytes.NewReader(body))
	if err != nil {
		return "", errors.New("its address is not valid")
	}
	req.Header.Set("Content-Type", "application/json")
	req.Close = true // llama-server waits for open connections before it exits
	resp, err := server.Do(req)
	if ctx.Err() != nil {
		return "", fmt.Errorf("the engine did not answer %s within %s", path, askTimeout)
	} else if err != nil {
		return "", errors.New("the engine cannot be reached: " + why(err))
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return "", statusError(resp.StatusCode)
	}
	text, err := io.ReadAll(io.LimitReader(resp.Body, maxReply))
	return string(text), err
}

func health(_ string, err error) receipt.Fact[string] {
	if status, ok := errors.AsType[statusError](err); ok && status >= http.StatusInternalServerError {
		return receipt.Known("unhealthy")
	}
	return receipt.From("healthy", err)
}

// gauge sums all series of a metric, since an engine has one for each
// data-parallel rank.
func gauge(metrics string, err error, name string) receipt.Fact[int] {
	if err != nil {
		return receipt.Unknown[int]("/metrics: " + err.Error())
	}
	total, found := 0.0, false
	for line := range strings.Lines(metrics) {
		rest, ok := strings.CutPrefix(line, name)
		if !ok || name == "" || !strings.HasPrefix(rest, "{") && !strings.HasPrefix(rest, " ") {
			continue
		}
		var n float64
		if _, err := fmt.Sscan(rest[strings.LastIndexByte(rest, '}')+1:], &n); err != nil || !(n >= 0 && n <= math.MaxInt32) {
			return receipt.Unknown[int](name + " is not a count")
		}
		total, found = total+n, true
	}
	if !found {
		return receipt.Unknown[int]("/metrics does not have it")
	}
	return receipt.Known(int(total))
}
