package config

import (
	"strings"
	"testing"
)

func TestWrongParamsAndPlaceholders(t *testing.T) {
	for keys, want := range map[string]string{
		`overrides: {Model: x}`:                     "only the caller sets",
		`remove: [stream]`:                          "only the caller sets",
		`variants: {v: {defaults: {stream: true}}}`: "only the caller sets",
		`remove: "a, b"`:                            "takes a list",
		`defaults: {max_tokens: 1, n_predict: 2}`:   "the same limit",
		`defaults: [a]`:                             "`key: value`",
		`variants: {other: {}}`:                     `already names model "other"`,
		`variants: {"v*": {}}`:                      "cannot have *",
		`variants: {v: {slots: 2}}`:                 `unknown key "slots" in a variant`,
		`address: "http://127.0.0.1:1"`:             "remove address",
		`env: {A: "${env.DRAYMAN_TEST_UNSET}"}`:     "which is not set",
	} {
		_, err := Parse("", []byte("models:\n  other: {url: 'http://127.0.0.1:1'}\n  m:\n    cmd: x ${PORT}\n    "+keys))
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", keys, err, want)
		}
	}
}
