package inspect

import (
	"cmp"
	"maps"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"drayman/internal/core/receipt"
	"drayman/internal/model/gguf"
)

// findModel lists the files that the flags, the launch and the profile name.
func (c *capture) findModel() {
	for _, role := range flagRoles {
		values := c.values(role)
		for i, value := range values {
			c.placeholders[value] = "<" + role + ">"
			if role == receipt.Adapter {
				c.addAdapters(value)
			} else if i == len(values)-1 || role == receipt.Config {
				c.addNamed(role, value)
			}
		}
	}
	if c.launch != nil {
		for _, name := range c.launch.Weights {
			c.placeholders[name] = "<" + c.add(receipt.Weights, "weights/"+path.Base(name), name).Role + ">"
		}
	}
	c.findByExtension()
	for _, role := range slices.Sorted(maps.Keys(c.profile.Files)) {
		for _, pattern := range c.profile.Files[role] {
			c.addMatches(role, pattern)
		}
	}
	c.findMappedWeights()
}

var scaled = regexp.MustCompile(`:-?[\d.]+$`)

// addAdapters lists the adapters in a flag's value: FILE,FILE or FILE:SCALE for
// llama.cpp, and NAME=FOLDER for other engines.
func (c *capture) addAdapters(value string) {
	if _, err := strconv.ParseFloat(value, 64); err == nil { // an older llama.cpp takes the scale as a word of its own
		delete(c.placeholders, value)
		return
	}
	if strings.Contains(value, "://") { // a URL's query would be mistaken for NAME=FOLDER
		c.addNamed(receipt.Adapter, value)
		return
	}
	var stands []string
	for item := range strings.SplitSeq(value, ",") {
		scale := scaled.FindString(item)
		name := strings.TrimSuffix(item, scale)
		c.addNamed(receipt.Adapter, name[strings.IndexByte(name, '=')+1:])
		stands = append(stands, "<adapter>"+scale)
	}
	c.placeholders[value] = strings.Join(stands, ",")
}

var (
	shard    = regexp.MustCompile(`^(.*)-00001-of-(\d{5})\.gguf$`)
	snapshot = regexp.MustCompile(`/snapshots/([0-9a-f]{40})(/|$)`)
	hubName  = regexp.MustCompile(`^\w[\w.-]*/[\w.-]+$`)
	pathLike = regexp.MustCompile(`^[^{}\n]*[/.][^{}\n]*$`)
)

// addNamed lists what a flag names: a file, a folder, a model in the hub's cache, or the text of a template.
func (c *capture) addNamed(role, value string) {
	if strings.Contains(value, "://") && (role != receipt.Template || pathLike.MatchString(value)) { // it may hold a password
		c.addUnknown(role, role, "it is named by a URL")
		return
	}
	if role == receipt.Template {
		if pathLike.MatchString(value) || c.view.isFile(value) {
			c.add(role, receipt.TemplateName, value)
			c.template = c.view.head(value, maxTemplate)
		} else {
			c.addTemplate(value)
		}
		return
	}
	if _, err := c.view.stat(value); err != nil && hubName.MatchString(value) {
		cached := c.inHubCache(role, value)
		if cached == "" && !c.view.isDir(path.Dir(value)) { // a hub name, so do not report it as a deleted file
			c.addUnknown(role, role, value+" is neither a file nor in Hugging Face's cache; add its folder to the engine's profile under `files`")
			return
		}
		value = cmp.Or(cached, value)
	}
	if found := snapshot.FindStringSubmatch(value); found != nil && role == receipt.Weights && c.receipt.Identity.Revision.IsZero() {
		c.receipt.Identity.Revision = receipt.Known(found[1])
	}
	if c.view.isDir(value) {
		c.addFolder(role, value)
		return
	}
	c.add(role, role+"/"+path.Base(value), value)
	if parts := shard.FindStringSubmatch(value); parts != nil {
		count, _ := strconv.Atoi(parts[2])
		for no := 2; no <= count; no++ {
			name := gguf.ShardName(parts[1], no, count)
			c.add(role, role+"/"+path.Base(name), name)
		}
	}
}

