package api

import (
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"drayman/internal/core/models"
	"drayman/internal/core/reason"
)

// proxyHeaders are the headers that show that a request came through a reverse
// proxy.
var proxyHeaders = []string{"Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto", "X-Real-Ip", "Via"}

// MayChangeDisk returns nil if the caller may pull, remove and copy models. That takes the control socket, an admin
// key, or on a server without keys a caller on this machine. A trusted network is not enough.
func (x *Exchange) MayChangeDisk() error {
	const refusal = "pulling, removing or copying a model needs a key with `scope: admin`"
	switch {
	case x.control || x.Key.Admin:
		return nil
	case len(x.Config.Keys) > 0:
		return reason.New(reason.Forbidden, refusal)
	}
	if why := x.whyNotLocal(); why != "" {
		return reason.New(reason.Forbidden, refusal+", since %s; add one to `keys`, or run the command on the server's machine", why)
	}
	return nil
}

// whyNotLocal returns "" for a request from a program or a page of this machine. A reverse proxy and a browser
// connect from loopback too, so the peer's address is not enough.
func (x *Exchange) whyNotLocal() string {
	peer, _ := netip.ParseAddrPort(x.R.RemoteAddr) // an address that does not parse is not loopback
	host := hostName(x.R.Host)
	hostIP, _ := netip.ParseAddr(host) // OLLAMA_HOST is often 0.0.0.0, which leads to this machine
	switch {
	case !peer.Addr().Unmap().IsLoopback():
		return "the request comes from another machine"
	case !isLoopback(host) && !hostIP.IsUnspecified(),
		slices.ContainsFunc(proxyHeaders, func(name string) bool { return x.R.Header[name] != nil }):
		return "the request seems to come through a proxy"
	case !x.fromLocalPage():
		return "the request comes from another site's page"
	}
	return ""
}

// fromLocalPage reports whether the request has no Origin, has this server's,
// or has a loopback one that `allowed_origins` lists by name rather than by
// "*".
func (x *Exchange) fromLocalPage() bool {
	origin := strings.ToLower(x.R.Header.Get("Origin"))
	if origin == "" || ownOrigin(origin, x.R.Host) {
		return true
	}
	u, err := url.Parse(origin)
	return err == nil && isLoopback(u.Hostname()) && slices.Contains(x.Config.AllowedOrigins, origin)
}

// PullModel pulls a model for a caller who may change the disk. Many clients pull before they chat, so for a model
// that is already served it succeeds for anybody, and then changes nothing.
func (x *Exchange) PullModel(r models.PullRequest, report func(models.Progress)) (models.Model, error) {
	refusal := x.MayChangeDisk()
	cfg := x.FleetConfig()
	m, served := cfg.ToPull(r.Model)
	_, here := x.Config.Models[m.Name]
	switch {
	case served && (refusal != nil || !here):
		return models.Model{Name: m.Name, Configured: !m.Pulled, Listed: !m.Unlisted}, nil
	case refusal != nil:
		return models.Model{}, refusal
	}
	return x.options.Models.Pull(x.R.Context(), r, report)
}

// RemoveModel removes a model for a caller who may change the disk.
func (x *Exchange) RemoveModel(name string) (models.Removed, error) {
	if err := x.MayChangeDisk(); err != nil {
		return models.Removed{}, err
	}
	return x.options.Models.Remove(x.R.Context(), name)
}

// CopyModel gives a model a second name, for a caller who may change the disk.
func (x *Exchange) CopyModel(from, to string) (models.Model, error) {
	if err := x.MayChangeDisk(); err != nil {
		return models.Model{}, err
	}
	return x.options.Models.Copy(x.R.Context(), from, to)
}
