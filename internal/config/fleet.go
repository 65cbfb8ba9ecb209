package config

import (
	"crypto/sha256"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"
)

const (
	defaultLease = 15 * time.Second
	leastLease   = 500 * time.Millisecond
	maxNodeName  = 63
	nodeLetters  = "abcdefghijklmnopqrstuvwxyz0123456789.-_"
)

// Fleet is this node's place among those that share a store. All but Trust is read at the start only.
type Fleet struct {
	// Node is its name, which no other node has. If the file gives none, the server fills in NodeName as it starts.
	Node      string
	Kind      string        // of its hardware, for campaigns; empty is worked out from the machine
	Advertise string        // HOST or HOST:PORT at which the others reach it; empty is worked out from `listen`
	Lease     time.Duration // how long a silent node keeps its claims
	Trust     Trust
}

// Trust is what campaigns and recipes in the fleet's database may ask of this node, beyond a model from a hub
// and the flags that only tune it. It is in the node's own file so that no writer of the database can widen it.
type Trust struct {
	Folders []string // from which a campaign may name models
	Args    []string // flags of llama-server, each with the very values that it may have
	Recipes []string // digests of recipes that may be launched whatever they hold
}

func (d *decoder) fleet(c *Config) fields {
	return fields{"fleet": func(f field) {
		d.read(d.entries(f.node, f.name), fields{
			"node":      func(f field) { c.Fleet.Node = d.fleetName(f, "a node's name", "gpu-1") },
			"kind":      func(f field) { c.Fleet.Kind = d.fleetName(f, "a kind", "l4") },
			"advertise": func(f field) { c.Fleet.Advertise = d.advertise(f) },
			"trust":     func(f field) { c.Fleet.Trust = d.trust(f) },
			"lease": func(f field) {
				c.Fleet.Lease = d.duration(f, "")
				if c.Fleet.Lease > 0 && c.Fleet.Lease < leastLease {
					d.fail(f.position, "lease must be at least %s, or a short pause would cost a node its jobs", leastLease)
				}
			},
		}, "in fleet")
	}}
}

func (d *decoder) trust(f field) (t Trust) {
	d.read(d.entries(f.node, f.name), fields{
		"folders": func(f field) { t.Folders = each(f, d.path) },
		"args":    func(f field) { t.Args = d.words(f) },
		"recipes": func(f field) { t.Recipes = each(f, d.text) },
	}, "in trust")
	return t
}

func (d *decoder) fleetName(f field, what, example string) string {
	name := strings.ToLower(d.text(f))
	if len(name) > maxNodeName || strings.Trim(name, nodeLetters) != "" || strings.IndexAny(name, ".-") == 0 {
		d.fail(f.position, "%s has up to %d letters, digits, dots, dashes and underscores, such as %s", what, maxNodeName, example)
	}
	return name
}

// advertise takes a URL too. Its scheme is dropped, because `tls` decides that.
func (d *decoder) advertise(f field) string {
	text := strings.ToLower(d.text(f))
	if ip, err := netip.ParseAddr(text); err == nil && ip.Is6() {
		text = "[" + text + "]"
	}
	if !strings.Contains(text, "://") {
		text = "http://" + text
	}
	u, err := url.Parse(strings.TrimRight(text, "/"))
	if err == nil && u.Port() != "" {
		_, _, err = splitListen(u.Host)
	}
	if err != nil || u.Hostname() == "" || u.Port() == "0" || (u.Scheme != "http" && u.Scheme != "https") || u.String() != u.Scheme+"://"+u.Host {
		d.fail(f.position, "advertise takes the HOST or HOST:PORT at which the other nodes reach this one, such as 10.0.0.5:8090")
		return ""
	}
	if ip, _ := netip.ParseAddr(u.Hostname()); ip.IsUnspecified() {
		d.fail(f.position, "no node can call %s: advertise one of this machine's own addresses", ip)
	}
	return u.Host
}

// NodeName is `fleet.node`, or else a name from the host's that is the same at each start, and differs
// between the nodes of one host.
func (c *Config) NodeName(hostname string) string {
	if c.Fleet.Node != "" {
		return c.Fleet.Node
	}
	name, _, _ := strings.Cut(strings.ToLower(hostname), ".")
	name = strings.Trim(strings.Map(func(r rune) rune {
		if strings.ContainsRune(nodeLetters, r) {
			return r
		}
		return '-'
	}, name), "-")
	name = name[:min(len(name), maxNodeName-len("-123456"))]
	if name == "" {
		name = "node"
	}
	host, port, _ := net.SplitHostPort(c.Listen)
	switch ip, _ := netip.ParseAddr(host); {
	case port == "0" || (ip.Is4() && ip.IsLoopback() && host != "127.0.0.1"): // the port does not tell these apart
		sum := sha256.Sum256([]byte(c.StateDir))
		return fmt.Sprintf("%s-%x", name, sum[:3])
	case port != "8090":
		return name + "-" + port
	}
	return name
}

// WithModels returns a copy that also resolves the models of other nodes. Only their Name, Aliases, Class, Kind, Engine
// and Unlisted are used. If names conflict, this file's model wins, and then the first of the others.
func (c *Config) WithModels(others []Model) *Config {
	all, taken := c.extensible()
	for _, other := range others {
		if !taken[other.Name] {
			m := newModel(other.Name, "")
			if _, known := c.Classes[other.Class]; known {
				m.Class = other.Class
			}
			m.Kind, m.Engine, m.Unlisted = other.Kind, other.Engine, other.Unlisted
			all.Models[m.Name], taken[m.Name] = m, true
		}
	}
	for _, other := range others {
		for _, alias := range other.Aliases {
			if m, ok := all.Models[other.Name]; ok && !taken[alias] {
				m.Aliases = append(slices.Clip(m.Aliases), alias)
				all.Models[m.Name], taken[alias] = m, true
			}
		}
	}
	all.aliases = indexAliases(all.Models)
	return all
}
