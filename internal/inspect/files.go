package inspect

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"drayman/internal/digest"
	"drayman/internal/gguf"
	"drayman/internal/inspect/receipt"
	"drayman/internal/lazy"
)

// maxFiles is several times the files of the largest engine. It stops a pattern that takes in a whole disk.
const maxFiles = 100_000

// file is an artifact, and where the caller reads it.
type file struct {
	receipt.Artifact
	real string // empty if there is nothing to hash
}

// add lists a file, unless it is listed already.
func (c *capture) add(role, name, at string) *file {
	at = c.view.abs(at)
	if i, ok := c.byPath[at]; ok {
		return c.files[i]
	}
	f := &file{Artifact: receipt.Artifact{Name: name, Role: role, Path: at}}
	real, err := c.view.reach(at)
	if f.real = real; err != nil {
		f.real, f.Unknown = "", why(err)
	}
	m, ok := c.mapped[at]
	if slices.Contains(flagRoles, role) && !c.started.IsZero() { // a model is often named by a link
		if !ok {
			m, ok = c.mapped[c.view.resolve(at)]
		}
		if c.view.relinked(at, c.started.Add(2*tick)) {
			f.SinceStart = receipt.Modified
		}
	}
	if ok && m.deleted {
		f.real, f.Unknown, f.SinceStart = m.handle, "", receipt.Deleted
	} else if ok && !c.view.isFile(at) { // it was opened before the root was changed
		f.real, f.Unknown = m.handle, ""
	}
	c.byPath[at] = len(c.files)
	c.list(f)
	return f
}

// list keeps names apart by their order, which is that of the flags.
func (c *capture) list(f *file) {
	for n, name := 2, f.Name; c.names[f.Name]; n++ {
		f.Name = name + "#" + strconv.Itoa(n)
	}
	c.names[f.Name], c.files = true, append(c.files, f)
}

func (c *capture) addUnknown(role, name, reason string) {
	c.list(&file{Artifact: receipt.Artifact{Name: name, Role: role, Unknown: reason}})
}

// addTemplate lists a template that is no file of its own.
func (c *capture) addTemplate(text string) {
	c.template = text
	c.list(&file{Artifact: receipt.Artifact{
		Name: receipt.TemplateName, Role: receipt.Template, Bytes: int64(len(text)), SHA256: fmt.Sprintf("%x", sha256.Sum256([]byte(text))),
	}})
}

func (c *capture) first(role string) *file {
	if i := slices.IndexFunc(c.files, func(f *file) bool { return f.Role == role }); i >= 0 {
		return c.files[i]
	}
	return nil
}

