package config

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestStore(t *testing.T) {
	t.Setenv("DB_PASSWORD", " a b\n")
	const url = "postgres://u:hunter2@db/d"
	for text, want := range map[string]any{
		"models: {}":                           Store{},
		"store: " + url:                        Store{URL: url},
		"\ufeffstore: 'POSTGRESQL://db/D'\r\n": Store{URL: "postgresql://db/D"},
		"store:\n  url: " + url + "\n\n  password_env: DB_PASSWORD": Store{url, "DB_PASSWORD"},
		"store: mysql://u:hunter2@db/d":                             "takes a URL",
		"store: host=db password=hunter2":                           "takes a URL",
		"store: postgres://u:${hunter2}@db/d":                       "password_env",
		"store: {password_env: DB_PASSWORD}":                        "needs `url:`",
		"store:\n  url: " + url + "\n  password: hunter2":           "password_env",
		"store:\n  url: " + url + "\n  password_env: hunter2":       "is not set",
	} {
		// A tool finds its store in a file whose rest does not even parse.
		path := filepath.Join(t.TempDir(), "drayman.yaml")
		if err := os.WriteFile(path, []byte(text+"\nlisten: [\n"), 0o600); err != nil {
			t.Fatal(err)
		}
		got, err := LoadStore(path)
		c, whole := Parse(path, []byte(text))
		if part, bad := want.(string); bad {
			if err == nil || whole == nil || !strings.Contains(whole.Error(), part) || strings.Contains(whole.Error()+err.Error(), "hunter2") {
				t.Errorf("%q: got %v and %v, want %q", text, whole, err, part)
			}
		} else if err != nil || whole != nil || got != want || c.Store != want || got.PasswordEnv != "" && got.Password() != " a b" {
			t.Errorf("%q: got %v, %v and %v", text, got, whole, err)
		}
	}
}
