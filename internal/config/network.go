package config

import (
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
)

// CheckListen refuses an address that is malformed, or that other machines could reach while neither keys nor trusted
// networks are configured.
func (c *Config) CheckListen(addr string) error {
	host, port, err := splitListen(addr)
	if err != nil {
		return err
	}
	ip, _ := netip.ParseAddr(host)
	if ip.IsLoopback() || strings.EqualFold(host, "localhost") || len(c.Keys) > 0 || len(c.TrustedNetworks) > 0 {
		return nil
	}
	return fmt.Errorf("listening on %s would let other machines in without a key: "+
		"add `keys` or `trusted_networks` to the configuration, or listen on 127.0.0.1:%s", addr, port)
}

// SeveralCallers reports whether there are callers to keep apart: two keys, or a key beside the networks that need none.
func (c *Config) SeveralCallers() bool {
	return len(c.Keys) > 1 || (len(c.Keys) == 1 && len(c.TrustedNetworks) > 0)
}

func splitListen(addr string) (host, port string, err error) {
	host, port, err = net.SplitHostPort(addr)
	if err == nil {
		_, err = strconv.ParseUint(port, 10, 16)
	}
	if err != nil || strings.ContainsAny(host, "/ ") {
		return "", "", fmt.Errorf("cannot listen on %.60q: write HOST:PORT, such as 127.0.0.1:8090", addr)
	}
	return host, port, nil
}

// ParseListen reads an address to listen on. A bare port is that port on loopback.
func ParseListen(text string) (string, error) {
	addr := strings.TrimSpace(text)
	if _, err := strconv.ParseUint(addr, 10, 16); err == nil {
		addr = "127.0.0.1:" + addr
	}
	_, _, err := splitListen(addr)
	return addr, err
}

func (d *decoder) listen(f field) string {
	addr, _ := ParseListen(f.text) // CheckListen reports it, once the keys are known
	return addr
}

func (d *decoder) network(f field) netip.Prefix {
	if ip, err := netip.ParseAddr(f.text); err == nil {
		return netip.PrefixFrom(ip.Unmap(), ip.Unmap().BitLen())
	}
	prefix, err := netip.ParsePrefix(f.text)
	if err != nil {
		d.fail(f.position, "%s takes addresses and networks, such as 192.168.1.0/24", f.name)
	}
	return prefix.Masked()
}

// host reads an allowed host name. It drops the port, since the name is allowed on any port that a proxy uses.
func (d *decoder) host(f field) string {
	host := strings.ToLower(d.text(f))
	if strings.ContainsAny(host, "/@ ") || (host != "*" && strings.Contains(strings.TrimPrefix(host, "*."), "*")) {
		d.fail(f.position, `%s takes names without a scheme, such as box.lan, "*.example.org" or "*"`, f.name)
	}
	if name, _, err := net.SplitHostPort(host); err == nil {
		host = name
	}
	return strings.Trim(host, "[].")
}

// origin returns the spelling that a browser sends.
func (d *decoder) origin(f field) string {
	origin := strings.TrimSuffix(strings.ToLower(f.text), "/")
	if origin == "*" {
		return origin
	}
	u, err := url.Parse(origin)
	if err != nil || u.Host == "" || origin != u.Scheme+"://"+u.Host || strings.Contains(origin, "*") {
		d.fail(f.position, `%s takes origins without a path, such as https://chat.example.org, or "*"`, f.name)
		return ""
	}
	return strings.TrimSuffix(origin, map[string]string{"http": ":80", "https": ":443"}[u.Scheme])
}

func (d *decoder) url(f field) string {
	u, err := url.Parse(strings.TrimSpace(f.text))
	switch {
	case err != nil || (u.Scheme != "http" && u.Scheme != "https") || u.Hostname() == "":
		d.fail(f.position, "url must be like http://127.0.0.1:8000")
	case u.User != nil || u.RawQuery != "" || u.Fragment != "":
		d.fail(f.position, "url cannot have a password, a query or a fragment: name a key's variable in api_key_env")
	default:
		return strings.TrimRight(strings.TrimSuffix(strings.TrimRight(u.String(), "/?"), "/v1"), "/")
	}
	return ""
}
