package agent

import (
	"cmp"
	"maps"
	"net"
	"net/url"
	"slices"
	"strings"
)

// environment maps the names of variables to their values.
type environment map[string]string

func parseEnviron(environ []string) environment {
	env := environment{}
	for _, entry := range environ {
		name, value, _ := strings.Cut(entry, "=")
		env[name] = value
	}
	return env
}

func (env environment) list() []string {
	var entries []string
	for _, name := range slices.Sorted(maps.Keys(env)) {
		entries = append(entries, name+"="+env[name])
	}
	return entries
}

// providerPrefixes begin the variables that choose a model provider, or an account with one.
var providerPrefixes = strings.Fields(`ANTHROPIC_ OPENAI_ AZURE_ AWS_ GOOGLE_ GEMINI_ VERTEX_ VERTEXAI_ OPENROUTER_ CLOUDSDK_AUTH_
	CLAUDE_CODE_USE_BEDROCK CLAUDE_CODE_USE_VERTEX CLAUDE_CODE_USE_FOUNDRY CLAUDE_CODE_USE_MANTLE CLAUDE_CODE_USE_GATEWAY CLAUDE_CODE_USE_ANTHROPIC_
	CLAUDE_CODE_HOST_ CLAUDE_SECURESTORAGE_ AIDER_OPENAI_ AIDER_SET_ENV OPENCODE_AUTH_`)

// A variable is taken for a credential if its name ends in one of secretEndings, or contains one of secretParts.
var (
	secretEndings = strings.Fields("_KEY _KEYS _TOKEN _PAT _PASSWORD _CREDENTIALS _TOKEN_FILE")
	secretParts   = strings.Fields("API_KEY APIKEY ACCESS_KEY SECRET OAUTH_ BEARER_")
)

func isCredential(name string) bool {
	name = strings.ToUpper(name)
	// This password protects opencode's own port, which would be open without it.
	if name == "OPENCODE_SERVER_PASSWORD" {
		return false
	}
	return slices.ContainsFunc(secretEndings, func(ending string) bool { return strings.HasSuffix(name, ending) }) ||
		slices.ContainsFunc(secretParts, func(part string) bool { return strings.Contains(name, part) })
}

func choosesProvider(name string) bool {
	return slices.ContainsFunc(providerPrefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}

// withoutCredentials returns a copy without credentials and providers' settings, and the sorted names of what it left out.
func (env environment) withoutCredentials(keep []string) (rest environment, withheld []string) {
	rest = environment{}
	for name, value := range env {
		if slices.Contains(keep, name) || !isCredential(name) && !choosesProvider(name) {
			rest[name] = value
		} else if value != "" {
			withheld = append(withheld, name)
		}
	}
	slices.Sort(withheld)
	return rest, withheld
}

// bypassProxy keeps requests to a server on this machine away from the user's HTTP proxy. Agents would send them there.
func (env environment) bypassProxy(address string) {
	server, err := url.Parse(address)
	if err != nil {
		return
	}
	host := server.Hostname()
	hosts := cmp.Or(env["no_proxy"], env["NO_PROXY"])
	if hosts == "*" || host != "localhost" && !net.ParseIP(host).IsLoopback() {
		return
	}
	hosts = strings.TrimPrefix(hosts+","+host, ",")
	env["no_proxy"], env["NO_PROXY"] = hosts, hosts
}
