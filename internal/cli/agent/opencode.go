package agent

import (
	"encoding/json"
	"maps"
	"path/filepath"
)

// opencodeRoles are opencode's built-in agents. The user's settings may give each a model of its own.
var opencodeRoles = []string{"build", "plan", "general", "explore", "title", "summary", "compaction"}

// configureOpencode lays drayman's settings over the user's. Their folder stays in use, because it has their permissions,
// and because only XDG_CONFIG_HOME moves it, which would also affect every command that the agent runs.
func configureOpencode(s *setup) error {
	model := object{}
	if s.Context > 0 {
		model["limit"] = object{"context": s.Context, "output": s.replyTokens()}
	}
	name := "drayman/" + s.Model
	roles := object{}
	for _, role := range opencodeRoles {
		roles[role] = object{"model": name}
	}
	settings, err := json.Marshal(object{
		"model": name, "small_model": name, "agent": roles,
		"share": "disabled", "autoupdate": false,
		"enabled_providers": []string{"drayman"},
		"provider": object{"drayman": object{
			"npm":     "@ai-sdk/openai-compatible",
			"options": object{"baseURL": s.URL + "/v1", "apiKey": "{env:" + keyVar + "}"},
			"models":  object{s.Model: model},
		}},
	})
	maps.Copy(s.env, environment{
		"OPENCODE_CONFIG_CONTENT": string(settings),
		// Stored logins are in two places: a file that this replaces, and the database.
		"OPENCODE_AUTH_CONTENT":            "{}",
		"OPENCODE_DB":                      filepath.Join(s.Dir, "opencode.db"),
		"OPENCODE_DISABLE_DEFAULT_PLUGINS": "1", // they log in to cloud providers
		"OPENCODE_DISABLE_MODELS_FETCH":    "1",
		"OPENCODE_DISABLE_AUTOUPDATE":      "1",
		"OPENCODE_AUTO_SHARE":              "0",
	})
	if s.Authority != "" {
		s.env["NODE_EXTRA_CA_CERTS"] = s.Authority
	}
	return err
}
