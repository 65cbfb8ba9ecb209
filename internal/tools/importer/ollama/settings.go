package ollama

import (
	"cmp"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"drayman/internal/tools/importer"
)

// Ollama's defaults.
const (
	usualHost    = "127.0.0.1"
	usualPort    = "11434"
	keepAlive    = "5m"
	leastContext = 4096
)

// server holds the settings from Ollama's environment variables.
type server struct {
	listen, unloadAfter string
	context, slots      int // zero if not set
}

// readServer applies the variables that have an equivalent, and notes the
// others. No note includes a value, since it may be a key.
func (c *conversion) readServer(environ []string) {
	c.server = server{listen: net.JoinHostPort(usualHost, usualPort), unloadAfter: keepAlive}
	given := map[string]string{}
	for _, entry := range environ {
		name, value, _ := strings.Cut(entry, "=")
		value = strings.Trim(value, ` "'`)
		if value != "" && strings.HasPrefix(name, "OLLAMA_") && name != "OLLAMA_MODELS" {
			given[name] = value
		}
	}
	for _, name := range slices.Sorted(maps.Keys(given)) {
		if advice := c.server.set(name, given[name]); advice != "" {
			c.note(importer.Dropped, name, "%s", advice)
		}
	}
}

// set applies one variable. If it cannot, it returns advice for the user.
func (s *server) set(name, value string) (advice string) {
	number := func(into *int, most int, key string) string {
		n, err := strconv.Atoi(value)
		if err != nil || n < 0 || n > most {
			return "it is not a number from 0 to " + strconv.Itoa(most) + "; set each model's `" + key + "`"
		}
		*into = n
		return ""
	}
	switch name {
	case "OLLAMA_HOST":
		return s.setHost(value)
	case "OLLAMA_KEEP_ALIVE":
		return s.setKeepAlive(value)
	case "OLLAMA_CONTEXT_LENGTH":
		return number(&s.context, maxContext, "context")
	case "OLLAMA_NUM_PARALLEL":
		return number(&s.slots, maxSlots, "slots")
	case "OLLAMA_ORIGINS":
		return "list the pages that may call in `allowed_origins`, each in full"
	case "OLLAMA_MAX_LOADED_MODELS", "OLLAMA_GPU_OVERHEAD":
		return "as many models stay loaded as fit in `memory`; `leases` keep some apart"
	case "OLLAMA_MAX_QUEUE":
		return "set `max_queue`"
	case "OLLAMA_LOAD_TIMEOUT":
		return "set each model's `load_timeout`"
	case "OLLAMA_FLASH_ATTENTION":
		return "llama-server uses flash attention where it can; --flash-attn in `args` decides"
	case "OLLAMA_KV_CACHE_TYPE":
		return "put --cache-type-k and --cache-type-v in each model's `args`"
	}
	return "drayman has no such setting"
}

func (s *server) setHost(value string) (advice string) {
	port := usualPort
	if scheme, rest, ok := strings.Cut(value, "://"); ok {
		value, port = rest, cmp.Or(map[string]string{"http": "80", "https": "443"}[scheme], port)
	}
	value, _, _ = strings.Cut(value, "/")
	host, given, err := net.SplitHostPort(value)
	if err != nil {
		host, given = strings.Trim(value, "[]"), port
	}
	// Ollama's command line reads the variable too, so it may name another machine.
	ip, _ := netip.ParseAddr(host)
	here := host == "" || host == "localhost" || ip.IsLoopback() || ip.IsUnspecified()
	if _, err := strconv.ParseUint(given, 10, 16); err != nil || !here {
		return "it is not plainly an address of this machine; if it is one, set `listen`"
	}
	s.listen = net.JoinHostPort(host, given)
	return ""
}

func (s *server) setKeepAlive(value string) (advice string) {
	d, err := time.ParseDuration(value)
	if err != nil {
		d, err = time.ParseDuration(value + "s")
	}
	switch {
	case err != nil:
		return "it is not a time such as 10m; set each model's `unload_after`"
	case d < 0 || d > 365*24*time.Hour:
		s.unloadAfter = ""
	default:
		s.unloadAfter = importer.Seconds(max(int(d/time.Second), 1))
	}
	return ""
}
