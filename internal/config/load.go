package config

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

const fileName = "drayman.yaml"

// Find returns the file to read: the one that -f names, else ./drayman.yaml, else the one in the
// user's configuration folder, else "".
func Find(flag string) (string, error) {
	if flag != "" {
		if _, err := os.Stat(flag); errors.Is(err, fs.ErrNotExist) {
			return "", fmt.Errorf("the configuration file %s does not exist: check the path after -f", flag)
		} else if err != nil {
			return "", fmt.Errorf("reading the configuration: %w", err)
		}
		return flag, nil
	}
	places := []string{fileName, "drayman.yml"}
	if dir, err := os.UserConfigDir(); err == nil {
		places = append(places, filepath.Join(dir, "drayman", fileName))
	}
	for _, path := range places {
		// A dangling link counts as found, so that loading it fails. Skipping it would serve the wrong models.
		if _, err := os.Lstat(path); err == nil {
			return path, nil
		}
	}
	return "", nil
}

// Load reads a file. An empty path gives the defaults, with no models. What is wrong with the file's
// content comes back as Errors.
func Load(path string) (*Config, error) { return load(path, false) }

// LoadWithoutSecrets is Load for commands that serve nothing, and so may run in a shell that does not
// have the keys. Every secret is empty.
func LoadWithoutSecrets(path string) (*Config, error) { return load(path, true) }

func load(path string, noSecrets bool) (*Config, error) {
	data, err := readFile(path)
	if err != nil {
		return nil, err
	}
	return decode(path, data, noSecrets)
}

// Parse reads data as the content of the file at path.
func Parse(path string, data []byte) (*Config, error) { return decode(path, data, false) }

// ParseWithoutSecrets is Parse for a file that is only being validated. Every secret is empty.
func ParseWithoutSecrets(path string, data []byte) (*Config, error) { return decode(path, data, true) }

func decode(path string, data []byte, noSecrets bool) (*Config, error) {
	d, err := newDecoder(path)
	if err != nil {
		return nil, err
	}
	d.noSecrets = noSecrets
	root := d.document(data)
	if root == nil {
		return nil, d.err()
	}
	c := d.config(root)
	if err := d.err(); err != nil {
		return nil, err
	}
	if path != "" {
		c.Path, c.file, c.root = filepath.Join(d.dir, filepath.Base(path)), path, root
	}
	c.StateDir, c.DataDir, err = defaultDirs(c.StateDir, c.DataDir)
	if err != nil {
		return nil, err
	}
	c.aliases = indexAliases(c.Models)
	return c, nil
}

// LoadDirs returns the state and data folders and ignores every other error in the file, so that a command still finds
// the running server after a bad edit.
func LoadDirs(path string) (stateDir, dataDir string, err error) {
	d, root, err := salvage(path, false, "state_dir", "data_dir")
	if err != nil {
		return "", "", err
	}
	dir := func(key string) string {
		if value := root.find(key).value; value != nil && value.shape != null {
			return d.path(field{value, key})
		}
		return ""
	}
	stateDir, dataDir = dir("state_dir"), dir("data_dir")
	if err := d.err(); err != nil {
		return "", "", err
	}
	return defaultDirs(stateDir, dataDir)
}

// salvage parses a file. If that fails, it parses only the lines of the given top-level keys, and with nested also the
// lines indented below them.
func salvage(path string, nested bool, keys ...string) (*decoder, *node, error) {
	data, err := readFile(path)
	if err != nil {
		return nil, nil, err
	}
	d, err := newDecoder(path)
	if err != nil {
		return nil, nil, err
	}
	root := d.document(data)
	if root == nil {
		lines, keep := make([]string, len(d.lines)), false
		for i, line := range d.lines {
			key, _, _ := strings.Cut(line, ":")
			below := line == "" || line[0] == ' ' || line[0] == '#'
			keep = !below && slices.Contains(keys, meant(key, keys)) || keep && nested && below
			if keep {
				lines[i] = line
			}
		}
		d.expanded = 0
		root = d.document([]byte(strings.Join(lines, "\n")))
	}
	if root == nil {
		return nil, nil, d.err()
	}
	d.problems = nil
	return d, root, nil
}

func newDecoder(path string) (*decoder, error) {
	dir, err := filepath.Abs(filepath.Dir(path))
	if err != nil {
		return nil, fmt.Errorf("finding the current folder: %w", err)
	}
	return &decoder{file: cmp.Or(path, fileName), dir: dir, anchors: map[string]*node{}}, nil
}

// readFile reads at most one byte more than the size limit, which is enough to tell that a file is too large.
func readFile(path string) ([]byte, error) {
	if path == "" {
		return nil, nil
	}
	f, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("reading the configuration: %w", err)
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxFile+1))
	if err != nil {
		return nil, fmt.Errorf("reading the configuration: %w", err)
	}
	return data, nil
}

// defaultDirs fills in whichever folder is empty.
func defaultDirs(stateDir, dataDir string) (string, string, error) {
	stateDir = cmp.Or(stateDir, userDir("XDG_STATE_HOME", ".local/state"))
	dataDir = cmp.Or(dataDir, os.Getenv("DRAYMAN_DATA_DIR"), userDir("XDG_DATA_HOME", ".local/share"))
	if stateDir == "" || dataDir == "" {
		return "", "", errors.New("there is no home folder: set HOME, or state_dir and data_dir in the configuration")
	}
	dataDir, err := filepath.Abs(dataDir)
	return stateDir, dataDir, err
}

func userDir(variable, underHome string) string {
	if dir := os.Getenv(variable); filepath.IsAbs(dir) {
		return filepath.Join(dir, "drayman")
	}
	if home, err := os.UserHomeDir(); err == nil {
		return filepath.Join(home, underHome, "drayman")
	}
	return ""
}

// absolute expands a leading ~ and starts a relative path at dir.
func absolute(dir, path string) (string, error) {
	if path == "~" || strings.HasPrefix(path, "~/") {
		home, err := os.UserHomeDir()
		if err != nil {
			return "", errors.New("~ has no meaning while HOME is not set: write the whole path")
		}
		path = home + path[1:]
	}
	if filepath.IsAbs(path) {
		return filepath.Clean(path), nil
	}
	return filepath.Join(dir, path), nil
}

func (d *decoder) path(f field) string { return d.absolute(f, d.text(f)) }

func (d *decoder) absolute(f field, path string) string {
	path, err := absolute(d.dir, path)
	if err != nil {
		d.fail(f.position, "%s: %v", f.name, err)
	}
	return path
}

// LoadOptionalSecrets is Load for tools. It does without the secrets if they cannot be read, since a tool needs them
// only for the tokens of `url` models.
func LoadOptionalSecrets(path string) (*Config, error) {
	if cfg, err := Load(path); err == nil {
		return cfg, nil
	}
	return LoadWithoutSecrets(path)
}
