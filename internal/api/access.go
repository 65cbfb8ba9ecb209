package api

import (
	"crypto/sha256"
	"crypto/subtle"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync"

	"drayman/internal/config"
	"drayman/internal/core/reason"
)

// hostName strips the port, brackets and final dot, and lowers the case.
func hostName(hostPort string) string {
	return strings.TrimSuffix(strings.ToLower((&url.URL{Host: hostPort}).Hostname()), ".")
}

func isLoopback(host string) bool {
	if host == "localhost" || strings.HasSuffix(host, ".localhost") {
		return true
	}
	ip, err := netip.ParseAddr(host)
	return err == nil && ip.Unmap().IsLoopback()
}

var machineNames = sync.OnceValue(func() []string {
	name, err := os.Hostname()
	if err != nil {
		return nil
	}
	name = strings.ToLower(name)
	short, _, _ := strings.Cut(name, ".")
	return []string{name, short, short + ".local"}
})

// checkHost guards against DNS rebinding, in which a web page points its own
// host name at this server.
func checkHost(cfg *config.Config, header string) error {
	host := hostName(header)
	if isLoopback(host) {
		return nil
	}
	listen := hostName(cfg.Listen)
	_, notIP := netip.ParseAddr(host)
	if host == listen || (!isLoopback(listen) && (notIP == nil || slices.Contains(machineNames(), host))) {
		return nil
	}
	for _, allowed := range cfg.AllowedHosts {
		suffix, wild := strings.CutPrefix(allowed, "*")
		if host == hostName(allowed) || host == allowed || (wild && strings.HasSuffix(host, suffix)) {
			return nil
		}
	}
	return reason.New(reason.Forbidden, "the Host %.200q is not this server's; if it should be, add it to `allowed_hosts`", host)
}

// ownOrigin reports whether the calling page was served by this server.
func ownOrigin(origin, host string) bool {
	return strings.EqualFold(origin, "http://"+host) || strings.EqualFold(origin, "https://"+host)
}

// checkOrigin refuses web pages of other origins unless they are allowed, and
// answers CORS preflight requests.
func checkOrigin(cfg *config.Config, w http.ResponseWriter, r *http.Request) (answered bool, err error) {
	sent := r.Header.Get("Origin")
	if sent == "" {
		return false, nil
	}
	origin := strings.ToLower(sent)
	if !ownOrigin(origin, r.Host) && !slices.Contains(cfg.AllowedOrigins, origin) && !slices.Contains(cfg.AllowedOrigins, "*") {
		return false, reason.New(reason.Forbidden, "pages from the Origin %.200q may not call this server; if they should, add it to `allowed_origins`", sent)
	}
	h := w.Header()
	h.Set("Vary", "Origin")
	h.Set("Access-Control-Allow-Origin", sent)
	if r.Method != http.MethodOptions || r.Header.Get("Access-Control-Request-Method") == "" {
		h.Set("Access-Control-Expose-Headers", "X-Drayman-Eta-Ms, X-Drayman-Eta-Bound-Ms, X-Drayman-Eta-Guess, X-Drayman-Ignored, X-Drayman-Trace-Id, Server-Timing, Retry-After, X-Should-Retry, Location, Preference-Applied")
		return false, nil
	}
	h.Set("Access-Control-Allow-Methods", "GET, POST, DELETE")
	h.Set("Access-Control-Allow-Headers", r.Header.Get("Access-Control-Request-Headers"))
	h.Set("Access-Control-Allow-Private-Network", "true")
	h.Set("Access-Control-Max-Age", "600")
	w.WriteHeader(http.StatusNoContent)
	return true, nil
}

// authorize returns the caller's key, which is empty for a caller that needs none.
func authorize(cfg *config.Config, r *http.Request, admin bool) (config.Key, error) {
	peer, _ := netip.ParseAddrPort(r.RemoteAddr) // an address that does not parse is in no network
	ip := peer.Addr().Unmap().WithZone("")
	trusted := slices.ContainsFunc(cfg.TrustedNetworks, func(p netip.Prefix) bool { return p.Contains(ip) })
	if len(cfg.Keys) == 0 {
		if trusted || ip.IsLoopback() {
			return config.Key{}, nil
		}
		return config.Key{}, reason.New(reason.Forbidden, "%s may not use this server; add `keys`, or add its network to `trusted_networks`", ip)
	}
	key, sent, found := findKey(cfg, r.Header)
	switch {
	case found && admin && !key.Admin:
		return key, reason.New(reason.Forbidden, "the key %q may not manage this server; that needs a key with `scope: admin`", key.Name)
	case found || (trusted && !admin): // SDKs insist on a key, so trusted clients send made-up ones
		return key, nil
	case sent:
		return key, reason.New(reason.Unauthorized, "the API key is not one of this server's `keys`")
	}
	return key, reason.New(reason.Unauthorized, "send one of this server's `keys`, as \"Authorization: Bearer KEY\" or \"X-Api-Key: KEY\"")
}

// findKey looks up the API key in a request's headers. It compares digests in
// constant time and never stops early, so that its timing reveals nothing about
// any key.
func findKey(cfg *config.Config, h http.Header) (key config.Key, sent, found bool) {
	scheme, bearer, _ := strings.Cut(h.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		bearer = ""
	}
	for _, secret := range [...]string{h.Get("X-Api-Key"), strings.TrimSpace(bearer)} {
		if secret == "" {
			continue
		}
		sent = true
		got := sha256.Sum256([]byte(secret))
		for _, k := range cfg.Keys {
			if want := sha256.Sum256([]byte(k.Secret)); subtle.ConstantTimeCompare(got[:], want[:]) == 1 {
				key, found = k, true
			}
		}
	}
	return key, sent, found
}
