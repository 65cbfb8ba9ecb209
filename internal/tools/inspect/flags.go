package inspect

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"drayman/internal/core/receipt"
)

// arguments is the name of the words that come before any flag.
const arguments = "(arguments)"

// flag is one flag, with the words that follow it.
type flag struct {
	name   string
	values []string
}

// flagName matches a flag. Any other word with a dash, such as -pSecret, counts
// as a value.
var flagName = regexp.MustCompile(`^(--[A-Za-z][\w.-]{0,80}|-[A-Za-z][a-z]{0,4}|-[a-z]+([_-][a-z]+)+|-[a-z]*(key|token|secret|password))$`)

// plainFlag matches a word that is clearly a flag even after a secret flag,
// which may have no value, like vLLM's --hf-token.
var plainFlag = regexp.MustCompile(`^--[a-z]+(-[a-z]+)+(=|$)`)

// parseFlags reads `--x v` and `--x=v` alike, under the profile's own name for each flag.
func parseFlags(words []string, p profile) []flag {
	flags := []flag{{name: arguments}}
	for i := 0; i < len(words); i++ {
		name, value, joined := strings.Cut(words[i], "=")
		hasNext := i+1 < len(words)
		// An alias without a dash is a subcommand that takes a value, such as `serve MODEL`.
		subcommand := p.Aliases[words[i]] != "" && hasNext && !strings.HasPrefix(words[i+1], "-")
		if !flagName.MatchString(name) && !subcommand {
			last := &flags[len(flags)-1]
			last.values = append(last.values, words[i])
			continue
		}
		f := flag{name: p.canonical(name)}
		if joined {
			f.values = []string{value}
		} else if hasNext && p.secret(f.name) && !isSwitch(f.name) && !plainFlag.MatchString(words[i+1]) {
			i++ // a key may begin with a dash
			f.values = []string{words[i]}
		}
		flags = append(flags, f)
	}
	if flags[0].values == nil {
		return flags[1:]
	}
	return flags
}

func isSwitch(name string) bool {
	return slices.ContainsFunc([]string{"--no-", "--enable-", "--disable-", "--use-", "--skip-"}, func(s string) bool { return strings.HasPrefix(name, s) })
}

func (p profile) canonical(name string) string {
	head, field, dotted := strings.Cut(name, ".")
	head = strings.ReplaceAll(head, "_", "-")
	if p.Aliases[head] != "" {
		head = p.Aliases[head]
	}
	if dotted {
		return head + "." + field
	}
	return head
}

var (
	secretName = regexp.MustCompile(`(?i)(keys?|token|secrets?|passw(or)?d|pass|passphrase|pwd?|pin|credentials?|auth|authorization|cookie|bearer)([_-](file|path|id))?$`)
	// The values of these may be a prompt, or hold a key among other things.
	guardedName = regexp.MustCompile(`(?i)prompt|message|header|system|instruction|key|secret|pass|credential|auth|user|url|dsn`)
	secretValue = regexp.MustCompile(`(?i)^(sk-|hf_|bearer )`)
	bland       = regexp.MustCompile(`(?i)^(-?\d{1,9}(\.\d{1,9})?(,\d{1,9}(\.\d{1,9})?)*[kmg]?|on|off|true|false|auto|none|all|<[a-z]+>(:[\d.]+)?|\$\{(PORT|SOCKET)\})$`)
	shortWord   = regexp.MustCompile(`^\w[\w.,+-]{0,30}$`)
)

func (p profile) secret(name string) bool {
	return secretName.MatchString(name) || slices.Contains(p.Secrets, name)
}

// embedded matches a secret and the text just before it: in a URL, in
// NAME=VALUE, or in a shell command.
var embedded = regexp.MustCompile(`(://[^/\s:@]*:)[^/\s]+(@)|` +
	`((?:\b[A-Z_]*(?:KEY|TOKEN|SECRET|PASSWORD)=|[?&](?:\w*(?:key|token)|sig|signature)=|--(?:api[_-]key|hf[_-]token|password)[= ]|Bearer ))[^\s&]+`)

// scrubbed replaces the secrets in a text before it is hashed. Otherwise a
// short secret could be guessed from the hash, and a changed one would look
// like drift.
func scrubbed(text string) string {
	return embedded.ReplaceAllString(text, "${1}${3}"+receipt.Secret+"${2}")
}

func hashed(text string) string {
	return fmt.Sprintf("sha256:%.6x", sha256.Sum256([]byte(scrubbed(text))))
}

