package llamaswap

import (
	"cmp"
	"net/netip"
	"net/url"
	"path/filepath"
	"slices"
	"strings"

	"drayman/internal/core/launch"
	"drayman/internal/tools/importer"
)

// portStandIn takes the place of ${PORT} while an address is parsed.
const portStandIn = "0"

// proxy returns the address at which llama-swap reaches a model.
func (c *conversion) proxy(src source) string {
	return strings.TrimRight(cmp.Or(src.address, strings.TrimSpace(c.text(src.scope, src.proxy)), "http://localhost:"+launch.PortVar), "/")
}

func withStandIn(text string) string { return strings.ReplaceAll(text, launch.PortVar, portStandIn) }

// address returns a command's `address`, which is empty if drayman's default
// will do. If it reports false, it has added a note.
func (c *conversion) address(src source, words []string) (string, bool) {
	mentions := func(text string) bool {
		return slices.ContainsFunc(words, func(word string) bool { return strings.Contains(word, text) })
	}
	proxy := c.proxy(src)
	switch inCommand, inProxy := mentions(launch.PortVar), strings.Contains(proxy, launch.PortVar); {
	case inCommand && !inProxy:
		c.note(importer.ToDo, src.proxy, "the command has ${PORT}, so drayman reaches it at http://127.0.0.1:${PORT}; "+
			"if requests must go through this `proxy`, write the port's number in `cmd`, and set `address`")
		return "", true
	case !inCommand && inProxy:
		c.note(importer.ToDo, src.at, "nothing says where the model listens: its `cmd` has no ${PORT}, and it has no `proxy` with a fixed port; add the model yourself")
		return "", false
	case !c.checkURL(src.at, withStandIn(proxy)):
		return "", false
	case !inCommand:
		c.noteOtherServer(src, words, proxy)
		return proxy, true
	}
	switch strings.TrimSuffix(proxy, ":"+launch.PortVar) {
	case "http://127.0.0.1", "http://0.0.0.0":
		return "", true
	case "http://localhost": // which is also ::1, where such a command may listen
		if !mentions("localhost") && !mentions("::") {
			return "", true
		}
	}
	return proxy, true
}

// noteOtherServer adds a note if the command may be a placeholder for a server
// that is already running. llama-swap uses such a server, but drayman refuses
// to start a command whose address is taken.
func (c *conversion) noteOtherServer(src source, words []string, proxy string) {
	const advice = "drayman does not start a command while something listens at its `address`; if that server runs by itself, replace `cmd` and `address` with `url`"
	u, _ := url.Parse(proxy) // it has been checked
	if slices.Contains([]string{"sleep", "tail", "true", "cat", "echo"}, filepath.Base(words[0])) {
		c.note(importer.ToDo, src.cmd, advice)
	} else if !isThisMachine(u.Hostname()) {
		c.note(importer.Changed, src.proxy, advice)
	}
}

func isThisMachine(host string) bool {
	ip, _ := netip.ParseAddr(host)
	return host == "localhost" || ip.IsLoopback() || ip.IsUnspecified()
}

// reachesDirectly reports whether llama-swap's requests go to the port of a llama-server itself, and not through another program.
func (c *conversion) reachesDirectly(src source, s server) bool {
	u, err := url.Parse(withStandIn(c.proxy(src)))
	return err == nil && u.Path == "" && u.Port() == withStandIn(cmp.Or(s.port, "8080")) && (isThisMachine(u.Hostname()) || u.Hostname() == s.host)
}

// checkURL reports whether drayman can call an address, and notes why not.
func (c *conversion) checkURL(at item, text string) bool {
	u, err := url.Parse(text)
	if use := launch.EnvVar.FindString(text); use != "" {
		c.note(importer.ToDo, at, "it is left out, since %s in its `proxy` is not set, or may be a secret; write the address in, and import again", use)
	} else if err != nil || (u.Scheme != "http" && u.Scheme != "https") || u.Hostname() == "" || u.User != nil || u.RawQuery != "" {
		c.note(importer.ToDo, at, "it is left out, since its `proxy` must be like http://127.0.0.1:8000, without a password or a query")
	} else {
		return true
	}
	return false
}
