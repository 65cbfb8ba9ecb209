package worker

import (
	"cmp"
	"fmt"
	"net"
	"net/url"
	"time"
)

// hostPort returns what to dial for a base URL.
func hostPort(base string) string {
	u, err := url.Parse(base)
	if err != nil {
		return base
	}
	return net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), u.Scheme))
}

// checkAddressFree fails if a server already listens at a fixed address. It would be mistaken for the worker and get its
// requests.
func checkAddressFree(base string) error {
	conn, err := net.DialTimeout("tcp", hostPort(base), time.Second)
	if err != nil {
		return nil //nolint:nilerr // nobody is there
	}
	conn.Close()
	return fmt.Errorf("something already listens at %s, the model's `address`; stop it, give models that share the address an exclusive lease, or use `url`", hostPort(base))
}