// masked returns a command without its secrets.
func (p profile) masked(words []string) []string {
	var secrets []string
	for _, f := range parseFlags(words, p) {
		if p.secret(f.name) {
			secrets = append(secrets, f.values...)
		}
	}
	out := make([]string, len(words))
	for i, word := range words {
		switch name, value, joined := strings.Cut(word, "="); {
		case slices.Contains(secrets, word):
			out[i] = receipt.Secret
		case joined && slices.Contains(secrets, value):
			out[i] = name + "=" + receipt.Secret
		default:
			out[i] = scrubbed(word)
		}
	}
	return out
}

// written returns a flag's value as a receipt may record it: plain, hashed or
// masked. Only a built-in profile knows all of its engine's secret flags, so
// words are hashed for any other engine.
func (p profile) written(name, value string) string {
	_, known := builtIn()[p.Name]
	switch {
	case p.secret(name), secretValue.MatchString(value):
		return receipt.Secret
	case guardedName.MatchString(name):
		return hashed(value)
	case bland.MatchString(value), known && shortWord.MatchString(value):
		return value
	}
	return hashed(value)
}

// settings returns the flags as a receipt records them. placeholders replaces
// the names of files that are listed as artifacts.
func (p profile) settings(flags []flag, placeholders map[string]string) []receipt.Setting {
	settings := []receipt.Setting{}
	for _, f := range flags {
		if slices.Contains(p.Ignore, f.name) {
			continue
		}
		var values []string
		for _, value := range f.values {
			if role, ok := placeholders[value]; ok {
				value = role
			}
			values = append(values, p.written(f.name, value))
		}
		if p.secret(f.name) {
			values = slices.Compact(values)
		}
		settings = append(settings, receipt.Setting{Name: f.name, Value: strings.Join(values, " ")})
	}
	return settings
}

// variables hashes the values of the variables that are wanted. Secrets and addresses are left out.
func (p profile) variables(env map[string]string, wanted func(name string) bool) []receipt.Setting {
	settings := []receipt.Setting{}
	for _, name := range slices.Sorted(maps.Keys(env)) {
		varies := strings.HasSuffix(name, "PORT") || strings.HasSuffix(name, "HOST") || strings.HasSuffix(name, "HOST_IP") || name == "LD_LIBRARY_PATH"
		if wanted(name) && !varies && !p.secret(name) && !secretValue.MatchString(env[name]) {
			settings = append(settings, receipt.Setting{Name: name, Value: hashed(env[name])})
		}
	}
	return settings
}

// values returns every value given for a meaning, such as "port"; the last one
// wins. A profile can map a meaning to a flag, to a variable as $NAME, or to a
// field of a flag's JSON as --flag.field, which vLLM also accepts as a flag of
// its own.
func (c *capture) values(meaning string) []string {
	var values []string
	names := c.profile.Flags[meaning]
	for _, name := range names {
		if variable, ok := strings.CutPrefix(name, "$"); ok && c.env[variable] != "" {
			values = append(values, c.env[variable])
		}
	}
	for _, f := range c.flags {
		for _, name := range names {
			field, within := strings.CutPrefix(name, f.name+".")
			if name == f.name {
				values = append(values, f.values...)
			} else if within && len(f.values) > 0 {
				if found := gjson.Get(f.values[0], field); found.Type != gjson.Null {
					values = append(values, found.String())
				}
			}
		}
	}
	return values
}

// value returns the effective value for a meaning, or "".
func (c *capture) value(meaning string) string {
	values := c.values(meaning)
	if len(values) == 0 {
		return ""
	}
	return values[len(values)-1]
}

// readSettings fills in what the flags say of reasoning and speculation.
func (c *capture) readSettings() {
	word := func(meaning string) (fact receipt.Fact[string]) {
		if value := c.value(meaning); shortWord.MatchString(value) {
			return receipt.Known(value)
		} else if value != "" {
			return receipt.Known(hashed(value))
		}
		return fact
	}
	number := func(meaning string) (fact receipt.Fact[int]) {
		if n, err := strconv.Atoi(c.value(meaning)); err == nil {
			return receipt.Known(n)
		} else if c.value(meaning) != "" {
			return receipt.Unknown[int]("the flag's value is not a whole number")
		}
		return fact
	}
	l := &c.receipt.Launch
	l.ReasoningParser, l.ReasoningBudget = word("reasoning_parser"), number("reasoning_budget")
	l.SpeculativeMethod, l.SpeculativeTokens = word("speculative_method"), number("speculative_tokens")
	if l.SpeculativeMethod.IsZero() && c.value(receipt.Draft) != "" {
		l.SpeculativeMethod = receipt.Known("draft model")
	}
}
