package config

import (
	"os"
	"strings"

	"drayman/internal/store"
)

// SecretVars names the variables that hold one of the configuration's keys, which no worker should see.
func (c *Config) SecretVars() []string {
	secrets := map[string]bool{}
	for _, key := range c.Keys {
		secrets[key.Secret] = true
	}
	for _, m := range c.Models {
		if m.URL != "" {
			secrets[m.Token] = true
		}
	}
	names := storeVars(c.Store)
	for _, entry := range os.Environ() {
		name, value, _ := strings.Cut(entry, "=")
		value = strings.TrimSpace(value)
		if value != "" && secrets[value] {
			names = append(names, name)
		}
	}
	return names
}

// storeVars names the variables that lead to the database's password, which no worker should see.
func storeVars(s Store) (names []string) {
	if s.URL == "" {
		return nil
	}
	password := store.Password(s.URL, s.Password())
	for _, entry := range os.Environ() {
		name, value, _ := strings.Cut(entry, "=")
		switch name {
		case "PGPASSWORD", "PGSSLPASSWORD", "PGPASSFILE", s.PasswordEnv:
			names = append(names, name)
		default:
			if value == s.URL || password != "" && strings.Contains(value, ":"+password+"@") {
				names = append(names, name)
			}
		}
	}
	return names
}
