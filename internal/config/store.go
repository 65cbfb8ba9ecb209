package config

import (
	"os"
	"strings"
)

// Store is where durable work is kept.
type Store struct {
	URL         string // of PostgreSQL; empty is the state folder's SQLite file. It may hold a password.
	PasswordEnv string // the variable that holds the password; empty leaves that to the URL, PGPASSWORD or a passfile
}

// Password reads the password from the environment on each call, because commands that load no other secret need it.
func (s Store) Password() string { return strings.TrimRight(os.Getenv(s.PasswordEnv), "\r\n") }

// LoadStore reads `store` and ignores every other error in the file, as LoadDirs does.
func LoadStore(path string) (s Store, err error) {
	d, root, err := salvage(path, true, "store")
	if err != nil {
		return s, err
	}
	if value := root.find("store").value; value != nil && value.shape != null {
		s = d.storeValue(field{value, "store"})
	}
	return s, d.err()
}

func (d *decoder) store(c *Config) fields {
	return fields{"store": func(f field) { c.Store = d.storeValue(f) }}
}

func (d *decoder) storeValue(f field) (s Store) {
	if f.shape != mapping {
		return Store{URL: d.storeURL(f)}
	}
	if v := f.find("url").value; v == nil || v.shape == null {
		d.fail(f.position, "store needs `url:`, such as postgres://drayman@db.example.org/drayman")
	}
	if f.find("password").value != nil {
		d.fail(f.place("password"), "store takes no `password`: name the variable that holds it in `password_env`")
		return s
	}
	d.read(f.entries, fields{
		"url": func(f field) { s.URL = d.storeURL(field{f.node, "store"}) },
		"password_env": func(f field) {
			d.secret(f)
			s.PasswordEnv = f.text
		},
	}, "in store")
	return s
}

// storeURL reads the database's URL. Its errors never quote the value, which may hold a password.
func (d *decoder) storeURL(f field) string {
	text := d.text(f)
	scheme, rest, found := strings.Cut(text, "://")
	scheme = strings.ToLower(scheme)
	switch {
	case text == "":
	case !found || scheme != "postgres" && scheme != "postgresql":
		d.fail(f.position, "store takes a URL such as postgres://drayman@db.example.org/drayman; leave it out to keep everything in the state folder")
	case strings.Contains(rest, "${"):
		d.fail(f.position, "variables are not expanded in store: give it `url:` without the password, and `password_env:` with the variable's name")
	default:
		return scheme + "://" + rest
	}
	return ""
}