// inHubCache finds a repository where Hugging Face's own client would, or returns "".
func (c *capture) inHubCache(role, repository string) string {
	home := cmp.Or(c.env["HF_HOME"], path.Join(cmp.Or(c.env["XDG_CACHE_HOME"], path.Join(cmp.Or(c.env["HOME"], "/root"), ".cache")), "huggingface"))
	dir := path.Join(cmp.Or(c.env["HF_HUB_CACHE"], path.Join(home, "hub")), "models--"+strings.ReplaceAll(repository, "/", "--"))
	revision := "main"
	if role == receipt.Weights {
		revision = cmp.Or(c.value("revision"), revision)
	}
	revision = cmp.Or(strings.TrimSpace(c.view.head(path.Join(dir, "refs", revision), 64)), revision)
	dir = path.Join(dir, "snapshots", revision)
	if c.view.isDir(dir) {
		return dir
	}
	return ""
}

var (
	weightFiles    = []string{"*.gguf", "*.safetensors", "*.onnx", "*.pt", "*.pth", "*.bin"}
	tokenizerFiles = []string{"tokenizer*", "vocab.*", "merges.txt", "special_tokens_map.json", "added_tokens.json", "*.tiktoken"}
	configFiles    = []string{"*.json", "*.py", "*.jinja"}
)

// addFolder lists a model's folder. The main model's tokenizer files and
// template are named without a prefix.
func (c *capture) addFolder(role, dir string) {
	entries, err := c.view.list(dir)
	if err != nil {
		c.addUnknown(role, role, why(err))
	}
	main := role == receipt.Weights || role == receipt.Tokenizer
	for _, entry := range entries {
		name, at := entry.Name(), path.Join(dir, entry.Name())
		switch {
		case entry.IsDir():
		case main && name == "chat_template.jinja" && !c.names[receipt.TemplateName]:
			c.addNamed(receipt.Template, at)
		case main && matches(tokenizerFiles, name):
			if !c.names[name] { // one that a flag names has taken its place
				c.add(receipt.Tokenizer, name, at)
			}
		case role == receipt.Tokenizer:
		case main && matches(configFiles, name):
			c.add(receipt.Config, "config/"+name, at)
		case matches(weightFiles, name), matches(configFiles, name):
			c.add(role, role+"/"+name, at)
		}
	}
}

// findByExtension lists the files in the command whose role is clear from their
// names, for any engine.
func (c *capture) findByExtension() {
	for _, f := range c.flags {
		for _, value := range f.values {
			name, role := path.Base(value), ""
			switch {
			case c.placeholders[value] != "", c.profile.secret(f.name), slices.Contains(c.profile.Ignore, f.name):
			case matches(weightFiles, name) && c.view.isFile(value), c.view.isFile(path.Join(value, "config.json")) && strings.Contains(f.name, "model"):
				role = receipt.Weights
			case matches([]string{"*.jinja"}, name) && c.view.isFile(value):
				role = receipt.Template
			case f.name == arguments && c.view.isFile(value) && (matches([]string{"*.py", "*.sh", "*.js"}, name) || c.executable(value)):
				role = receipt.Launcher
			}
			if role != "" {
				c.placeholders[value] = "<" + role + ">"
				c.addNamed(role, value)
			}
		}
	}
}

// findMappedWeights lists mapped weights that no flag names, because the engine
// downloaded them itself or a link has been changed since.
func (c *capture) findMappedWeights() {
	listed := map[string]bool{}
	for _, f := range c.files {
		listed[c.view.resolve(f.Path)] = true
	}
	for _, at := range slices.Sorted(maps.Keys(c.mapped)) {
		if matches([]string{"*.gguf", "*.safetensors"}, path.Base(at)) && !listed[at] {
			c.add(receipt.Weights, "weights/"+path.Base(at), at)
		}
	}
	if c.first(receipt.Weights) == nil && len(c.profile.Flags[receipt.Weights]) > 0 {
		c.addUnknown(receipt.Weights, receipt.Weights, "no flag names them; add them to the engine's profile under `files`")
	}
}

// addMatches lists the files that a profile's pattern matches. A name without
// wildcards is listed even if it is missing.
func (c *capture) addMatches(role, pattern string) {
	found := []string{pattern}
	if strings.ContainsAny(pattern, "*?[") {
		found = c.view.glob(pattern)
	}
	for _, at := range found {
		if c.view.isDir(at) && role != receipt.PatchFile && role != receipt.Source {
			c.addFolder(role, at)
		} else if c.view.isDir(at) {
			c.addTree(role, role+"/"+path.Base(at), at)
		} else {
			// The script that starts a patched engine is one of the patch's files too.
			if f := c.add(role, role+"/"+path.Base(at), at); f.Role == receipt.Launcher && !c.names[role+"/"+path.Base(at)] {
				f.Role, f.Name = role, role+"/"+path.Base(at)
				c.names[f.Name] = true
			}
		}
	}
}