// findModel lists the files that the flags, the launch and the profile name.
func (c *capture) findModel() {
	for _, role := range flagRoles {
		values := c.values(role)
		for i, value := range values {
			c.stand[value] = "<" + role + ">"
			if role == receipt.Adapter {
				c.addAdapters(value)
			} else if i == len(values)-1 || role == receipt.Config {
				c.addNamed(role, value)
			}
		}
	}
	if c.launch != nil {
		for _, name := range c.launch.Weights {
			c.stand[name] = "<" + c.add(receipt.Weights, "weights/"+path.Base(name), name).Role + ">"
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

var scaled = lazy.Regexp(`:-?[\d.]+$`)

// addAdapters reads FILE,FILE and FILE:SCALE of llama.cpp, and NAME=FOLDER of the others.
func (c *capture) addAdapters(value string) {
	if _, err := strconv.ParseFloat(value, 64); err == nil { // an older llama.cpp takes the scale as a word of its own
		delete(c.stand, value)
		return
	}
	if strings.Contains(value, "://") { // its query would pass for NAME=FOLDER
		c.addNamed(receipt.Adapter, value)
		return
	}
	var stands []string
	for item := range strings.SplitSeq(value, ",") {
		scale := scaled().FindString(item)
		name := strings.TrimSuffix(item, scale)
		c.addNamed(receipt.Adapter, name[strings.IndexByte(name, '=')+1:])
		stands = append(stands, "<adapter>"+scale)
	}
	c.stand[value] = strings.Join(stands, ",")
}

var (
	shard    = lazy.Regexp(`^(.*)-00001-of-(\d{5})\.gguf$`)
	snapshot = lazy.Regexp(`/snapshots/([0-9a-f]{40})(/|$)`)
	hubName  = lazy.Regexp(`^\w[\w.-]*/[\w.-]+$`)
	pathLike = lazy.Regexp(`^[^{}\n]*[/.][^{}\n]*$`)
)

// addNamed lists what a flag names: a file, a folder, a model in the hub's cache, or the text of a template.
func (c *capture) addNamed(role, value string) {
	if strings.Contains(value, "://") && (role != receipt.Template || pathLike().MatchString(value)) { // it may hold a password
		c.addUnknown(role, role, "it is named by a URL")
		return
	}
	if role == receipt.Template {
		if pathLike().MatchString(value) || c.view.isFile(value) {
			c.add(role, receipt.TemplateName, value)
			c.template = c.view.head(value, maxTemplate)
		} else {
			c.addTemplate(value)
		}
		return
	}
	if _, err := c.view.stat(value); err != nil && hubName().MatchString(value) {
		cached := c.inHubCache(role, value)
		if cached == "" && !c.view.isDir(path.Dir(value)) { // it never was a file, so none has been deleted
			c.addUnknown(role, role, value+" is neither a file nor in Hugging Face's cache; add its folder to the engine's profile under `files`")
			return
		}
		value = cmp.Or(cached, value)
	}
	if found := snapshot().FindStringSubmatch(value); found != nil && role == receipt.Weights && c.receipt.Identity.Revision.IsZero() {
		c.receipt.Identity.Revision = receipt.Known(found[1])
	}
	if c.view.isDir(value) {
		c.addFolder(role, value)
		return
	}
	c.add(role, role+"/"+path.Base(value), value)
	if parts := shard().FindStringSubmatch(value); parts != nil {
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
	if dir = path.Join(dir, "snapshots", revision); c.view.isDir(dir) {
		return dir
	}
	return ""
}

var (
	weightFiles    = []string{"*.gguf", "*.safetensors", "*.onnx", "*.pt", "*.pth", "*.bin"}
	tokenizerFiles = []string{"tokenizer*", "vocab.*", "merges.txt", "special_tokens_map.json", "added_tokens.json", "*.tiktoken"}
	configFiles    = []string{"*.json", "*.py", "*.jinja"}
)

// addFolder lists a model's folder. The main model's tokenizer and template go by their bare names.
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

// findByExtension lists the files in the command that show what they are, whatever the engine.
func (c *capture) findByExtension() {
	for _, f := range c.flags {
		for _, value := range f.values {
			name, role := path.Base(value), ""
			switch {
			case c.stand[value] != "", c.profile.secret(f.name), slices.Contains(c.profile.Ignore, f.name):
			case matches(weightFiles, name) && c.view.isFile(value), c.view.isFile(path.Join(value, "config.json")) && strings.Contains(f.name, "model"):
				role = receipt.Weights
			case matches([]string{"*.jinja"}, name) && c.view.isFile(value):
				role = receipt.Template
			case f.name == arguments && c.view.isFile(value) && (matches([]string{"*.py", "*.sh", "*.js"}, name) || c.executable(value)):
				role = receipt.Launcher
			}
			if role != "" {
				c.stand[value] = "<" + role + ">"
				c.addNamed(role, value)
			}
		}
	}
}

func (c *capture) executable(name string) bool {
	info, err := c.view.stat(name)
	return err == nil && info.Mode()&0o111 != 0
}

// findMappedWeights lists those that no flag leads to: the engine has fetched them by itself, or a link has moved on.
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

// addMatches lists what a profile's pattern matches. A plain name must be there.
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

// addTree lists every file below a folder, but for Python's byte code. It follows no link to a folder.
func (c *capture) addTree(role, name, dir string) {
	if path.Base(dir) == "__pycache__" || path.Base(dir) == ".git" {
		return
	}
	entries, err := c.view.list(dir)
	if err != nil {
		c.addUnknown(role, name, why(err))
	}
	for _, entry := range entries {
		below, at := name+"/"+entry.Name(), path.Join(dir, entry.Name())
		switch {
		case len(c.files) > maxFiles:
			return
		case len(c.files) == maxFiles:
			c.addUnknown(role, "further files", fmt.Sprintf("there are more than %d; narrow the profile", maxFiles))
		case entry.IsDir():
			c.addTree(role, below, at)
		case path.Ext(at) != ".pyc" && (entry.Type().IsRegular() || c.view.isFile(at)):
			c.add(role, below, at)
		}
	}
}

// findPackages lists the sources of the profile's Python packages, and takes the first one's version.
func (c *capture) findPackages(program string) {
	for _, name := range c.profile.Packages {
		sites := c.sites(name, program)
		i := slices.IndexFunc(sites, func(site string) bool { return c.view.isFile(path.Join(site, name, "__init__.py")) })
		if i < 0 {
			if !c.receipt.Planned() {
				c.addUnknown(receipt.Source, name, "the package was not found; add its folder to the engine's profile under `files`")
			}
			continue
		}
		c.addTree(receipt.Source, name, path.Join(sites[i], name))
		if found := c.view.glob(path.Join(sites[i], name+"-*.dist-info")); len(found) == 1 && c.receipt.Identity.Version.IsZero() {
			c.receipt.Identity.Version = receipt.Known(strings.TrimSuffix(strings.TrimPrefix(path.Base(found[0]), name+"-"), ".dist-info"))
		}
	}
}

// sites returns the folders that may hold a package, the likeliest first. Python itself is not asked, since
// that would run code in what is being inspected.
func (c *capture) sites(name, program string) []string {
	var sites []string
	for _, at := range slices.Sorted(maps.Keys(c.mapped)) {
		if i := strings.LastIndex(at, "/"+name+"/"); i > 0 && c.mapped[at].code {
			sites = append(sites, at[:i])
		}
	}
	if slices.Contains(leading(c.words), "-m") {
		sites = append(sites, c.view.dir)
	}
	sites = append(sites, strings.FieldsFunc(c.env["PYTHONPATH"], func(r rune) bool { return r == ':' })...)
	python := "python3*"
	if base := path.Base(program); strings.HasPrefix(base, "python3.") {
		python = base
	}
	var prefixes []string
	for _, word := range leading(c.words) {
		if at := c.lookPath(word); c.view.isFile(at) {
			prefixes = append(prefixes, path.Dir(path.Dir(c.view.abs(at))))
		}
	}
	for _, prefix := range append(prefixes, c.env["VIRTUAL_ENV"], path.Join(c.env["HOME"], ".local"), path.Dir(path.Dir(program)), "/usr/local") {
		sites = append(sites, c.view.glob(path.Join("/", prefix, "lib", python, "*-packages"))...)
	}
	return append(sites, "/usr/lib/python3/dist-packages")
}

// lookPath finds a command as the process's own shell would. It returns a word that it cannot find as it is.
func (c *capture) lookPath(word string) string {
	if !strings.Contains(word, "/") {
		for dir := range strings.SplitSeq(c.env["PATH"], ":") {
			if at := path.Join(dir, word); c.view.isFile(at) && c.executable(at) {
				return at
			}
		}
	}
	return word
}

// hash reads the files, and notes those that are newer than the process.
func (c *capture) hash(ctx context.Context) {
	files := slices.DeleteFunc(slices.Clone(c.files), func(f *file) bool { return f.real == "" })
	var paths []string
	for _, f := range files {
		paths = append(paths, f.real)
	}
	sums, _ := c.Hasher.Files(ctx, paths, c.Hashing) // a cache that cannot be written only costs time
	for i, f := range files {
		f.settle(sums[i], c.started)
	}
	c.receipt.Artifacts = make([]receipt.Artifact, len(c.files))
	for i, f := range c.files {
		c.receipt.Artifacts[i] = f.Artifact
	}
}

func (f *file) settle(sum digest.Sum, started time.Time) {
	f.Bytes, f.SHA256 = sum.Size, sum.SHA256
	switch {
	case errors.Is(sum.Err, digest.ErrChanged):
		f.Unknown = digest.ErrChanged.Error()
	case f.SinceStart == receipt.Deleted && errors.Is(sum.Err, os.ErrPermission):
		f.Unknown = "it was deleted or replaced, and only root can read what the process still holds"
	case sum.Err != nil:
		f.Unknown = why(sum.Err)
	}
	switch after := started.Add(2 * tick).UnixNano(); {
	case started.IsZero(), f.SinceStart != "":
	case errors.Is(sum.Err, fs.ErrNotExist) && f.Role != receipt.PatchFile:
		f.SinceStart = receipt.Deleted
	case sum.CtimeNs > after && sum.MtimeNs > after:
		f.SinceStart = receipt.Modified
	case sum.CtimeNs > after:
		f.SinceStart = receipt.Touched
	}
}
