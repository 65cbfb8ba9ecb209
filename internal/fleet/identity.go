package fleet

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"database/sql"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"slices"
)

// Place returns an identifier that tells a node's own restart from another node of the same name. It is the same at
// each start from one state folder on one host, and differs for a copy of the folder.
func Place(stateDir, hostname string) (string, error) {
	path := filepath.Join(stateDir, "node-id")
	id, err := os.ReadFile(path)
	if errors.Is(err, os.ErrNotExist) || (err == nil && len(id) == 0) {
		id = []byte("1 " + rand.Text() + "\n")
		err = os.WriteFile(path, id, 0o600) // if a crash loses it, the next start only waits for a lease
	}
	if err != nil {
		return "", fmt.Errorf("keep this node's identity: %w", err)
	}
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(id, "%s\x00%s", hostname, stateDir))), nil
}

// Site holds the facts from which a node's advertised address is worked out.
type Site struct {
	URL       string // the open port, as this machine reaches it
	Listen    string
	Advertise string
	Seen      netip.Addr   // where the database sees this machine's calls come from
	Own       []netip.Addr // of its interfaces, in their order
}

// Survey fills in Seen and Own. What cannot be found out stays empty.
func (s *Site) Survey(ctx context.Context, db *sql.DB) {
	ctx, cancel := context.WithTimeout(ctx, queryLimit)
	defer cancel()
	var seen sql.NullString
	if db.QueryRowContext(ctx, `SELECT host(inet_client_addr())`).Scan(&seen) == nil {
		s.Seen, _ = netip.ParseAddr(seen.String) // none over a Unix socket
	}
	addresses, _ := net.InterfaceAddrs()
	for _, address := range addresses {
		if prefix, err := netip.ParsePrefix(address.String()); err == nil {
			s.Own = append(s.Own, prefix.Addr())
		}
	}
}

// Address returns the URL that the other nodes should call.
func (s Site) Address() string {
	u, err := url.Parse(s.URL)
	if err != nil {
		return s.URL
	}
	listen, _, _ := net.SplitHostPort(s.Listen)
	if ip, _ := netip.ParseAddr(listen); s.Advertise != "" {
		given := url.URL{Host: s.Advertise}
		u.Host = net.JoinHostPort(given.Hostname(), cmp.Or(given.Port(), u.Port()))
	} else if outward := s.outward(); outward.IsValid() && (listen == "" || ip.IsUnspecified()) {
		u.Host = net.JoinHostPort(outward.String(), u.Port())
	}
	return u.String()
}

// outward prefers the network that leads to the database, since every node is on that one.
func (s Site) outward() netip.Addr {
	own := slices.DeleteFunc(slices.Clone(s.Own), func(ip netip.Addr) bool { return !ip.IsGlobalUnicast() })
	switch {
	case slices.Contains(own, s.Seen):
		return s.Seen
	case len(own) == 0:
		return netip.Addr{}
	}
	return own[max(slices.IndexFunc(own, netip.Addr.Is4), 0)]
}

// Hidden reports whether a node that calls the database from another machine listens where no other can reach it.
func (s Site) Hidden() bool {
	u, err := url.Parse(s.Address())
	if err != nil {
		return false
	}
	ip, _ := netip.ParseAddr(u.Hostname())
	return ip.IsLoopback() && s.Seen.IsValid() && !s.Seen.IsLoopback()
}
